"""Translates one layer to ONNX nodes: directly, with wider types, or through its decomposition."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....errors import UnsupportedLayerError
from ....graph.layer import AnyLayer
from ....graph.layers.linear import Convolution, MatMul, TransposeConvolution
from ....graph.tensor import Tensor
from ....limits import Limits
from ....optimizer.partition.decomposition import decompose
from .conversions import dequantized, quantized, widened
from .nodes import ExportSettings, NodeList, OnnxNode, OnnxValue, literal
from .operators import WRITERS, LayerWriter

_ONLY_MOVE = frozenset({"Concat", "Expand", "Pad", "Reshape", "Slice", "Split", "Transpose"})


@dataclass(frozen=True)
class Translation:
    """The ONNX nodes that compute one layer from its input tensors.

    Each output is a distinct value that one of the nodes produces.
    """

    nodes: Sequence[OnnxNode]
    outputs: Sequence[OnnxValue]
    rounding: str
    """Why an exported quantized result may be one step off the layer's; empty if it cannot be."""


def translate(layer: AnyLayer, settings: ExportSettings, depth: int = 0) -> Translation:
    """Translate a layer to ONNX nodes, or raise UnsupportedLayerError with the reason.

    A layer that cannot be written whole is decomposed. `depth` counts the decompositions so far.
    """
    if not any(tensor.info.size for tensor in layer.outputs):
        empty = [literal(np.zeros(tensor.shape), tensor.dtype) for tensor in layer.outputs]
        return _finished(NodeList(settings), empty, "")
    if any(x.info.is_float for x in layer.inputs):
        # Runtimes take DequantizeLinear before a product as leave to quantize the floats too.
        settings = replace(settings, float_weights=True)
    reason = f"ONNX has no operator for {layer.type}"
    if writer := WRITERS.get(type(layer.descriptor)):
        try:
            return _written(layer, writer, settings)
        except UnsupportedLayerError as error:
            reason = str(error)
    Limits().check("nesting", depth, f"decomposing layer {layer.name!r}")
    if (decomposition := decompose(layer, lambda simpler: None)) is None:
        raise UnsupportedLayerError(reason)
    add, rounding = NodeList(settings), ""
    made: dict[Tensor, OnnxValue] = {}

    def linked(x: OnnxValue | None) -> OnnxValue | None:
        return made.get(x.source, x) if x and isinstance(x.source, Tensor) else x

    for simpler in decomposition:
        try:
            part = translate(simpler, settings, depth + 1)
        except UnsupportedLayerError as error:
            raise UnsupportedLayerError(f"{reason}; decomposed: {error}") from None
        for node in part.nodes:
            inputs = list(map(linked, node.inputs))
            add.nodes.append(OnnxNode(node.operator, inputs, node.outputs, node.attributes))
        made.update(zip(simpler.outputs, part.outputs, strict=True))
        rounding = rounding or part.rounding
    return Translation(add.nodes, [made[tensor] for tensor in layer.outputs], rounding)


def _written(layer: AnyLayer, writer: LayerWriter, settings: ExportSettings) -> Translation:
    """Return the ONNX nodes that `writer`, the export function for this layer's type, produces.

    Operands are cast to 32 bits if the writer or the opset refuses their narrower type. For an
    arithmetic layer, bfloat16 and narrow integers are always cast, as few runtimes compute on them.
    So is float16 if the layer takes several nodes, which would each round.
    """
    plain = [x.dtype for x in layer.inputs if not x.quantization]
    narrow = any(x.name == "bfloat16" or (x.kind in "iu" and x.itemsize < 4) for x in plain)
    if not (writer.on_real and narrow):
        try:
            first = _attempt(layer, writer, settings, widen=False)
        except UnsupportedLayerError:
            pass
        else:
            computing = sum(node.operator not in _ONLY_MOVE for node in first.nodes)
            if not (writer.on_real and np.float16 in plain and computing > 1):
                return first
    return _attempt(layer, writer, settings, widen=True)


def _attempt(
    layer: AnyLayer, writer: LayerWriter, settings: ExportSettings, widen: bool
) -> Translation:
    add, operands = NodeList(settings), []
    for tensor in layer.inputs:
        x = OnnxValue(tensor.dtype, tensor)
        if writer.on_real and tensor.quantization:
            x = dequantized(add, x, tensor.info)
        operands.append(widened(add, x) if widen and x.dtype != bool else x)
    returned = writer.write(add, layer, *operands)
    results = [returned] if isinstance(returned, OnnxValue) else returned
    outputs = [
        quantized(add, y, t.info) if writer.on_real and t.quantization else add.cast(y, t.dtype)
        for y, t in zip(results, layer.outputs, strict=True)
    ]
    return _finished(add, outputs, _lost_rounding(layer, add))


def _finished(add: NodeList, outputs: Sequence[OnnxValue], rounding: str) -> Translation:
    own: list[OnnxValue] = []
    for y in outputs:
        own.append(y if y.source is None and y not in own else add("Identity", y))
    needed, nodes = set[OnnxValue | None](own), []
    for node in reversed(add.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            nodes.append(node)
    return Translation(nodes[::-1], own, rounding)


def _lost_rounding(layer: AnyLayer, add: NodeList) -> str:
    rounds = any(node.operator in ("QuantizeLinear", "Round") for node in add.nodes)
    if not (layer.output.quantization and rounds):
        return ""
    if (rounding := getattr(layer.descriptor, "rounding", "half_even")) != "half_even":
        return f"ONNX rounds a half to even, and has no {rounding!r} rounding"
    if isinstance(layer.descriptor, Convolution | TransposeConvolution | MatMul):
        return "between DequantizeLinear and QuantizeLinear, a runtime may sum in floats"
    return ""
