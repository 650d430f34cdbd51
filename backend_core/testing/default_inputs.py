"""Generates seeded random values for the model inputs that a user does not give."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping

import numpy as np

from .. import layers
from ..errors import InputError
from ..graph.constant import Array
from ..graph.tensor import Tensor, TensorInfo, TensorSpec
from ..runtime.inspection import Inspector
from ..runtime.model import Model
from ..runtime.selection import OptimizedNetwork
from .arrays import NamedSpecs, random_array
from .sequence_inputs import fit_mask_to_cache, related_values

_IMAGE_STEP = 32
"""Generated image inputs get symbolic heights and widths that are multiples of this.

A network such as a U-Net halves them five times, and needs the sizes to match when upsampled.
"""
_INDEXED = (
    layers.Gather,
    layers.GatherElements,
    layers.GatherNd,
    layers.ScatterElements,
    layers.ScatterNd,
)


def default_inputs(
    specs: NamedSpecs,
    seed: int = 0,
    given: Mapping[str, Array] | None = None,
    model: Model | None = None,
) -> dict[str, Array]:
    """Return the arrays in `given`, plus seeded random values for every other input.

    Each symbolic size that `given` does not decide gets a value of its own above 1, so that a
    swapped or ignored axis shows. Bytes and quantized values span their type. Other integers are 0
    or 1, except that an attention mask, positions and lengths fit the tokens and the KV cache.

    With `model`, integers that index one of its tables, as token ids do, range over the whole
    table. If the model needs two symbols to be equal, those on the same axis get one size, or as
    a last resort they are all 1.
    """
    given = given or {}
    missing = {name: spec for name, spec in specs.items() if name not in given}
    ids = [name for name, spec in missing.items() if _may_be_ids(spec)]

    def draw(sizes: Mapping[str, int], tables: Mapping[str, int]) -> dict[str, Array]:
        arrays, generator = dict(given), np.random.default_rng(seed)
        sizes = fit_mask_to_cache({n: _symbols(x) for n, x in specs.items()}, sizes, decided)
        for name, spec in missing.items():
            shape = [sizes[size] if isinstance(size, str) else size for size in _symbols(spec)]
            info = TensorInfo(shape, spec.dtype, spec.quantization)
            arrays[name] = random_array(info, generator, f"input {name!r}")
            if name in tables:
                count = min(tables[name], np.iinfo(spec.dtype).max)
                arrays[name] = np.asarray(generator.integers(0, count, shape), spec.dtype)
        return arrays | {n: x for n, x in related_values(arrays).items() if n in missing}

    decided = {**(Inspector(model).fixed_sizes if model else {}), **_decided_sizes(specs, given)}
    distinct = _distinct_sizes(specs, decided)
    if model and (ids or distinct != decided):
        ones = dict.fromkeys(distinct, 1) | decided
        for sizes in (distinct, _sizes_by_axis(specs, distinct, decided), ones):
            with contextlib.suppress(InputError):
                first = _first_network(model, draw(sizes, {}))
                tables = {x: _shortest_table(first, x) for x in ids} if first else {}
                return draw(sizes, {name: length for name, length in tables.items() if length})
    return draw(distinct, {})  # If the model cannot take these, its run says why.


def _symbols(spec: TensorSpec) -> list[int | str]:
    """Return the spec's shape with each unnamed dimension, "?", named after its axis, as "?0".

    Inputs with an unnamed dimension on the same axis then get the same size for it.
    """
    return [f"?{axis}" if size == "?" else size for axis, size in enumerate(spec.shape or ())]


def _decided_sizes(specs: NamedSpecs, given: Mapping[str, Array]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for name in filter(specs.__contains__, given):
        pairs = zip(_symbols(specs[name]), np.shape(given[name]), strict=False)
        sizes |= {symbol: size for symbol, size in pairs if isinstance(symbol, str)}
    return sizes


def _distinct_sizes(specs: NamedSpecs, decided: Mapping[str, int]) -> dict[str, int]:
    sizes = dict(decided)
    for spec in specs.values():
        shape = _symbols(spec)
        is_image = len(shape) == 4 and not {1, 3}.isdisjoint((shape[1], shape[3]))
        for axis, symbol in enumerate(shape):
            if isinstance(symbol, str) and symbol not in sizes:
                step = _IMAGE_STEP if is_image and axis else 1
                free = (n for n in itertools.count(2 * step, step) if n not in sizes.values())
                sizes[symbol] = next(free)
    return sizes


def _sizes_by_axis(
    specs: NamedSpecs, distinct: Mapping[str, int], decided: Mapping[str, int]
) -> dict[str, int]:
    """Return a size for each symbolic dimension, making those on the same axis equal.

    One that is not in `decided` gets the largest known size on its axis among inputs of the same
    rank, or its size in `distinct` if none exceeds 1.
    """
    shapes, sizes = [_symbols(spec) for spec in specs.values()], dict(decided)
    for shape in shapes:
        for axis, symbol in enumerate(shape):
            if isinstance(symbol, str) and symbol not in sizes:
                column = [other[axis] for other in shapes if len(other) == len(shape)]
                known = [sizes.get(size, 0) if isinstance(size, str) else size for size in column]
                sizes[symbol] = max(known) if max(known) > 1 else distinct[symbol]
    return sizes


def _may_be_ids(spec: TensorSpec) -> bool:
    return spec.dtype.kind in "iu" and spec.dtype.itemsize > 1 and not spec.quantization


class _Planned(Exception):
    """An exception that ends a run once its first network is known, before anything is computed."""


def _first_network(model: Model, arrays: Mapping[str, Array]) -> OptimizedNetwork | None:
    """Return the first network that the model would run on these arrays, without running it.

    It raises InputError if the model cannot take the arrays.
    """
    found = []

    def stop(optimized: OptimizedNetwork, inputs: object) -> None:
        found.append(optimized)
        raise _Planned

    with contextlib.suppress(_Planned):
        Inspector(model).run(arrays, stop)
    return found[0] if found else None


def _shortest_table(network: OptimizedNetwork, name: str) -> int | None:
    """Return the length of the shortest axis that the input `name` indexes in a gather or scatter.

    Return None if the input indexes nothing, or if arithmetic hides which of its values are valid.
    """
    unchanged = {tensor for key, tensor in network.inputs.items() if key == name}
    changed, lengths = set[Tensor](), []
    for layer in network.graph:
        descriptor, data = layer.descriptor, layer.inputs
        if isinstance(descriptor, _INDEXED):
            if data[1] in changed:
                return None
            if data[1] in unchanged:
                axis = getattr(descriptor, "axis", None)
                lengths.append(min(data[0].shape) if axis is None else data[0].shape[axis])
            data = data[:1]
        if isinstance(descriptor, layers.Comparison) or {*data}.isdisjoint(unchanged | changed):
            continue
        keeps = isinstance(descriptor, layers.Movement | layers.Cast | layers.Concat)
        (unchanged if keeps and changed.isdisjoint(data) else changed).update(layer.outputs)
    return min(lengths, default=None)
