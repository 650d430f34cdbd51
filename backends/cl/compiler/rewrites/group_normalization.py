"""Recognises a group normalization that is spelled as an instance normalization of its groups."""

from typing import Any

import numpy as np

from backend_core import Constant, Layer, Tensor, layers
from backend_core.sizes import is_symbolic, same

from .editor import GraphEditor, layer_like


def unflatten_groups(editor: GraphEditor) -> None:
    """Remove the reshapes around a normalization of [batch, groups, elements].

    That is how PyTorch exports group normalization. Once the reshapes are gone, the data can stay
    channels-last, and the layers that follow fuse into the normalization.
    """
    graph = editor.graph
    for layer in graph:
        if type(layer.descriptor) is not layers.GroupNormalization:
            continue
        before, after = graph.producer(layer.inputs[0]), graph.sole_consumer(layer.output)
        if not (before and after and graph.sole_consumer(before.output)):
            continue
        reshapes = type(before.descriptor) is type(after.descriptor) is layers.Reshape
        if reshapes and not editor.is_replaced(before) and _has_groups(layer, after.output):
            _unflatten(editor, before, layer, after)
    editor.commit()


def _has_groups(layer: Layer[Any], whole: Tensor) -> bool:
    """Whether each channel that `layer` normalizes is a group of the channels of `whole`."""
    x, *parameters = layer.inputs
    if layer.descriptor.layout != "channels_first" or whole.rank < 3 or not x.info.size:
        return False
    if is_symbolic(x.shape[1], whole.shape[1]) or not same(x.shape[0], whole.shape[0]):
        return False
    return whole.shape[1] % x.shape[1] == 0 and all(each.constant for each in parameters)


def _unflatten(
    editor: GraphEditor, before: Layer[Any], layer: Layer[Any], after: Layer[Any]
) -> None:
    (x,), shape = before.inputs, after.output.shape
    replacement: dict[Layer[Any], list[Layer[Any]]] = {}
    replaced = [before, layer, after]
    if not same(x.shape, shape):
        reshape = layer_like(before, after.descriptor, [x])
        x, replacement[reshape] = reshape.output, [replaced.pop(0)]
    parameters = [
        Tensor(
            each.name,
            each.info.with_shape(shape[1:2]),
            Constant.derive(np.repeat, each.constant, shape[1] // each.shape[0]),
        )
        for each in layer.inputs[1:]
    ]
    replacement[layer_like(layer, layer.descriptor, [x, *parameters], after.output)] = replaced
    editor.replace(after, replacement)
