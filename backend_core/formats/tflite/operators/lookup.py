"""Lookup tables that reproduce LiteRT's approximations of quantized functions.

Those approximations are too coarse for the exact formula to match. A table has an entry for every
value of its input's type.
"""

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ....frontend.imported import Node
from ....graph.constant import Array
from ....graph.tensor import DType, Quantization, Tensor, TensorInfo
from .common import declared, derived
from .fixed_point import applies, multiplier, scale_of, stored

_CURVES: dict[str, Callable[[Array], Array]] = {
    "exp": np.exp,
    "gelu": lambda x: x / 2 * np.vectorize(math.erfc, otypes=[x.dtype])(-x * math.sqrt(0.5)),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh((2 / math.pi) ** 0.5 * (x + 0.044715 * x**3))),
    "log": np.log,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "1/(1+x)": lambda x: 1 / (1 + x),
}
_PROBABILITY = Quantization(2 / 65535)


def is_int16(node: Node, x: Tensor) -> bool:
    """Whether `x` and the node's output are both int16, quantized with one scale each."""
    return applies(node, x) and x.dtype == declared(node).dtype == np.int16


def is_int16_fraction(node: Node, x: Tensor) -> bool:
    """Whether `x` and the node's output are per-tensor int16, and the output's scale is 2**-15.

    LiteRT's int16 sigmoid, tanh and softmax assume that scale.
    """
    result = declared(node).quantization
    return is_int16(node, x) and bool(result and math.isclose(result.scale, 2**-15, rel_tol=1e-3))


def hard_swish(node: Node, x: Tensor) -> Tensor:
    return _look_up(node, x, _hard_swish)


def sigmoid(node: Node, x: Tensor, tanh: bool) -> Tensor:
    return _look_up(node, x, _sigmoid, tanh)


def curve(node: Node, x: Tensor, name: str) -> Tensor:
    return _look_up(node, x, _curve, name)


def softmax(node: Node, x: Tensor, beta: float) -> Tensor:
    """Add layers for LiteRT's int16 softmax of `beta * x`, and return the quantized result.

    Like LiteRT, it looks the exponentials up in a table that stops at exp(-10).
    """
    net, values = node.network, node.network.cast(x, np.int32)
    info = TensorInfo((2**16,), np.int16)
    below = net.subtract(net.reduce(values, "max", -1, keep_dims=True), values)
    powers = net.gather(derived(info, _powers, float(np.float32(scale_of(x) * beta))), below)
    total = net.cast(net.reduce(net.cast(powers, np.int32), "sum", -1, keep_dims=True), np.int64)
    # The total is 2**top * (1 + fraction), and a table gives 1 / (1 + fraction).
    reached = net.compare(total, 2 ** np.arange(1, 31), "greater_equal")
    top = net.reduce(net.cast(reached, np.int64), "sum", -1, keep_dims=True)
    mantissa = _shifted(node, net.binary(total, 16, "shift_left"), top)
    fraction = net.minimum(net.subtract(mantissa, 3 * 2**15), 2**15 - 1)
    domain = Quantization(1 / 65535, -(2**15))
    table = derived(info, _table, _curve, info.dtype, domain, info.dtype, _PROBABILITY, "1/(1+x)")
    reciprocal = net.cast(net.gather(table, fraction), np.int64)
    return stored(node, _shifted(node, net.multiply(net.cast(powers, np.int64), reciprocal), top))


def _shifted(node: Node, x: Tensor, places: Tensor) -> Tensor:
    """`x / 2**places`, with a half rounded up."""
    net = node.network
    halves = net.binary(x, net.subtract(places, 1), "shift_right")
    return net.binary(net.add(halves, 1), 1, "shift_right")


def _look_up(node: Node, x: Tensor, function: Callable[..., Array], *more: Hashable) -> Tensor:
    net, spec = node.network, declared(node)
    info = TensorInfo((256**x.dtype.itemsize,), spec.dtype, spec.quantization)
    arguments = function, x.dtype, x.quantization, spec.dtype, spec.quantization, *more
    return net.gather(derived(info, _table, *arguments), net.cast(x, np.int32))


def _table(
    function: Callable[..., Array],
    source: DType,
    given: Quantization,
    target: DType,
    result: Quantization,
    *more: Hashable,
) -> Array:
    """Return a lookup table of `function` for every value of the integer type `source`.

    `function(x, given, result, *more)` maps stored inputs, quantized as `given`, to stored outputs,
    quantized as `result`. Those are saturated to `target`. A stored value, negative or not, is its
    own index in the table.
    """
    x = np.arange(256**source.itemsize).astype(source).astype(np.int64)
    with np.errstate(all="ignore"):
        y = function(x, given, result, *more)
    return np.asarray(y.clip(np.iinfo(target).min, np.iinfo(target).max), target)


def _hard_swish(x: Array, given: Quantization, result: Quantization) -> Array:
    """Compute LiteRT's quantized hard swish of the stored values `x`, to fill a lookup table.

    `given` is the quantization of `x`, and `result` that of the returned integers. It multiplies
    `x` by a ramp from -3 to 3, in 16-bit fixed point.
    """

    def short(factor: float) -> tuple[int, int]:
        fraction, exponent = multiplier(float(np.float32(factor)))
        return min(_half_up(fraction, 16), 2**15 - 1), exponent

    fine = (x - given.zero_point) * 128
    fraction, exponent = short(given.scale * 256 / 3)
    ramp = _half_up(_int16(fine << max(exponent - 1, 0)) * fraction, 15)
    ramp = _int16(ramp * 2) if exponent > 0 else _half_away(ramp, -exponent)
    fraction, exponent = short(given.scale / 128 / result.scale)
    product = ((ramp + 2**15) >> 1) * _half_up(fine * fraction, 15)
    high = np.sign(product) * (np.abs(product) >> 15)
    return _half_away(high << max(exponent, 0), max(-exponent, 0)) + result.zero_point


def _sigmoid(x: Array, given: Quantization, result: Quantization, tanh: bool) -> Array:
    """Compute LiteRT's int16 sigmoid, or tanh, of the stored values `x`, to fill a lookup table.

    `given` is the quantization of `x`. It scales the input by a 15-bit multiplier, and interpolates
    between 256 samples of the sigmoid, 1/24 apart.
    """
    fraction, exponent = math.frexp(given.scale * 4096 * 3)
    shift = min(max(15 - exponent, 0), 31)
    position = _half_up(x * int(min(fraction * 2.0 ** (exponent + shift), 2**31)), shift)
    bits = 8 if tanh else 9
    places = np.arange(256) / 24
    samples = _samples(lambda at: 65536 / (1 + np.exp(-at)), places, 1 / 24).clip(0, 65535)
    upper = np.interp(np.abs(position) / 2**bits, np.arange(256), samples)
    signed = np.sign(position) * (np.where(np.abs(position) >> bits < 255, upper, 65535) - 32768)
    return np.asarray(
        np.trunc(signed + np.sign(signed) / 2) if tanh else _round(signed / 2 + 2**14)
    )


def _curve(x: Array, given: Quantization, result: Quantization, name: str) -> Array:
    """Compute the function `name`, such as "exp", on stored int16 values as LiteRT does.

    It interpolates between 513 samples that span the input's range. `given` is the quantization of
    `x`, and `result` that of the returned integers.
    """
    (first, last), (low, high) = (
        (np.array([-32768, 32767], np.float32) - own.zero_point) * own.scale
        for own in (given, result)
    )
    step, gain = (last - first) / 512, 65536 / (high - low)

    def steps(at: Array) -> Array:
        values = _CURVES[name](at)
        return np.asarray(gain * (np.where(at > 0, values, low) if name == "log" else values))

    samples = _samples(steps, first + np.arange(512, dtype=np.float32) * step, step)
    samples = np.append(samples, _round(steps(np.array([last]))))
    samples = _int16(np.nan_to_num(samples, nan=32767)).astype(np.int64)
    below = samples[256 + (x >> 7)]
    return np.asarray(below + _half_up((samples[257 + (x >> 7)] - below) * (x & 127), 7))


def _samples(function: Callable[[Array], Array], places: Array, step: float) -> Array:
    """Return rounded samples of `function` at `places`, `step` apart, for an interpolation table.

    As in LiteRT, each is shifted by half of the interpolation error midway to the next.
    """
    values = _round(function(places))
    line = _round((function(places + step) + values) / 2)
    return values - _round((line - _round(function(places + step / 2))) / 2)


def _powers(scale: float) -> Array:
    """Return the int16 softmax's table of exponentials: entry i is `exp(-i * scale)`, quantized.

    The index is an element's distance below the maximum, in stored integers.
    """
    fraction, exponent = multiplier(scale / (10 / 65535))
    x = -np.arange(2**16) << min(max(exponent, 0), 15)
    x = _half_away(_half_up(x * fraction, 31), max(-exponent, 0))
    y = _curve(_int16(x + 32767), Quantization(10 / 65535, 32767), _PROBABILITY, "exp")
    return y.astype(np.int16)


def _half_up(x: Any, places: int) -> Any:
    return (x + 2**places // 2) >> places


def _half_away(x: Array, places: int) -> Array:
    return np.asarray(np.sign(x) * _half_up(np.abs(x), places))


def _round(x: Array) -> Array:
    return np.asarray(np.trunc(x + np.copysign(0.5, x, dtype=np.float64)))


def _int16(x: Array) -> Array:
    return np.asarray(x.clip(-(2**15), 2**15 - 1))
