"""Emits the ONNX nodes that quantize, dequantize, widen and saturate values."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from ....graph.tensor import FLOATS, DType, Quantization, TensorInfo
from .nodes import NodeList, OnnxValue, literal


def widened(add: NodeList, x: OnnxValue) -> OnnxValue:
    """Cast half-precision floats to float32, and bool and integers under 32 bits to int32."""
    if x.dtype.itemsize >= 4:
        return x
    return add.cast(x, np.float32 if x.dtype in FLOATS else np.int32)


def dequantized(add: NodeList, x: OnnxValue, info: TensorInfo) -> OnnxValue:
    """Add nodes that dequantize `x` to float32 by the quantization in `info`.

    They are a DequantizeLinear where the opset and the export settings allow, or else arithmetic.
    """
    quantization = info.quantization
    assert quantization
    bias = x.dtype == np.int32 and not any(quantization.zero_points)
    if (bias or _has_operator(add, x.dtype)) and not add.float_weights:
        return _linear(add, "DequantizeLinear", x, quantization, x.dtype, np.float32)
    return dequantized_by_arithmetic(add, x, info)


def dequantized_by_arithmetic(add: NodeList, x: OnnxValue, info: TensorInfo) -> OnnxValue:
    """Add Cast, Sub and Mul nodes that dequantize `x` to float32 by the quantization in `info`.

    Unlike a DequantizeLinear, no runtime fuses these into an integer operator.
    """
    assert info.quantization
    scales, zero_points = info.quantization.arrays(info.rank)
    centred = add("Sub", add.cast(x, np.int64 if x.dtype.itemsize > 2 else np.int32), zero_points)
    return add("Mul", add.cast(centred, np.float32), scales)


def quantized(add: NodeList, x: OnnxValue, info: TensorInfo) -> OnnxValue:
    """Add nodes that quantize `x` to the type and quantization in `info`.

    They are a QuantizeLinear if the opset supports that type, or else arithmetic.
    """
    quantization = info.quantization
    assert quantization
    if _has_operator(add, info.dtype):
        node = add.maker(x)
        moved = node and node.operator in ("Reshape", "Transpose") and node.inputs[0]
        if node and moved and quantization.axis is None:
            # Compilers look for QuantizeLinear right after the operator that computes.
            stored = quantized(add, moved, info)
            return add(node.operator, stored, *node.inputs[1:], **node.attributes)
        x = add.cast(x, np.float32)
        x = _without_nan(add, x) if add.strict_nan else x
        return _linear(add, "QuantizeLinear", x, quantization, info.dtype, info.dtype)
    scales, zero_points = quantization.arrays(info.rank)
    steps = add.cast(add("Round", add("Div", widened(add, x), scales)), np.float64)
    return saturated(add, add("Add", _without_nan(add, steps), zero_points), info.dtype)


def saturated(add: NodeList, x: OnnxValue, dtype: DType) -> OnnxValue:
    """Cast floats to integers, clamping to the type's range and mapping NaN to 0.

    ONNX leaves a plain Cast of NaN, or of a value out of range, undefined.
    """
    x, bounds = _without_nan(add, widened(add, x)), np.iinfo(dtype)
    highest = x.dtype.type(bounds.max)
    if int(highest) <= bounds.max:
        return add.cast(add("Clip", x, bounds.min, highest), dtype)
    # The highest integer is no float, so clip below it and put it in afterwards.
    result = add.cast(add("Clip", x, bounds.min, np.nextafter(highest, highest / 2)), dtype)
    return add.where(add.test("Less", x, highest), result, bounds.max)


def _without_nan(add: NodeList, x: OnnxValue) -> OnnxValue:
    return add.where(add.test("IsNaN", x), 0, x)


def _has_operator(add: NodeList, dtype: DType) -> bool:
    return dtype.itemsize <= (2 if add.opset >= 21 else 1)


def _linear(
    add: NodeList,
    operator: str,
    x: OnnxValue,
    quantization: Quantization,
    stored: DType,
    result: DTypeLike,
) -> OnnxValue:
    shape = () if quantization.axis is None else (-1,)
    scales = literal(np.reshape(quantization.scales, shape), np.float32)
    zero_points = literal(np.reshape(quantization.zero_points, shape), stored)
    if quantization.axis is None:
        return add(operator, x, scales, zero_points, dtype=result)
    return add(operator, x, scales, zero_points, dtype=result, axis=quantization.axis)
