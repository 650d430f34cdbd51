"""Builds LiteRT's fixed-point rescaling from int64 layers, where no quantized layer fits."""

import numpy as np

from ....frontend.imported import Node
from ....graph.builder.network import Network
from ....graph.layers.base import require
from ....graph.layers.elementwise import Cast
from ....graph.layers.fixed_point import Multiplier
from ....graph.tensor import DType, Quantization, Tensor
from .common import declared


def multiplier(factor: float) -> Multiplier:
    require(abs(factor) < 2**30, f"cannot rescale integers by {factor}")
    return Multiplier.of(factor)


def applies(node: Node, *inputs: Tensor) -> bool:
    """Whether the node's output and these inputs are all quantized, with one scale each."""
    scaled = [declared(node).quantization, *(x.quantization for x in inputs)]
    return all(quantization and quantization.axis is None for quantization in scaled)


def rescaled(net: Network, x: Tensor, by: Multiplier) -> Tensor:
    """Add layers that multiply the int64 `x` by the fixed-point multiplier `by`.

    The result is exactly that of LiteRT, which rounds after the product and again after the shift.
    """
    fraction, exponent = by
    left, right = max(exponent, 0), max(-exponent, 0)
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
    """Requantize the integers `steps`, whose scale is `unit`, to the node's output."""
    return stored(node, rescaled(node.network, steps, multiplier(unit / _output(node).scale)))


def stored(node: Node, steps: Tensor) -> Tensor:
    """Convert integers in units of the node's output scale to that quantized output.

    It adds layers that add the output's zero point, and saturate to its type.
    """
    return _saturated(node.network, steps, declared(node).dtype, _output(node))


def requantized(net: Network, x: Tensor, dtype: DType, quantization: Quantization) -> Tensor:
    """Requantize `x` in integer arithmetic, which is exact for int32 too, unlike float32."""
    steps = rescaled(net, centred(net, x), multiplier(scale_of(x) / quantization.scale))
    return _saturated(net, steps, dtype, quantization)


def _saturated(net: Network, steps: Tensor, dtype: DType, quantization: Quantization) -> Tensor:
    bounds, zero_point = np.iinfo(dtype), quantization.zero_point
    values = net.add(steps, zero_point) if zero_point else steps
    values = net.minimum(net.maximum(values, bounds.min), bounds.max)
    return net.apply(Cast(dtype, quantization), values)


def scale_of(x: Tensor) -> float:
    return _quantization(x).scale


def _quantization(x: Tensor) -> Quantization:
    assert x.quantization
    return x.quantization


def _output(node: Node) -> Quantization:
    quantization = declared(node).quantization
    assert quantization
    return quantization
