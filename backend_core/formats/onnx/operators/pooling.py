"""Reads ONNX's pooling operators, and MaxUnpool and Col2Im, which scatter windows to an image."""

import functools
import math
from dataclasses import replace
from typing import Literal, Unpack

import numpy as np

from ....frontend.imported import Node
from ....graph.adapting import widened
from ....graph.builder.assembly import LayerOptions
from ....graph.builder.network import Network
from ....graph.constant import Array
from ....graph.layers.base import require
from ....graph.layers.spatial import Pooling, PoolingFunction
from ....graph.tensor import Shape, Tensor
from ..table import Ints, reads
from .common import along, generated, integers, iota, wants
from .window import AutoPad, WindowAttributes


def pooling(
    function: PoolingFunction, window: WindowAttributes, ceil_mode: int = 0, count_padding: int = 0
) -> Pooling:
    return Pooling(
        function,
        window.sizes,
        bool(ceil_mode),
        bool(count_padding),
        strides=window.strides,
        dilations=window.dilations,
        padding=window.padding,
    )


def skipped(window: WindowAttributes, spatial: Shape, auto_pad: AutoPad) -> Ints:
    """For each spatial axis, return how many leading input elements no pooling window covers.

    That is 0 unless SAME padding comes out negative, as it can with a stride above the window's
    span. The input is then cropped by that amount, half at each end.
    """

    def before(size: int, stride: int, span: int) -> int:
        if stride <= span + 1 or not auto_pad.startswith("SAME"):
            return 0
        spare = (size - 1) % stride + 1 - span
        return max(spare - (auto_pad == "SAME_LOWER"), 0) // 2

    return tuple(map(before, spatial, window.strides, window.spans))


def from_first_window(
    net: Network, x: Tensor, window: WindowAttributes, auto_pad: AutoPad
) -> Tensor:
    starts = skipped(window, x.shape[2:], auto_pad)
    return net.slice(x, (..., *(slice(start, None) for start in starts))) if any(starts) else x


@reads("AveragePool")
def average_pool(
    net: Network,
    node: Node,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad,
    count_include_pad: int,
    ceil_mode: int = 0,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
) -> Tensor:
    x = node.input(0)
    window = WindowAttributes.of(
        node, x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad
    )
    x = from_first_window(net, x, window, auto_pad)
    return net.apply(pooling("average", window, ceil_mode, count_include_pad), x)


@reads("MaxPool")
def max_pool(
    net: Network,
    node: Node,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad,
    ceil_mode: int = 0,
    storage_order: Literal[0, 1] = 0,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
) -> list[Tensor]:
    x = node.input(0)
    window = WindowAttributes.of(
        node, x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad
    )
    pooled = net.apply(
        pooling("max", window, ceil_mode), from_first_window(net, x, window, auto_pad)
    )
    if not wants(node, 1):
        return [pooled]
    spatial, counts = x.shape[2:], pooled.shape[2:]
    pairs = zip(window.padding, skipped(window, spatial, auto_pad), strict=True)
    window = replace(window, padding=tuple((before - n, after) for (before, after), n in pairs))
    planes, area = math.prod(x.shape[:2]), math.prod(spatial)
    shape = (math.prod(counts), math.prod(window.sizes))
    places, stored = (
        generated(node, shape, np.int64, _candidates, window, spatial, counts, order)
        for order in (0, storage_order)
    )
    best = net.arg_min_max(net.gather(net.reshape(x, (planes, area)), places, 1), "max", 2)
    within = net.transpose(net.gather_elements(stored, net.transpose(best), 1))
    starts = along(net, net.multiply(iota(node, planes), area), 0, 2)
    return [pooled, net.reshape(net.add(within, starts), pooled.shape)]


def _places(
    window: WindowAttributes, spatial: Shape, counts: Shape, column_major: int = 0
) -> Array:
    """Return the flat spatial index of each element of each pooling window, or -1 in padding.

    The result is [windows, elements of a window]. `spatial` has the input's sizes, and `counts` the
    number of windows along each axis.
    """
    rank = len(spatial)
    coordinates = []
    for axis in range(rank):
        starts = np.arange(counts[axis]) * window.strides[axis] - window.padding[axis][0]
        taps = starts[:, None] + np.arange(window.sizes[axis]) * window.dilations[axis]
        others = [other for other in range(2 * rank) if other % rank != axis]
        coordinates.append(np.expand_dims(taps, others))
    inside = [(c >= 0) & (c < size) for c, size in zip(coordinates, spatial, strict=True)]
    flat = np.ravel_multi_index(coordinates, spatial, "clip", "F" if column_major else "C")
    places = np.where(functools.reduce(np.logical_and, inside), flat, -1)
    return places.reshape(math.prod(counts), math.prod(window.sizes))


def _candidates(
    window: WindowAttributes, spatial: Shape, counts: Shape, column_major: int
) -> Array:
    """Return the flat spatial input indices that each MaxPool window chooses among.

    The result is [windows, elements of a window]. A place in the padding repeats the window's first
    index inside the input. `counts` has the number of windows along each axis.
    """
    places = _places(window, spatial, counts, column_major)
    first = np.take_along_axis(places, (places >= 0).argmax(1, keepdims=True), 1)
    return np.where(places >= 0, places, first)


def whole_window_mean(x: Tensor, window: WindowAttributes, ceil_mode: int) -> Pooling:
    """Return the descriptor of an average pooling of `x` that divides by the full window's size.

    Padding counts, and so does what a window overhangs in `ceil_mode`.
    """
    counts = pooling("average", window).positions(x.shape[2:], window.sizes, bool(ceil_mode))
    padding = tuple(
        (before, max((count - 1) * stride + span - size - before, 0))
        for (before, _), count, stride, span, size in zip(
            window.padding, counts, window.strides, window.spans, x.shape[2:], strict=True
        )
    )
    return pooling("average", window, count_padding=True).changed(padding=padding)


@reads("LpPool")
def lp_pool(
    net: Network,
    node: Node,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad,
    p: int,
    ceil_mode: int = 0,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
) -> Tensor:
    x = widened(net, node.input(0))
    window = WindowAttributes.of(
        node, x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad
    )
    x = from_first_window(net, x, window, auto_pad)
    descriptor = whole_window_mean(x, window, ceil_mode)
    mean = net.apply(descriptor, net.binary(net.unary(x, "abs"), p, "power"))
    total = net.multiply(mean, math.prod(window.sizes))
    return net.cast(net.binary(total, 1 / p, "power"), node.input(0).dtype)


@reads("GlobalAveragePool", "GlobalMaxPool")
def global_pool(net: Network, node: Node) -> Tensor:
    return pooled_globally(net, node.input(0), "max" if "Max" in node.type else "average")


def pooled_globally(
    net: Network, x: Tensor, function: Literal["max", "average"], **options: Unpack[LayerOptions]
) -> Tensor:
    require(x.rank >= 2, f"expected a batch and channels, not {x.info}")
    if 3 <= x.rank <= 5 and x.info.size:
        return net.pooling(x, function, **options)
    return net.reduce(x, "max" if function == "max" else "mean", range(2, x.rank), True, **options)


@reads("GlobalLpPool")
def global_lp_pool(net: Network, node: Node, *, p: int) -> Tensor:
    powers = net.binary(net.unary(widened(net, node.input(0)), "abs"), p, "power")
    total = net.reduce(powers, "sum", range(2, powers.rank), keep_dims=True)
    return net.cast(net.binary(total, 1 / p, "power"), node.input(0).dtype)


@reads("MaxUnpool")
def max_unpool(
    net: Network, node: Node, *, kernel_shape: Ints, strides: Ints = (), pads: Ints = ()
) -> Tensor:
    x = node.input(0)
    window = WindowAttributes.of(node, x.shape[2:], kernel_shape, strides, pads=pads)
    shape = integers(node, 2) or x.shape[:2] + tuple(
        (count - 1) * stride + size - sum(cut)
        for count, stride, size, cut in zip(
            x.shape[2:], window.strides, window.sizes, window.padding, strict=True
        )
    )
    places, values = (net.reshape(tensor, (x.info.size,)) for tensor in (node.input(1), x))
    zeros = net.fill((math.prod(shape),), 0, x.dtype)
    return net.reshape(net.scatter_elements(zeros, places, values), shape)


@reads("Col2Im")
def col2im(
    net: Network, node: Node, *, strides: Ints = (), dilations: Ints = (), pads: Ints = ()
) -> Tensor:
    """Read Col2Im as a gather and a sum.

    Col2Im adds up sliding blocks, stored as columns, into an image. Here each pixel gathers, for
    each position in a block, the one element that lands on it, if any.
    """
    x, image = widened(net, node.input(0)), integers(node, 1)
    x = net.cast(x, np.int32) if x.dtype == bool else x
    window = WindowAttributes.of(node, image, integers(node, 2), strides, dilations, pads)
    counts = pooling("average", window).positions(image, window.sizes)
    blocks, block = math.prod(counts), math.prod(window.sizes)
    fits = x.rank == 3 and x.shape[1] % block == 0 and x.shape[2] == blocks
    require(fits, f"{x.info} does not hold {blocks} blocks of {block}")
    batch, channels = x.shape[0], x.shape[1] // block
    columns = net.pad(net.reshape(x, (batch * channels, block * blocks)), ((0, 0), (0, 1)))
    sources = generated(node, (block, math.prod(image)), np.int64, _sources, window, image, counts)
    total = net.reduce(net.gather(columns, sources, 1), "sum", 1)
    return net.cast(net.reshape(total, (batch, channels, *image)), node.input(0).dtype)


def _sources(window: WindowAttributes, image: Shape, counts: Shape) -> Array:
    """Return Col2Im's gather indices into the flattened columns, as [elements of a block, pixels].

    Each is the column element that lands on that pixel from that place in a block, or -1 if none
    does. `counts` is the number of blocks along each axis.
    """
    places = _places(window, image, counts).T
    sources = np.full((len(places), math.prod(image) + 1), -1)
    np.put_along_axis(sources, places, np.arange(places.size).reshape(places.shape), 1)
    return sources[:, :-1]
