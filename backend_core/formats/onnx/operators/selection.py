"""Reads ONNX's TopK, NonZero, Compress, NonMaxSuppression and Unique.

Where the data decides the output's size, a first operation computes a padded result and a count. A
second one, planned once that count is known, cuts the result to size.
"""

import functools
import math
from typing import Literal

import numpy as np

from ....frontend.imported import Expansion, Node
from ....graph.adapting import reshaped
from ....graph.builder.network import Network
from ....graph.layers.base import checked_axis, require
from ....graph.layers.selection import NonMaxSuppression, NonZero, TopK
from ....graph.tensor import Tensor
from ..table import reads
from .common import continued, integer, iota, number


@reads("TopK")
def top_k(
    net: Network, node: Node, *, axis: int, k: int | None = None, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, ...]:
    """Read TopK. The result is always sorted, which the standard allows even without `sorted`."""
    count = integer(node, 1) if k is None else k
    return net.layer(TopK(count, axis, bool(largest)), node.input(0))


@reads("NonZero")
def non_zero(net: Network, node: Node) -> Expansion:
    return continued(node, net.layer(NonZero(), node.input(0)), _coordinates)


def _coordinates(node: Node) -> Tensor:
    return node.network.transpose(_counted(node))


def _counted(node: Node) -> Tensor:
    """Slice the node's first input to the number of rows that its second input holds."""
    return node.network.slice_axis(node.input(0), 0, 0, integer(node, 1))


@reads("Compress")
def compress(net: Network, node: Node, *, axis: int | None = None) -> Expansion:
    x, condition = node.input(0), node.input(1)
    require(condition.rank == 1, f"the condition must be a vector, not {condition.info}")
    x = reshaped(net, x, (x.info.size,)) if axis is None else x
    axis = checked_axis(axis or 0, x.rank)
    found = net.layer(NonZero(), net.slice_axis(condition, 0, 0, x.shape[axis]))
    return continued(node, (*found, x), functools.partial(_compressed, axis))


def _compressed(axis: int, node: Node) -> Tensor:
    net, places = node.network, _counted(node)
    return net.gather(node.input(2), net.reshape(places, places.shape[:1]), axis)


@reads("NonMaxSuppression")
def non_max_suppression(net: Network, node: Node, *, center_point_box: Literal[0, 1]) -> Expansion:
    most, overlap, least = (
        number(node, index) if (given := node.optional(index)) and given.info.size else default
        for index, default in ((2, 0), (3, 0.0), (4, -math.inf))
    )
    boxes: Literal["corners", "centre"] = "centre" if center_point_box else "corners"
    layer = NonMaxSuppression(max(int(most), 0), overlap, least, boxes)
    rows, _, count = net.layer(layer, node.input(0), node.input(1))
    return continued(node, (rows, count), _counted)


@reads("Unique")
def unique(net: Network, node: Node, *, sorted: int, axis: int | None = None) -> Expansion:
    """Read Unique: sort the slices along `axis`, and find where each run of equal ones starts.

    With no `axis`, the input is flattened first. The outputs' sizes depend on the data, so the
    returned Expansion builds them once the number of distinct slices is known.
    """
    x = node.input(0)
    x = reshaped(net, x, (x.info.size,)) if axis is None else x
    axis = checked_axis(axis or 0, x.rank)
    items = net.move_axis(x, axis, 0)
    count, width = items.shape[0], math.prod(items.shape[1:])
    node.limits.check("layers", 4 * width, f"node {node.name!r}")
    rows, order = net.reshape(items, (count, width)), iota(node, count)
    for column in reversed(range(width)):
        keys = net.gather(net.slice(rows, (slice(None), column)), order)
        order = net.gather(order, _ascending(net, keys))
    ordered = net.gather(rows, order)
    later, earlier = net.slice_axis(ordered, 0, 1, None), net.slice_axis(ordered, 0, 0, -1)
    differs = net.reduce(net.compare(later, earlier, "not_equal"), "max", 1)
    starts = net.pad(differs, [(min(count, 1), 0)], value=True)
    inputs = (*net.layer(NonZero(), starts), x, order, starts)
    return continued(node, inputs, functools.partial(_unique, axis, bool(sorted)))


def _unique(axis: int, by_value: bool, node: Node) -> list[Tensor]:
    net, places = node.network, _counted(node)
    x, order, starts = (node.input(index) for index in (2, 3, 4))
    places = net.reshape(places, places.shape[:1])
    firsts = net.gather(order, places)
    ends = net.slice_axis(net.pad(places, [(0, 1)], value=order.shape[0]), 0, 1, None)
    counts = net.subtract(ends, places)
    runs = net.subtract(net.cumulative_sum(net.cast(starts, np.int64), 0), 1)
    inverse = net.gather(runs, _ascending(net, order))
    if not by_value:
        appearance = _ascending(net, firsts)
        firsts, counts = net.gather(firsts, appearance), net.gather(counts, appearance)
        inverse = net.gather(_ascending(net, appearance), inverse)
    return [net.gather(x, firsts, axis), firsts, inverse, counts][: len(node.output_names)]


def _ascending(net: Network, vector: Tensor) -> Tensor:
    """The indices that sort `vector` in ascending order, stably."""
    return net.layer(TopK(vector.shape[0], largest=False), vector)[1]
