"""Exports a whole network as standard ONNX, by joining and naming its layers' nodes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import onnx
from onnx import helper

from ....errors import ModelError, UnsupportedLayerError
from ....graph.builder.network import Network
from ....graph.constant import SMALL_BYTES
from ....graph.graph import live_layers
from ....graph.layer import AnyLayer
from ....graph.names import UniqueNames
from ....graph.tensor import Tensor
from ..building import add_initializer, claim_name, new_model, printable, value_info
from .nodes import ExportSettings, OnnxValue
from .sinking import sink_dequantization
from .translation import Translation, translate

_SHOWN_REFUSALS = 20


def write_standard(
    network: Network, settings: ExportSettings
) -> tuple[onnx.ModelProto, dict[str, list[str]]]:
    """Export a network as standard ONNX operators.

    Returns the model and, for each reason that rounding may differ, the affected layers' names.

    A variable becomes an input of its name, and an output with ".next" after that name.
    """
    inputs, outputs = dict(network.inputs), dict(network.outputs)
    ports = UniqueNames([*inputs, *outputs, *network.variables])
    for name, variable in network.variables.items():
        inputs[name], outputs[ports.claim(f"{name}.next")] = variable.tensor, variable.update
    ir_version = helper.find_min_ir_version_for([helper.make_opsetid("", settings.opset)], True)
    model = new_model(ir_version, {"": settings.opset})
    writer = _GraphWriter(model.graph, inputs, outputs)
    refusals, rounded = [], dict[str, list[str]]()
    for layer in live_layers(network.layers, outputs.values()):
        try:
            translation = translate(layer, settings)
        except UnsupportedLayerError as error:
            refusals.append(f"  {layer.name!r} ({layer.type}): {error}")
            continue
        if translation.rounding:
            rounded.setdefault(translation.rounding, []).append(layer.name)
        if not refusals:
            writer.add(layer, translation)
    if refusals:
        heading = f"standard ONNX cannot express {len(refusals)} of the layers:"
        raise UnsupportedLayerError("\n".join([heading, *refusals[:_SHOWN_REFUSALS]]))
    writer.finish()
    return model, rounded


class _GraphWriter:
    """Appends translated layers to an ONNX graph, and gives nodes and values unique names.

    Inputs and outputs claim their names first. The last node of a layer has the layer's name.
    """

    def __init__(
        self, graph: onnx.GraphProto, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]
    ):
        self._graph = graph
        self._value_names, self._node_names = UniqueNames(), UniqueNames()
        self._names: dict[Hashable, str] = {}
        for name, tensor in inputs.items():
            self._names[tensor] = claim_name(self._value_names, name)
            graph.input.append(value_info(self._names[tensor], tensor.info))
        self._outputs = [
            (self._names[x] if inputs.get(name) is x else claim_name(self._value_names, name), x)
            for name, x in outputs.items()
        ]
        self._returned = {tensor: name for name, tensor in reversed(self._outputs)}

    def add(self, layer: AnyLayer, translation: Translation) -> None:
        for tensor, value in zip(layer.outputs, translation.outputs, strict=True):
            if (name := self._returned.get(tensor)) is None:
                name = claim_name(self._value_names, tensor.name)
                self._graph.value_info.append(value_info(name, tensor.info))
            self._names[tensor] = self._names[value] = name
        for node in translation.nodes:
            last = node is translation.nodes[-1]
            stem = layer.name if last else f"{layer.name}/{node.operator}"
            name = claim_name(self._node_names, stem)
            inputs = [self._read(x, layer) if x else "" for x in node.inputs]
            for y in node.outputs:
                if y not in self._names:
                    self._names[y] = self._value_names.claim(f"{name}:value")
            note = printable(translation.rounding) if last else ""
            outputs = [self._names[y] for y in node.outputs]
            self._graph.node.append(
                helper.make_node(node.operator, inputs, outputs, name, note, **node.attributes)
            )

    def finish(self) -> None:
        for name, tensor in self._outputs:
            if (source := self._tensor(tensor, f"output {name!r}")) != name:
                copy = helper.make_node("Identity", [source], [name], self._node_names.claim(name))
                self._graph.node.append(copy)
            self._graph.output.append(value_info(name, tensor.info))
        sink_dequantization(self._graph, self._node_names, self._value_names)

    def _read(self, value: OnnxValue, layer: AnyLayer) -> str:
        if isinstance(source := value.source, Tensor):
            return self._tensor(source, f"layer {layer.name!r}")
        if source is not None and value not in self._names:
            self._names[value] = claim_name(self._value_names, f"{layer.name}/constant")
            add_initializer(self._graph, self._names[value], source)
        return self._names[value]

    def _tensor(self, tensor: Tensor, reader: str) -> str:
        # Small constants that merely are equal stay apart: runtimes rewrite weights in place.
        key = tensor.constant if tensor.constant and tensor.info.nbytes > SMALL_BYTES else tensor
        if key not in self._names:
            if not tensor.constant:
                raise ModelError(f"{reader} reads {tensor} of another network")
            self._names[key] = claim_name(self._value_names, tensor.name)
            add_initializer(self._graph, self._names[key], tensor.value)
        return self._names[key]
