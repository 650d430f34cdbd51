"""Moves elementwise layers in front of reshapes and transposes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from backend_core import Constant, Layer, SubgraphView, Tensor, layers
from backend_core.sizes import is_symbolic, same

from ...codegen import views
from ...codegen.layout import StridedLayout
from .editor import GraphEditor, layer_like

_MOST_SWEEPS = 4
"""The most passes over the graph. Each hoists one more layer of an elementwise chain."""
_WITHOUT_AXES = (layers.Activation, layers.Unary, layers.Binary, layers.Prelu)


def hoist_elementwise(editor: GraphEditor) -> None:
    """Move elementwise layers before reshapes and transposes, so that they fuse with the producer.

    For example, `view(x) + y` becomes `view(x + inverse_view(y))`, and the kernel that makes x can
    then do the addition. Only unquantized Activation, Unary, Binary and Prelu layers are moved.
    """
    for _ in range(_MOST_SWEEPS):
        for layer in editor.graph:
            if type(layer.descriptor) in _WITHOUT_AXES and not editor.graph.is_output(layer.output):
                _hoist(editor, layer)
        if not editor.commit():
            return


def _hoist(editor: GraphEditor, layer: Layer[Any]) -> None:
    graph, shape = editor.graph, layer.output.shape
    if any(x.quantization or x.dtype != layer.output.dtype for x in (*layer.inputs, layer.output)):
        return
    chains = [_view_chain(graph, x) for x in layer.inputs]
    if not (chain := next((x for x in chains if x and same(x[-1].output.shape, shape)), None)):
        return
    viewed = chain[-1].output
    others = [x for x in layer.inputs if x is not viewed and not (x.constant and x.info.size == 1)]
    if others and not views.viewed(chain, StridedLayout.logical(chain[0].inputs[0])):
        return  # Each of the others would need a copy too.
    only_transposes = all(type(view.descriptor) is layers.Transpose for view in chain)
    for other in others:
        if not same(other.shape, shape) and not (only_transposes and other.constant):
            return
        if (
            other.constant
            and not only_transposes
            and any(is_symbolic(*x.output.shape) for x in chain)
        ):
            return
        producer = graph.producer(other)
        if producer and type(producer.descriptor) in _WITHOUT_AXES and graph.sole_consumer(other):
            return  # It already fuses with that one.
    replacement: dict[Layer[Any], Sequence[Layer[Any]]] = {}
    moved = {viewed: chain[0].inputs[0]}
    for x in layer.inputs:
        if x in others:
            moved[x] = _inverse(x, chain, layer, replacement)
        elif x is not viewed:
            moved[x] = _constant(x, Constant.derive(np.reshape, x.constant, ()), ())
    last = layer_like(layer, layer.descriptor, [moved[x] for x in layer.inputs])
    replacement[last] = [layer]
    for view in chain:
        output = layer.output if view is chain[-1] else None
        last = layer_like(view, view.descriptor, [last.output], output)
        replacement[last] = [view]
    editor.replace(layer, replacement)


def _view_chain(graph: SubgraphView, tensor: Tensor) -> list[Layer[Any]]:
    """The chain of Reshapes and Transposes that leads from a kernel's output to `tensor`.

    The list is empty if a tensor on it has several readers.
    """
    chain: list[Layer[Any]] = []
    while (layer := graph.producer(tensor)) and graph.sole_consumer(tensor):
        if type(layer.descriptor) not in (layers.Reshape, layers.Transpose):
            break
        chain.insert(0, layer)
        tensor = layer.inputs[0]
    else:
        return []
    if views.is_view(layer) or type(layer.descriptor) is layers.Concat or len(layer.outputs) > 1:
        return []
    return chain


def _inverse(
    x: Tensor,
    chain: Sequence[Layer[Any]],
    reader: Layer[Any],
    replacement: dict[Layer[Any], Sequence[Layer[Any]]],
) -> Tensor:
    """Return `x`, an operand of `reader`, with the reshapes and transposes of `chain` undone.

    A constant is rearranged directly. For any other tensor, new layers are added to `replacement`.
    """
    if x.constant:
        shape = (1,) * (reader.output.rank - x.rank) + x.shape
        x = _constant(x, Constant.derive(np.reshape, x.constant, shape), shape)
    for view in reversed(chain):
        descriptor: layers.Reshape | layers.Transpose
        derived: tuple[Any, Any, Any]
        if type(view.descriptor) is layers.Transpose:
            order = tuple(np.argsort(view.descriptor.permutation).tolist())
            descriptor, derived = layers.Transpose(order), (np.transpose, x.constant, order)
        else:
            shape = view.inputs[0].shape
            descriptor, derived = layers.Reshape(shape), (np.reshape, x.constant, shape)
        layer = layer_like(reader, descriptor, [x])
        if x.constant:
            x = _constant(x, Constant.derive(*derived), layer.output.shape)
        else:
            replacement[layer], x = (), layer.output
    return x


def _constant(model: Tensor, constant: Constant, shape: Sequence[int]) -> Tensor:
    return Tensor(model.name, model.info.with_shape(shape), constant)
