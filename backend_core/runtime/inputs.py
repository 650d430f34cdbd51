"""Checks what a run is given against what the model declares."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import InputError, suggest
from ..graph.constant import Array
from ..graph.tensor import TensorSpec


def checked_inputs(specs: Mapping[str, TensorSpec], given: Mapping[str, Any]) -> dict[str, Array]:
    """Contiguous arrays, by name. The caller's own are never written to."""
    if not isinstance(given, Mapping):
        raise InputError(
            f"inputs must be a dict with the names {list(specs)}, not {type(given).__name__}"
        )
    if given.keys() != specs.keys():
        for name in given:
            if name not in specs:
                raise InputError(f"the model has no input {name!r}. {suggest(name, specs)}")
        missing = ", ".join(f"{name!r} ({specs[name]})" for name in specs if name not in given)
        raise InputError(f"missing input {missing}")
    arrays = {}
    for name, spec in specs.items():
        array = given[name]
        if type(array) is not np.ndarray or not array.flags.c_contiguous:
            array = _array(name, array, spec)
        if array.dtype != spec.dtype:
            raise InputError(
                f"input {name!r} must be {spec.dtype}, not {array.dtype}; convert it with astype"
            )
        if array.shape != spec.shape and not spec.accepts(array.shape):
            raise InputError(f"input {name!r} must be {spec}, not of shape {list(array.shape)}")
        arrays[name] = array
    return arrays


def _array(name: str, value: Any, spec: TensorSpec) -> Array:
    try:
        array = np.asarray(value, order="C")
        # Python's numbers and lists have no type of their own, so they take the input's.
        plain = isinstance(value, int | float | list | tuple) and not isinstance(value, np.generic)
        if plain and array.dtype.kind in ("bif" if spec.dtype.kind in "fV" else "bi"):
            return np.asarray(value, spec.dtype)
    except (ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise InputError(f"input {name!r} is not an array of {spec.dtype}: {error}") from None
    return array
