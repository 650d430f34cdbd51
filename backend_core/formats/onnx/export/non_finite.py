"""Emits the ONNX nodes of `strict_nan`, which spell out a layer's results for NaN and infinity.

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
    """Whether `strict_nan` is set, and this operand could hold NaN or infinity."""
    if not add.strict_nan or tensor.dtype not in FLOATS:
        return False
    small = tensor.constant and tensor.info.nbytes <= SMALL_BYTES
    return not (small and np.isfinite(tensor.value).all())


def nan_passed_on(add: NodeList, x: OnnxValue, y: OnnxValue) -> OnnxValue:
    """Return `y`, the result of an elementwise function, with NaN wherever its operand `x` is."""
    return add.where(add.test("IsNaN", x), x, y)


def strict_extreme(
    add: NodeList,
    x: OnnxValue,
    y: OnnxValue,
    identity: float,
    maximum: Callable[[OnnxValue], OnnxValue],
) -> OnnxValue:
    """Correct `y`, the maxima or minima of groups of `x`, for NaN and for infinity.

    A group with a NaN gives NaN, and one with nothing but `identity`, which is the infinity that
    loses every comparison, gives that. `maximum` takes the maximum of each of the same groups.
    """
    others, nans = add("Not", add.test("Equal", x, identity)), add.test("IsNaN", x)
    # 0 stands for the identity, 1 for any other number, and 2 for NaN.
    found = maximum(add("Add", add.cast(others, np.float32), add.cast(nans, np.float32)))
    y = add.where(add.test("Less", found, 1), identity, y)
    return add.where(add.test("Greater", found, 1), math.nan, y)
