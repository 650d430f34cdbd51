"""Exports convolutions and matrix multiplication to ONNX."""

import math
from typing import Any

import numpy as np

from ..... import layers
from .....graph.layer import Layer
from .....graph.tensor import FLOATS, Quantization, Tensor, TensorInfo
from ..conversions import dequantized, dequantized_by_arithmetic
from ..nodes import NodeList, OnnxValue, int64s, literal, pads
from .spatial import from_channels_first, to_channels_first
from .table import refuse_unless, writes

_SAFE_STEPS = 2**21
"""The largest sum of products, in output quantization steps, that is safe to compute in float32."""


@writes(layers.Convolution)
def _convolution(add: NodeList, layer: Layer[layers.Convolution], *given: OnnxValue) -> OnnxValue:
    x, weights, *bias = _operands(add, layer, given, layer.inputs[1].shape[0])
    data, filters = layer.inputs[:2]
    bytes_only = data.dtype.itemsize == filters.dtype.itemsize == 1
    if bytes_only and _outgrows_float32(layer, math.prod(filters.shape[1:])):
        zeros = [literal(_quantization(t).zero_points[0], t.dtype) for t in (data, filters)]
        if len(set(_quantization(filters).zero_points)) == 1:
            x, weights = to_channels_first(add, layer, _stored(data)), _stored(filters)
            sums = add("ConvInteger", x, weights, *zeros, dtype=np.int32, **_window(layer))
            return from_channels_first(add, layer, _real_sums(add, layer, sums, data.rank - 2))
    x = to_channels_first(add, layer, x)
    if x.dtype in FLOATS:
        return from_channels_first(add, layer, add("Conv", x, weights, *bias, **_window(layer)))
    x, weights = (add.cast(y, t.dtype) for y, t in zip((x, weights), layer.inputs, strict=False))
    y = add("ConvInteger", x, weights, dtype=np.int32, **_window(layer))
    for offsets in bias:
        y = add("Add", y, add.reshape(offsets, [-1] + [1] * (layer.output.rank - 2)))
    return from_channels_first(add, layer, y)


@writes(layers.TransposeConvolution)
def _transpose_convolution(
    add: NodeList, layer: Layer[layers.TransposeConvolution], *given: OnnxValue
) -> OnnxValue:
    descriptor = layer.descriptor
    x, weights, *bias = _operands(add, layer, given, layer.inputs[1].shape[1] * descriptor.groups)
    x, extra = to_channels_first(add, layer, x), descriptor.output_padding
    if all(size < stride for size, stride in zip(extra, descriptor.strides, strict=True)):
        y = add("ConvTranspose", x, weights, *bias, output_padding=extra, **_window(layer))
        return from_channels_first(add, layer, y)
    # ONNX bounds the output padding by the stride. A Pad both lengthens and, if negative, cuts.
    y = add("ConvTranspose", x, weights, **_window(layer) | {"pads": [0] * 2 * len(extra)})
    y = add.pad(y, [(0, 0), (0, 0), *((0, size) for size in extra)])
    y = add.pad(y, [(0, 0), (0, 0), *((-before, -after) for before, after in descriptor.padding)])
    for offsets in bias:
        y = add("Add", y, add.reshape(offsets, [-1] + [1] * len(extra)))
    return from_channels_first(add, layer, y)


@writes(layers.MatMul)
def _matmul(add: NodeList, layer: Layer[layers.MatMul], *given: OnnxValue) -> OnnxValue:
    a, b, *bias = _operands(add, layer, given, layer.output.shape[-1])
    flips = layer.descriptor.transpose_a, layer.descriptor.transpose_b
    if not layer.inputs[0].info.size:
        return add("Expand", bias[0] if bias else literal(0, a.dtype), int64s(layer.output.shape))
    if _outgrows_float32(layer, layer.inputs[0].shape[-2 if flips[0] else -1]):
        a, b = (
            add("Sub", add.cast(_stored(x), np.float64), _quantization(x).arrays(x.rank)[1])
            for x in layer.inputs[:2]
        )
        return _real_sums(add, layer, add("MatMul", *_matrices(add, layer, a, b)), 0)
    plain, weights = layer.output.rank == 2 and a.dtype in FLOATS, layer.inputs[1]
    if layer.output.quantization and weights.rank == 2:
        return _quantized_gemm(add, layer, a, b, *bias)
    if plain and weights.quantization:
        return add("Gemm", a, b, *bias, transA=flips[0], transB=flips[1])
    if weights.rank > 2 and weights.quantization and weights.quantization.axis is not None:
        # ONNX Runtime would fuse the QDQ form into an operator that rejects these scales.
        b = dequantized_by_arithmetic(add, _stored(weights), weights.info)
    matrices = _matrices(add, layer, a, b)
    if plain and bias:
        return add("Gemm", *matrices, *bias)
    y = add("MatMul", *matrices)
    return add("Add", y, *bias) if bias else y


def _quantized_gemm(
    add: NodeList, layer: Layer[layers.MatMul], a: OnnxValue, b: OnnxValue, *bias: OnnxValue
) -> OnnxValue:
    """Write a quantized MatMul layer whose weights are a single matrix as an ONNX Gemm.

    Unlike ONNX's MatMul, Gemm takes the bias too, so a runtime can fuse it into one integer kernel.
    """
    data, transpose_b = layer.inputs[0], layer.descriptor.transpose_b
    *batch, rows, depth = range(data.rank)
    if layer.descriptor.transpose_a:
        a, depth = add.transpose(a, [*batch, depth, rows]), rows
    if data.dtype.itemsize > 1 and not transpose_b:
        # With weights that are not transposed, ONNX Runtime would round the data to 8 bits.
        b, transpose_b = add.transpose(b, [1, 0]), True
    a = add.reshape(a, [-1, data.shape[depth]]) if batch else a
    y = add("Gemm", a, b, *bias, transB=transpose_b)
    return add.reshape(y, layer.output.shape) if batch else y


def _matrices(
    add: NodeList, layer: Layer[layers.MatMul], a: OnnxValue, b: OnnxValue
) -> list[OnnxValue]:
    """Return a MatMul's operands, with a Transpose node for each that the layer transposes."""
    flips = layer.descriptor.transpose_a, layer.descriptor.transpose_b
    matrices = []
    for x, tensor, flipped in zip((a, b), layer.inputs, flips, strict=False):
        *batch, rows, columns = range(tensor.rank)
        matrices.append(add.transpose(x, [*batch, columns, rows]) if flipped else x)
    return matrices


def _outgrows_float32(layer: Layer[Any], depth: int) -> bool:
    """Whether a quantized layer's sum of `depth` products may be too large for float32.

    That is, float32 rounding could change the quantized output in the worst case. The layer then
    cannot be exported between DequantizeLinear and QuantizeLinear, as a runtime may sum in floats.
    Trained models seldom come near.
    """
    largest = float(depth)
    for tensor in layer.inputs[:2]:
        if not (tensor.quantization and layer.output.quantization):
            return False
        bounds, zeros = np.iinfo(tensor.dtype), tensor.quantization.zero_points
        reach = max(bounds.max - min(zeros), max(zeros) - bounds.min)
        largest *= reach * max(tensor.quantization.scales)
    return largest > _SAFE_STEPS * _quantization(layer.output).scale


def _real_sums(add: NodeList, layer: Layer[Any], sums: OnnxValue, trailing: int) -> OnnxValue:
    """Add nodes that turn a quantized layer's integer sums of products into float64 results.

    They add the layer's bias, and multiply by the scales of its data and weights. `trailing` is the
    number of axes after the channel axis.
    """
    sums, shape = add.cast(sums, np.float64), [-1] + [1] * trailing
    for bias in layer.inputs[2:]:
        sums = add("Add", sums, add.reshape(add.cast(_stored(bias), np.float64), shape))
    data, weights = map(_quantization, layer.inputs[:2])
    return add("Mul", sums, np.reshape(weights.scales, shape) * data.scale)


def _stored(tensor: Tensor) -> OnnxValue:
    return OnnxValue(tensor.dtype, tensor)


def _quantization(tensor: Tensor) -> Quantization:
    assert tensor.quantization
    return tensor.quantization


def _operands(
    add: NodeList, layer: Layer[Any], given: tuple[OnnxValue, ...], channels: int
) -> list[OnnxValue]:
    """Return the data, weights and any bias of a convolution or matmul, in the data's type.

    `given` are the layer's input values. A quantized layer's integer bias, which has `channels`
    elements, is dequantized.
    """
    x, weights, *bias = given
    data, filters = (tensor.quantization for tensor in layer.inputs[:2])
    if bias and data and filters:
        scales = np.float32(data.scale) * np.array(filters.scales, np.float32)
        refuse_unless(0 < scales.min() <= scales.max() < math.inf, "the bias's scale is no float32")
        units = Quantization(np.resize(scales, channels if scales.size > 1 else 1), 0, 0)
        bias = [dequantized(add, bias[0], TensorInfo([channels], bias[0].dtype, units))]
    return [x, add.cast(weights, x.dtype), *bias]


def _window(layer: Layer[Any]) -> dict[str, Any]:
    descriptor = layer.descriptor
    return {
        "kernel_shape": layer.inputs[1].shape[2:],
        "strides": descriptor.strides,
        "dilations": descriptor.dilations,
        "pads": pads(descriptor.padding),
        "group": descriptor.groups,
    }
