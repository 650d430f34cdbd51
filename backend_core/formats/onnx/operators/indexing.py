"""Reads ONNX's gather and scatter operators, OneHot, Trilu and ReverseSequence."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from ....frontend.imported import Node
from ....graph.adapting import reshaped, widened
from ....graph.builder.network import Network
from ....graph.layers.base import checked_axis, require
from ....graph.layers.indexing import ScatterReduction
from ....graph.tensor import Tensor
from ..table import reads
from .common import along, integer, iota, scalar

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]
_REDUCTIONS: dict[str, ScatterReduction] = {
    "none": "none", "add": "add", "mul": "multiply", "max": "maximum", "min": "minimum",
}  # fmt: skip


@reads("Gather")
def gather(net: Network, node: Node, *, axis: int) -> Tensor:
    data, indices = node.input(0), node.input(1)
    axis = checked_axis(axis, data.rank)
    if indices.constant and not (data.constant or indices.rank) and indices.dtype.kind == "i":
        return net.slice(data, (*[slice(None)] * axis, int(indices.value)))
    return net.gather(data, indices, axis)


@reads("GatherElements")
def gather_elements(net: Network, node: Node, *, axis: int) -> Tensor:
    return net.gather_elements(node.input(0), node.input(1), axis)


@reads("GatherND")
def gather_nd(net: Network, node: Node, *, batch_dims: int = 0) -> Tensor:
    return net.gather_nd(node.input(0), node.input(1), batch_dims)


@reads("Scatter", "ScatterElements")
def scatter_elements(
    net: Network, node: Node, *, axis: int, reduction: Reduction = "none"
) -> Tensor:
    def scatter(data: Tensor, updates: Tensor, how: ScatterReduction) -> Tensor:
        return net.scatter_elements(data, node.input(1), updates, axis, how)

    return _scattered(net, node, scatter, reduction)


@reads("ScatterND")
def scatter_nd(net: Network, node: Node, *, reduction: Reduction = "none") -> Tensor:
    def scatter(data: Tensor, updates: Tensor, how: ScatterReduction) -> Tensor:
        return net.scatter_nd(data, node.input(1), updates, how)

    return _scattered(net, node, scatter, reduction)


def _scattered(
    net: Network,
    node: Node,
    scatter: Callable[[Tensor, Tensor, ScatterReduction], Tensor],
    reduction: Reduction,
) -> Tensor:
    data, updates = node.input(0), node.input(2)
    if data.dtype == bool and reduction not in ("none", "mean"):
        how: ScatterReduction = "maximum" if reduction in ("add", "max") else "minimum"
        return net.cast(scatter(net.cast(data, np.uint8), net.cast(updates, np.uint8), how), bool)
    if reduction != "mean":
        return scatter(data, updates, _REDUCTIONS[reduction])
    wide = widened(net, data).dtype if data.dtype.kind not in "iu" else f"{data.dtype.kind}8"
    total = scatter(net.cast(data, wide), net.cast(updates, wide), "add")
    ones = (net.fill(x.shape, 1, total.dtype) for x in (data, updates))
    counts = scatter(next(ones), next(ones), "add")
    mean = net.binary(total, counts, "divide" if data.info.is_float else "floor_divide")
    return net.cast(mean, data.dtype)


@reads("TensorScatter")
def tensor_scatter(
    net: Network, node: Node, *, axis: int, mode: Literal["linear", "circular"]
) -> Tensor:
    cache, update = node.input(0), node.input(1)
    axis = checked_axis(axis, cache.rank)
    require(axis > 0, "the sequence cannot lie along the batch axis")
    places = along(net, iota(node, update.shape[axis]), axis, cache.rank)
    if starts := node.optional(2):
        places = net.add(places, along(net, starts, 0, cache.rank))
    if mode == "circular":
        places = net.binary(places, cache.shape[axis], "modulo")
    return net.scatter_elements(cache, net.broadcast_to(places, update.shape), update, axis)


@reads("OneHot")
def one_hot(net: Network, node: Node, *, axis: int, version: int) -> Tensor:
    indices, depth = net.cast(node.input(0), np.int64), integer(node, 1)
    axis = checked_axis(axis, indices.rank + 1)
    if version >= 11:
        indices = net.select(net.compare(indices, 0, "less"), net.add(indices, depth), indices)
    spaced = net.reshape(indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    hot = net.compare(spaced, along(net, iota(node, depth), axis, spaced.rank), "equal")
    off, on = net.split(reshaped(net, node.input(2), (2,)), 2, 0)
    return net.select(hot, on, off)


@reads("Trilu")
def trilu(net: Network, node: Node, *, upper: int) -> Tensor:
    x = node.input(0)
    require(x.rank >= 2, f"expected matrices, not {x.info}")
    rows, columns = x.shape[-2:]
    diagonals = net.subtract(iota(node, columns), along(net, iota(node, rows), 0, 2))
    k = scalar(net, node.input(1)) if node.optional(1) else 0
    return net.select(net.compare(diagonals, k, "greater_equal" if upper else "less_equal"), x, 0)


@reads("ReverseSequence")
def reverse_sequence(
    net: Network, node: Node, *, batch_axis: Literal[0, 1], time_axis: Literal[0, 1]
) -> Tensor:
    x = node.input(0)
    require(x.rank >= 2 and batch_axis != time_axis, "expected a batch axis and a time axis")
    times = along(net, iota(node, x.shape[time_axis]), time_axis, x.rank)
    lengths = along(net, node.input(1), batch_axis, x.rank)
    mirrored = net.subtract(net.subtract(lengths, 1), times)
    places = net.select(net.compare(times, lengths, "less"), mirrored, times)
    return net.gather_elements(x, net.broadcast_to(places, x.shape), time_axis)
