"""What the SIMULATED device can compute: int8 in and out, with channels last."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from backend_core import Layer, Tensor, layers
from backend_core.plugin import FixedPoint

from .device import Array


def convolution(layer: Layer[layers.Convolution], x: Array, w: Array, bias: Any = 0) -> Array:
    groups = layer.descriptor.groups
    x, w = _centred(x, layer.inputs[0]), _centred(w, layer.inputs[1])
    sums = np.zeros(layer.output.shape)
    for (row, column), seen in _taps(layer, x, w.shape[2:], outside=0):
        filters = w[:, :, row, column]
        if filters.shape == (groups, 1):
            sums += seen * filters[:, 0]
        else:
            pairs = zip(np.split(seen, groups, axis=-1), np.split(filters, groups), strict=True)
            sums += np.concatenate([pixels @ group.T for pixels, group in pairs], axis=-1)
    return _requantize(layer, sums + bias)


def matmul(layer: Layer[layers.MatMul], a: Array, b: Array, bias: Any = 0) -> Array:
    a, b = _centred(a, layer.inputs[0]), _centred(b, layer.inputs[1])
    a = a.mT if layer.descriptor.transpose_a else a
    return _requantize(layer, a @ (b.mT if layer.descriptor.transpose_b else b) + bias)


def on_real(function: Callable[..., Array]) -> Callable[..., Array]:
    """A kernel for the vector unit, which converts to real numbers and back."""

    def kernel(layer: Layer[Any], *stored: Array) -> Array:
        pairs = zip(stored, layer.inputs, strict=True)
        reals = (_centred(x, tensor) * tensor.quantization.scale for x, tensor in pairs)
        steps = function(layer, *reals) / layer.output.quantization.scale
        to_even = layer.descriptor.rounding == "half_even"
        return _store(layer, np.rint(steps) if to_even else np.trunc(steps + np.sign(steps) / 2))

    return kernel


@on_real
def rescale(layer: Layer[layers.Quantize], x: Array) -> Array:
    return x


@on_real
def clamp(layer: Layer[layers.Activation], x: Array) -> Array:
    descriptor = layer.descriptor
    bounds = (descriptor.alpha, descriptor.beta) if descriptor.function == "clip" else (0, None)
    return np.clip(x, *bounds)


@on_real
def add(layer: Layer[layers.Binary], a: Array, b: Array) -> Array:
    return a + b


@on_real
def mean(layer: Layer[layers.Reduce], x: Array) -> Array:
    return x.mean(layer.descriptor.axes, keepdims=layer.descriptor.keep_dims)


@on_real
def pooling(layer: Layer[layers.Pooling], x: Array) -> Array:
    def windows(values: Array, outside: float) -> list[Array]:
        return [seen for _, seen in _taps(layer, values, layer.descriptor.window, outside)]

    if layer.descriptor.function == "max":
        return np.max(windows(x, -np.inf), axis=0)
    counts = np.sum(windows(np.ones_like(x), layer.descriptor.count_padding), axis=0)
    return np.sum(windows(x, 0), axis=0) / np.maximum(counts, 1)


@on_real
def softmax(layer: Layer[layers.Softmax], x: Array) -> Array:
    x, axis = x * layer.descriptor.beta, layer.descriptor.axis
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def in_fixed_point(layer: Layer[Any], *stored: Array) -> Array:
    """A sum, a mean or a change of scale from TFLite, to the bit. `on_real` is within a step."""
    rule = FixedPoint.of(layer)
    steps = [_centred(x, t).astype(np.int64) for x, t in zip(stored, layer.inputs, strict=True)]
    *firsts, (fraction, exponent) = rule.multipliers
    if rule.kind == "add":
        total = sum(
            _twice((x << rule.headroom) * f, -e) for x, (f, e) in zip(steps, firsts, strict=True)
        )
    elif rule.kind == "total":
        total = steps[0].sum(layer.descriptor.axes, keepdims=layer.descriptor.keep_dims)
    else:
        (total,) = steps
    return _store(layer, _twice(total * fraction, -exponent))


def reshape(layer: Layer[layers.Reshape], x: Array) -> Array:
    return x.reshape(layer.output.shape)


def transpose(layer: Layer[layers.Transpose], x: Array) -> Array:
    return x.transpose(layer.descriptor.permutation)


def _taps(
    layer: Layer[Any], x: Array, window: tuple[int, ...], outside: float
) -> Iterator[tuple[tuple[int, int], Array]]:
    """Each place in a window, with what it sees at every output pixel."""
    descriptor, (_, height, width, _) = layer.descriptor, layer.output.shape
    (down, across), (tall, wide) = descriptor.strides, descriptor.dilations
    x = np.pad(x, [(0, 0), *descriptor.padding, (0, 0)], constant_values=outside)
    for row, column in itertools.product(*map(range, window)):
        yield (row, column), x[:, row * tall :: down, column * wide :: across][:, :height, :width]


def _centred(x: Array, tensor: Tensor) -> Array:
    """As float64, in which sums of 8-bit products are exact."""
    return (x - tensor.quantization.arrays(x.ndim)[1]).astype(np.float64)


def _requantize(layer: Layer[Any], sums: Array) -> Array:
    """Scale the accumulators, whose last axis is the channels, as `layers.Rounding` says."""
    data, weights, result = (t.quantization for t in (*layer.inputs[:2], layer.output))
    if layer.descriptor.rounding == "half_even":
        factors = np.float32(data.scale) * np.float32(weights.scales) / np.float32(result.scale)
        return _store(layer, np.rint(sums.astype(np.float32) * factors))
    fraction, exponent = np.frexp(data.scale * np.array(weights.scales) / result.scale)
    multiplier = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
    carry = multiplier >> 31
    product = sums.astype(np.int64) * (multiplier >> carry)
    places = -(exponent + carry)
    if layer.descriptor.rounding == "single":
        return _store(layer, _shift(product, 31 + places))
    return _store(layer, _twice(product, places))


def _twice(product: Array, places: Any) -> Array:
    """Round a product to its high half, and then shift that right."""
    high = _shift(product, 31 + np.minimum(places, 0))
    return np.sign(high) * _shift(np.abs(high), np.maximum(places, 0))


def _shift(x: Array, places: Array) -> Array:
    """Shift right, and round a half up. `x` has at most 62 bits."""
    return np.where(places > 62, 0, (x + (np.int64(1) << places >> 1)) >> places)


def _store(layer: Layer[Any], steps: Array) -> Array:
    return np.clip(steps + layer.output.quantization.zero_point, -128, 127)
