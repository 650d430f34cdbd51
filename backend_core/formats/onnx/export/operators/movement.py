"""Exports reshaping, slicing, joining and padding to ONNX. Quantized values stay quantized."""

from collections.abc import Sequence

import numpy as np

from ..... import layers
from .....graph.layer import Layer
from .....graph.tensor import TensorInfo
from ..conversions import dequantized, quantized, widened
from ..nodes import NodeList, OnnxValue, int64s, pads
from .table import refuse_unless, writes

_BEFORE_THE_START = np.iinfo(np.int64).min


@writes(layers.Reshape, on_real=False)
def _reshape(add: NodeList, layer: Layer[layers.Reshape], x: OnnxValue) -> OnnxValue:
    return add.reshape(x, layer.output.shape)


@writes(layers.Transpose, on_real=False)
def _transpose(add: NodeList, layer: Layer[layers.Transpose], x: OnnxValue) -> OnnxValue:
    return add.transpose(x, layer.descriptor.permutation)


@writes(layers.Slice, on_real=False)
def _slice(add: NodeList, layer: Layer[layers.Slice], x: OnnxValue) -> OnnxValue:
    descriptor = layer.descriptor
    ranges = zip(descriptor.starts, descriptor.steps, descriptor.shape, strict=True)
    cuts = []
    for axis, (start, step, count) in enumerate(ranges):
        if (start, step, count) != (0, 1, layer.inputs[0].shape[axis]):
            stop = start + (count - 1) * step + (1 if step > 0 else -1)
            cuts.append((start, stop if stop >= 0 else _BEFORE_THE_START, axis, step))
    return add("Slice", x, *map(int64s, zip(*cuts, strict=True))) if cuts else x


@writes(layers.BroadcastTo, on_real=False)
def _broadcast_to(add: NodeList, layer: Layer[layers.BroadcastTo], x: OnnxValue) -> OnnxValue:
    x = widened(add, x) if x.dtype.name == "bfloat16" else x
    return add("Expand", x, int64s(layer.output.shape))


@writes(layers.Pad, on_real=False)
def _pad(add: NodeList, layer: Layer[layers.Pad], x: OnnxValue) -> OnnxValue:
    padding, mode, shape = layer.descriptor.padding, layer.descriptor.mode, layer.inputs[0].shape
    x = widened(add, x) if x.dtype.itemsize == 2 and x.dtype != np.float16 else x
    if mode == "constant":
        return add.pad(x, padding, _stored(layer.descriptor.value, layer.output.info))
    once = all(max(amounts) < size for amounts, size in zip(padding, shape, strict=True))
    if shape and (mode == "edge" or (mode == "reflect" and once)):
        return add("Pad", x, int64s(pads(padding)), mode=mode)
    for axis, (amounts, size) in enumerate(zip(padding, shape, strict=True)):
        if any(amounts):
            x = add("Gather", x, int64s(np.pad(np.arange(size), amounts, mode)), axis=axis)
    return x


def _stored(value: float, info: TensorInfo) -> float:
    """Convert a real number to the value that a tensor of this type and quantization stores."""
    if info.dtype.kind not in "iu":
        return float(value)
    bounds, value = np.iinfo(info.dtype), 0 if value != value else value
    if quantization := info.quantization:
        with np.errstate(over="ignore"):
            steps = np.rint(np.float32(value) / np.float32(quantization.scale))
        value = float(steps) + quantization.zero_point
    return int(min(max(value, bounds.min), bounds.max))


@writes(layers.Concat, on_real=False)
def _concat(add: NodeList, layer: Layer[layers.Concat], *parts: OnnxValue) -> OnnxValue:
    result, joined = layer.output.info, []
    for x, tensor in zip(parts, layer.inputs, strict=True):
        if not tensor.info.size:
            continue
        if (tensor.dtype, tensor.quantization) != (result.dtype, result.quantization):
            x = quantized(add, dequantized(add, x, tensor.info), result)
        joined.append(x)
    return add("Concat", *joined, axis=layer.descriptor.axis)


@writes(layers.Split, on_real=False)
def _split(add: NodeList, layer: Layer[layers.Split], x: OnnxValue) -> Sequence[OnnxValue]:
    sizes = layer.descriptor.sizes
    return add.several(
        "Split", [x, int64s(sizes)], [x.dtype] * len(sizes), axis=layer.descriptor.axis
    )


@writes(layers.DepthToSpace, on_real=False)
def _depth_to_space(add: NodeList, layer: Layer[layers.DepthToSpace], x: OnnxValue) -> OnnxValue:
    descriptor = layer.descriptor
    usual = descriptor.layout == "channels_first" and x.dtype == np.float32
    refuse_unless(usual, "runtimes have DepthToSpace for float32 with channels first")
    mode = "DCR" if descriptor.order == "blocks_first" else "CRD"
    return add("DepthToSpace", x, blocksize=descriptor.block, mode=mode)
