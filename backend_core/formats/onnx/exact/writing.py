"""Saves a Network losslessly as an ONNX model, with a custom-domain node for each layer."""

from __future__ import annotations

import json
from typing import Any

import onnx
from onnx import helper

from ....errors import ModelError, UnsupportedLayerError
from ....graph.builder.network import Network
from ....graph.layer import AnyLayer
from ....graph.layers.base import Precompiled
from ....graph.names import UniqueNames
from ....graph.tensor import Tensor
from ..building import add_initializer, claim_name, new_model, printable, value_info
from .attributes import (
    DOMAIN,
    PLUGIN_DOMAIN,
    VERSION,
    fields_from_json,
    fields_to_json,
    is_built_in,
    to_json,
)

_IR_VERSION = 10
"""The first ONNX IR version with `metadata_props` on nodes and values."""


def write_exact(network: Network) -> onnx.ModelProto:
    """Save a network as an ONNX model with one node per layer, even layers that no output needs."""
    model = new_model(_IR_VERSION, {DOMAIN: VERSION, PLUGIN_DOMAIN: VERSION, "": 21})
    writer = _ExactWriter(model.graph)
    ports = {**network.inputs, **{name: v.tensor for name, v in network.variables.items()}}
    for name, tensor in ports.items():
        writer.define(tensor, model.graph.input, name)
    preferred = {tensor: name for name, tensor in reversed(network.outputs.items())}
    for layer in network:
        writer.add(layer, preferred)
    for name, tensor in network.outputs.items():
        model.graph.output.append(value_info(writer.read(tensor, f"output {name!r}"), tensor.info))
    variables = {}
    for name, variable in network.variables.items():
        initial = Tensor(f"{name}.initial", variable.tensor.info, variable.initial)
        parts = (variable.tensor, initial, variable.update)
        variables[name] = [writer.read(part, f"variable {name!r}") for part in parts]
    _note(
        model.graph,
        inputs={name: writer.read(tensor, name) for name, tensor in network.inputs.items()},
        outputs={name: writer.read(tensor, name) for name, tensor in network.outputs.items()},
        variables=variables,
    )
    return model


class _ExactWriter:
    """Appends a network's tensors and layers to an ONNX graph, under unique names."""

    def __init__(self, graph: onnx.GraphProto):
        self._graph = graph
        self._unique = UniqueNames()
        self._names: dict[Tensor, str] = {}

    def define(self, tensor: Tensor, among: Any, wanted: str) -> str:
        """Name a tensor uniquely, append its ValueInfoProto to `among`, and return the name."""
        name = self._names[tensor] = claim_name(self._unique, wanted)
        among.append(value_info(name, tensor.info))
        if name != tensor.name:
            _note(among[-1], name=tensor.name)
        if tensor.quantization:
            _note(among[-1], quantization=to_json(tensor.quantization))
        return name

    def read(self, tensor: Tensor, reader: str) -> str:
        """Return a tensor's name in the ONNX graph, adding an initializer for a new constant.

        `reader` says what uses the tensor, for the error if the tensor has not been defined.
        """
        if tensor not in self._names:
            if not tensor.constant:
                raise ModelError(f"{reader} reads {tensor} of another network")
            name = self.define(tensor, self._graph.value_info, tensor.name)
            add_initializer(self._graph, name, tensor.value)
        return self._names[tensor]

    def add(self, layer: AnyLayer, preferred: dict[Tensor, str]) -> None:
        kind, where = type(layer.descriptor), f"layer {layer.name!r} ({layer.type})"
        node = self._graph.node.add(op_type=layer.type, name=printable(layer.name), domain=DOMAIN)
        node.input.extend([self.read(tensor, where) for tensor in layer.inputs])
        for tensor in layer.outputs:
            wanted = preferred.get(tensor, tensor.name)
            node.output.append(self.define(tensor, self._graph.value_info, wanted))
        try:
            fields = _attributes(layer)
        except (ModelError, UnsupportedLayerError) as error:
            raise UnsupportedLayerError(f"{where}: {error}") from None
        node.attribute.extend(helper.make_attribute(k, json.dumps(v)) for k, v in fields.items())
        if node.name != layer.name:
            _note(node, name=layer.name)
        if layer.origins != (layer.name,):
            _note(node, origins=layer.origins)
        if not is_built_in(kind):
            node.domain = PLUGIN_DOMAIN
            _note(node, module=kind.__module__)


def _attributes(layer: AnyLayer) -> dict[str, Any]:
    if isinstance(layer.descriptor, Precompiled):
        raise UnsupportedLayerError("only its backend knows what it computes")
    fields = fields_to_json(layer.descriptor)
    if not is_built_in(kind := type(layer.descriptor)):
        # What could not be read back is better refused now.
        fields_from_json(kind, json.loads(json.dumps(fields)))
    return fields


def _note(message: Any, **values: Any) -> None:
    for key, value in values.items():
        message.metadata_props.add(key=key, value=json.dumps(value))
