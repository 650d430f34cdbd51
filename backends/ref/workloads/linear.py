"""Reference workloads for convolutions and matrix multiplication, through BLAS."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from backend_core import Layer, layers

from ..fixed_point import scale_once, scale_twice, scale_wide
from ..numerics import Array, centred, saturate, to_real
from .registration import on_stored
from .windows import from_channels_first, last_axes, padded, reach, to_channels_first

_PATCH_ELEMENTS = 1 << 22
"""About how many elements of input windows a convolution unfolds (im2col) for one matmul."""


@on_stored(layers.Convolution)
def convolution(layer: Layer[layers.Convolution], x: Array, w: Array, *bias: Array) -> Array:
    descriptor = layer.descriptor
    layout, groups = descriptor.layout, descriptor.groups
    strides, dilations = descriptor.strides, descriptor.dilations
    sizes, window = _spatial(layer), w.shape[2:]
    batch, outputs, depth = len(x), len(w), math.prod(w.shape[1:])

    def depthwise(x: Array, w: Array) -> Array:
        x = padded(to_channels_first(x, layout), descriptor.padding)
        x = x if outputs == groups else np.repeat(x, outputs // groups, axis=1)
        y = np.zeros_like(x, shape=(batch, outputs, *sizes))
        for tap in np.ndindex(window):
            weight = np.ascontiguousarray(w[last_axes(tap)]).reshape(-1, *[1] * len(sizes))
            y += x[reach(tap, sizes, strides, dilations)] * weight
        return y

    def general(x: Array, w: Array) -> Array:
        x = padded(to_channels_first(x, layout), descriptor.padding)
        axes = tuple(range(2, x.ndim))
        views = np.lib.stride_tricks.sliding_window_view(x, descriptor.spans(window), axes)
        views = views[last_axes(slice(None, None, step) for step in strides + dilations)]
        patches = np.moveaxis(views, axes, range(-len(axes), 0))  # [n, c, *window, *sizes]
        filters = w.reshape(groups, outputs // groups, depth)
        row = math.prod(sizes[1:])
        rows = max(_PATCH_ELEMENTS // max(batch * groups * depth * row, 1), 1)
        parts = []
        for start in range(0, sizes[0], rows):
            part = patches[(slice(None),) * x.ndim + (slice(start, start + rows),)]
            parts.append(filters @ part.reshape(batch, groups, depth, part.shape[x.ndim] * row))
        y = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
        return y.reshape(batch, outputs, *sizes)

    products = depthwise if groups > 1 and w.shape[1] == 1 else general
    return from_channels_first(_weighted_sum(layer, products, depth, 1, x, w, *bias), layout)


@on_stored(layers.TransposeConvolution)
def transpose_convolution(
    layer: Layer[layers.TransposeConvolution], x: Array, w: Array, *bias: Array
) -> Array:
    descriptor = layer.descriptor
    layout, groups = descriptor.layout, descriptor.groups
    sizes, window = _spatial(layer), w.shape[2:]
    outputs, inner = w.shape[1] * groups, len(w) // groups

    def products(x: Array, w: Array) -> Array:
        x = to_channels_first(x, layout)
        batch, _, *places = x.shape
        columns = x.reshape(batch, groups, inner, math.prod(places))
        axes = list(zip(sizes, descriptor.padding, strict=True))
        full = np.zeros((batch, outputs, *(size + sum(cut) for size, cut in axes)), x.dtype)
        for tap in np.ndindex(window):
            filters = np.ascontiguousarray(w[last_axes(tap)]).reshape(groups, inner, w.shape[1])
            spread = reach(tap, places, descriptor.strides, descriptor.dilations)
            full[spread] += (filters.mT @ columns).reshape(batch, outputs, *places)
        kept = last_axes(slice(before, before + size) for size, (before, _) in axes)
        return np.asarray(full[kept])

    depth = inner * math.prod(window)
    return from_channels_first(_weighted_sum(layer, products, depth, 1, x, w, *bias), layout)


@on_stored(layers.MatMul)
def matmul(layer: Layer[layers.MatMul], a: Array, b: Array, *bias: Array) -> Array:
    descriptor = layer.descriptor

    def products(a: Array, b: Array) -> Array:
        a, b = a.mT if descriptor.transpose_a else a, b.mT if descriptor.transpose_b else b
        return np.asarray(a @ b)

    depth = a.shape[-2 if descriptor.transpose_a else -1]
    return _weighted_sum(layer, products, depth, layer.output.rank - 1, a, b, *bias)


def exact_sums(products: Callable[[Array, Array], Array], depth: int, x: Array, w: Array) -> Array:
    """Compute `products(x, w)` exactly on integers, as int64. Each sum has at most `depth` terms.

    BLAS has no integers, but floats are exact as long as no partial sum outgrows the mantissa.
    """
    bound = depth * _magnitude(x) * _magnitude(w)
    dtype = np.float32 if bound <= 2**24 else np.float64 if bound <= 2**53 else np.int64
    return products(x.astype(dtype), w.astype(dtype)).astype(np.int64, copy=False)


def _weighted_sum(
    layer: Layer[Any],
    products: Callable[[Array, Array], Array],
    depth: int,
    channel_axis: int,
    x: Array,
    w: Array,
    bias: Array | None = None,
) -> Array:
    """Compute a convolution's or matmul's output, `products(x, w) + bias`, in its stored type.

    Quantized operands are summed exactly, less their zero points, and then requantized. `depth` is
    the number of terms in a sum, and `channel_axis` the axis of the sums that the bias lies along.
    """
    data, weights, result = layer.inputs[0].info, layer.inputs[1].info, layer.output.info
    along_channels = (-1,) + (1,) * (result.rank - channel_axis - 1)
    if data.is_float:
        x = to_real(x, data)
        sums = products(x, to_real(w, weights).astype(x.dtype, copy=False))
    elif data.quantization:
        sums = exact_sums(products, depth, centred(x, data), centred(w, weights))
    else:
        sums = exact_sums(products, depth, x, w)
    if bias is not None:
        sums += bias.astype(sums.dtype, copy=False).reshape(along_channels)
    if not (data.quantization and weights.quantization and result.quantization):
        return sums.astype(result.dtype, copy=False)

    scales = np.resize(weights.quantization.scales, sums.shape[channel_axis])
    scales = scales.reshape(along_channels)
    if layer.descriptor.rounding == "half_even":
        factors = data.quantization.scale * scales.astype(np.float32) / result.quantization.scale
        steps = np.rint(sums.astype(np.float32) * factors).astype(np.float64)
    else:
        narrow = scale_once if layer.descriptor.rounding == "single" else scale_twice
        scale = narrow if data.dtype.itemsize == 1 else scale_wide
        steps = scale(sums, data.quantization.scale * scales / result.quantization.scale)
    return saturate(steps + result.quantization.zero_point, result.dtype)


def _magnitude(x: Array) -> int:
    return max(int(x.max(initial=0)), -int(x.min(initial=0)))


def _spatial(layer: Layer[Any]) -> tuple[int, ...]:
    shape = layer.output.shape
    return shape[2:] if layer.descriptor.layout == "channels_first" else shape[1:-1]
