"""Decodes TFLite's sparse weights into dense arrays.

The file stores a tree with a level for each axis, and then for each axis of a block. A dense level
gives every branch all its children. A sparse one lists them, as in the CSR format.
"""

from typing import Any

import numpy as np
import tflite

from ...graph.constant import Array
from ...graph.layers.base import require
from ...graph.tensor import Shape
from .schema import Meter, union


def densify(values: Array, shape: Shape, sparsity: Any, meter: Meter) -> Array:
    order = meter.integers(sparsity, "TraversalOrder")
    blocked = meter.integers(sparsity, "BlockMap")
    levels = list(meter.tables(sparsity, "DimMetadata"))
    rank = len(shape)
    require(
        sorted(order) == list(range(rank + len(blocked)))
        and len(levels) == len(order)
        and len(set(blocked) & set(range(rank))) == len(blocked),
        "its sparse levels do not fit its shape",
    )
    # How many children each axis can have, and how far apart they are in the dense array.
    sizes = list(shape)
    strides = [int(np.prod(shape[axis + 1 :], dtype=np.int64)) for axis in range(rank)]
    for inner, axis in enumerate(blocked, rank):
        block = levels[order.index(inner)].DenseSize()
        require(block > 0 and shape[axis] % block == 0, f"blocks of {block} do not fit its shape")
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis] //= block
        strides[axis] *= block

    room = max([values.size, *(_listed(level, "Segments", meter).size for level in levels)])
    places = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level.Format() == tflite.DimensionType.DENSE:
            require(max(places.size, 1) * sizes[axis] <= room, "it has too few sparse values")
            places = np.add.outer(places, np.arange(sizes[axis]) * strides[axis]).ravel()
            continue
        segments, indices = (_listed(level, part, meter) for part in ("Segments", "Indices"))
        counts = np.diff(segments)
        require(
            segments.size == places.size + 1
            and (segments[0], segments[-1]) == (0, indices.size)
            and (counts >= 0).all()
            and ((indices >= 0) & (indices < sizes[axis])).all(),
            "its sparse indices are out of range",
        )
        places = np.repeat(places, counts) + indices * strides[axis]
    require(places.size <= values.size, "it has too few sparse values")
    dense = np.zeros(shape, values.dtype)
    dense.reshape(-1)[places] = values[: places.size]
    return dense


def _listed(level: Any, part: str, meter: Meter) -> Array:
    kind, raw = getattr(level, f"Array{part}Type")(), getattr(level, f"Array{part}")()
    table = union(tflite.SparseIndexVector, kind, raw)
    return meter.numbers(table, "Values").astype(np.int64) if table else np.empty(0, np.int64)
