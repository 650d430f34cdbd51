"""Index maps, vector widths and launches for kernels that loop over rows in vectors of columns."""

import math
from collections.abc import Sequence

from backend_core.sizes import is_symbolic, known_factor, maximum, minimum, typical

from ..codegen.access import TensorAccess
from ..codegen.kernel import KernelBuilder
from ..codegen.launch import Launch
from ..codegen.layout import IndexMap, StridedLayout
from ..codegen.target import CLTarget

_CPU_SPAN = 2048
"""About the operations in each piece of a row on a CPU. Long rows are cut up among the cores."""
_GPU_ITEMS = 2**12
"""The fewest vectors for which a GPU kernel uses vectors. Below that, scalars fill it better."""


def vector_width(target: CLTarget, data: TensorAccess, count: int) -> int:
    """Choose how many elements of `data` to load at once, along a row of `count` elements.

    That is at most a SIMD register on a CPU, and 16 aligned bytes on a GPU. It may be 1.
    """
    if target.schedule == "cpu":
        # A size that varies has two classes and so two plans at most: a whole vector, or less.
        widths = (target.device.vector_width, *(() if is_symbolic(count) else (4,)), 1)
        return next(width for width in widths if width <= max(count, 1))
    width = math.gcd(known_factor(count), data.aligned, 4 if data.itemsize >= 4 else 8)
    return width if width >= 4 else 1


def merged_axes(layouts: Sequence[StridedLayout], axes: Sequence[int]) -> tuple[int, ...]:
    """The longest suffix of `axes` that coalesces into one dimension in every layout."""
    start = max(len(axes) - 1, 0)
    while start and all(len(layout.coalesced(axes[start - 1 :])) <= 1 for layout in layouts):
        start -= 1
    return tuple(axes[start:])


def index_map_around(
    layouts: Sequence[StridedLayout], axes: Sequence[int], columns: bool = True
) -> IndexMap:
    """Group a tensor's axes into kernel coordinates, with each of `axes` a coordinate of its own.

    Returns [outer axes, one list for each of `axes`, inner axes], in the first layout's memory
    order. The inner ones, for vector loads, are those of the other axes that merge into one stride
    in all `layouts`. With `columns` false there are none.
    """
    order = layouts[0].order
    free = [axis for axis in order if axis not in axes]
    inner = merged_axes(layouts, free) if columns else ()
    outer = [axis for axis in free if axis not in inner]
    return [outer, *([axis] for axis in order if axis in axes), inner]


def sizes(shape: Sequence[int], index_map: IndexMap) -> list[int]:
    """The extent of each kernel coordinate: the product of `shape` over its axes in `index_map`."""
    return [math.prod(shape[axis] for axis in axes) for axes in index_map]


def launch_sweep(kernel: KernelBuilder, counts: Sequence[int], width: int, cost: int = 1) -> Launch:
    """Return the Launch of a template that loops over its elements with `kernels/sweep.cl`.

    `counts` has the extent of each coordinate. The last is covered in vectors of `width`, which
    must not exceed it, and on a GPU must divide it. An element takes about `cost` operations.
    """
    rows, columns = math.prod(counts[:-1]), counts[-1]
    if kernel.target.schedule == "cpu":
        span = max(_CPU_SPAN // typical(cost) // width, 1) * width
    else:
        span = width = width if typical(rows * columns) >= _GPU_ITEMS * width else 1
    spans = maximum(columns // span, 1)
    kernel.define(width=width)
    kernel.integers(columns=columns, span=span, spans=spans)
    kernel.integers(**{f"size{axis}": size for axis, size in enumerate(counts[1:-1])})
    return kernel.launch_over(rows * spans, minimum(columns, span) * cost)
