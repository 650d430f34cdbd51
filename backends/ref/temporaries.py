"""Estimates the scratch memory of a layer's numpy function, where that can dwarf its tensors.

A small file can ask for a huge padding or window, so this counts toward `Limits.memory_bytes`.
"""

import math
from collections.abc import Sequence
from typing import Any

from backend_core import Layer, layers

_ITEMSIZE = 4
"""The bytes counted for each scratch element, as every type is computed in at least 32 bits."""


def temporary_bytes(layer: Layer[Any]) -> int:
    """A lower bound on the bytes of numpy temporaries that running a layer allocates.

    It is 0 for most layer types. It uses only arithmetic on sizes, as they may be symbolic.
    """
    return _ITEMSIZE * _elements(layer)


def _elements(layer: Layer[Any]) -> int:
    descriptor = layer.descriptor
    match descriptor:
        case layers.Convolution():
            (batch, channels, *_), weights = (
                _channels_first(layer, layer.inputs[0].shape),
                layer.inputs[1],
            )
            row = math.prod(_channels_first(layer, layer.output.shape)[3:])
            depthwise = descriptor.groups > 1 and weights.shape[1] == 1
            patches = 0 if depthwise else batch * channels * math.prod(weights.shape[2:]) * row
            return _padded(layer, layer.inputs[0].shape) + patches
        case layers.Pooling():
            return _padded(layer, layer.inputs[0].shape)
        case layers.TransposeConvolution():
            return _padded(layer, layer.output.shape)
        case layers.LocalResponseNormalization():
            batch, channels, *sizes = _channels_first(layer, layer.inputs[0].shape)
            if descriptor.region == "across":
                return batch * (channels + descriptor.size) * math.prod(sizes)
            return batch * channels * math.prod(size + descriptor.size for size in sizes)
        case layers.Attention():
            return 3 * math.prod(layer.output.shape[:-1]) * layer.inputs[1].shape[-2]
        case layers.Resize():  # It goes axis by axis, and may grow one before it shrinks another.
            before, after = layer.inputs[0].shape, layer.output.shape
            steps = [math.prod(after[:n] + before[n:]) for n in range(1, len(before))]
            return sum(steps) // max(len(steps), 1)
    return 0


def _channels_first(layer: Layer[Any], shape: Sequence[int]) -> Sequence[int]:
    last = layer.descriptor.layout == "channels_last"
    return (shape[0], shape[-1], *shape[1:-1]) if last else shape


def _padded(layer: Layer[Any], shape: Sequence[int]) -> int:
    """The number of elements in a tensor of `shape` once the layer's padding is added."""
    padding = layer.descriptor.padding
    batch, channels, *sizes = _channels_first(layer, shape)
    spans = (size + before + after for size, (before, after) in zip(sizes, padding, strict=True))
    return batch * channels * math.prod(spans)
