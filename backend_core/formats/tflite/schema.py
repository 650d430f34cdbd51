"""Safe access to TFLite's generated flatbuffer bindings, which do not check what they read."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np
import tflite
from flatbuffers import flexbuffers

from ...errors import ModelError
from ...graph.constant import Array


class Meter:
    """Reads a flatbuffer's vectors and strings within a budget of about four times the file's size.

    Past the budget it raises ModelError. Many offsets may point at one vector, so a small file
    could otherwise decode without end.
    """

    def __init__(self, size: int):
        self._left = 4 * size + 4096

    def spend(self, amount: int) -> None:
        self._left -= amount + 1
        if self._left < 0:
            raise ModelError("its tables describe more than the file can hold")

    def tables(self, table: Any, field: str) -> Iterator[Any]:
        count = getattr(table, f"{field}Length")()
        self.spend(4 * count)
        return map(getattr(table, field), range(count))

    def numbers(self, table: Any, field: str) -> Array:
        values = vector(table, field)
        self.spend(values.size)
        return values

    def integers(self, table: Any, field: str) -> tuple[int, ...]:
        return tuple(self.numbers(table, field).tolist())

    def text(self, raw: bytes | None) -> str:
        self.spend(len(raw or b""))
        return (raw or b"").decode(errors="replace")


def vector(table: Any, field: str) -> Array:
    """Return a FlatBuffers table's numeric vector field with no copy; empty if absent."""
    values = getattr(table, f"{field}AsNumpy")()
    return values if isinstance(values, np.ndarray) else np.empty(0, np.uint8)


def member(enumeration: type, value: int) -> str:
    """The name of an enumeration's value, or its number if the bindings do not know it."""
    return _members(enumeration).get(value, f"number {value}")


def union(enumeration: type, kind: int, raw: Any) -> Any:
    """Decode the table in a FlatBuffers union, or return None if it is empty or of unknown kind."""
    binding = getattr(tflite, member(enumeration, kind), None)
    if raw is None or binding is None:
        return None
    table = binding()
    table.Init(raw.Bytes, raw.Pos)
    return table


def fields(table: Any, meter: Meter) -> dict[str, Any]:
    """Convert a FlatBuffers table of numbers, strings and vectors to a dict, by field name."""
    values: dict[str, Any] = {}
    for name, accessor in _accessors(table.__class__).items():
        if hasattr(table, f"{accessor}AsNumpy"):
            values[name] = meter.integers(table, accessor)
        else:
            value = getattr(table, accessor)()
            values[name] = meter.text(value) if isinstance(value, bytes | None) else value
    return values


def has_newer_fields(table: Any) -> bool:
    """Whether the file sets a field that was added to the schema after these bindings."""
    first = 4 + 2 * _field_count(table.__class__)
    return any(table._tab.Offset(slot) for slot in range(first, first + 16, 2))


def flexible_map(raw: bytes) -> dict[str, Any]:
    """Decode a custom operator's options from a FlexBuffers map to a dict.

    Returns an empty dict if they are anything else, such as a C struct.
    """
    # The library signals bad data with exceptions of every kind.
    with suppress(Exception):
        root = flexbuffers.GetRoot(raw)
        if root.IsMap:
            return dict(_flexible(root, Meter(len(raw))))
    return {}


def _flexible(item: Any, meter: Meter) -> Any:
    if item.IsMap:
        entries = item.AsMap
        meter.spend(len(entries))
        keys = (_flexible(key, meter) for key in entries.Keys)
        return dict(zip(keys, (_flexible(value, meter) for value in entries.Values), strict=True))
    if item.IsVector or item.IsTypedVector or item.IsFixedTypedVector:
        items = (
            item.AsVector
            if item.IsVector
            else item.AsTypedVector
            if item.IsTypedVector
            else item.AsFixedTypedVector
        )
        meter.spend(len(items))
        return tuple(_flexible(value, meter) for value in items)
    value = item.Value
    meter.spend(len(value) if isinstance(value, str | bytes | bytearray) else 0)
    return value


@functools.cache
def _members(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if name[0] != "_"}


@functools.cache
def _accessors(binding: type) -> dict[str, str]:
    """Map each field's schema name to the name of its accessor in the binding.

    The fields are found from the `<Table>Add<Field>` functions in the binding's module.
    """
    prefix = f"{binding.__name__}Add"
    names = (n for n in vars(sys.modules[binding.__module__]) if n.startswith(prefix))
    accessors = (name.removeprefix(prefix) for name in names)
    return {re.sub("(?<=.)(?=[A-Z])", "_", name).lower(): name for name in accessors}


@functools.cache
def _field_count(binding: type) -> int:
    """The number of fields in a table's schema, deprecated ones included.

    Only the binding's `<Table>Start` function knows that number.
    """
    counts: list[int] = []
    start = getattr(sys.modules[binding.__module__], f"{binding.__name__}Start")
    start(SimpleNamespace(StartObject=counts.append))
    return counts[0]
