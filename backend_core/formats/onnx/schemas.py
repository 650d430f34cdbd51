"""What the standard says of its operators, from the `onnx` package."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnx import AttributeProto, FunctionProto, NodeProto, defs, helper

from ...errors import ModelError, UnsupportedLayerError
from ...graph.layers.base import require
from ...graph.tensor import TensorInfo
from .table import NEWEST_OPSET, OLDEST_OPSET
from .tensors import TYPE_CODES
from .wire import text

_ADOPTED = {"LayerNormalization": 17, "ThresholdedRelu": 10}
"""Operators that ONNX Runtime reads and writes in any opset, and the opset that adopted each."""


@dataclass(frozen=True)
class Schema:
    """One operator, as one opset defines it."""

    definition: defs.OpSchema
    opset: int
    version: int
    defaults: Mapping[str, Any]
    kinds: Mapping[str, int]
    """The `AttributeProto.AttributeType` of each attribute."""
    required: frozenset[str]

    def check(self, node: NodeProto, attributes: Mapping[str, AttributeProto]) -> None:
        """Raise an error if the node cannot be this operator."""
        definition = self.definition
        for what, count, least, most in (
            ("inputs", len(node.input), definition.min_input, definition.max_input),
            ("outputs", len(node.output), definition.min_output, definition.max_output),
        ):
            require(count >= least, f"expected at least {least} {what}, not {count}")
            require(count <= most, f"expected at most {most} {what}, not {count}")
        for name, attribute in attributes.items():
            if name not in self.kinds:
                raise UnsupportedLayerError(f"opset {self.opset} has no attribute {name} for it")
            if attribute.type != self.kinds[name]:
                expected = AttributeProto.AttributeType.Name(self.kinds[name]).lower()
                raise ModelError(f"the attribute {name} must be of the type {expected}")
        if missing := self.required - attributes.keys():
            raise ModelError(f"the attribute {min(missing)} is missing")

    def function(self) -> FunctionProto | None:
        """The operator in terms of others, if that does not depend on its inputs."""
        if not (versions := self.definition.function_opset_versions):  # type: ignore[attr-defined]
            return None
        body = self.definition.get_function_with_opset_version(self._among(versions))  # type: ignore[attr-defined]
        return self._with_defaults(body)

    @property
    def has_typed_function(self) -> bool:
        return bool(self.definition.has_context_dependent_function)  # type: ignore[attr-defined]

    def typed_function(self, node: bytes, inputs: Sequence[TensorInfo | None]) -> FunctionProto:
        """The operator in terms of others, for this serialized node and these inputs."""
        definition: Any = self.definition
        types = [
            helper.make_tensor_type_proto(TYPE_CODES[x.dtype], x.shape).SerializeToString()
            if x
            else b""
            for x in inputs
        ]
        version = self._among(definition.context_dependent_function_opset_versions)
        try:
            body = definition.get_context_dependent_function_with_opset_version(
                version, node, types
            )
        except Exception as error:  # Whatever C++ threw.
            raise ModelError(f"its attributes and inputs do not fit: {error}") from None
        function = self._with_defaults(body)
        require(function.node, "the standard does not define it for these attributes and inputs")
        return function

    def _among(self, versions: Sequence[int]) -> int:
        return max((v for v in versions if v <= self.opset), default=min(versions))

    def _with_defaults(self, body: bytes) -> FunctionProto:
        function: FunctionProto = FunctionProto.FromString(body)
        attributes = self.definition.attributes
        function.attribute_proto.extend(attributes[name].default_value for name in self.defaults)
        return function


def exists(domain: str, operator: str) -> bool:
    """Whether any opset of the standard has the operator."""
    return bool(defs.has(operator, domain))


@functools.lru_cache(maxsize=1024)
def find(domain: str, operator: str, opset: int) -> Schema | None:
    """The operator's schema, if the standard has one."""
    if not domain and opset > (known := defs.onnx_opset_version()):
        raise UnsupportedLayerError(
            f"opset {opset} is newer than {known}, the last that onnx knows"
        )
    if not domain:
        opset = max(opset, _ADOPTED.get(operator, 0))
    if not operator.isidentifier() or not defs.has(operator, opset, domain):
        return None
    definition = defs.get_schema(operator, opset, domain)
    version = definition.since_version
    if not domain and version > NEWEST_OPSET:
        raise UnsupportedLayerError(f"its form in opset {version} is newer than this engine")
    if not domain and opset < OLDEST_OPSET:
        later = find(domain, operator, OLDEST_OPSET)
        if later is None or later.version != version:
            raise UnsupportedLayerError(
                f"its form in opset {opset} is too old; `onnx.version_converter` can update it"
            )
    attributes = definition.attributes
    return Schema(
        definition,
        opset,
        version,
        {n: plain(a.default_value) for n, a in attributes.items() if a.default_value.name},
        {n: int(a.type) for n, a in attributes.items()},  # type: ignore[call-overload]
        frozenset(name for name, attribute in attributes.items() if attribute.required),
    )


def plain(attribute: AttributeProto) -> Any:
    """The value of an attribute that is a number, a string, or a list of either."""
    match attribute.type:
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.FLOAT:
            return attribute.f
        case AttributeProto.STRING:
            return text(attribute.s)
        case AttributeProto.INTS:
            return tuple(attribute.ints)
        case AttributeProto.FLOATS:
            return tuple(attribute.floats)
        case AttributeProto.STRINGS:
            return tuple(map(text, attribute.strings))
    require(attribute.type, f"the attribute {text(attribute.name)} has no type")
    kind = AttributeProto.AttributeType.Name(attribute.type).lower()
    raise UnsupportedLayerError(f"attributes of the type {kind} are not supported")
