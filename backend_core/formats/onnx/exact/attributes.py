"""Looks up layer types by name, and converts their attributes to and from JSON.

Reading a file never imports a module or evaluates code.
"""

from __future__ import annotations

import base64
import dataclasses
import enum
import functools
import types
import typing
from collections.abc import Mapping
from typing import Any

import numpy as np

from .... import layers
from ....errors import ModelError, UnsupportedLayerError
from ....graph.layers.base import Descriptor
from ....graph.tensor import DTYPES, Quantization, as_dtype
from ..wire import EXACT_DOMAIN

DOMAIN = EXACT_DOMAIN
PLUGIN_DOMAIN = "backend_core.plugin"
"""The ONNX domain under which plugins' own layer types are saved."""
VERSION = 1


def is_built_in(kind: type) -> bool:
    return getattr(layers, kind.__name__, None) is kind


def layer_types() -> list[type[Descriptor]]:
    """Every layer type that this process has imported, each base class before its subclasses."""
    kinds = [Descriptor]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return kinds


def find_layer_type(name: str, module: str | None) -> type[Descriptor]:
    """Find a layer type by name: a built-in one or, given `module`, an already imported plugin's.

    A plugin that is loaded from a file has another module name on each machine. So the module only
    decides between types of one name.
    """
    if module is None:
        kind = getattr(layers, name, None)
        if isinstance(kind, type) and issubclass(kind, Descriptor):
            return kind
        raise UnsupportedLayerError(f"this release has no layer type {name!r}; upgrade it")
    named = [kind for kind in layer_types() if kind.__name__ == name and not is_built_in(kind)]
    modules = {kind.__module__: kind for kind in named}
    if module in modules or len(modules) == 1:
        return modules.get(module, named[-1])
    others = f", and {sorted(modules)} each have one of that name" if named else ""
    raise UnsupportedLayerError(
        f"the layer type {name!r} belongs to {module!r}, which is not imported{others}. "
        "Import it, or name its plugin among the backends."
    )


def fields_to_json(instance: Any) -> dict[str, Any]:
    """Return a dataclass instance's constructor arguments by name, each converted by `to_json`.

    Fields that have their default value are included, since a default may change between releases.
    """
    names = (field.name for field in dataclasses.fields(instance) if field.init)
    return {name: to_json(getattr(instance, name)) for name in names}


def to_json(value: Any) -> Any:
    """Convert an attribute's value to JSON data.

    A tuple becomes a list. Any other type that JSON lacks becomes an object with one key, its tag.
    """
    match value:
        case enum.Enum():
            return {"member": [type(value).__name__, value.name]}
        case np.generic():
            return to_json(value.item())
        case None | bool() | int() | float() | str():
            return value
        case np.dtype() if value in DTYPES:
            return {"dtype": value.name}
        case Quantization():
            return {"quantization": [value.scales, value.zero_points, value.axis]}
        case bytes():
            return {"bytes": base64.b64encode(value).decode()}
        case frozenset():
            return {"set": sorted(map(to_json, value), key=repr)}
        case tuple() if hasattr(value, "_asdict"):
            named = {name: to_json(item) for name, item in value._asdict().items()}
            return {"record": [type(value).__name__, named]}
        case tuple():
            return list(map(to_json, value))
        case _ if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {"record": [type(value).__name__, fields_to_json(value)]}
    raise UnsupportedLayerError(f"an attribute of type {type(value).__name__} cannot be saved")


def fields_from_json(kind: type, fields: Mapping[str, Any]) -> Any:
    """Construct the dataclass or named tuple `kind` from its fields' JSON data, by field name.

    A plugin's fields are checked against its annotations here; built-in types check their own.
    """
    values = {name: from_json(value, kind) for name, value in fields.items()}
    for name, hint in ({} if is_built_in(kind) else _field_types(kind)).items():
        if name in values and not _is_of_type(values[name], hint):
            raise ModelError(f"{name} of {kind.__name__} cannot be {str(values[name])[:80]}")
    return kind(**values)


def _is_of_type(value: Any, hint: Any) -> bool:
    """Whether a value fits a type annotation. An annotation that cannot be checked accepts all."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(_is_of_type(value, part) for part in parts)
    if origin in (tuple, frozenset) and parts:
        if not isinstance(value, origin):
            return False
        parts = parts[:1] * len(value) if origin is frozenset or parts[-1] is ... else parts
        return len(value) == len(parts) and all(map(_is_of_type, value, parts))
    if hint in (bool, int, float):
        return isinstance(value, int | hint)
    checkable = hint in (str, bytes, types.NoneType, Quantization) or _is_record(hint)
    return not checkable or isinstance(value, hint)


def from_json(value: Any, owner: type = Descriptor) -> Any:
    """Convert JSON data from `to_json` back to an attribute's value, or raise an error.

    `owner` is the class that has the attribute. Only the dataclasses, named tuples and enums that
    its annotations name, and their subclasses, can be constructed.
    """
    match value:
        case list():
            return tuple(from_json(item, owner) for item in value)
        case {"dtype": str(name)} if name.isalnum():
            return as_dtype(name)
        case {"quantization": [list(scales), list(zero_points), int() | None as axis]}:
            return Quantization(scales, zero_points, axis)
        case {"bytes": str(text)}:
            return base64.b64decode(text, validate=True)
        case {"set": list(items)}:
            return frozenset(from_json(items, owner))
        case {"member": [str(name), str(member)]}:
            return _annotated_type(owner, name).__members__[member]
        case {"record": [str(name), dict(fields)]}:
            return fields_from_json(_annotated_type(owner, name), fields)
        case dict():
            raise ModelError(f"{str(value)[:80]} is not an attribute's value")
    return value


def _annotated_type(owner: type, name: str) -> Any:
    if (kind := _annotated_types(owner).get(name)) is None:
        raise ModelError(f"no field of {owner.__name__} is annotated with the type {name!r}")
    return kind


@functools.cache
def _annotated_types(owner: type) -> dict[str, type]:
    """The dataclasses, named tuples and enums in a class's annotations, and their subclasses."""
    hints, found = list(_field_types(owner).values()), dict[str, type]()
    for hint in hints:
        hints += typing.get_args(hint)
        if _is_record(hint):
            found.setdefault(hint.__name__, hint)
            hints += hint.__subclasses__()
    return found


@functools.cache
def _field_types(owner: type) -> dict[str, Any]:
    try:
        return typing.get_type_hints(owner)
    except NameError:  # A plugin's annotations may name things that exist only for type checkers.
        return {}


def _is_record(hint: Any) -> bool:
    """Whether the annotation is a dataclass, a named tuple or an enum."""
    return isinstance(hint, type) and (
        dataclasses.is_dataclass(hint) or issubclass(hint, enum.Enum) or hasattr(hint, "_fields")
    )
