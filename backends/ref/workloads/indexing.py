"""Reference workloads for the gather and scatter layers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from backend_core import InputError, Layer, layers

from ..numerics import Array, from_real, to_real
from .registration import on_stored

_REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "multiply": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
}


@on_stored(layers.Gather)
def gather(layer: Layer[layers.Gather], data: Array, indices: Array) -> Array:
    axis, shared = layer.descriptor.axis, layer.descriptor.batch_dims
    batch, size = math.prod(data.shape[:shared]), data.shape[axis]
    places = checked_indices(layer, indices, size).reshape(batch, 1, -1)
    rows = data.reshape(batch, math.prod(data.shape[shared:axis]), size, -1)
    batches, outer, _ = np.indices((*rows.shape[:2], 1), sparse=True)
    return np.asarray(rows[batches, outer, places]).reshape(layer.output.shape)


@on_stored(layers.GatherNd)
def gather_nd(layer: Layer[layers.GatherNd], data: Array, indices: Array) -> Array:
    shared = layer.descriptor.batch_dims
    batches = np.indices(indices.shape[:-1], sparse=True)[:shared]
    places = (*batches, *_coordinates(layer, indices, data.shape[shared:]))
    return np.broadcast_to(data[places], layer.output.shape)


@on_stored(layers.GatherElements)
def gather_elements(layer: Layer[layers.GatherElements], data: Array, indices: Array) -> Array:
    return data[_elements(layer, indices, data.shape)]


@on_stored(layers.ScatterNd)
def scatter_nd(layer: Layer[layers.ScatterNd], data: Array, indices: Array, new: Array) -> Array:
    rows = np.zeros(indices.shape[:-1], np.intp)
    for size, index in zip(data.shape, _coordinates(layer, indices, data.shape), strict=False):
        rows = rows * size + index
    return _scatter(layer, data, rows, new, width=math.prod(data.shape[indices.shape[-1] :]))


@on_stored(layers.ScatterElements)
def scatter_elements(
    layer: Layer[layers.ScatterElements], data: Array, indices: Array, new: Array
) -> Array:
    rows = np.ravel_multi_index(_elements(layer, indices, data.shape), data.shape)
    return _scatter(layer, data, np.asarray(rows), new, width=1)


def _scatter(layer: Layer[Any], data: Array, rows: Array, new: Array, width: int) -> Array:
    """Return a copy of `data` with `new` written, or reduced, into it at the indices `rows`.

    Both `data` and `new` are seen as rows of `width` elements.
    """
    info, rows = layer.output.info, np.ravel(rows)
    if layer.descriptor.reduction == "none":
        result = data.flatten().reshape(-1, width)
        result[rows] = new.reshape(-1, width)
        return result.reshape(data.shape)
    result = to_real(data, info).flatten().reshape(-1, width)
    _REDUCTIONS[layer.descriptor.reduction].at(result, rows, to_real(new, info).reshape(-1, width))
    return from_real(result.reshape(data.shape), info)


def _coordinates(layer: Layer[Any], indices: Array, shape: Sequence[int]) -> list[Array]:
    return [checked_indices(layer, indices[..., i], shape[i]) for i in range(indices.shape[-1])]


def _elements(layer: Layer[Any], indices: Array, shape: Sequence[int]) -> tuple[Array, ...]:
    axis = layer.descriptor.axis
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[axis] = checked_indices(layer, indices, shape[axis])
    return tuple(places)


def checked_indices(layer: Layer[Any], indices: Array, size: int) -> Array:
    """Wrap negative indices into [0, size), and raise InputError if any is out of range."""
    places = indices.astype(np.int64)
    if (outside := (places < -size) | (places >= size)).any():
        raise InputError(
            f"layer {layer.name!r} ({layer.type}): "
            f"index {places[outside].flat[0]} is out of range for size {size}"
        )
    return np.where(places < 0, places + size, places)
