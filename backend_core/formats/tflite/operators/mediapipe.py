"""The custom operators of MediaPipe's published models. Their options are C structs."""

import itertools
import struct

import numpy as np

from ....frontend.imported import Node
from ....graph.layers.base import Padding, require
from ....graph.layers.window import same_padding
from ....graph.tensor import Tensor
from .common import CLAMPS, clamped, ranked
from .linear import cropped_transpose
from .table import operator

_SAME, _VALID = 1, 2
_MAX_WINDOW = 1024
"""The most elements in a pooling window. It is limited because each one adds layers."""


@operator("Convolution2DTransposeBias", custom=True)
def convolution_2d_transpose_bias(node: Node) -> Tensor:
    net, x = node.network, ranked(node, 0, 4)
    padding, stride_width, stride_height = _struct(node, 3)
    weights, strides = (
        net.transpose(ranked(node, 1, 4), (3, 0, 1, 2)),
        (stride_height, stride_width),
    )
    before, sizes = [], []
    for size, window, stride in zip(x.shape[1:3], weights.shape[2:], strides, strict=True):
        cut = max(window - (size - 1) % stride - 1, 0) if padding == _SAME else 0
        before.append(cut // 2)
        sizes.append(stride * (size - 1) + window - cut)
    descriptor = cropped_transpose(node, x, weights, strides, (1, 1), before, sizes)
    return net.apply(descriptor, x, weights, node.input(2))


@operator("MaxPoolingWithArgmax2D", custom=True)
def max_pooling_with_argmax_2d(node: Node) -> list[Tensor]:
    """Max pooling that also returns each maximum's index in its window, as a float plus 0.1."""
    net, x = node.network, ranked(node, 0, 4)
    same, strides, window, activation = _pooling(node)
    pads: Padding = same_padding(x.shape[1:3], window, strides, (1, 1)) if same else ((0, 0),) * 2
    largest = net.pooling(x, "max", window, strides=strides, padding=pads, layout="channels_last")
    padded = net.pad(x, [(0, 0), *pads, (0, 0)], value=-np.inf)
    (down, across), (_, height, width, _) = strides, largest.shape
    candidates = [
        net.slice(padded, np.s_[:, i : i + height * down : down, j : j + width * across : across])
        for i, j in itertools.product(*map(range, window))
    ]
    places = net.arg_min_max(net.stack(candidates), "max", 0, dtype=np.int32)
    return [clamped(net, largest, activation), net.add(net.cast(places, x.dtype), 0.1)]


@operator("MaxUnpooling2D", custom=True, note="windows that neither overlap nor leave gaps")
def max_unpooling_2d(node: Node) -> Tensor:
    """Undo a max pooling: put each value at its recorded index in a window of zeros."""
    net, x, places = node.network, ranked(node, 0, 4), ranked(node, 1, 4)
    _, strides, window, _ = _pooling(node)
    require(strides == window, f"the strides {strides} must be the window's sizes {window}")
    batch, height, width, channels = x.shape
    spaced = (batch, height, 1, width, 1, channels)
    grid = np.arange(window[0] * window[1], dtype=np.int32).reshape(window[0], 1, window[1], 1)
    chosen = net.compare(net.reshape(net.cast(places, np.int32), spaced), grid, "equal")
    spread = net.select(chosen, net.reshape(x, spaced), 0)
    return net.reshape(spread, (batch, height * window[0], width * window[1], channels))


def _pooling(node: Node) -> tuple[bool, tuple[int, int], tuple[int, int], int]:
    padding, stride_width, stride_height, width, height, activation = _struct(node, 6)
    fits = min(width, height) > 0 and width * height <= _MAX_WINDOW
    require(fits, f"expected a window of 1 to {_MAX_WINDOW} places, not {height} x {width}")
    require(activation in CLAMPS, f"the activation {activation} is not a clamp")
    return padding == _SAME, (stride_height, stride_width), (height, width), activation


def _struct(node: Node, count: int) -> tuple[int, ...]:
    """Unpack the first `count` int32 fields of the C struct in a MediaPipe node's options.

    The first three, which are checked, are the padding kind and the two strides.
    """
    raw = node.attributes["custom_options"]
    require(len(raw) >= 4 * count, f"expected {4 * count} bytes of options, not {len(raw)}")
    values = struct.unpack_from(f"<{count}i", raw)
    require(values[0] in (_SAME, _VALID), f"unknown padding {values[0]}")
    require(min(values[1:3]) > 0, f"strides must be positive, not {values[1:3]}")
    return values
