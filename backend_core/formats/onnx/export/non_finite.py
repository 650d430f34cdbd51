"""Emits the extra nodes by which `to_onnx(strict_nan=True)` keeps results for NaN and infinity.

ONNX does not say what a maximum makes of NaN, and runtimes build much on the processor's maximum,
which drops it: clips, pools, and the range reduction of `Exp`. Many also start a running maximum
at the lowest finite number. The nodes here rely only on comparisons, `IsNaN` and `Where`.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ....graph.constant import SMALL_BYTES
from ....graph.tensor import FLOATS, Tensor
from .nodes import NodeList, OnnxValue


def may_be_non_finite(add: NodeList, tensor: Tensor) -> bool:
    """Whether the export must guard against NaN or infinity in `tensor`.

    That is so under `strict_nan` for any float tensor but a small constant that is all finite.
    """
    if not add.strict_nan or tensor.dtype not in FLOATS:
        return False
    small = tensor.constant and tensor.info.nbytes <= SMALL_BYTES
    return not (small and np.isfinite(tensor.value).all())


def nan_passed_on(add: NodeList, x: OnnxValue, y: OnnxValue) -> OnnxValue:
    """Add nodes that give `y`, an elementwise function of `x`, but NaN wherever `x` is NaN."""
    return add.where(add.test("IsNaN", x), x, y)


def strict_extreme(
    add: NodeList,
    x: OnnxValue,
    y: OnnxValue,
    identity: float,
    maximum: Callable[[OnnxValue], OnnxValue],
) -> OnnxValue:
    """Add nodes that correct `y`, a max or min reduction or pooling of `x`, for NaN and infinity.

    A group of elements with a NaN gives NaN. One that holds only `identity`, which is -inf for a
    maximum and +inf for a minimum, gives that. `maximum` adds a node that takes the maximum over
    the same groups of another value.
    """
    others, nans = add("Not", add.test("Equal", x, identity)), add.test("IsNaN", x)
    # 0 stands for the identity, 1 for any other number, and 2 for NaN.
    found = maximum(add("Add", add.cast(others, np.float32), add.cast(nans, np.float32)))
    y = add.where(add.test("Less", found, 1), identity, y)
    return add.where(add.test("Greater", found, 1), math.nan, y)
