"""Reads back a Network that `to_onnx(exact=True)` saved, and validates each layer again."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import onnx

from ....errors import Error, ModelError, UnsupportedLayerError
from ....frontend.imported import ImportedGraph, Node, Operation
from ....frontend.specialization import MAX_RANK
from ....graph.builder.assembly import LayerOptions, Variable
from ....graph.builder.network import Network
from ....graph.constant import Constant
from ....graph.layer import AnyLayer, Layer
from ....graph.layers.base import require
from ....graph.names import UniqueNames
from ....graph.tensor import Tensor, TensorInfo, TensorSpec
from ....limits import Limits
from .. import wire
from ..tensors import TensorReader, declared
from .attributes import DOMAIN, PLUGIN_DOMAIN, VERSION, fields_from_json, find_layer_type, from_json


def read_network(
    model: onnx.ModelProto,
    initializers: Sequence[wire.Initializer],
    tensors: TensorReader,
    limits: Limits,
) -> Network:
    """Rebuild the Network that `write_exact` saved as `model`.

    `initializers` are constants that were parsed apart from `model`, to avoid copying their data.
    """
    version = max((x.version for x in model.opset_import if x.domain == DOMAIN), default=0)
    require(
        version == VERSION,
        f"it is a saved network of version {version}, and this release reads version {VERSION}. "
        "Upgrade backend-core.",
    )
    graph = model.graph
    limits.check("layers", len(graph.node), "the model")
    reader = _ExactReader(graph, limits)
    for proto, raw in [*initializers, *((proto, None) for proto in graph.initializer)]:
        with _reading(f"constant {proto.name!r}"):
            array = tensors.dense(proto, raw)
            made = reader.define(proto.name, Constant.of(array, copy=False))
            fits = (array.shape, array.dtype) == (made.shape, made.dtype)
            require(fits, f"its data is not {made.info}")
    with _reading("the inputs"):
        given = [reader.define(value.name) for value in graph.input]
    layers = [reader.layer(node) for node in graph.node]
    with _reading("the list of inputs, outputs and variables"):
        notes = _notes(graph)
        inputs, outputs = (
            {name: reader.tensor(value) for name, value in notes[side].items()}
            for side in ("inputs", "outputs")
        )
        network = Network.of(inputs, layers, outputs)
        for name, values in notes["variables"].items():
            tensor, initial, update = map(reader.tensor, values)
            if not initial.constant or not tensor.info == initial.info == update.info:
                raise ModelError(f"the values of variable {name!r} do not fit {tensor.info}")
            require(name not in inputs, f"{name!r} is both an input and a variable")
            network.variables[name] = Variable(tensor, initial.constant, update)
        listed = [*inputs.values(), *(variable.tensor for variable in network.variables.values())]
        require(listed == given, "it does not match the graph's inputs")
    return network


class _ExactReader:
    """Rebuilds the tensors and layers of a saved network from its ONNX graph."""

    def __init__(self, graph: onnx.GraphProto, limits: Limits):
        self._described = {value.name: value for value in (*graph.value_info, *graph.input)}
        self._tensors: dict[str, Tensor] = {}
        self._limits = limits

    def define(self, name: str, constant: Constant | None = None) -> Tensor:
        require(name not in self._tensors, f"the value {name!r} is defined twice")
        require(name in self._described, f"the value {name!r} has no type")
        value = self._described[name]
        spec, notes = declared(value.type), _notes(value)
        if spec is None or not spec.is_static:
            raise ModelError(f"the value {name!r} has no static shape and type")
        info = replace(spec, quantization=from_json(notes.get("quantization"))).sample()
        # An empty tensor counts as if it were not, as numpy cannot index its other axes either.
        extent = info.with_shape(size or 1 for size in info.shape).nbytes
        self._limits.check("tensor_bytes", extent, f"the value {name!r}")
        self._tensors[name] = Tensor(_text(notes.get("name", name)), info, constant)
        return self._tensors[name]

    def tensor(self, name: str) -> Tensor:
        require(name in self._tensors, f"nothing before it defines the value {name!r}")
        return self._tensors[name]

    def layer(self, node: onnx.NodeProto) -> AnyLayer:
        with _reading(f"node {node.name!r} ({wire.text(node.op_type)})"):
            notes = _notes(node)
            require(node.domain in (DOMAIN, PLUGIN_DOMAIN), "a saved network holds only layers")
            module = notes["module"] if node.domain == PLUGIN_DOMAIN else None
            fields = {attribute.name: json.loads(attribute.s) for attribute in node.attribute}
            descriptor = fields_from_json(find_layer_type(node.op_type, module), fields)
            hash(descriptor)
            name = _text(notes.get("name", node.name))
            origins = tuple(map(_text, notes.get("origins", [name])))
            inputs = tuple(map(self.tensor, node.input))
            outputs = tuple(map(self.define, node.output))
            return _checked(Layer(name, descriptor, inputs, outputs, origins))


def _checked(layer: AnyLayer) -> AnyLayer:
    """Check a layer's outputs against shape inference; return it with its descriptor resolved."""
    scratch, options = Network(), LayerOptions(name=layer.name)
    if quantization := layer.output.quantization:
        options |= LayerOptions(quantization=quantization, stored_as=layer.output.dtype)
    made = [tensor.info for tensor in scratch.layer(layer.descriptor, *layer.inputs, **options)]
    said: list[TensorInfo] = [tensor.info for tensor in layer.outputs]
    if made != said or max(info.rank for info in made) > MAX_RANK:
        raise ModelError(f"it makes {', '.join(map(str, made))}, not {', '.join(map(str, said))}")
    return replace(layer, descriptor=scratch.layers[0].descriptor)


def as_imported(network: Network) -> ImportedGraph:
    """Wrap a network as an imported graph that lowers to the same layers, with nothing folded."""
    ports = {**network.inputs, **{name: v.tensor for name, v in network.variables.items()}}
    names = {tensor: name for name, tensor in ports.items()}
    unique, constants = UniqueNames(ports), {}

    def named(tensor: Tensor) -> str:
        if tensor not in names:
            names[tensor] = unique.claim(tensor.name or "value")
            if tensor.constant:
                constants[names[tensor]] = tensor
        return names[tensor]

    operations = [
        Operation(
            layer.name,
            layer.type,
            tuple(map(named, layer.inputs)),
            tuple(map(named, layer.outputs)),
            # Without its inputs, so that the operation keeps no weights alive.
            functools.partial(_lower, replace(layer, inputs=())),
        )
        for layer in network
    ]
    return ImportedGraph(
        inputs={name: TensorSpec.of(tensor.info) for name, tensor in network.inputs.items()},
        outputs={name: TensorSpec.of(tensor.info) for name, tensor in network.outputs.items()},
        operations=operations,
        constants=constants,
        results={name: named(tensor) for name, tensor in network.outputs.items()},
        variables={
            name: (Tensor(name, variable.tensor.info, variable.initial), named(variable.update))
            for name, variable in network.variables.items()
        },
    )


def _lower(layer: AnyLayer, node: Node) -> Sequence[Tensor]:
    inputs = tuple(map(node.input, range(len(node.inputs))))
    outputs = tuple(Tensor(tensor.name, tensor.info) for tensor in layer.outputs)
    node.network.layers.append(replace(layer, inputs=inputs, outputs=outputs))
    return outputs


def _notes(message: Any) -> dict[str, Any]:
    """Our own entries in a message's `metadata_props`, decoded from JSON.

    Other tools' entries are skipped, as they need not be JSON.
    """
    ours = ("inputs", "module", "name", "origins", "outputs", "quantization", "variables")
    return {x.key: json.loads(x.value) for x in message.metadata_props if x.key in ours}


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ModelError(f"the name {value!r} is not text")
    return value


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except (ModelError, UnsupportedLayerError) as error:
        raise type(error)(f"{what}: {error}") from None
    except Error:
        raise
    except Exception as error:
        # Attributes come straight from the file, and a layer's rules can trip on any of them.
        raise ModelError(f"{what} is malformed: {type(error).__name__}: {error}") from error
