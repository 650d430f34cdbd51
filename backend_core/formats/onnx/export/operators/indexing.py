"""Exports the gather and scatter layers to ONNX."""

import math
from typing import Any

import numpy as np

from ..... import layers
from .....graph.layer import Layer
from ..conversions import widened
from ..nodes import NodeList, OnnxValue, int64s
from ..non_finite import may_be_non_finite
from .table import refuse_unless, writes

_REDUCTIONS = {"add": ("add", 16), "multiply": ("mul", 16)}
_REDUCTIONS |= {"maximum": ("max", 18), "minimum": ("min", 18)}
"""ONNX's name for each scatter reduction, and the opset that introduced it."""


@writes(layers.Gather, on_real=False)
def _gather(
    add: NodeList, layer: Layer[layers.Gather], data: OnnxValue, indices: OnnxValue
) -> OnnxValue:
    axis, shared, shape = layer.descriptor.axis, layer.descriptor.batch_dims, layer.inputs[0].shape
    if not shared:
        return add("Gather", data, indices, axis=axis)
    batch, outer, inner = map(math.prod, (shape[:shared], shape[shared:axis], shape[axis + 1 :]))
    count = layer.inputs[1].info.size // batch
    rows = add.reshape(data, [batch, outer, shape[axis], inner])
    places = add.reshape(indices, [batch, 1, count, 1])
    places = add("Expand", places, int64s([batch, outer, count, inner]))
    return add.reshape(add("GatherElements", rows, places, axis=2), layer.output.shape)


@writes(layers.GatherNd, on_real=False)
def _gather_nd(
    add: NodeList, layer: Layer[layers.GatherNd], data: OnnxValue, indices: OnnxValue
) -> OnnxValue:
    refuse_unless(layer.inputs[1].shape[-1], "GatherND needs at least one coordinate")
    places = add.cast(indices, np.int64)
    return add("GatherND", data, places, batch_dims=layer.descriptor.batch_dims)


@writes(layers.GatherElements, on_real=False)
def _gather_elements(
    add: NodeList, layer: Layer[layers.GatherElements], data: OnnxValue, indices: OnnxValue
) -> OnnxValue:
    return add("GatherElements", data, indices, axis=layer.descriptor.axis)


@writes(layers.ScatterNd, on_real=False)
@writes(layers.ScatterElements, on_real=False)
def _scatter(
    add: NodeList,
    layer: Layer[layers.ScatterNd | layers.ScatterElements],
    data: OnnxValue,
    indices: OnnxValue,
    updates: OnnxValue,
) -> OnnxValue:
    descriptor, attributes = layer.descriptor, dict[str, str]()
    if not layer.inputs[2].info.size:
        return data
    if descriptor.reduction != "none":
        attributes["reduction"], opset = _REDUCTIONS[descriptor.reduction]
        add.require_opset(opset, f"scattering with {descriptor.reduction}")
        data, updates = widened(add, data), widened(add, updates)

    def scattered(into: OnnxValue, values: OnnxValue, **how: Any) -> OnnxValue:
        if isinstance(descriptor, layers.ScatterElements):
            return add("ScatterElements", into, indices, values, axis=descriptor.axis, **how)
        refuse_unless(layer.inputs[1].shape[-1], "ScatterND needs at least one coordinate")
        return add("ScatterND", into, add.cast(indices, np.int64), values, **how)

    y = scattered(data, updates, **attributes)
    compares = descriptor.reduction in ("maximum", "minimum")
    if compares and any(may_be_non_finite(add, x) for x in layer.inputs):
        marks = (add.cast(add.test("IsNaN", x), np.float32) for x in (data, updates))
        return add.where(add.cast(scattered(*marks, reduction="max"), bool), math.nan, y)
    return y
