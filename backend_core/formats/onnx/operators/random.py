"""Reads ONNX's random operators. The host draws the numbers in each run, as an extra input."""

from collections.abc import Callable

import numpy as np

from ....frontend.computed import ComputedTensor
from ....frontend.imported import Node
from ....graph.adapting import widened
from ....graph.builder.network import Network
from ....graph.constant import Array
from ....graph.layers.base import require
from ....graph.tensor import Shape, Tensor, TensorInfo
from ..table import Ints, reads
from ..tensors import data_type

_NOTE = "drawn on the host; a `seed` does not give another runtime's numbers"
_Draw = Callable[["np.random.Generator", Shape], Array]  # Quoted, as numpy loads it on first use.


@reads("RandomNormal", "RandomNormalLike", note=_NOTE)
def random_normal(
    net: Network,
    node: Node,
    *,
    mean: float,
    scale: float,
    shape: Ints = (),
    dtype: int = 0,
    seed: float | None = None,
) -> Tensor:
    return _drawn(node, shape, dtype, seed, lambda rng, size: mean + scale * rng.normal(size=size))


@reads("RandomUniform", "RandomUniformLike", note=_NOTE)
def random_uniform(
    net: Network,
    node: Node,
    *,
    low: float,
    high: float,
    shape: Ints = (),
    dtype: int = 0,
    seed: float | None = None,
) -> Tensor:
    return _drawn(node, shape, dtype, seed, lambda rng, size: low + (high - low) * rng.random(size))


@reads("Bernoulli", note=_NOTE)
def bernoulli(net: Network, node: Node, *, dtype: int = 0, seed: float | None = None) -> Tensor:
    """Draw 1 with the input's probability, and otherwise 0.

    ONNX's function definition is not used, as it has the two the wrong way round.
    """
    chances = widened(net, node.input(0))
    kind = data_type(dtype) if dtype else node.input(0).dtype
    drawn = _random(node, chances.info, seed, lambda rng, size: rng.random(size, chances.dtype))
    return net.cast(net.compare(drawn, chances, "less"), kind)


def _drawn(node: Node, shape: Ints, dtype: int, seed: float | None, draw: _Draw) -> Tensor:
    like = node.optional(0)
    kind = like.dtype if like and not dtype else data_type(dtype)
    return _random(node, TensorInfo(like.shape if like else shape, kind), seed, draw)


def _random(node: Node, info: TensorInfo, seed: float | None, draw: _Draw) -> Tensor:
    require(info.is_float, f"cannot draw {info.dtype}")
    generator = np.random.default_rng(None if seed is None else int(np.float32(seed).view("u4")))
    arguments = (generator, info.shape)
    return ComputedTensor(node.name, info, function=draw, arguments=arguments, is_random=True)
