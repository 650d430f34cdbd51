"""LiteRT's fixed-point arithmetic, spelled out in layers on plain int64.

A quantized layer may be one step from LiteRT's, but a deep model amplifies even a rare step into
a dozen at its output. So the operators that sit between convolutions follow LiteRT to the bit.
Each is a chain of elementwise layers, which a backend can make one kernel.
"""

import math

import numpy as np

from ....graph.layers.base import require
from ....graph.layers.elementwise import Cast
from ....graph.network import Network
from ....graph.template import Node
from ....graph.tensor import Quantization, Tensor
from .common import declared

Multiplier = tuple[int, int]
"""A 31-bit fraction, and the power of two that it is multiplied by."""


def multiplier(factor: float) -> Multiplier:
    fraction, exponent = math.frexp(factor)
    require(math.isfinite(factor) and exponent < 31, f"cannot rescale integers by {factor}")
    whole = int(fraction * 2**31 + math.copysign(0.5, fraction))
    whole, exponent = (whole // 2, exponent + 1) if whole == 2**31 else (whole, exponent)
    return (0, 0) if exponent < -31 else (whole, exponent)


def applies(node: Node, *inputs: Tensor) -> bool:
    """Whether the node's output and these inputs are all quantized, with one scale each."""
    scaled = [declared(node).quantization, *(x.quantization for x in inputs)]
    return all(quantization and quantization.axis is None for quantization in scaled)


def add(node: Node, a: Tensor, b: Tensor, subtract: bool) -> Tensor:
    """The operands get a common scale, with spare bits for their rounding."""
    net, spare = node.network, 15 if a.dtype == np.int16 else 20
    common = 2 * max(scale_of(a), scale_of(b))
    first, second = (
        rescaled(net, centred(net, x), multiplier(scale_of(x) / common), spare) for x in (a, b)
    )
    total = net.subtract(first, second) if subtract else net.add(first, second)
    return in_units(node, total, common / 2**spare)


def multiply(node: Node, a: Tensor, b: Tensor) -> Tensor:
    net = node.network
    product = net.multiply(centred(net, a), centred(net, b))
    return in_units(node, product, scale_of(a) * scale_of(b))


def requantize(node: Node, x: Tensor) -> Tensor:
    return in_units(node, centred(node.network, x), scale_of(x))


def leaky(node: Node, x: Tensor, slope: Tensor | float) -> Tensor:
    net, steps = node.network, centred(node.network, x)
    if isinstance(slope, Tensor):
        below, factor = net.multiply(steps, centred(net, slope)), scale_of(slope)
    else:
        below, factor = steps, slope
    below = rescaled(net, below, multiplier(scale_of(x) * factor / _output(node).scale))
    above = rescaled(net, steps, multiplier(scale_of(x) / _output(node).scale))
    return stored(node, net.select(net.compare(steps, 0, "less"), below, above))


def total(node: Node, x: Tensor, axes: list[int], keep_dims: bool, mean: bool) -> Tensor:
    net, count = node.network, math.prod(x.shape[axis] for axis in axes)
    fraction, exponent = multiplier(scale_of(x) / _output(node).scale)
    if mean and count:  # The division goes into the multiplier, which keeps what bits it can.
        shift = min(count.bit_length() - 1, 32, 31 + exponent)
        fraction, exponent = (fraction << shift) // count, exponent - shift
    sums = net.cast(net.reduce(net.cast(x, np.int32), "sum", axes, keep_dims), np.int64)
    sums = net.subtract(sums, count * _quantization(x).zero_point)
    return stored(node, rescaled(net, sums, (fraction, exponent)))


def rescaled(net: Network, x: Tensor, by: Multiplier, spare_bits: int = 0) -> Tensor:
    """`x * 2**spare_bits * by`, in "double" rounding, as one sum and one shift."""
    fraction, exponent = by
    left, right = spare_bits + max(exponent, 0), max(-exponent, 0)
    dropped = 31 - left  # The low bits of the product that the first rounding takes.
    if not right and fraction % 2**dropped == 0:
        return net.multiply(x, fraction >> dropped)
    product = net.multiply(x, fraction)
    half = 2**dropped // 2 + (2 ** (dropped + right - 1) if right else 0)
    # The second rounding takes a half away from zero.
    negative = net.compare(product, 0, "less") if right else None
    halves = net.constant(half - 2**dropped, np.int64), net.constant(half, np.int64)
    nudged = net.add(product, net.select(negative, *halves) if negative else half)
    return net.binary(nudged, dropped + right, "shift_right")


def centred(net: Network, x: Tensor) -> Tensor:
    wide, zero_point = net.cast(x, np.int64), _quantization(x).zero_point
    return net.subtract(wide, zero_point) if zero_point else wide


def in_units(node: Node, steps: Tensor, unit: float) -> Tensor:
    """So many steps of a real size, as the node's output."""
    return stored(node, rescaled(node.network, steps, multiplier(unit / _output(node).scale)))


def stored(node: Node, steps: Tensor) -> Tensor:
    """Steps from the zero point, as the node's output."""
    net, spec = node.network, declared(node)
    bounds, zero_point = np.iinfo(spec.dtype), _output(node).zero_point
    values = net.add(steps, zero_point) if zero_point else steps
    values = net.minimum(net.maximum(values, bounds.min), bounds.max)
    return net.apply(Cast(spec.dtype, spec.quantization), values)


def scale_of(x: Tensor) -> float:
    return _quantization(x).scale


def _quantization(x: Tensor) -> Quantization:
    assert x.quantization
    return x.quantization


def _output(node: Node) -> Quantization:
    quantization = declared(node).quantization
    assert quantization
    return quantization
