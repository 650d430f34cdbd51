"""Exports pooling and resizing to ONNX."""

import functools
import math
from typing import Any

import numpy as np

from ..... import layers
from .....graph.constant import Array
from .....graph.layer import Layer
from .....graph.layers.base import split_shape
from .....graph.tensor import FLOATS
from ..conversions import dequantized_by_arithmetic
from ..nodes import NodeList, OnnxValue, int64s, pads
from ..non_finite import may_be_non_finite, strict_extreme
from .table import refuse_unless, writes

_PRECISE_POSITIONS = 128
"""The longest input axis for which a linear resize by any scale is exported as ONNX's Resize.

Runtimes compute the sampling positions in float32, which is too coarse for longer axes.
"""
_NEAREST = {"half_down": "round_prefer_floor", "half_up": "round_prefer_ceil"}


def to_channels_first(add: NodeList, layer: Layer[Any], x: OnnxValue) -> OnnxValue:
    """Transpose `x` to channels first, ONNX's only layout, if the layer is channels last.

    ONNX compilers cancel adjacent transposes.
    """
    last, rank = layer.descriptor.layout == "channels_last", layer.output.rank
    return add.transpose(x, [0, rank - 1, *range(1, rank - 1)]) if last else x


def from_channels_first(add: NodeList, layer: Layer[Any], y: OnnxValue) -> OnnxValue:
    last, rank = layer.descriptor.layout == "channels_last", layer.output.rank
    return add.transpose(y, [0, *range(2, rank), 1]) if last else y


@writes(layers.Pooling)
def _pooling(add: NodeList, layer: Layer[layers.Pooling], x: OnnxValue) -> OnnxValue:
    """Write max pooling as a MaxPool, and average or L2 pooling with an AveragePool.

    `ceil_mode` is written as more padding, since runtimes and opsets disagree on it.
    """
    descriptor, source = layer.descriptor, layer.inputs[0]
    padding, inside, counted = _geometry(layer)
    window: dict[str, Any] = {"kernel_shape": descriptor.window, "strides": descriptor.strides}
    if max(descriptor.dilations) > 1:
        window["dilations"] = descriptor.dilations
        if source.quantization and descriptor.function == "average":
            # ONNX Runtime would fuse the QDQ form into an operator that has no dilations.
            x = dequantized_by_arithmetic(add, OnnxValue(source.dtype, source), source.info)
    # Runtimes want less padding than window, and make what they like of a window of padding alone.
    usual = inside.all() and all(
        max(p) < k for p, k in zip(padding, descriptor.window, strict=True)
    )
    x, everywhere = to_channels_first(add, layer, x), [(0, 0), (0, 0), *padding]
    if descriptor.function == "max":
        lowest = -math.inf
        if x.dtype not in FLOATS:
            refuse_unless(source.dtype.itemsize < 8, f"MaxPool does not take {source.dtype}")
            x = add.cast(x, np.float32 if source.dtype.itemsize < 4 else np.float64)
            lowest = np.iinfo(source.dtype).min
        window |= {"pads": pads(padding)} if usual else {}

        def pooled(z: OnnxValue, fill: float = 0) -> OnnxValue:
            return add("MaxPool", z if usual else add.pad(z, everywhere, fill), **window)

        y = pooled(x, lowest)
        if may_be_non_finite(add, source):
            y = strict_extreme(add, x, y, lowest, pooled)
        return from_channels_first(add, layer, y)
    x, full = add("Mul", x, x) if descriptor.function == "l2" else x, math.prod(descriptor.window)
    if usual and ((plain := np.array_equal(counted, inside)) or (counted == full).all()):
        y = add("AveragePool", x, pads=pads(padding), count_include_pad=not plain, **window)
    else:
        y = add("AveragePool", add.pad(x, everywhere), **window)
        y = add("Mul", y, full / np.maximum(counted, 1))
    return from_channels_first(add, layer, add("Sqrt", y) if descriptor.function == "l2" else y)


def _geometry(layer: Layer[layers.Pooling]) -> tuple[list[tuple[int, int]], Array, Array]:
    """Return (padding, inside, divisors) for exporting a pooling layer without `ceil_mode`.

    The padding's end is adjusted so that the same windows fit. The arrays have the output's spatial
    shape: each window's number of elements inside the input, and its divisor in an average.
    """
    pool = layer.descriptor
    sizes, counts = (split_shape(t.shape, pool.layout)[2] for t in (layer.inputs[0], layer.output))
    padding, inside, counted = [], [], []
    for axis, (size, (before, after)) in enumerate(zip(sizes, pool.padding, strict=True)):
        starts = np.arange(counts[axis])[:, None] * pool.strides[axis] - before
        places = starts + np.arange(pool.window[axis]) * pool.dilations[axis]
        # `ceil_mode` may add a window, and also drops one that would start in the padding.
        reach = int(places.max()) + 1 - size
        padding.append((before, max(min(after, reach + pool.strides[axis] - 1), reach, 0)))
        inside.append(((places >= 0) & (places < size)).sum(1))
        counted.append((places < size + after).sum(1) if pool.count_padding else inside[-1])
    outer = functools.partial(functools.reduce, np.multiply.outer)
    return padding, outer(inside), outer(counted)


@writes(layers.Resize)
def _resize(add: NodeList, layer: Layer[layers.Resize], x: OnnxValue) -> OnnxValue:
    descriptor, shape = layer.descriptor, layer.inputs[0].shape
    if x.dtype in FLOATS and _is_usual_resize(descriptor, shape):
        last = descriptor.shape[1] != shape[1]
        sizes = [descriptor.shape[axis] for axis in ((0, 3, 1, 2) if last else range(4))]
        y = add(
            "Resize",
            add.transpose(x, (0, 3, 1, 2)) if last else x,
            None,
            None,
            int64s(sizes),
            mode=descriptor.mode,
            coordinate_transformation_mode=descriptor.coordinates,
            nearest_mode=_NEAREST.get(descriptor.nearest, descriptor.nearest),
        )
        return add.transpose(y, (0, 2, 3, 1)) if last else y
    for axis, size in enumerate(shape):
        places = descriptor.source_positions(axis, size)
        if np.array_equal(places, np.arange(size)):
            continue
        below = add("Gather", x, int64s(np.floor(places)), axis=axis)
        if descriptor.mode == "nearest":
            x = below
        else:
            above = add("Gather", x, int64s(np.ceil(places)), axis=axis)
            share = (places % 1).reshape(-1, *[1] * (len(shape) - axis - 1))
            x = add("Add", add("Mul", below, 1 - share), add("Mul", above, share))
    return x


def _is_usual_resize(descriptor: layers.Resize, shape: tuple[int, ...]) -> bool:
    """Whether ONNX's Resize is safe to use: a 4-D image resize that all runtimes round alike."""
    ratios = [new / old for new, old in zip(descriptor.shape, shape, strict=True)]
    if len(shape) != 4 or ratios[0] != 1 or 1 not in (ratios[1], ratios[3]):
        return False
    if descriptor.scales and list(descriptor.scales) != ratios:
        return False
    if descriptor.coordinates != "align_corners" and all(math.frexp(r)[0] == 0.5 for r in ratios):
        return True
    longest = max(
        (size for size, ratio in zip(shape, ratios, strict=True) if ratio != 1), default=0
    )
    return descriptor.mode == "linear" and longest <= _PRECISE_POSITIONS
