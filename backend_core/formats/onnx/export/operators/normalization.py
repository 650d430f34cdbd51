"""Exports normalizations, reductions and FFTs to ONNX. Variants that ONNX lacks are decomposed."""

import functools
import math

import numpy as np

from ..... import layers
from .....graph.layer import Layer
from .....graph.tensor import FLOATS
from ..conversions import widened
from ..nodes import NodeList, OnnxValue, int64s, literal
from ..non_finite import may_be_non_finite, strict_extreme
from .spatial import from_channels_first, to_channels_first
from .table import refuse_unless, writes

_REDUCTIONS = {"sum": "ReduceSum", "mean": "ReduceMean", "product": "ReduceProd"}
_REDUCTIONS |= {"max": "ReduceMax", "min": "ReduceMin"}


@writes(layers.Softmax)
def _softmax(add: NodeList, layer: Layer[layers.Softmax], x: OnnxValue) -> OnnxValue:
    descriptor = layer.descriptor
    x = x if descriptor.beta == 1 else add("Mul", x, descriptor.beta)
    y = add("LogSoftmax" if descriptor.log else "Softmax", x, axis=descriptor.axis)
    if may_be_non_finite(add, layer.inputs[0]):
        # The row's maximum is subtracted from it, so one that is not finite makes all of it NaN.
        maximum = functools.partial(add.reduce, "ReduceMax", axes=[descriptor.axis], keep_dims=True)
        highest = strict_extreme(add, x, maximum(x), -math.inf, maximum)
        return add.where(add.test("Less", add("Abs", highest), math.inf), y, math.nan)
    return y


@writes(layers.BatchNormalization)
def _batch_normalization(
    add: NodeList, layer: Layer[layers.BatchNormalization], *operands: OnnxValue
) -> OnnxValue:
    refuse_unless(layer.descriptor.axis == 1, "BatchNormalization has its channels on axis 1")
    return add("BatchNormalization", *operands, epsilon=float(layer.descriptor.epsilon))


@writes(layers.LayerNormalization)
def _layer_normalization(
    add: NodeList, layer: Layer[layers.LayerNormalization], x: OnnxValue, *affine: OnnxValue
) -> OnnxValue:
    descriptor = layer.descriptor
    shape = layer.output.shape[descriptor.axis :]
    usual = affine and all(tensor.shape == shape for tensor in layer.inputs[1:])
    refuse_unless(usual, "LayerNormalization needs a scale of the normalized shape")
    refuse_unless(x.dtype != np.float64, "LayerNormalization takes its statistics in float32")
    attributes = {"axis": descriptor.axis, "epsilon": float(descriptor.epsilon)}
    if not descriptor.rms:
        return add("LayerNormalization", x, *affine, **attributes)  # type: ignore[arg-type]
    y = add("RMSNormalization", x, affine[0], **attributes)  # type: ignore[arg-type]
    return add("Add", y, affine[1]) if affine[1:] else y


@writes(layers.LocalResponseNormalization)
def _local_response_normalization(
    add: NodeList, layer: Layer[layers.LocalResponseNormalization], x: OnnxValue
) -> OnnxValue:
    lrn, shape = layer.descriptor, layer.output.shape
    x, size = to_channels_first(add, layer, x), lrn.size
    if lrn.region == "across" and size % 2 and len(shape) == 4 and min(lrn.alpha, lrn.beta) > 0:
        alpha, beta, bias = float(lrn.alpha * size), float(lrn.beta), float(lrn.k)
        y = add("LRN", x, size=size, alpha=alpha, beta=beta, bias=bias)
        return from_channels_first(add, layer, y)
    if lrn.layout == "channels_last":
        shape = (shape[0], shape[-1], *shape[1:-1])
    sums, margins = add("Mul", x, x), ((size - 1) // 2, size // 2)
    for axis in [1] if lrn.region == "across" else range(2, len(shape)):
        padded = add.pad(sums, [margins if a == axis else (0, 0) for a in range(len(shape))])
        shifted = (add.slice(padded, axis, start, start + shape[axis]) for start in range(size))
        sums = functools.reduce(functools.partial(add, "Add"), shifted)
    divisor = add("Pow", add("Add", add("Mul", sums, lrn.alpha), lrn.k), lrn.beta)
    return from_channels_first(add, layer, add("Div", x, divisor))


@writes(layers.Reduce)
def _reduce(add: NodeList, layer: Layer[layers.Reduce], x: OnnxValue) -> OnnxValue:
    function, axes = layer.descriptor.function, layer.descriptor.axes
    count = math.prod(layer.inputs[0].shape[axis] for axis in axes)
    keep_dims = layer.descriptor.keep_dims
    if not axes:
        return x
    if not count:
        dtype = x.dtype if layer.output.quantization else layer.output.dtype
        identity = literal(_identity(function, dtype), x.dtype)
        return add("Expand", identity, int64s(layer.output.shape))
    x = widened(add, x) if x.dtype == bool else x
    if function == "mean" and x.dtype not in FLOATS:
        wide = add.cast(x, f"{x.dtype.kind}8")
        return add("Div", add.reduce("ReduceSum", wide, axes, keep_dims), count)
    y = add.reduce(_REDUCTIONS[function], x, axes, keep_dims)
    if function in ("max", "min") and may_be_non_finite(add, layer.inputs[0]):
        maximum = functools.partial(add.reduce, "ReduceMax", axes=axes, keep_dims=keep_dims)
        return strict_extreme(add, x, y, _identity(function, x.dtype), maximum)
    return y


def _identity(function: str, dtype: np.dtype[np.generic]) -> float:
    """The result of a reduction over no elements, which older opsets leave undefined."""
    low, high, mean = -math.inf, math.inf, math.nan
    if dtype not in FLOATS:
        bounds = None if dtype.kind == "b" else np.iinfo(dtype.name)
        low, high, mean = (bounds.min, bounds.max, 0) if bounds else (0, 1, 0)
    return {"sum": 0, "product": 1, "max": low, "min": high, "mean": mean}[function]


@writes(layers.CumulativeSum)
def _cumulative_sum(add: NodeList, layer: Layer[layers.CumulativeSum], x: OnnxValue) -> OnnxValue:
    sums = layer.descriptor
    return add("CumSum", x, int64s(sums.axis), exclusive=sums.exclusive, reverse=sums.reverse)


@writes(layers.Fft)
def _fft(add: NodeList, layer: Layer[layers.Fft], x: OnnxValue) -> OnnxValue:
    """Write an FFT as a DFT node whose input is already cut, padded or mirrored to full length.

    Runtimes differ on cutting, padding and one-sided inverses.
    """
    fft, shape = layer.descriptor, layer.inputs[0].shape
    axis, length, last = fft.axis, fft.length, len(shape) - 1
    halved = fft.onesided and fft.inverse
    wanted = length // 2 + 1 if halved else length
    x = add.slice(x, axis, 0, wanted) if shape[axis] > wanted else x
    missing = {axis: max(wanted - shape[axis], 0), last: 2 - shape[last] if fft.inverse else 0}
    x = add.pad(x, [(0, missing.get(a, 0)) for a in range(len(shape))])
    if halved:
        # The other half of the spectrum is the conjugate of this one, mirrored.
        bins = np.arange(length)
        signs = np.stack([np.ones(length), np.where(bins < wanted, 1, -1)], -1)
        x = add("Gather", x, int64s(np.minimum(bins, length - bins)), axis=axis)
        x = add("Mul", x, signs.reshape(length, *[1] * (last - axis - 1), 2))
    # Opset 17 has a batch on axis 0.
    x = add("Unsqueeze", x, int64s([0]))
    sides = {"inverse": fft.inverse, "onesided": fft.onesided and not fft.inverse}
    if add.opset >= 20:
        y = add.several("DFT", [x, None, int64s(axis + 1)], [x.dtype], **sides)[0]
    else:
        y = add.several("DFT", [x], [x.dtype], axis=axis + 1, **sides)[0]
    return add.reshape(add.slice(y, -1, 0, 1) if halved else y, layer.output.shape)
