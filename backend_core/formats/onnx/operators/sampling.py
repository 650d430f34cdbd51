"""Reads GridSample, DeformConv and RoiAlign, which sample an image at computed coordinates.

A coordinate becomes a few interpolation taps along each axis, and each combination of taps is one
Gather.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ....frontend.imported import Expansion, Node
from ....graph.adapting import widened
from ....graph.builder.network import Network
from ....graph.constant import Array
from ....graph.layers.base import require
from ....graph.tensor import Shape, Tensor
from ..table import Ints, reads
from .common import along, continued, generated, iota
from .convolution import kernel
from .pooling import pooling
from .window import WindowAttributes

_Tap = tuple[Tensor, Tensor | None]
"""One neighbour that interpolation reads along an axis, as (coordinates, weights).

The coordinates are whole numbers stored as floats. None stands for weights of 1.
"""
_CUBIC = -0.75


def _terms(net: Network, x: Tensor, taps: Sequence[Sequence[_Tap]]) -> Iterator[Tensor]:
    """Yield the weighted terms whose sum interpolates the image `x` at some sampling positions.

    `taps` has a list of (coordinates, weights) for each spatial axis, and each combination of them
    gives one term, which is zero outside the image. `x` is [batch, channels, *spatial], the taps
    broadcast to [batch, *positions], and each term is [batch, channels, *positions].
    """
    padded = net.pad(x, [(0, 0), (0, 0)] + [(0, 1)] * (x.rank - 2))
    flat = net.reshape(padded, (*x.shape[:2], math.prod(padded.shape[2:])))

    def offset(axis: int, place: Tensor) -> Tensor:
        size = x.shape[axis]
        index = net.cast(net.select(_within(net, place, 0, size - 1), place, size), np.int64)
        return net.multiply(index, math.prod(padded.shape[axis + 1 :]))

    offsets = [[(offset(axis, p), w) for p, w in own] for axis, own in enumerate(taps, 2)]
    for combination in itertools.product(*offsets):
        term = net.gather(flat, functools.reduce(net.add, (o for o, _ in combination)), 2, 1)
        if weights := [weight for _, weight in combination if weight]:
            weight = functools.reduce(net.multiply, weights)
            term = net.multiply(term, net.reshape(weight, (weight.shape[0], 1, *weight.shape[1:])))
        yield term


def _within(net: Network, x: Tensor, low: float, high: float) -> Tensor:
    above, below = net.compare(x, low, "greater_equal"), net.compare(x, high, "less_equal")
    return net.binary(above, below, "and")


def _linear(net: Network, place: Tensor) -> list[_Tap]:
    low = net.unary(place, "floor")
    fraction = net.subtract(place, low)
    return [(low, net.subtract(1, fraction)), (net.add(low, 1), fraction)]


def _cubic(net: Network, place: Tensor) -> list[_Tap]:
    low, a = net.unary(place, "floor"), _CUBIC
    taps: list[_Tap] = []
    for step in (-1, 0, 1, 2):
        distance = net.unary(net.subtract(place, tap := net.add(low, step)), "abs")
        first, *rest = (a + 2, -a - 3, 0, 1) if step in (0, 1) else (a, -5 * a, 8 * a, -4 * a)
        weight = net.constant(first, place.dtype)
        for coefficient in rest:
            weight = net.add(net.multiply(weight, distance), coefficient)
        taps.append((tap, weight))
    return taps


@reads("GridSample")
def grid_sample(
    net: Network,
    node: Node,
    *,
    align_corners: int,
    mode: Literal["nearest", "linear", "bilinear", "cubic", "bicubic"],
    padding_mode: Literal["zeros", "border", "reflection"],
) -> Tensor:
    x, grid = widened(net, node.input(0)), widened(net, node.input(1))
    fits = 3 <= x.rank == grid.rank <= 6 and grid.shape[:: x.rank - 1] == (x.shape[0], x.rank - 2)
    require(fits, f"the grid {grid.info} does not fit {x.info}")
    if mode != "nearest":
        x = x if x.info.is_float else net.cast(x, grid.dtype)
        grid = net.cast(grid, x.dtype)

    def folded(place: Tensor, size: int) -> Tensor:
        """Map a coordinate outside the image back into it, as `padding_mode` says."""
        low, width = (0, size - 1) if align_corners else (-0.5, size)
        if padding_mode == "reflection" and width:
            phase = net.binary(net.subtract(place, low), 2 * width, "modulo")
            place = net.subtract(width + low, net.unary(net.subtract(phase, width), "abs"))
        return place if padding_mode == "zeros" else net.activation(place, "clip", 0, size - 1)

    taps: list[list[_Tap]] = []
    for axis, size in enumerate(x.shape[2:]):
        shifted = net.add(net.slice(grid, (..., -1 - axis)), 1)
        if align_corners:
            place = net.multiply(shifted, (size - 1) / 2)
        else:
            place = net.multiply(net.subtract(net.multiply(shifted, size), 1), 0.5)
        if mode == "nearest":
            taps.append([(net.unary(folded(place, size), "round"), None)])
        elif mode.endswith("linear"):
            taps.append(_linear(net, folded(place, size)))
        else:
            taps.append([(folded(tap, size), weight) for tap, weight in _cubic(net, place)])
    return net.cast(functools.reduce(net.add, _terms(net, x, taps)), node.input(0).dtype)


@reads("DeformConv")
def deformable_convolution(
    net: Network,
    node: Node,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
) -> Tensor:
    x, weights, offsets = (widened(net, node.input(index)) for index in range(3))
    (batch, channels), spatial = x.shape[:2], x.shape[2:]
    window = WindowAttributes.of(
        node, spatial, kernel(weights, kernel_shape), strides, dilations, pads
    )
    require(len(spatial) <= 3, f"expected 1 to 3 spatial axes, not {x.info}")
    counts = pooling("average", window).positions(spatial, window.sizes)
    samples, area, places = batch * offset_group, math.prod(window.sizes), math.prod(counts)
    offsets = net.reshape(offsets, (samples, area, len(spatial), places))
    taps = []
    for axis in range(len(spatial)):
        regular = generated(node, (area, places), x.dtype, _regular, window, counts, axis)
        taps.append(_linear(net, net.add(net.slice(offsets, (..., axis, slice(None))), regular)))
    grouped = net.reshape(x, (samples, channels // offset_group, *spatial))
    columns = functools.reduce(net.add, _terms(net, grouped, taps))
    if mask := node.optional(4):
        columns = net.multiply(columns, net.reshape(widened(net, mask), (samples, 1, area, places)))
    outputs, depth = weights.shape[0], weights.shape[1] * area
    bias = node.optional(3)
    result = net.convolution(
        net.reshape(columns, (batch, channels * area, places)),
        net.reshape(weights, (outputs, depth, 1)),
        bias and widened(net, bias),
        groups=group,
    )
    return net.cast(net.reshape(result, (batch, outputs, *counts)), node.input(0).dtype)


def _regular(window: WindowAttributes, counts: Shape, axis: int) -> Array:
    """Return where DeformConv samples along `axis` before its learned offsets are added.

    The result is [elements of the kernel, output positions]. `counts` are the output's spatial
    sizes.
    """
    within = np.indices(window.sizes)[axis].reshape(-1, 1) * window.dilations[axis]
    starts = np.indices(counts)[axis].ravel() * window.strides[axis]
    return np.asarray(starts - window.padding[axis][0] + within)


@dataclass(frozen=True)
class _RoiAlign:
    """Lowers RoiAlign's bilinear sampling and pooling, given each region's start and bin size.

    It is a separate lowering step, as the number of samples in a bin may depend on the regions.
    """

    mode: Literal["avg", "max"]
    bins: tuple[int, int]
    sampling_ratio: int

    def __call__(self, node: Node) -> Tensor:
        """Sample each region bilinearly, and pool the samples of each bin.

        The node's inputs are: the images; each region's image index; its start, bin size and
        samples per bin, each [regions, 2]; and the most samples per bin along each axis. Every
        region takes that many samples, and the spare ones are masked.
        """
        net, x, images = node.network, widened(node.network, node.input(0)), node.input(1)
        regions = images.info.size
        most = [self.sampling_ratio] * 2 if self.sampling_ratio else node.value(5).tolist()
        # The images become a spatial axis. Gathering their numbers checks that they are in range.
        numbers = net.gather(iota(node, x.shape[0], x.dtype), images)
        taps: list[list[_Tap]] = [[(net.reshape(numbers, (1, regions, 1, 1, 1, 1)), None)]]
        used = []
        for axis, size in enumerate(x.shape[2:]):
            start, step, count = (
                net.reshape(
                    net.slice_axis(node.input(i), 1, axis, axis + 1), (1, regions) + (1,) * 4
                )
                for i in (2, 3, 4)
            )
            bins = along(net, iota(node, self.bins[axis], x.dtype), 2 + axis, 6)
            samples = along(net, iota(node, max(int(most[axis]), 1), x.dtype), 4 + axis, 6)
            inner = net.divide(net.multiply(net.add(samples, 0.5), step), net.maximum(count, 1))
            place = net.add(net.add(start, net.multiply(bins, step)), inner)
            used.append(net.compare(samples, count, "less"))
            near = net.binary(_within(net, place, -1, size), used[-1], "and")
            taps.append(
                _linear(net, net.select(near, net.activation(place, "clip", 0, size - 1), -2))
            )
        planes = net.transpose(x, (1, 0, 2, 3))
        terms = _terms(net, net.reshape(planes, (1, *planes.shape)), taps)
        mask = net.binary(used[0], used[1], "and")
        taken = net.reduce(net.cast(mask, x.dtype), "sum", (-2, -1))
        if self.mode == "avg":
            total = net.reduce(functools.reduce(net.add, terms), "sum", (-2, -1))
            result = net.divide(total, net.maximum(taken, 1))
        else:
            best = net.select(mask, functools.reduce(net.maximum, terms), -math.inf)
            result = net.select(
                net.compare(taken, 0, "equal"), 0, net.reduce(best, "max", (-2, -1))
            )
        result = net.transpose(net.reshape(result, result.shape[1:]), (1, 0, 2, 3))
        return net.cast(result, node.input(0).dtype)


@reads("RoiAlign")
def roi_align(
    net: Network,
    node: Node,
    *,
    mode: Literal["avg", "max"],
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: Literal[
        "half_pixel", "output_half_pixel"
    ] = "output_half_pixel",
) -> Expansion:
    x, boxes, images = node.input(0), widened(net, node.input(1)), node.input(2)
    fits = x.rank == 4 and images.rank == 1 and boxes.shape == (*images.shape, 4)
    require(fits, f"the regions {boxes.info} and their images {images.info} do not fit {x.info}")
    require(sampling_ratio >= 0, f"sampling_ratio {sampling_ratio} is negative")
    centred = coordinate_transformation_mode == "half_pixel"
    corners = net.subtract(net.multiply(boxes, spatial_scale), 0.5 * centred)
    ends, starts = net.split(net.reverse(corners, (1,)), 2, 1)
    extents = net.subtract(ends, starts)
    bins = output_height, output_width
    steps = net.divide(extents if centred else net.maximum(extents, 1), bins)
    if sampling_ratio:
        counts = net.fill(steps.shape, sampling_ratio, steps.dtype)
    else:
        counts = net.unary(steps, "ceil")
    most = net.cast(net.reduce(counts, "max", 0), np.int32)
    inputs = x, images, starts, steps, counts, most
    return continued(node, inputs, _RoiAlign(mode, bins, sampling_ratio))
