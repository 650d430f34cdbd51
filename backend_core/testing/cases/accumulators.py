"""Conformance cases for integer sums that need every bit of their accumulator.

A narrow accumulator either wraps or saturates, and one in float32 loses the lowest bits. So each
layer has sums that end far from zero, and sums that a bias brings back to show their lowest bits.
"""

import functools
import math
from collections.abc import Iterator
from typing import get_args

import numpy as np

from ... import layers
from ...graph.constant import Array
from ...graph.tensor import Quantization, Shape, Tensor, TensorInfo
from .builder import CaseBuilder, info_of
from .case import Case, Q, each

_OUTPUTS = 4

# For a depth: the shape of the data, that of the weights with output channels first, and groups.
# 1,100 products of bytes pass 24 bits, and 60,025 come near 31.
_SUMS: dict[str, tuple[type[layers.Descriptor], Shape, Shape, int]] = {
    "25_bits": (layers.MatMul, (3, 1100), (_OUTPUTS, 1100), 1),
    "31_bits": (layers.MatMul, (2, 60025), (_OUTPUTS, 60025), 1),
    "3x3_25_bits": (layers.Convolution, (1, 128, 4, 4), (_OUTPUTS, 128, 3, 3), 1),
    "pointwise_25_bits": (layers.Convolution, (1, 1100, 2, 2), (_OUTPUTS, 1100, 1, 1), 1),
    "31_bits_7x7": (layers.Convolution, (1, 1225, 7, 8), (_OUTPUTS, 1225, 7, 7), 1),
    "depthwise_25_bits": (layers.Convolution, (1, _OUTPUTS, 33, 34), (_OUTPUTS, 1, 33, 33), 4),
    "spread_25_bits": (layers.TransposeConvolution, (1, 1100, 2, 2), (_OUTPUTS, 1100, 1, 1), 1),
}


def cases() -> Iterator[Case]:
    for name, (layer, data, *_) in _SUMS.items():
        case = functools.partial(each, layer)
        for last in (False, True)[: len(data) // 2]:
            variant = f"sum_{name}" + "_last" * last
            quick = " qint8*" * (name in ("25_bits", "3x3_25_bits"))
            yield from case(variant, f"{Q} int8 uint8{quick}", _products, name, last)
            if "25_bits" in name:
                yield from case(f"{variant}_low_bits", "qint8 quint8", _products, name, last, True)
    for rounding in get_args(layers.Rounding)[1:]:
        for name in ("31_bits", "3x3_25_bits"):
            variant, layer = f"sum_{name}_{rounding}", _SUMS[name][0]
            yield from each(layer, variant, "qint8 qint16", _products, name, False, False, rounding)
    yield from each(layers.Reduce, "sum_25_bits", "quint8 qint8", _total, "sum")
    yield from each(layers.Reduce, "mean_25_bits", "quint8 qint8", _total, "mean")
    yield from each(layers.Pooling, "average_25_bits", "quint8 qint8", _total, "average")


def _products(
    net: CaseBuilder,
    name: str,
    last: bool,
    low_bits: bool = False,
    rounding: layers.Rounding = "half_even",
) -> Tensor:
    """Add the integer convolution or matmul `_SUMS[name]`, with operands near their maximum.

    Each output channel's weights have one sign, so nothing cancels. `last` selects channels-last.
    With `low_bits`, a bias brings the sums back near zero, so that their lowest bits show.
    """
    layer, shape, filters, groups = _SUMS[name]
    layout: layers.Layout = "channels_last" if last else "channels_first"
    dtype, depth = np.dtype(net.type.removeprefix("q")), math.prod(filters[1:])
    bounds = np.iinfo(dtype)
    zero = bounds.min if net.quantized and dtype.itemsize == 1 else 0

    def sampler(random: np.random.Generator) -> Array:
        values = bounds.max - (random.random(shape) < 3 / depth if low_bits else 0)
        values = values - (0 if low_bits else random.integers(0, bounds.max // 4, shape))
        return np.moveaxis(np.asarray(values), 1, -1) if last else np.asarray(values)

    stored = (shape[0], *shape[2:], shape[1]) if last else shape
    x = net.drawn(
        TensorInfo(stored, dtype, Quantization(1, zero) if net.quantized else None), sampler
    )
    signs = np.resize([1, -1], _OUTPUTS).reshape(-1, *[1] * (len(filters) - 1))
    values = signs * net.random.integers(118, 128, filters)
    full = (bounds.max - zero) * values.reshape(_OUTPUTS, -1).sum(axis=1)
    if layer is layers.TransposeConvolution:
        values = values.swapaxes(0, 1)
    weights = net.constant(values, np.int8, Quantization(1) if net.quantized else None)
    bias = net.constant(-full, np.int32) if low_bits else None
    result = None
    if net.quantized:
        limit = 1.05 * float(np.abs(full).max())
        middle = (bounds.min + bounds.max + 1) // 2
        result = (
            Quantization(8, middle)
            if low_bits
            else info_of((), net.type, (-limit, limit)).quantization
        )
    if layer is layers.MatMul:
        return net.fully_connected(x, weights, bias, quantization=result, rounding=rounding)
    method = net.convolution if layer is layers.Convolution else net.transpose_convolution
    return method(
        x, weights, bias, groups=groups, layout=layout, quantization=result, rounding=rounding
    )


def _total(net: CaseBuilder, function: str) -> Tensor:
    side = 301
    x = net.drawn(
        info := info_of((1, 2, side, side), net.type, (0, 1)),
        lambda random: np.iinfo(info.dtype).max - random.integers(0, 9, info.shape),
    )
    if function == "average":
        return net.pooling(x, "average")
    if function == "mean":
        return net.reduce(x, "mean", (2, 3))
    return net.reduce(x, "sum", (2, 3), **net.within(0, 1.2 * side * side))
