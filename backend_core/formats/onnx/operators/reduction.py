"""Reads ONNX's Reduce operators, ArgMin, ArgMax, and cumulative sums and products."""

import math

import numpy as np

from ....frontend.imported import Node
from ....graph.adapting import reshaped, widened
from ....graph.builder.network import Network
from ....graph.layers.base import checked_axis
from ....graph.layers.reduction import ReduceFunction
from ....graph.tensor import Tensor
from ..table import Ints, reads
from .common import integers, number

_FUNCTIONS: dict[str, ReduceFunction] = {
    "ReduceMax": "max", "ReduceMean": "mean", "ReduceMin": "min", "ReduceProd": "product",
    "ReduceSum": "sum",
}  # fmt: skip


@reads(*_FUNCTIONS)
def reduce(
    net: Network, node: Node, *, keepdims: int, axes: Ints = (), noop_with_empty_axes: int = 0
) -> Tensor:
    x, axes = node.input(0), _axes(node, axes, noop_with_empty_axes)
    return net.reduce(x, _FUNCTIONS[node.type], axes, bool(keepdims)) if axes else x


@reads("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare")
def reduce_composite(
    net: Network, node: Node, *, keepdims: int, axes: Ints = (), noop_with_empty_axes: int = 0
) -> Tensor:
    x, axes = widened(net, node.input(0)), _axes(node, axes, noop_with_empty_axes)

    def total(terms: Tensor) -> Tensor:
        return net.reduce(terms, "sum", axes, bool(keepdims))

    def real(values: Tensor) -> Tensor:
        return values if values.info.is_float else net.cast(values, np.float64)

    match node.type:
        case "ReduceL1":
            result = total(net.unary(x, "abs"))
        case "ReduceSumSquare":
            result = total(net.multiply(x, x))
        case "ReduceL2":
            result = net.unary(total(net.multiply(x := real(x), x)), "sqrt")
        case "ReduceLogSum":
            result = net.unary(total(real(x)), "log")
        case _:
            peak = net.reduce(x := real(x), "max", axes, keep_dims=True)
            peak = net.select(net.compare(net.unary(peak, "abs"), math.inf, "less"), peak, 0)
            rest = net.unary(total(net.unary(net.subtract(x, peak), "exp")), "log")
            result = net.add(rest, reshaped(net, peak, rest.shape))
    return net.cast(result, node.input(0).dtype)


def _axes(node: Node, attribute: Ints, noop_with_empty_axes: int) -> Ints:
    rank = node.input(0).rank
    named = {checked_axis(axis, rank) for axis in attribute or integers(node, 1)}
    return tuple(sorted(named) if named or noop_with_empty_axes else range(rank))


@reads("ArgMax", "ArgMin")
def arg_min_max(
    net: Network, node: Node, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Tensor:
    x = net.reverse(node.input(0), (axis,)) if select_last_index else node.input(0)
    index = net.arg_min_max(x, "max" if node.type == "ArgMax" else "min", axis, bool(keepdims))
    return net.subtract(x.shape[axis] - 1, index) if select_last_index else index


@reads("CumSum")
def cumulative_sum(net: Network, node: Node, *, exclusive: int, reverse: int) -> Tensor:
    return net.cumulative_sum(node.input(0), int(number(node, 1)), bool(exclusive), bool(reverse))


@reads("CumProd")
def cumulative_product(net: Network, node: Node, *, exclusive: int, reverse: int) -> Tensor:
    """Compute a cumulative product in log2(n) steps, each doubling the span an element covers."""
    x = widened(net, node.input(0))
    axis = checked_axis(int(number(node, 1)), x.rank)
    size = x.shape[axis]

    def shifted(values: Tensor, distance: int) -> Tensor:
        padding = [(0, 0)] * x.rank
        padding[axis] = (0, distance) if reverse else (distance, 0)
        start = distance if reverse else 0
        return net.slice_axis(net.pad(values, padding, value=1), axis, start, start + size)

    for step in range(max(size - 1, 0).bit_length()):
        x = net.multiply(x, shifted(x, 1 << step))
    return net.cast(shifted(x, 1) if exclusive else x, node.input(0).dtype)
