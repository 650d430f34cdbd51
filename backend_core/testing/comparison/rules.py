"""Chooses the tolerances for a model's outputs in `compare`, and which inner tensors to check."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

from ... import layers
from ...graph.graph import Graph, live_layers
from ...graph.layer import AnyLayer
from ...graph.tensor import Tensor, TensorInfo
from ...plugin.precision import Precision
from ..agreement import (
    IDENTICAL,
    ModelArithmetic,
    Tolerance,
    arithmetic_of,
    model_tolerance,
    output_tolerance,
)
from ..declared import EXACT, Precisions, coarsest, is_coarse, loosened
from .recording import RecordedStage

_CHOOSING = (layers.ArgMinMax, layers.TopK, layers.NonMaxSuppression, layers.DetectionPostProcess)


def whole_rule(graph: Graph, tensor: Tensor, precisions: Precisions) -> Tolerance:
    """Return the tolerance for a tensor that was computed all the way from the model's inputs."""
    before = live_layers(graph.layers, [tensor])
    precision = coarsest(precisions.get(layer, EXACT) for layer in before)
    computing = sum(not isinstance(layer.descriptor, layers.Movement) for layer in before)
    if is_coarse(precision) and computing > 1:
        return _model_rule(tensor.info, before, precision)
    return output_tolerance(before, tensor)


def staged_rule(
    stages: Sequence[RecordedStage], output: TensorInfo, precision: Precision
) -> Tolerance:
    """Return the tolerance for an output of a run that took several networks, as a loop does.

    It is the whole-model tolerance for all their layers, loosened for `precision`.
    """
    graphs = {stage.optimized.graph for stage in stages}
    rule = _model_rule(output, [layer for graph in graphs for layer in graph], precision)
    return loosened(rule, output, precision)


def _model_rule(output: TensorInfo, graph: Sequence[AnyLayer], precision: Precision) -> Tolerance:
    kinds: list[ModelArithmetic] = [arithmetic_of(graph)]
    if precision.floats != "float32":
        kinds.append("bfloat16" if precision.floats == "bfloat16" else "half")
    rule = model_tolerance(output, max(kinds, key=get_args(ModelArithmetic).index))
    return replace(rule, top_class=False) if precision.steps else rule


def logits(graph: Graph, output: Tensor) -> Tensor | None:
    """Return the input of the softmax or sigmoid that produces `output`, or None.

    Data movement, Quantize and Dequantize may come between them. A model input or constant gives
    None. Logits are worth checking because those functions hide most of an error in their input.
    """
    layer = graph.producer(output)
    while layer and isinstance(
        layer.descriptor, layers.Movement | layers.Quantize | layers.Dequantize
    ):
        layer = graph.producer(layer.inputs[0])
    match layer and layer.descriptor:
        case layers.Softmax() | layers.Activation(function="sigmoid"):
            return layer.inputs[0] if layer and graph.producer(layer.inputs[0]) else None
    return None


def after_choice(graph: Graph, precisions: Precisions) -> Graph:
    """Return the layers that make a discrete choice on inexact inputs, and all downstream of them.

    ArgMinMax, TopK, NonMaxSuppression and DetectionPostProcess make such choices. Past one, a
    permitted error may change the results entirely.
    """
    after: dict[AnyLayer, None] = {}
    for layer in graph:
        follows = any(graph.producer(tensor) in after for tensor in layer.inputs)
        if follows or (
            isinstance(layer.descriptor, _CHOOSING)
            and any(_is_inexact(graph, x, precisions) for x in layer.inputs)
        ):
            after[layer] = None
    return graph.view(after)


def _is_inexact(graph: Graph, tensor: Tensor, precisions: Precisions) -> bool:
    before = live_layers(graph.layers, [tensor])
    return output_tolerance(before, tensor) != IDENTICAL or any(x in precisions for x in before)
