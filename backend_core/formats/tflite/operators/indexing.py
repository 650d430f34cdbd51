"""Reads TFLite's gather, scatter, segment and other indexing operators."""

import numpy as np

from ....frontend.imported import Node
from ....graph.adapting import reshaped
from ....graph.builder.network import Network
from ....graph.layers.base import checked_axis, require
from ....graph.layers.indexing import ScatterReduction
from ....graph.tensor import Tensor, TensorInfo
from .common import (
    declared,
    derived,
    float_weights,
    integer,
    integers,
    option,
    positions,
    ranked,
    with_quantization,
    zero,
)
from .table import operator

_SEGMENTS: dict[str, ScatterReduction] = {
    "UNSORTED_SEGMENT_MAX": "maximum",
    "UNSORTED_SEGMENT_MIN": "minimum",
    "UNSORTED_SEGMENT_PROD": "multiply",
    "UNSORTED_SEGMENT_SUM": "add",
}


@operator("GATHER", complex="by_parts")
def gather(node: Node) -> Tensor:
    indices, batch_dims = _indices(node, 1), option(node, "batch_dims")
    batch_dims += indices.rank if batch_dims < 0 else 0
    return node.network.gather(node.input(0), indices, option(node, "axis"), batch_dims)


@operator("GATHER_ND", complex="by_parts")
def gather_nd(node: Node) -> Tensor:
    return node.network.gather_nd(node.input(0), _indices(node, 1))


@operator("EMBEDDING_LOOKUP")
def embedding_lookup(node: Node) -> Tensor:
    net, indices, table = node.network, _indices(node, 0), node.input(1)
    if not table.quantization or declared(node).dtype == table.dtype:
        return net.gather(table, indices)
    table = float_weights(net, table)
    assert table.quantization
    if table.quantization.axis is None:
        return net.dequantize(net.gather(table, indices), declared(node).dtype)
    symmetric = table.quantization.axis == 0 and not any(table.quantization.zero_points)
    require(symmetric, f"expected a scale for each row and no zero point, not {table.info}")
    # The table stays in eight bits: only the rows that are asked for become floats.
    info = TensorInfo(table.shape[:1], np.float32)
    scales = net.gather(derived(info, np.array, table.quantization.scales, info.dtype), indices)
    rows = net.cast(net.gather(with_quantization(net, table, None), indices), np.float32)
    scales = reshaped(net, scales, (*indices.shape, *[1] * (table.rank - 1)))
    return net.cast(net.multiply(rows, scales), declared(node).dtype)


@operator("SCATTER_ND")
def scatter_nd(node: Node) -> Tensor:
    net = node.network
    updates = with_quantization(net, node.input(1), None)
    zeros = net.broadcast_to(zero(net, updates), integers(node, 2))
    if updates.dtype == bool:
        counts = net.cast(zeros, np.int32), _indices(node, 0), net.cast(updates, np.int32)
        return net.cast(net.scatter_nd(*counts, "add"), bool)
    return net.scatter_nd(zeros, _indices(node, 0), updates, "add")


@operator("SPARSE_TO_DENSE")
def sparse_to_dense(node: Node) -> Tensor:
    net, indices = node.network, _indices(node, 0)
    if indices.rank < 2:
        indices = net.reshape(indices, (indices.info.size, 1))
    values, default = (with_quantization(net, node.input(index), None) for index in (2, 3))
    background = net.broadcast_to(reshaped(net, default, ()), integers(node, 1))
    return net.scatter_nd(background, indices, net.broadcast_to(values, indices.shape[:1]))


@operator("SEGMENT_SUM")
def segment_sum(node: Node) -> Tensor:
    return _segments(node, max(integers(node, 1), default=-1) + 1, "add")


@operator(*_SEGMENTS)
def unsorted_segment(node: Node) -> Tensor:
    return _segments(node, integer(node, 2), _SEGMENTS[node.type])


def _segments(node: Node, count: int, reduction: ScatterReduction) -> Tensor:
    net, data, ids = node.network, node.input(0), _indices(node, 1)
    bounds = np.finfo(data.dtype) if data.info.is_float else np.iinfo(data.dtype)
    start = {"add": 0, "multiply": 1, "maximum": bounds.min, "minimum": bounds.max}[reduction]
    # Rows with a negative id are dropped: they go to -1, which is one spare segment at the end.
    totals = net.fill((count + 1, *data.shape[ids.rank :]), start, data.dtype)
    places = net.reshape(net.maximum(ids, -1), (*ids.shape, 1))
    return net.slice_axis(net.scatter_nd(totals, places, data, reduction), 0, 0, count)


@operator("ONE_HOT")
def one_hot(node: Node) -> Tensor:
    net, indices = node.network, _indices(node, 0)
    axis = checked_axis(option(node, "axis"), indices.rank + 1)
    spaced = net.reshape(indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    classes = _along(net, positions(node, integer(node, 1), indices.dtype), axis, spaced.rank)
    on, off = (
        reshaped(net, with_quantization(net, node.input(index), None), ()) for index in (2, 3)
    )
    return net.select(net.compare(spaced, classes, "equal"), on, off)


@operator("REVERSE_SEQUENCE")
def reverse_sequence(node: Node) -> Tensor:
    net, x, lengths = node.network, node.input(0), ranked(node, 1, 1)
    axis, batch = (checked_axis(option(node, name), x.rank) for name in ("seq_dim", "batch_dim"))
    require(axis != batch, "seq_dim and batch_dim are the same axis")
    steps = _along(net, positions(node, x.shape[axis], lengths.dtype), axis, x.rank)
    mirrored = net.subtract(_along(net, net.subtract(lengths, 1), batch, x.rank), steps)
    sources = net.select(net.compare(mirrored, 0, "less"), steps, mirrored)
    return net.gather_elements(x, net.broadcast_to(sources, x.shape), axis)


@operator("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(node: Node) -> Tensor:
    """Overwrite a slice of `x` with the update, at a start that is read when the model runs.

    One plan therefore serves every position, as a key-value cache needs.
    """
    net, x, starts = node.network, node.input(0), _indices(node, 2)
    update = with_quantization(net, node.input(1), x.quantization)
    require(
        update.rank == x.rank
        and starts.shape == (x.rank,)
        and all(a <= b for a, b in zip(update.shape, x.shape, strict=True)),
        f"the update {update.info} at {starts.info} does not fit {x.info}",
    )
    if not update.info.size:
        return x
    inside = net.constant(True)
    for axis, (size, whole) in enumerate(zip(update.shape, x.shape, strict=True)):
        if size != whole:
            start = net.minimum(net.maximum(net.slice(starts, axis), 0), whole - size)
            offsets = net.subtract(positions(node, whole, starts.dtype), start)
            sources = net.minimum(net.maximum(offsets, 0), size - 1)
            update = net.gather(update, sources, axis) if size > 1 else update
            covered = _along(net, net.compare(offsets, sources, "equal"), axis, x.rank)
            inside = net.binary(inside, covered, "and")
    return net.select(inside, update, x)


@operator("MATRIX_DIAG")
def matrix_diag(node: Node) -> Tensor:
    diagonal = node.input(0)
    require(diagonal.rank, "expected at least one axis")
    size = diagonal.shape[-1]
    return _with_diagonal(node, zero(node.network, diagonal), diagonal, size, size)


@operator("MATRIX_SET_DIAG")
def matrix_set_diag(node: Node) -> Tensor:
    x, diagonal = node.input(0), node.input(1)
    fits = x.rank > 1 and diagonal.shape == (*x.shape[:-2], min(x.shape[-2:]))
    require(fits, f"{diagonal.info} is not the diagonal of {x.info}")
    diagonal = with_quantization(node.network, diagonal, x.quantization)
    return _with_diagonal(node, x, diagonal, *x.shape[-2:])


def _with_diagonal(node: Node, x: Tensor, diagonal: Tensor, rows: int, columns: int) -> Tensor:
    net = node.network
    down = net.reshape(positions(node, rows), (rows, 1))
    on_diagonal = net.compare(down, positions(node, columns), "equal")
    spread = (rows, 1) if rows <= columns else (1, columns)
    return net.select(on_diagonal, net.reshape(diagonal, diagonal.shape[:-1] + spread), x)


def _indices(node: Node, index: int) -> Tensor:
    indices = node.input(index)
    return node.network.cast(indices, np.int32) if indices.dtype == np.int16 else indices


def _along(net: Network, vector: Tensor, axis: int, rank: int) -> Tensor:
    return reshaped(net, vector, (*vector.shape, *[1] * (rank - axis - 1)))
