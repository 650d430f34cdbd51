"""Which tensors of a model are judged, and by which tolerance."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from ... import layers
from ...graph.graph import Graph
from ...graph.layer import AnyLayer
from ...graph.tensor import Tensor, TensorInfo
from ...registry.backend import Backend
from ..agreement import IDENTICAL, Tolerance, model_tolerance, output_tolerance, rounds_data
from .recording import RecordedStage

_CHOOSING = (layers.ArgMinMax, layers.TopK, layers.NonMaxSuppression, layers.DetectionPostProcess)
_HALF_PER_LAYER = 2e-3
_FUSED_LAYERS = 4
_WINOGRAD = 1e-4


def computes_in_half(backends: Iterable[Backend]) -> bool:
    """By convention, the option `fp16` lets a backend keep float32 tensors in half precision."""
    return any(backend.options.get("fp16") for backend in backends)


def whole_rule(graph: Graph, tensor: Tensor, half: bool) -> Tolerance:
    """The rule for a tensor that was computed all the way from the model's inputs."""
    rule = output_tolerance(graph.layers, tensor)
    if half and tensor.info.is_float and rule.cosine is None:
        return model_tolerance(tensor.info, "half")
    return _allowing_winograd(rule, graph.layers)


def behind_rule(graph: Graph, tensor: Tensor, half: bool) -> Tolerance:
    """The same for a tensor behind an output, whose greatest element means nothing in itself."""
    return replace(whole_rule(graph, tensor, half), top_class=False)


def staged_rule(stages: Sequence[RecordedStage], output: TensorInfo, half: bool) -> Tolerance:
    """The rule for an output of a model that went through several networks."""
    graphs = {stage.optimized.graph for stage in stages}
    made = [layer.output.info for graph in graphs for layer in graph]
    half = half or any(info.is_float and info.dtype.itemsize == 2 for info in made)
    arithmetic: Literal["float32", "half"] = "half" if half else "float32"
    quantized = any(info.quantization for info in made)
    quantized = quantized or any(rounds_data(layer) for graph in graphs for layer in graph)
    return model_tolerance(output, "quantized" if quantized else arithmetic)


def part_rule(part: Sequence[AnyLayer], tensor: Tensor, half: bool) -> Tolerance:
    """The rule for a tensor that a few layers made from the reference's inputs."""
    rule = replace(output_tolerance(part, tensor), top_class=False)
    if not (half and tensor.info.is_float and rule.cosine is None):
        return _allowing_winograd(rule, part)
    if len(part) > _FUSED_LAYERS:
        return model_tolerance(tensor.info, "half")
    return Tolerance(relative=max(rule.relative, _HALF_PER_LAYER * len(part)))


def logits(graph: Graph, output: Tensor) -> Tensor | None:
    """What a final softmax or sigmoid reads. Those squeeze most of an error out of sight."""
    layer = graph.producer(output)
    while layer and isinstance(
        layer.descriptor, layers.Movement | layers.Quantize | layers.Dequantize
    ):
        layer = graph.producer(layer.inputs[0])
    match layer and layer.descriptor:
        case layers.Softmax() | layers.Activation(function="sigmoid"):
            return layer.inputs[0] if layer and graph.producer(layer.inputs[0]) else None
    return None


def after_choice(graph: Graph) -> Graph:
    """The layers from a choice such as ArgMax on, where a permitted error may change everything."""
    after: dict[AnyLayer, None] = {}
    for layer in graph:
        follows = any(graph.producer(tensor) in after for tensor in layer.inputs)
        if follows or (
            isinstance(layer.descriptor, _CHOOSING)
            and any(output_tolerance(graph.layers, x) != IDENTICAL for x in layer.inputs)
        ):
            after[layer] = None
    return graph.view(after)


def _allowing_winograd(rule: Tolerance, part: Sequence[AnyLayer]) -> Tolerance:
    """Nothing tells which algorithm a backend chose for a convolution that could use it."""
    possible = any(
        isinstance(layer.descriptor, layers.Convolution)
        and layer.output.dtype == np.float32
        and layer.descriptor.groups == 1
        and max(layer.descriptor.strides) == 1 < max(layer.inputs[1].shape[2:])
        for layer in part
    )
    return replace(rule, relative=_WINOGRAD) if possible and 0 < rule.relative < _WINOGRAD else rule
