"""Reads ONNX's ConstantOfShape, Range and EyeLike."""

import math
from typing import Any

import numpy as np

from ....frontend.imported import Node, sizes_of
from ....graph.builder.network import Network
from ....graph.constant import Array
from ....graph.layers.base import require
from ....graph.tensor import Tensor
from ....sizes import Size
from ..table import reads
from ..tensors import data_type
from .common import generated, integers, scalar


@reads("ConstantOfShape")
def constant_of_shape(net: Network, node: Node, *, value: Tensor | None = None) -> Tensor:
    return net.broadcast_to(scalar(net, value or net.constant(0.0)), integers(node, 0))


@reads("Range")
def range_(net: Network, node: Node, *, stash_type: int = 1) -> Tensor:
    """Read Range. Floats are computed in float64 and rounded once, for any `stash_type`."""
    start, limit, delta = (_bound(node, index) for index in range(3))
    require(delta != 0, "the step cannot be 0")
    x = node.input(0)
    whole = all(isinstance(n, int | Size) for n in (start, limit, delta))
    count = max(-((start - limit) // delta) if whole else math.ceil((limit - start) / delta), 0)
    return generated(node, (count,), x.dtype, _steps, start, delta, count, x.info.is_float)


def _bound(node: Node, index: int) -> Any:
    """Return the value of Range's input `index`: its start, limit or step.

    A whole float is returned as an integer, so that it can be combined with a symbolic size.
    """
    require(node.input(index).info.size == 1, f"expected one value, not {node.input(index).info}")
    (value,) = sizes_of(node, index)
    whole = isinstance(value, float) and value.is_integer() and abs(value) < 1 << 53
    return int(value) if whole else value


def _steps(start: float, delta: float, count: int, real: bool) -> Array:
    index: Array = np.arange(count, dtype="f8" if real else "i8")
    return start + delta * index


@reads("EyeLike")
def eye_like(net: Network, node: Node, *, k: int, dtype: int | None = None) -> Tensor:
    x = node.input(0)
    require(x.rank == 2, f"expected a matrix, not {x.info}")
    kind = x.dtype if dtype is None else data_type(dtype)
    return generated(node, x.shape, kind, np.eye, *x.shape, k, bool)
