"""Checks what a run is given against what the model declares."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import InputError, OptionError, suggest
from ...graph.constant import Array
from ...graph.tensor import DType, Shape, TensorSpec

_DLPACK_HOST = (1, 3, 11)
"""The DLPack device types that the host can read: kDLCPU, kDLCUDAHost and kDLROCMHost."""


def checked_inputs(specs: Mapping[str, TensorSpec], given: Mapping[str, Any]) -> dict[str, Array]:
    """Check `given` against `specs` and return contiguous arrays by name, or raise InputError.

    The caller's arrays are never written to.
    """
    if type(given) is not dict and not isinstance(given, Mapping):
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


def disagreement(specs: Mapping[str, TensorSpec], shapes: Mapping[str, Shape]) -> str:
    """Return an error suffix naming two inputs that disagree on a named dimension, or else ""."""
    seen: dict[str, tuple[str, int]] = {}
    for name, shape in shapes.items():
        for symbol, size in zip(specs[name].shape or (), shape, strict=False):
            if isinstance(symbol, str) and symbol != "?":
                other, expected = seen.setdefault(symbol, (name, size))
                if size != expected:
                    return f". {symbol!r} is {expected} in {other!r}, but {size} in {name!r}"
    return ""


def host_array(value: Any) -> Array | None:
    """View an array, a DLPack producer or a buffer on the host as an array, or else return None."""
    if isinstance(value, np.ndarray) or hasattr(value, "__array_interface__"):
        return np.asarray(value)
    if hasattr(value, "__dlpack__") and value.__dlpack_device__()[0] in _DLPACK_HOST:
        return np.from_dlpack(value)
    try:
        return np.asarray(memoryview(value))
    except TypeError:
        return None


def _array(name: str, value: Any, spec: TensorSpec) -> Array:
    # Python's numbers and lists have no type of their own, so they take the input's.
    plain = isinstance(value, int | float | list | tuple) and not isinstance(value, np.generic)
    try:
        source = value if plain else host_array(value)
        if source is None and not hasattr(value, "__array__"):
            raise TypeError(f"it is a {type(value).__name__}. Memory on a device goes to `bind`")
        array = np.asarray(value if source is None else source, order="C")
        if plain and array.dtype.kind in ("bif" if spec.dtype.kind in "fV" else "bi"):
            return np.asarray(value, spec.dtype)
    except (ValueError, TypeError, OverflowError, RuntimeError, BufferError) as error:
        raise InputError(f"input {name!r} is not an array of {spec.dtype}: {error}") from None
    return array


def placeholder(shape: Any, dtype: DType) -> Array:
    """Return a read-only array of zeros that takes no memory, to plan with."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def placeholders(
    specs: Mapping[str, TensorSpec], shapes: Mapping[str, Any]
) -> tuple[dict[str, Array], set[str]]:
    """Return (an array to plan with for each input, the names of those that are made-up zeros).

    `shapes` gives a real array, or a shape to fill with zeros, by input name. An input whose
    declared shape is fixed may be left out, and is zeros too.
    """
    if not isinstance(shapes, Mapping):
        raise InputError(f"shapes must be a dict by input name, not {type(shapes).__name__}")
    for name in shapes:
        if name not in specs:
            raise InputError(f"the model has no input {name!r}. {suggest(name, specs)}")
    arrays = {name: x for name, x in shapes.items() if isinstance(x, np.ndarray | np.generic)}
    values = checked_inputs({name: specs[name] for name in arrays}, arrays)
    for name in specs.keys() - arrays.keys():
        spec = specs[name]
        if name not in shapes and not spec.is_static:
            raise InputError(f"the shape of input {name!r} ({spec}) is not given")
        values[name] = placeholder(
            checked_shape(name, spec, shapes.get(name, spec.shape)), spec.dtype
        )
    return values, specs.keys() - arrays.keys()


def with_shapes(specs: Mapping[str, TensorSpec], shapes: object) -> dict[str, TensorSpec]:
    """Return the input `specs` with the sizes in `shapes` filled in, or raise OptionError.

    `shapes` maps an input's name to its whole shape, or a symbolic dimension's name to its size.
    """
    if not isinstance(shapes, Mapping):
        raise OptionError(f"shapes must be a dict by input or dimension name, not {shapes!r}")
    symbols = {n: None for spec in specs.values() for n in spec.shape or () if isinstance(n, str)}
    symbols.pop("?", None)
    sizes, whole = {}, {}
    for name, value in shapes.items():
        # The command cannot tell one size from a shape of one axis.
        single = value[0] if isinstance(value, Sequence) and len(value) == 1 else value
        if name in specs and not (name in symbols and isinstance(value, int | np.integer)):
            whole[name] = value
        elif name not in symbols:
            hint = suggest(name, [*specs, *symbols])
            raise OptionError(f"shapes names {name!r}, not an input or a dimension. {hint}")
        elif isinstance(single, int | np.integer) and not isinstance(single, bool) and single >= 0:
            sizes[name] = int(single)
        else:
            raise OptionError(f"the dimension {name!r} takes one size, not {value!r}")
    inputs = {}
    for name, spec in specs.items():
        spec = replace(spec, shape=spec.shape and tuple(sizes.get(n, n) for n in spec.shape))
        try:
            fixed = whole.get(name, spec.shape if sizes and spec.is_static else None)
            inputs[name] = (
                spec
                if fixed is None and name not in whole
                else replace(spec, shape=checked_shape(name, spec, fixed))
            )
        except InputError as error:
            raise OptionError(*error.args) from None
    return inputs


def fixed_sizes(
    declared: Mapping[str, TensorSpec], narrowed: Mapping[str, TensorSpec]
) -> dict[str, int]:
    """Return, by name, the size that `narrowed` gives each symbolic dimension of `declared`."""
    return {
        symbol: size
        for name, spec in declared.items()
        for symbol, size in zip(spec.shape or (), narrowed[name].shape or (), strict=False)
        if isinstance(symbol, str) and symbol != "?" and isinstance(size, int)
    }


def checked_shape(name: str, spec: TensorSpec, shape: Any) -> Shape:
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        raise InputError(f"the shape of {name!r} must be integers, not {shape!r}") from None
    if min(sizes, default=0) < 0 or math.prod(sizes) >> 59 or not spec.accepts(sizes):
        raise InputError(f"input {name!r} is {spec}, and cannot be {list(sizes)}")
    return sizes
