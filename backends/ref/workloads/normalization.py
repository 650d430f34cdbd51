"""Reference workloads for normalizations, softmax and attention."""

import math

import numpy as np

from backend_core import Layer, layers

from ..numerics import Array
from .registration import on_real
from .windows import from_channels_first, padded, slide, to_channels_first


@on_real(layers.BatchNormalization)
def batch_normalization(
    layer: Layer[layers.BatchNormalization], x: Array, *vectors: Array
) -> Array:
    scale, offset, mean, variance = (_along(v, layer.descriptor.axis, x.ndim) for v in vectors)
    return np.asarray((x - mean) * (scale / np.sqrt(variance + layer.descriptor.epsilon)) + offset)


@on_real(layers.LayerNormalization)
def layer_normalization(
    layer: Layer[layers.LayerNormalization],
    x: Array,
    scale: Array | int = 1,
    offset: Array | int = 0,
) -> Array:
    descriptor = layer.descriptor
    axes = tuple(range(descriptor.axis, x.ndim))
    return standardized(x, axes, descriptor.epsilon, descriptor.rms) * scale + offset


@on_real(layers.GroupNormalization)
def group_normalization(
    layer: Layer[layers.GroupNormalization], x: Array, scale: Array, offset: Array
) -> Array:
    descriptor = layer.descriptor
    x = to_channels_first(x, descriptor.layout)
    groups = x.reshape(len(x), descriptor.groups, -1)
    y = standardized(groups, (2,), descriptor.epsilon).reshape(x.shape)
    y = y * _along(scale, 1, x.ndim) + _along(offset, 1, x.ndim)
    return from_channels_first(y, descriptor.layout)


@on_real(layers.L2Normalization)
def l2_normalization(layer: Layer[layers.L2Normalization], x: Array) -> Array:
    squares = _total(x * x, (layer.descriptor.axis,))
    return np.asarray(x / np.sqrt(np.maximum(squares, layer.descriptor.epsilon)))


@on_real(layers.LocalResponseNormalization)
def local_response_normalization(
    layer: Layer[layers.LocalResponseNormalization], x: Array
) -> Array:
    descriptor = layer.descriptor
    x = to_channels_first(x, descriptor.layout)
    axes = [1] if descriptor.region == "across" else range(2, x.ndim)
    margins = ((descriptor.size - 1) // 2, descriptor.size // 2)
    sums = padded(x * x, [margins if axis in axes else (0, 0) for axis in range(x.ndim)])
    for axis in axes:
        sums = slide(sums, np.add, axis, descriptor.size)
    y = x / (descriptor.k + descriptor.alpha * sums) ** descriptor.beta
    return from_channels_first(y, descriptor.layout)


@on_real(layers.Softmax)
def softmax(layer: Layer[layers.Softmax], x: Array) -> Array:
    descriptor = layer.descriptor
    return softmax_along(descriptor.beta * x, descriptor.axis, descriptor.log)


@on_real(layers.Attention)
def attention(
    layer: Layer[layers.Attention], query: Array, key: Array, value: Array, mask: Array | int = 0
) -> Array:
    scores = layer.descriptor.scale * (query @ key.mT) + mask
    return np.asarray(softmax_along(scores, -1) @ value)


def softmax_along(x: Array, axis: int, log: bool = False) -> Array:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    powers = np.exp(shifted)
    if not log:
        return np.asarray(powers / _total(powers, (axis,)))
    # The greatest term is exactly 1. Kept out of the sum, it cannot swallow the small ones.
    top = shifted == 0
    rest = _total(powers - top, (axis,)) + (_total(top.astype(x.dtype), (axis,)) - 1)
    return np.asarray(shifted - np.log1p(rest))


def standardized(x: Array, axes: tuple[int, ...], epsilon: float, rms: bool = False) -> Array:
    """Normalize `x` over `axes`: subtract the mean unless `rms`, then scale to mean square 1."""
    count = math.prod(x.shape[axis] for axis in axes)
    if not rms:
        x = x - _total(x, axes) / count
    return np.asarray(x / np.sqrt(_total(x * x, axes) / count + epsilon))


def _total(x: Array, axes: tuple[int, ...]) -> Array:
    return np.asarray(x.sum(axes, np.float64, keepdims=True), x.dtype)


def _along(vector: Array, axis: int, rank: int) -> Array:
    return vector.reshape(vector.shape + (1,) * (rank - axis - 1))
