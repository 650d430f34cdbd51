"""The registry of readers: the functions that lower each ONNX operator to layers.

A reader takes the network, the node, and then attributes by name. The standard's schema supplies
their defaults. An attribute that a reader does not name is refused unless it has its default, and
so is a value outside a `Literal`. A reader that names `version` gets the opset in which the
operator last changed.
"""

import functools
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from ...errors import ModelError, UnsupportedLayerError
from ...frontend.containers import Container
from ...frontend.imported import Control, Expansion, Lowering, Node
from ...graph.layers.base import require
from ...graph.tensor import Tensor
from .tensors import data_type

NEWEST_OPSET = 29
"""The newest opset that the readers know. An operator that changed after it is refused."""
OLDEST_OPSET = 7
MICROSOFT = "com.microsoft"
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
"""Attributes that name a data type.

They are checked as the file is read, so that an unsupported type is listed with all other refusals.
"""

Lowered = Tensor | Sequence[Tensor | None] | Expansion | Control
Ints = tuple[int, ...]
Floats = tuple[float, ...]
F = TypeVar("F", bound=Callable[..., Lowered])


@dataclass(frozen=True)
class Reader:
    """A registry entry: the function that lowers one ONNX operator to layers.

    `bind` checks a node's attributes against the function's keywords, and passes them to it.
    """

    function: Callable[..., Lowered]
    note: str
    """The remark beside the operator in the docs' table of operators."""
    containers: bool = False
    """Whether the operator's inputs may be sequences and optional values."""

    def bind(self, given: Mapping[str, Any], defaults: Mapping[str, Any], version: int) -> Lowering:
        """Return the operator's lowering function with a node's attributes bound as keywords.

        `given` has the node's attributes and `defaults` the schema's. `version` is the opset in
        which the operator last changed. Raises an error for a missing or unsupported attribute.
        """
        parameters = _keywords(self.function)
        for name, value in given.items():
            if name not in parameters and value != defaults.get(name):
                raise UnsupportedLayerError(f"the attribute {name} is not supported")
        offered = {**defaults, **given, "version": version}
        keywords = {name: offered[name] for name in parameters if name in offered}
        for name, parameter in parameters.items():
            value = keywords.get(name, parameter.default)
            require(value is not parameter.empty, f"the attribute {name} is missing")
            literal = typing.get_origin(parameter.annotation) is Literal
            if literal and value not in typing.get_args(parameter.annotation):
                raise UnsupportedLayerError(f"{name}={value!r} is not supported")
            if name in _TYPE_ATTRIBUTES and value:
                data_type(value)
        return functools.partial(_lower, self, keywords)


READERS: dict[str, Reader] = {}
"""The readers by "domain.Operator", with no prefix in the default domain."""


def reads(*names: str, note: str = "", containers: bool = False) -> Callable[[F], F]:
    """A decorator that registers a function as the reader of the named operators."""

    def register(function: F) -> F:
        READERS.update(dict.fromkeys(names, Reader(function, note, containers)))
        return function

    return register


def qualified(domain: str, operator: str) -> str:
    return f"{domain}.{operator}" if domain else operator


def plain_tensor(node: Node, index: int) -> Tensor:
    """Return input `index`. Raises ModelError if it is missing, a sequence or an optional value."""
    if isinstance(x := node.input(index), Container):
        raise ModelError(f"input {index} must be a tensor, not a value of the type {x.kind}")
    return x


def _lower(reader: Reader, keywords: Mapping[str, Any], node: Node) -> Lowered:
    if not reader.containers:
        for index, x in enumerate(node.inputs):
            if x:
                plain_tensor(node, index)
    return reader.function(node.network, node, **keywords)


@functools.cache
def _keywords(function: Callable[..., Lowered]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(function).parameters.items()
    return {name: value for name, value in parameters if value.kind is value.KEYWORD_ONLY}
