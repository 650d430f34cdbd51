"""Fixed-point sigmoid, tanh and division by a square root, for integer LSTMs.

They follow gemmlowp's method. Values are held as int64.
"""

import functools
import math

import numpy as np

from .fixed_point import shift_half_away
from .numerics import Array

ONE = 2**15 - 1
"""The integer that stands for 1.0 in int16 with 15 fractional bits: the largest, just below it."""


def sigmoid(x: Array) -> Array:
    """The sigmoid of int16 values with 12 fractional bits. The result has 15 fractional bits."""
    return np.asarray(_sigmoid_table()[x])


def tanh(x: Array, fractional_bits: int = 12) -> Array:
    """The tanh of int16 values with `fractional_bits`. The result has 15 fractional bits."""
    return np.asarray(_tanh_table(fractional_bits)[x])


def saturated(x: Array, bits: int = 16) -> Array:
    return np.asarray(np.clip(x, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1))


def product(a: Array | int, b: Array | int, bits: int = 16) -> Array:
    """Multiply `bits`-wide fixed-point numbers: the rounded, saturated high half of `2 * a * b`.

    The result has as many integer bits as `a` and `b` together.
    """
    return saturated(np.asarray(a * b + 2 ** (bits - 2)) >> (bits - 1), bits)


def over_root(x: Array, variance: Array) -> Array:
    """Return `x / sqrt(variance)` in integer arithmetic, for a positive int32 `variance`.

    The inverse root is found by five Newton steps, with 28 fractional bits.
    """
    # A power of four brings the variance into [2**27, 2**29).
    fours = (np.frexp(variance)[1].astype(np.int64) - 28) // 2
    scaled = variance << 2 * np.maximum(-fours, 0) >> 2 * np.maximum(fours, 0)
    half = shift_half_away(scaled >> 1, 1)
    root = np.full_like(half, 2**28)
    for _ in range(5):
        cube = saturated(product(product(root, root, 32), root, 32) << 6, 32)
        root = saturated((product(3 * 2**27, root, 32) - product(half, cube, 32)) << 3, 32)
    root, shift = product(root, _fixed(math.sqrt(0.5), 31), 32), 11 + fours
    quotient = shift_half_away(product(x, root << np.maximum(-shift, 0), 32), np.maximum(shift, 0))
    return np.where(variance > 1, quotient, product(x, 2**31 - 1, 32))


@functools.cache
def _sigmoid_table() -> Array:
    x = _every_int16()
    positive = saturated(_two_over_one_plus(_exp(-np.abs(x), 12)) << 1)
    return np.select([x > 0, x < 0], [positive, ONE - positive], 2**14)


@functools.cache
def _tanh_table(fractional_bits: int) -> Array:
    """Return a lookup table of tanh for every int16 input, with 15 fractional bits in the results.

    The inputs have `fractional_bits`. It is `2 / (1 + exp(-2|x|)) - 1`, with the sign of x.
    """
    x = _every_int16()
    quotient = _two_over_one_plus(_exp(-np.abs(x), fractional_bits - 1))
    return np.asarray(np.sign(x) * saturated((quotient - 2**13) << 2))


def _every_int16() -> Array:
    """All int16 values, ordered so that each, negative or not, is its own index."""
    return np.arange(2**16).astype(np.int16).astype(np.int64)


def _exp(x: Array, fractional_bits: int) -> Array:
    """`exp(x)` with 15 fractional bits, for fixed-point x <= 0 that has `fractional_bits` of them.

    It is a series for x modulo 1/4, times a constant factor for each higher bit that is set.
    """
    quarter = 2 ** (fractional_bits - 2)
    rest = x % quarter - quarter
    u = (rest << (15 - fractional_bits)) + 2**12  # The series is about -1/8.
    square = product(u, u)
    higher = shift_half_away(product(square, square), 2) + product(square, u)
    series = u + shift_half_away(product(higher, _fixed(1 / 3)) + square, 1)
    centre = _fixed(math.exp(-1 / 8))
    result = saturated(centre + product(centre, series))
    for power in range(-2, 5):
        is_set = (rest - x) >> (fractional_bits + power) & 1
        result = np.where(is_set, product(result, _fixed(math.exp(-(2.0**power)))), result)
    return np.select([x == 0, x < -32 << fractional_bits], [ONE, 0], result)


def _two_over_one_plus(x: Array) -> Array:
    """`2 / (1 + x)` by three Newton steps. `x` has 15 fractional bits, and the result has 13."""
    half = (x + ONE + 1) >> 1
    guess = _fixed(48 / 17, 13) + product(half, _fixed(-32 / 17, 13))
    for _ in range(3):
        guess = guess + saturated(product(guess, 2**13 - product(half, guess)) << 2)
    return np.asarray(guess)


def _fixed(value: float, fractional_bits: int = 15) -> int:
    return round(math.ldexp(value, fractional_bits))
