"""Pads attention heads to the multiple of eight elements that tensor cores need."""

import math
from typing import Any

from backend_core import Layer, layers
from backend_core.sizes import is_symbolic, typical

from ...codegen.target import CLTarget
from ...workloads.gpu.tensor_gemm import is_half
from .editor import GraphEditor, layer_like

_FEWEST_PRODUCTS = 2**27
"""The fewest multiplications in the scores for which tensor cores repay the copies."""


def pad_heads(editor: GraphEditor, target: CLTarget) -> None:
    """Give a large float16 attention layer zero-padded operands, and slice its result."""
    for layer in editor.graph:
        kinds = (layers.Attention, layers.GroupedQueryAttention)
        if type(layer.descriptor) in kinds and _pays(layer, target):
            _pad(editor, layer)
    editor.commit()


def _pays(layer: Layer[Any], target: CLTarget) -> bool:
    query, key, value = operands = layer.inputs[:3]
    heads = query.shape[-1], value.shape[-1]
    if not (target.tensor_cores and is_half(query, target)) or is_symbolic(*heads):
        return False
    products = typical(math.prod((*layer.output.shape[:-1], *key.shape[-2:])))
    ragged = any(size % 8 for size in heads)
    return ragged and products >= _FEWEST_PRODUCTS and not any(x.constant for x in operands)


def _pad(editor: GraphEditor, layer: Layer[Any]) -> None:
    steps: list[Layer[Any]] = []
    operands = list(layer.inputs)
    for index, x in enumerate(layer.inputs[:3]):
        if extra := -x.shape[-1] % 8:
            padding = ((0, 0),) * (x.rank - 1) + ((0, extra),)
            steps.append(layer_like(layer, layers.Pad(padding), [x]))
            operands[index] = steps[-1].output
    steps.append(attention := layer_like(layer, layer.descriptor, operands))
    if (shape := layer.output.shape)[-1] % 8:
        crop = layers.Slice((0,) * len(shape), (1,) * len(shape), shape)
        steps.append(layer_like(layer, crop, [attention.output]))
    editor.expand(layer, steps)
