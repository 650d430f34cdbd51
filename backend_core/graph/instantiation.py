"""Finds and replaces the symbolic sizes inside tensors, layers, graphs and plain data."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator
from types import MethodType
from typing import Any, TypeVar, cast

from ..sizes.size import Size, is_symbolic, simplest
from ..sizes.values import key_of
from .graph import Graph
from .layer import Layer
from .tensor import Quantization, Tensor, TensorInfo

T = TypeVar("T")


class Instantiation:
    """A callable that copies a value with each symbolic size replaced by `value_of(size)`.

    A value with no symbolic size is returned as it is, and an object given twice gets the same
    copy, so a graph stays connected. If `earlier`, an instantiation for other sizes, made an equal
    copy of a tensor or layer, that copy is reused.

    It looks into tuples, lists, dicts, graphs, bound methods, partial functions, and dataclasses
    that compare by value. `classes` lists further dataclasses to look into, although they compare
    by identity.
    """

    def __init__(
        self,
        value_of: Callable[[Any], int],
        earlier: Instantiation | None = None,
        classes: tuple[type, ...] = (),
    ):
        self._value_of, self._classes = value_of, (Tensor, Layer, *classes)
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._earlier = earlier._copies if earlier else {}
        self.originals: dict[Any, Any] = {}
        """Maps each tensor and layer that was created here to the one that it is a copy of."""

    def __call__(self, value: T) -> T:
        given: Any = value
        result: Any
        if (kind := type(given)) is Size:
            result = self._value_of(simplest(given))
        elif kind in (int, float, str, bool, Quantization) or given is None:
            result = given
        elif kind in (tuple, list):
            items = [self(item) for item in given]
            result = given if _identical(items, given) else kind(items)
        elif known := self._copies.get(id(given)):
            result = known[1]
        else:
            result = self._copy(given)
            self._copies[id(given)] = (given, result)
            if result is not given and isinstance(given, Tensor | Layer):
                self.originals[result] = given
        return result  # type: ignore[no-any-return]

    def _copy(self, value: Any) -> Any:
        if isinstance(value, Graph):
            parts = self((value.layers, value.outputs))
            return (
                value if _identical(parts, (value.layers, value.outputs)) else type(value)(*parts)
            )
        if type(value) is dict:
            items = self(given := list(value.items()))
            return value if items is given else dict(items)
        if isinstance(value, MethodType):
            owner = self(value.__self__)
            return value if owner is value.__self__ else MethodType(value.__func__, owner)
        if isinstance(value, functools.partial):
            function, arguments, keywords = self((value.func, value.args, value.keywords))
            return functools.partial(function, *arguments, **keywords)
        if not (isinstance(value, self._classes) or _compares_by_value(type(value))):
            return value
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        new = {name: self(old) for name, old in fields.items()}
        if _identical(new.values(), fields.values()):
            return value
        _, before = self._earlier.get(id(value), (None, value))
        reusable = before is not value and isinstance(value, Tensor | Layer)
        if reusable and all(getattr(before, name) == item for name, item in new.items()):
            return before
        result = copy.copy(value)
        for name, item in new.items():
            object.__setattr__(result, name, item)
        return result


def symbolic_sizes(value: Any) -> Iterator[Any]:
    """Yield the symbolic sizes in a shape, tensor, descriptor, layer, or tuple or list."""
    if (kind := type(value)) is Size:
        if is_symbolic(value):
            yield simplest(value)
    elif kind in (tuple, list):
        for item in value:
            if type(item) is not int:
                yield from symbolic_sizes(item)
    elif isinstance(value, Tensor | TensorInfo):
        yield from symbolic_sizes(value.shape)
    elif kind is Layer:
        yield from symbolic_sizes((value.inputs, value.outputs, value.descriptor))
    elif _compares_by_value(kind):
        yield from symbolic_sizes(tuple(getattr(value, "__dict__", {}).values()))


def has_symbolic_size(value: Any) -> bool:
    return next(symbolic_sizes(value), None) is not None


def structural_key(value: Any) -> Hashable:
    """Return a hashable key that is equal for equal shapes, TensorInfos or descriptors.

    Symbolic sizes count by their expressions, not by their current values. So unlike hashing the
    value itself, this records no guard that would tie a plan to those values.
    """
    if (kind := type(value)) is tuple:
        return tuple([item if type(item) is int else structural_key(item) for item in value])
    if _compares_by_value(kind):
        return cast(Hashable, (kind, structural_key(tuple(vars(value).values()))))
    return key_of(value)


def _compares_by_value(kind: type) -> bool:
    parameters = getattr(kind, "__dataclass_params__", None)
    return parameters is not None and parameters.eq and kind is not Quantization


def _identical(these: Any, those: Any) -> bool:
    return all(a is b for a, b in zip(these, those, strict=True))
