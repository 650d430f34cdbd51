"""Looks up the schemas of ONNX operators in the `onnx` package, and checks nodes against them."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...errors import ModelError, UnsupportedLayerError
from ...graph.layers.base import require
from ...graph.tensor import TensorInfo
from . import definitions
from .protos import AttributeProto, FunctionProto, NodeProto, TypeProto
from .table import NEWEST_OPSET, OLDEST_OPSET
from .tensors import type_code
from .wire import text

_ADOPTED = {"LayerNormalization": 17, "ThresholdedRelu": 10}
"""Operators that ONNX Runtime allows in any opset, with the opset that added each to the standard.

In a file of an older opset, they are read by that first standard schema.
"""


@dataclass(frozen=True)
class Schema:
    """The ONNX standard's definition of one operator in one opset.

    It holds the attributes' defaults, checks a node against the definition, and gives the function
    that defines the operator in terms of others, if there is one.
    """

    domain: str
    name: str
    definition: definitions.Definition
    opset: int
    version: int
    defaults: Mapping[str, Any]

    def check(self, node: NodeProto, attributes: Mapping[str, AttributeProto]) -> None:
        """Raise an error if the node's attributes or its operand counts break the schema."""
        definition, kinds = self.definition, self.definition["kinds"]
        for what, count, (least, most) in (
            ("inputs", len(node.input), definition["inputs"]),
            ("outputs", len(node.output), definition["outputs"]),
        ):
            require(count >= least, f"expected at least {least} {what}, not {count}")
            require(count <= most, f"expected at most {most} {what}, not {count}")
        for name, attribute in attributes.items():
            if name not in kinds:
                raise UnsupportedLayerError(f"opset {self.opset} has no attribute {name} for it")
            if attribute.type != kinds[name]:
                expected = AttributeProto.AttributeType.Name(kinds[name]).lower()
                raise ModelError(f"the attribute {name} must be of the type {expected}")
        if missing := set(definition["required"]) - attributes.keys():
            raise ModelError(f"the attribute {min(missing)} is missing")

    def function(self) -> FunctionProto | None:
        """Return the function that defines the operator in terms of simpler ones.

        Returns None if there is none, or if it depends on the node, for which see `typed_function`.
        """
        body = self.definition["function"]
        return None if body is None else self._with_defaults(bytes.fromhex(body))

    @property
    def has_typed_function(self) -> bool:
        return self.definition["has_typed_function"]

    def typed_function(self, node: bytes, inputs: Sequence[TensorInfo | None]) -> FunctionProto:
        """Return the function that defines the operator in terms of simpler ones, for one node.

        This is for operators whose definition depends on their attributes or input types. `node` is
        a serialized NodeProto.
        """
        types = [_serialized_type(x) if x else b"" for x in inputs]
        try:
            body = definitions.typed_function(self.domain, self.name, self.opset, node, types)
        except Exception as error:  # Whatever C++ threw.
            raise ModelError(f"its attributes and inputs do not fit: {error}") from None
        function = self._with_defaults(body)
        require(function.node, "the standard does not define it for these attributes and inputs")
        return function

    def _with_defaults(self, body: bytes) -> FunctionProto:
        function: FunctionProto = FunctionProto.FromString(body)
        function.attribute_proto.extend(_defaults(self.definition))
        return function


def _defaults(definition: definitions.Definition) -> list[AttributeProto]:
    return [AttributeProto.FromString(bytes.fromhex(value)) for value in definition["defaults"]]


def _serialized_type(info: TensorInfo) -> bytes:
    proto = TypeProto()
    proto.tensor_type.elem_type = type_code(info.dtype)
    proto.tensor_type.shape.SetInParent()
    for size in info.shape:
        proto.tensor_type.shape.dim.add(dim_value=int(size))
    return bytes(proto.SerializeToString())


@functools.lru_cache(maxsize=1024)
def find(domain: str, operator: str, opset: int) -> Schema | None:
    """Return the operator's schema in `opset`, or None if the standard has none.

    Raises UnsupportedLayerError if the opset or that version of the operator is too new or too old.
    """
    if not domain and opset > (known := definitions.newest_opset()):
        raise UnsupportedLayerError(
            f"opset {opset} is newer than {known}, the last that onnx knows"
        )
    if not domain:
        opset = max(opset, _ADOPTED.get(operator, 0))
    if not operator.isidentifier():
        return None
    if (definition := definitions.definition(domain, operator, opset)) is None:
        return None
    version = definition["version"]
    if not domain and version > NEWEST_OPSET:
        raise UnsupportedLayerError(f"its form in opset {version} is newer than this engine")
    if not domain and opset < OLDEST_OPSET:
        later = find(domain, operator, OLDEST_OPSET)
        if later is None or later.version != version:
            raise UnsupportedLayerError(
                f"its form in opset {opset} is too old; `onnx.version_converter` can update it"
            )
    defaults = {text(value.name): plain(value) for value in _defaults(definition)}
    return Schema(domain, operator, definition, opset, version, defaults)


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
