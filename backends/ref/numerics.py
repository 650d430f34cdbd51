"""Converts between the values that tensors store and the numbers that layers compute on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import TensorInfo
from backend_core.layers import Rounding

Array = NDArray[Any]


def to_real(x: Array, info: TensorInfo) -> Array:
    """Dequantize `x`, or widen it from half precision, to float32. Other types pass unchanged."""
    if info.quantization:
        return dequantize(x, info)
    return x.astype(np.float32) if x.dtype.itemsize == 2 and x.dtype.kind not in "iu" else x


def from_real(x: Array, info: TensorInfo, rounding: Rounding = "half_even") -> Array:
    """Quantize or cast computed values to the type that a tensor of `info` stores."""
    if info.quantization:
        return quantize(x, info, rounding)
    return np.asarray(x).astype(info.dtype, copy=False)


def centred(x: Array, info: TensorInfo) -> Array:
    """Quantized values less their zero point, in a type that holds the difference."""
    assert info.quantization
    wide = {1: np.int16, 2: np.int32}.get(x.dtype.itemsize, np.int64)
    return np.asarray(x.astype(wide) - info.quantization.arrays(info.rank)[1].astype(wide))


def dequantize(x: Array, info: TensorInfo, dtype: type[np.floating] = np.float32) -> Array:
    assert info.quantization
    return np.asarray(centred(x, info).astype(dtype) * info.quantization.arrays(info.rank)[0])


def quantize(x: Array, info: TensorInfo, rounding: Rounding) -> Array:
    assert info.quantization
    scales, zero_points = info.quantization.arrays(info.rank)
    # Adding a half, or a wide zero point, is not exact in float32.
    steps = np.asarray(x / scales, np.float64)
    whole = np.rint(steps) if rounding == "half_even" else np.trunc(steps + np.copysign(0.5, steps))
    return saturate(np.where(np.isnan(whole), 0, whole) + zero_points, info.dtype)


def saturate(x: Array, dtype: np.dtype[Any]) -> Array:
    """Convert to the integer `dtype`: round towards zero, clamp to its range, and map NaN to 0."""
    bounds = np.iinfo(dtype)
    wide = np.where(np.isnan(x), 0, x).astype(np.float64, copy=False)
    result = np.asarray(np.clip(wide, bounds.min, bounds.max)).astype(dtype)
    # The highest 64-bit integers are not floats, so clipping alone would overflow.
    return np.where(wide >= bounds.max, dtype.type(bounds.max), result)


def extremes(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The lowest and the highest value of a type; the infinities for floats."""
    if dtype.kind == "b":
        return False, True
    return (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-np.inf, np.inf)


def divide_towards_zero(a: Array, b: Array) -> Array:
    """Integer division as in C, with 0 for a division by zero."""
    return np.asarray(np.floor_divide(a - np.fmod(a, b), b))
