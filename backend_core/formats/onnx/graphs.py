"""Converts ONNX graphs to operations: resolves names, inlines functions and finds lowerings."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...errors import ModelError, UnsupportedLayerError
from ...frontend.imported import Expansion, Lowering, Node, Operation
from ...graph.layers.base import require
from ...graph.names import UniqueNames
from ...graph.tensor import Tensor, TensorSpec
from ...limits import Limits
from . import definitions, functions, schemas
from .body import Body, aliases
from .operators import refusal
from .protos import AttributeProto, FunctionProto, GraphProto, NodeProto, ValueInfoProto
from .table import READERS, qualified
from .tensors import FourBitTensor, TensorReader, constant, declared
from .wire import Initializer, text

_TAKE_FOUR_BITS = {
    "DequantizeLinear",
    "com.microsoft.DequantizeLinear",
    "com.microsoft.GatherBlockQuantized",
}
_LISTED_NODES = 8


@dataclass(frozen=True)
class Scope:
    """The context that a node is read in: opsets, visible names, any enclosing function call."""

    opsets: Mapping[str, int]
    names: ChainMap[str, str] = field(default_factory=ChainMap)
    """Maps the file's name of each value that is visible here to a name unique in the model."""
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    """The attributes of the function call that is being inlined."""
    origin: str = ""
    """The name of the outermost node whose function call is being inlined."""
    depth: int = 0


class GraphReader:
    """Converts the graphs of one ONNX model to operations on uniquely named values.

    It reads initializers, inlines function calls, and finds each node's lowering function. What is
    unsupported is collected, so that `raise_refusals` can report it all at once.
    """

    def __init__(
        self,
        tensors: TensorReader,
        operators: Mapping[str, Lowering],
        defined: Mapping[functions.Key, FunctionProto],
        limits: Limits,
        prefix: str = "",
    ):
        self.constants: dict[str, Tensor] = {}
        self.defaults: dict[str, Tensor] = {}
        """The initializers that are also model inputs, by name. A run may override them."""
        self._tensors = tensors
        self._operators = operators
        self._functions = defined
        self._limits = limits
        self._prefix = prefix
        self._taken = UniqueNames()
        self._refusals: dict[str, list[str]] = {}

    def graph(
        self, proto: GraphProto, outer: Scope, initializers: Iterable[Initializer] = ()
    ) -> Body:
        scope = self._inside(outer, names=outer.names.new_child())
        inputs = {text(value.name): self._define(value.name, scope) for value in proto.input}
        for tensor, raw in (*initializers, *((tensor, None) for tensor in proto.initializer)):
            with self._reading("initializer", text(tensor.name)):
                name, store = self._initializer(text(tensor.name), inputs, scope)
                store[name] = self._tensors.tensor(name, tensor, raw)
        for sparse in proto.sparse_initializer:
            with self._reading("initializer", text(sparse.values.name)):
                name, store = self._initializer(text(sparse.values.name), inputs, scope)
                store[name] = constant(name, self._tensors.sparse(sparse))
        operations = self._nodes(proto.node, scope)
        outputs = [self._find(value.name, scope, "an output") for value in proto.output]
        for name in outputs:
            with self._reading("output", name):
                self._refuse_four_bits([name])
        specs = {
            inputs[name]: self._spec("input", value, scope)
            for value in proto.input
            if (name := text(value.name)) in inputs
        }
        results = [self._spec("output", value, scope) for value in proto.output]
        return Body.of(specs, outputs, results, operations, self.constants)

    def raise_refusals(self) -> None:
        """Raise one error that lists everything unsupported so far, if there is anything."""
        lines = []
        for reason, places in self._refusals.items():
            more = f" and {len(places) - _LISTED_NODES} more" * (len(places) > _LISTED_NODES)
            lines.append(f"\n  {reason}: {', '.join(places[:_LISTED_NODES])}{more}")
        if lines:
            raise UnsupportedLayerError("the model uses what cannot be read:" + "".join(lines))

    def _refuse_four_bits(self, names: Iterable[str]) -> None:
        """Raise UnsupportedLayerError if any of the named values is a 4-bit constant.

        Those are held in bytes, so an operator would saturate or wrap at the wrong bounds.
        """
        for name in names:
            if isinstance(tensor := self.constants.get(name), FourBitTensor):
                kind = "int4" if tensor.dtype.kind == "i" else "uint4"
                raise UnsupportedLayerError(f"the type {kind} is not supported")

    def _spec(self, role: str, value: ValueInfoProto, scope: Scope) -> TensorSpec | None:
        if scope.depth > 1 and value.type.WhichOneof("value") in ("sequence_type", "optional_type"):
            return None
        with self._reading(role, text(value.name)):
            return declared(value.type)
        return None

    def _initializer(
        self, name: str, inputs: dict[str, str], scope: Scope
    ) -> tuple[str, dict[str, Tensor]]:
        if name not in scope.names.maps[0]:
            return self._define(name, scope), self.constants
        if name in inputs and scope.depth == 1:
            return inputs[name], self.defaults
        inputs.pop(name, None)
        return scope.names[name], self.constants

    def _nodes(self, nodes: Sequence[NodeProto], scope: Scope) -> list[Operation]:
        outputs = [[name and self._define(name, scope) for name in node.output] for node in nodes]
        operations: list[Operation] = []
        for node, names in zip(nodes, outputs, strict=True):
            operator = qualified(*functions.called(node)[:2])
            name = text(node.name) or f"{operator}:{next(filter(None, names), '')}"
            name = f"{scope.origin}/{name}" if scope.origin else name
            with self._reading("node", name, operator):
                operations += self._node(node, name, tuple(names), scope)
        return operations

    def _node(
        self, node: NodeProto, name: str, outputs: tuple[str, ...], scope: Scope
    ) -> list[Operation]:
        key = domain, op_type, _ = functions.called(node)
        operator = qualified(domain, op_type)
        inputs = tuple(value and self._find(value, scope, "its input") for value in node.input)
        if operator not in _TAKE_FOUR_BITS:
            self._refuse_four_bits(inputs)
        given = _attributes(node, scope)
        lower = self._operators.get(operator)
        schema = None
        if lower is None and key in self._functions:
            return self._call(self._functions[key], name, inputs, outputs, given, scope)
        if lower is None and domain in scope.opsets:
            schema = schemas.find(domain, op_type, scope.opsets[domain])
        if schema:
            schema.check(node, given)
        values = {label: self._value(attribute, scope) for label, attribute in given.items()}
        if schema and operator == "Constant":
            self.constants[outputs[0]] = _constant(outputs[0], values)
            return []
        if lower is None and (reason := refusal(operator)):
            raise UnsupportedLayerError(reason)
        if (
            lower is None
            and operator in READERS
            and (schema or not definitions.exists(domain, op_type))
        ):
            defaults, version = (schema.defaults, schema.version) if schema else ({}, 1)
            lower = READERS[operator].bind(values, defaults, version)
        if lower is None and schema and (function := schema.function()):
            return self._call(function, name, inputs, outputs, given, scope)
        if lower is None and schema and schema.has_typed_function:
            lower = self._deferred(schema, node, given, inputs, scope)
        if lower is None:
            require(domain or domain in scope.opsets, "the model imports no opset for it")
            known = not domain and operator in READERS
            raise UnsupportedLayerError(
                f"opset {scope.opsets[domain]} does not have it" if known else "it has no reader"
            )
        bodies = [value for value in values.values() if isinstance(value, Body)]
        captures = tuple(dict.fromkeys(value for body in bodies for value in body.captures))
        return [Operation(name, operator, inputs + captures, outputs, lower, values, scope.origin)]

    def _call(
        self,
        function: FunctionProto,
        name: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        given: Mapping[str, AttributeProto],
        outer: Scope,
    ) -> list[Operation]:
        """Inline a function call: return the body's operations, wired to the caller's values."""
        fits = len(inputs) <= len(function.input) and len(outputs) <= len(function.output)
        require(fits, "it has more inputs or outputs than its function")
        formal = list(map(text, function.input))
        scope = self._inside(
            outer,
            opsets={**outer.opsets, **functions.opsets_of(function.opset_import)},
            names=ChainMap(dict.fromkeys(formal, "") | dict(zip(formal, inputs, strict=False))),
            arguments={**{text(a.name): a for a in function.attribute_proto}, **given},
            origin=outer.origin or name,
        )
        operations = self._nodes(function.node, scope)
        results = [
            wanted and self._find(result, scope, "its function's output")
            for result, wanted in zip(function.output, outputs, strict=False)
        ]
        return operations + aliases(name, results, outputs, scope.origin)

    def _deferred(
        self,
        schema: schemas.Schema,
        node: NodeProto,
        given: Mapping[str, AttributeProto],
        inputs: Sequence[str],
        scope: Scope,
    ) -> Lowering:
        """Return a lowering that inlines the ONNX standard's function definition of an operator.

        The function's body depends on the inputs' types, so it is built only when the node is
        lowered.
        """
        call = NodeProto(op_type=schema.name, input=inputs)
        call.output.extend(map(text, node.output))
        for name, attribute in given.items():
            call.attribute.append(attribute)
            call.attribute[-1].name = name
        place = Scope(scope.opsets, origin=scope.origin, depth=scope.depth)
        prefix = self._fresh(schema.name) + "→"
        return functools.partial(
            _expand, schema, call.SerializeToString(), prefix, place, self._operators
        )

    def _value(self, attribute: AttributeProto, scope: Scope) -> Any:
        name = text(attribute.name)
        match attribute.type:
            case AttributeProto.TENSOR:
                return constant(name, self._tensors.dense(attribute.t))
            case AttributeProto.SPARSE_TENSOR:
                return constant(name, self._tensors.sparse(attribute.sparse_tensor))
            case AttributeProto.GRAPH:
                return self.graph(attribute.g, scope)
            case AttributeProto.TYPE_PROTO:
                return attribute.tp.WhichOneof("value")
        return schemas.plain(attribute)

    def _inside(self, outer: Scope, **changes: Any) -> Scope:
        self._limits.check("nesting", outer.depth, "the depth of subgraphs and functions")
        return replace(outer, depth=outer.depth + 1, **changes)

    def _define(self, name: str | bytes, scope: Scope) -> str:
        name = text(name)
        require(name, "a value has no name")
        require(name not in scope.names.maps[0], f"the value {name!r} is defined twice")
        scope.names[name] = unique = self._fresh(name)
        return unique

    def _fresh(self, stem: str) -> str:
        return self._taken.claim(self._prefix + stem)

    def _find(self, name: str | bytes, scope: Scope, role: str) -> str:
        if (unique := scope.names.get(text(name))) is None:
            raise ModelError(f"{role} {text(name)!r} is not defined")
        return unique

    @contextmanager
    def _reading(self, role: str, name: str, operator: str = "") -> Iterator[None]:
        try:
            yield
        except UnsupportedLayerError as error:
            reason = f"{operator} ({error})" if operator else str(error)
            self._refusals.setdefault(reason, []).append(f"{role} {name!r}")
        except ModelError as error:
            kind = f" ({operator})" if operator else ""
            raise ModelError(f"{role} {name!r}{kind}: {error}") from None


def _expand(
    schema: schemas.Schema,
    serialized: bytes,
    prefix: str,
    scope: Scope,
    operators: Mapping[str, Lowering],
    node: Node,
) -> Expansion:
    call = NodeProto.FromString(serialized)
    function = schema.typed_function(serialized, [x.info if x else None for x in node.inputs])
    reader = GraphReader(TensorReader(None, node.limits), operators, {}, node.limits, prefix)
    given = {attribute.name: attribute for attribute in call.attribute}
    operations = reader._call(function, node.name, call.input, node.output_names, given, scope)
    reader.raise_refusals()
    return Expansion(operations, reader.constants)


def _attributes(node: NodeProto, scope: Scope) -> dict[str, AttributeProto]:
    """The node's attributes, with references to the enclosing function's attributes resolved."""
    found = {}
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            found[text(attribute.name)] = attribute
        elif (argument := scope.arguments.get(text(attribute.ref_attr_name))) is not None:
            if argument.type == AttributeProto.GRAPH:
                raise UnsupportedLayerError("a graph cannot be passed to a function")
            found[text(attribute.name)] = argument
    return found


def _constant(name: str, attributes: Mapping[str, Any]) -> Tensor:
    require(len(attributes) == 1, f"expected one attribute, not {len(attributes)}")
    ((kind, value),) = attributes.items()
    if isinstance(value, Tensor):
        return replace(value, name=name)
    if kind.startswith("value_string"):
        raise UnsupportedLayerError("the type string is not supported")
    return constant(name, np.array(value, np.int64 if "int" in kind else np.float32))
