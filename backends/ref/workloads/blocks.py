"""Reference workloads that move blocks between space, depth and batch, or shuffle channels."""

import math

import numpy as np

from backend_core import Layer, layers

from ..numerics import Array
from .registration import on_stored
from .windows import from_channels_first, last_axes, padded, reach, to_channels_first


@on_stored(layers.DepthToSpace)
def depth_to_space(layer: Layer[layers.DepthToSpace], x: Array) -> Array:
    descriptor, block = layer.descriptor, layer.descriptor.block
    x = to_channels_first(x, descriptor.layout)
    batch, _, height, width = x.shape
    if descriptor.order == "blocks_first":
        y = x.reshape(batch, block, block, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        y = x.reshape(batch, -1, block, block, height, width).transpose(0, 1, 4, 2, 5, 3)
    y = y.reshape(batch, -1, height * block, width * block)
    return from_channels_first(y, descriptor.layout)


@on_stored(layers.SpaceToDepth)
def space_to_depth(layer: Layer[layers.SpaceToDepth], x: Array) -> Array:
    descriptor, block = layer.descriptor, layer.descriptor.block
    x = to_channels_first(x, descriptor.layout)
    batch, channels, height, width = x.shape
    parts = x.reshape(batch, channels, height // block, block, width // block, block)
    order = (0, 3, 5, 1, 2, 4) if descriptor.order == "blocks_first" else (0, 1, 3, 5, 2, 4)
    y = parts.transpose(order).reshape(batch, -1, height // block, width // block)
    return from_channels_first(y, descriptor.layout)


@on_stored(layers.SpaceToBatch)
def space_to_batch(layer: Layer[layers.SpaceToBatch], x: Array) -> Array:
    descriptor, blocks = layer.descriptor, layer.descriptor.blocks
    zero = layer.output.quantization.zero_point if layer.output.quantization else 0
    x = padded(to_channels_first(x, descriptor.layout), descriptor.margins, zero)
    counts = [size // block for size, block in zip(x.shape[2:], blocks, strict=True)]
    parts = [x[reach(place, counts, blocks, [1] * len(blocks))] for place in np.ndindex(blocks)]
    return from_channels_first(np.concatenate(parts), descriptor.layout)


@on_stored(layers.BatchToSpace)
def batch_to_space(layer: Layer[layers.BatchToSpace], x: Array) -> Array:
    descriptor, blocks = layer.descriptor, layer.descriptor.blocks
    parts = np.split(to_channels_first(x, descriptor.layout), math.prod(blocks))
    batch, channels, *counts = parts[0].shape
    sizes = [count * block for count, block in zip(counts, blocks, strict=True)]
    y = np.empty((batch, channels, *sizes), x.dtype)
    for place, part in zip(np.ndindex(blocks), parts, strict=True):
        y[reach(place, counts, blocks, [1] * len(blocks))] = part
    crops = (slice(a, size - b) for size, (a, b) in zip(sizes, descriptor.margins, strict=True))
    return from_channels_first(y[last_axes(crops)], descriptor.layout)


@on_stored(layers.ChannelShuffle)
def channel_shuffle(layer: Layer[layers.ChannelShuffle], x: Array) -> Array:
    axis = layer.descriptor.axis
    return x.take(np.arange(x.shape[axis]).reshape(layer.descriptor.groups, -1).T.ravel(), axis)
