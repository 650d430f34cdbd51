"""Scaling integers by a real number, in the integer arithmetic of quantized inference."""

import numpy as np
from numpy.typing import ArrayLike

from .numerics import Array

_INT32 = np.iinfo(np.int32)


def fixed_point(scale: ArrayLike) -> tuple[Array, Array]:
    """Split `scale` into a multiplier in [2**30, 2**31) and an exponent.

    They satisfy `scale = multiplier * 2**(exponent - 31)`.

    A scale below 2**-32 has the multiplier 0, and the exponent is at most 30.
    """
    fraction, exponent = np.frexp(np.asarray(scale, np.float64))
    multiplier = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
    carry = multiplier >> 31
    multiplier, exponent = multiplier >> carry, exponent + carry
    multiplier = np.where(exponent < -31, 0, np.where(exponent > 30, _INT32.max, multiplier))
    return multiplier, np.asarray(np.clip(exponent, -31, 30))


def scale_once(x: Array, scale: ArrayLike) -> Array:
    """`x * scale` in fixed point, for 32-bit `x`, rounded once with ties towards +infinity."""
    multiplier, exponent = fixed_point(scale)
    return _shift_half_up(_narrow(x) * multiplier, 31 - exponent)


def scale_twice(x: Array, scale: ArrayLike) -> Array:
    """`x * scale` in fixed point, for 32-bit `x`, with gemmlowp's double rounding.

    It rounds when taking the product's high half, and again at the right shift.
    """
    return multiply_twice(x, *fixed_point(scale))


def multiply_twice(x: Array, multiplier: Array, exponent: Array) -> Array:
    """`x * multiplier * 2**(exponent - 31)` for 32-bit `x`, with gemmlowp's double rounding."""
    high = _shift_half_up(_narrow(_narrow(x) << np.maximum(exponent, 0)) * multiplier, 31)
    return shift_half_away(high, np.maximum(-exponent, 0))


def scale_wide(x: Array, scale: ArrayLike) -> Array:
    """`x * scale` in fixed point, for `x` of up to 48 bits, with ties rounded towards +infinity.

    The multiplier is cut to 15 bits, so that the product fits in 64.
    """
    multiplier, exponent = fixed_point(scale)
    short = np.minimum(_shift_half_up(multiplier, 16), 2**15 - 1)
    product = np.clip(x.astype(np.int64), -(2**47), 2**47 - 1) * short
    return _shift_half_up(product, np.maximum(15 - exponent, 0))


def shift_half_away(x: Array, places: Array | int) -> Array:
    """`x / 2**places`, with a half rounded away from zero."""
    return np.asarray(np.sign(x) * _shift_half_up(np.abs(x), places))


def _shift_half_up(x: Array, places: Array | int) -> Array:
    return np.asarray((x + (np.int64(1) << places >> 1)) >> places)


def _narrow(x: Array) -> Array:
    return np.asarray(np.clip(x.astype(np.int64, copy=False), _INT32.min, _INT32.max))
