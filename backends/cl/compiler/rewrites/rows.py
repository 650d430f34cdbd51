"""Replaces chains of reshapes, transposes, slices and concats of whole rows by one gather."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Constant, Layer, SubgraphView, Tensor, TensorInfo, layers
from backend_core.sizes import is_symbolic

from ...codegen import views
from ...codegen.expressions import is_pointwise
from ...codegen.layout import StridedLayout
from ...workloads.take_rows import TakeRows
from .editor import GraphEditor, layer_like

_SHORTEST_ROW = 8
"""The fewest elements in a row for a gather to be used.

With shorter rows, reading the indices is too large a part of the memory traffic.
"""
_MOST_ROWS = 1 << 22


def gather_rows(editor: GraphEditor) -> None:
    """Replace chains of data-movement layers that keep whole rows intact by a gather, if faster.

    A row is the last axis of the chain's input; rolls and window partitions are such chains. The
    gather, a TakeRows, saves a launch per copy, and fuses with the elementwise layers after it or
    with a layer normalization before it. Quantized tensors and symbolic shapes are left alone.
    """
    graph = editor.graph
    sources: dict[Tensor, Tensor] = {}
    for layer in graph:
        origins = {sources.get(x, x) for x in layer.inputs}
        if len(origins) == 1 and _moves_rows(layer, source := origins.pop()):
            sources[layer.output] = source
    for layer in reversed(graph.layers):
        if layer.output in sources and not editor.is_replaced(layer):
            region = _region(graph, layer, sources)
            if region and _pays(graph, region, sources[layer.output]):
                _replace(editor, region, sources[layer.output])
    editor.commit()


def _moves_rows(layer: Layer[Any], source: Tensor) -> bool:
    kind, output = type(layer.descriptor), layer.output
    if kind not in (layers.Reshape, layers.Transpose, layers.Slice, layers.Concat):
        return False
    # A table is for one shape, so sizes that change from run to run rule it out.
    if any(is_symbolic(*x.shape) for x in (source, *layer.inputs, output)):
        return False
    if source.constant or source.quantization or min(source.rank, output.rank) < 2:
        return False
    length = source.shape[-1]
    if length < _SHORTEST_ROW or output.shape[-1] % length:
        return False
    if not all(0 < x.info.size <= _MOST_ROWS * length for x in (source, output)):
        return False
    if kind is layers.Transpose:
        return bool(layer.descriptor.permutation[-1] == output.rank - 1)
    if kind is layers.Slice:
        starts, steps = layer.descriptor.starts, layer.descriptor.steps
        return bool(not is_symbolic(*starts) and steps[-1] == 1 and starts[-1] % length == 0)
    return True


def _region(
    graph: SubgraphView, last: Layer[Any], sources: dict[Tensor, Tensor]
) -> list[Layer[Any]]:
    """Return `last` and the row-moving layers that lead up to it, for one gather to replace.

    `sources` maps each such layer's output to the tensor that its rows come from. The list is empty
    if a layer outside it reads one of the intermediate results.
    """
    members, pending = {last}, [last]
    while pending:
        for x in pending.pop().inputs:
            if x in sources and (producer := graph.producer(x)) and producer not in members:
                members.add(producer)
                pending.append(producer)
    region = graph.view(members)
    return list(region) if region.outputs == last.outputs else []


def _pays(graph: SubgraphView, region: Sequence[Layer[Any]], source: Tensor) -> bool:
    """Whether one gather from `source` would be faster than the movement layers in `region`.

    With Concats it is, unless one reads `source` directly, which can then be written in place.
    Without any, it is only if the region needs a copy and the gather can fuse with a neighbour.
    """
    if concats := [layer for layer in region if type(layer.descriptor) is layers.Concat]:
        return not any(source in layer.inputs for layer in concats)
    if views.viewed(region, StridedLayout.logical(source)):
        return False
    reader = graph.sole_consumer(region[-1].output)
    return bool(reader and is_pointwise(reader)) or bool(_normalization(graph, region, source))


def _normalization(
    graph: SubgraphView, region: Sequence[Layer[Any]], source: Tensor
) -> Layer[Any] | None:
    """The last-axis layer normalization that produces `source`, if it can move after the gather.

    The layers in `region`, which the gather replaces, must be its only readers, and must not output
    more rows than `source` has. Otherwise this returns None.
    """
    layer = graph.producer(source)
    if not layer or type(layer.descriptor) is not layers.LayerNormalization:
        return None
    private = not graph.is_output(source) and set(graph.consumers(source)) <= set(region)
    by_row = layer.descriptor.axis == source.rank - 1 and all(x.rank < 2 for x in layer.inputs[1:])
    plain = layer.inputs[0].info == source.info and not layer.inputs[0].constant
    no_more = region[-1].output.info.size <= source.info.size
    return layer if private and by_row and plain and no_more else None


def _replace(editor: GraphEditor, region: Sequence[Layer[Any]], source: Tensor) -> None:
    last, length = region[-1], source.shape[-1]
    rows = _trace(region, source)
    whole = last.output.shape[-1] == length
    shape = last.output.shape if whole else (*rows.shape, length)
    table = Tensor("rows", TensorInfo((rows.size,), np.int32), Constant.of(rows.reshape(-1)))
    output = last.output if whole else None
    replacement: dict[Layer[Any], Sequence[Layer[Any]]] = {}
    if norm := _normalization(editor.graph, region, source):
        taken = layer_like(last, TakeRows(shape), [norm.inputs[0], table])
        descriptor = norm.descriptor.changed(axis=len(shape) - 1)
        end = layer_like(norm, descriptor, [taken.output, *norm.inputs[1:]], output)
        replacement = {taken: region, end: [norm]}
    else:
        end = layer_like(last, TakeRows(shape), [source, table], output)
        replacement = {end: region}
    if not whole:
        reshape = layers.Reshape(last.output.shape)
        taken = next(iter(replacement))
        replacement[taken] = region[:-1]
        replacement[layer_like(last, reshape, [end.output], last.output)] = [last]
    editor.replace(last, replacement)


def _trace(region: Sequence[Layer[Any]], source: Tensor) -> NDArray[np.int32]:
    """For each output row of the data-movement layers in `region`, its row index in `source`."""
    length = source.shape[-1]

    def in_rows(sizes: Sequence[int]) -> tuple[int, ...]:
        return (*sizes[:-1], sizes[-1] // length)

    count = math.prod(source.shape[:-1])
    values = {source: np.arange(count, dtype=np.int32).reshape(in_rows(source.shape))}
    for layer in region:
        descriptor, operands = layer.descriptor, [values[x] for x in layer.inputs]
        shape = in_rows(layer.output.shape)
        if isinstance(descriptor, layers.Concat):
            values[layer.output] = np.concatenate(operands, descriptor.axis)
        elif isinstance(descriptor, layers.Transpose):
            values[layer.output] = operands[0].transpose(descriptor.permutation)
        elif isinstance(descriptor, layers.Slice):
            axes = zip(in_rows(descriptor.starts), descriptor.steps, shape, strict=True)
            places = (start + step * np.arange(size) for start, step, size in axes)
            values[layer.output] = operands[0][np.ix_(*places)]
        else:
            values[layer.output] = operands[0].reshape(shape)
    return values[region[-1].output]
