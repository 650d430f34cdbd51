"""Reference workloads for reshaping, slicing, joining and padding."""

import numpy as np

from backend_core import Layer, TensorInfo, layers

from ..numerics import Array, from_real, saturate, to_real
from .registration import on_stored
from .windows import last_axes


@on_stored(layers.Reshape)
def reshape(layer: Layer[layers.Reshape], x: Array) -> Array:
    return x.reshape(layer.descriptor.shape)


@on_stored(layers.Transpose)
def transpose(layer: Layer[layers.Transpose], x: Array) -> Array:
    return x.transpose(layer.descriptor.permutation)


@on_stored(layers.Slice)
def take_slice(layer: Layer[layers.Slice], x: Array) -> Array:
    descriptor = layer.descriptor
    ranges = zip(descriptor.starts, descriptor.steps, strict=True)
    onwards = x[last_axes(slice(start, None, step) for start, step in ranges)]
    return np.asarray(onwards[last_axes(map(slice, descriptor.shape))])


@on_stored(layers.BroadcastTo)
def broadcast_to(layer: Layer[layers.BroadcastTo], x: Array) -> Array:
    return np.broadcast_to(x, layer.descriptor.shape)


@on_stored(layers.Pad)
def pad(layer: Layer[layers.Pad], x: Array) -> Array:
    descriptor = layer.descriptor
    if descriptor.mode == "constant":
        y = np.full(layer.output.shape, _stored(descriptor.value, layer.output.info), x.dtype)
        axes = zip(descriptor.padding, x.shape, strict=True)
        y[last_axes(slice(before, before + size) for (before, _), size in axes)] = x
        return y
    for axis, amounts in enumerate(descriptor.padding):
        if any(amounts):
            x = x.take(np.pad(np.arange(x.shape[axis]), amounts, descriptor.mode), axis)
    return x


@on_stored(layers.Concat)
def concat(layer: Layer[layers.Concat], *parts: Array) -> Array:
    result, rounding = layer.output.info, layer.descriptor.rounding
    rescaled = [
        x
        if (tensor.dtype, tensor.quantization) == (result.dtype, result.quantization)
        else from_real(to_real(x, tensor.info), result, rounding)
        for x, tensor in zip(parts, layer.inputs, strict=True)
    ]
    return np.concatenate(rescaled, layer.descriptor.axis)


@on_stored(layers.Split)
def split(layer: Layer[layers.Split], x: Array) -> tuple[Array, ...]:
    return tuple(np.split(x, np.cumsum(layer.descriptor.sizes)[:-1], layer.descriptor.axis))


def _stored(value: float, info: TensorInfo) -> Array:
    if info.quantization:
        return from_real(np.array(value, np.float32), info.with_shape(()))
    if info.dtype.kind in "iu":
        bounds = np.iinfo(info.dtype)
        if isinstance(value, int):
            return np.array(min(max(value, bounds.min), bounds.max), info.dtype)
        return saturate(np.array(value), info.dtype)
    return np.array(float(value)).astype(info.dtype)
