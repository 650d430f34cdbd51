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
"""About the operations that one index covers on a CPU, so that long rows spread over the cores."""
_GPU_ITEMS = 2**12
"""With fewer vectors than this, a GPU is better filled with scalars."""


def vector_width(target: CLTarget, data: TensorAccess, count: int) -> int:
    """How many of `count` neighbours to load at once: a register, or 16 bytes on a GPU."""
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
    """Return an index map in which each of `axes` is a coordinate of its own.

    The innermost of the other axes form the last coordinate, for vector loads, and the rest form
    the first. All are in the first layout's order.
    """
    order = layouts[0].order
    free = [axis for axis in order if axis not in axes]
    inner = merged_axes(layouts, free) if columns else ()
    outer = [axis for axis in free if axis not in inner]
    return [outer, *([axis] for axis in order if axis in axes), inner]


def sizes(shape: Sequence[int], index_map: IndexMap) -> list[int]:
    """The extent of each coordinate of an index map."""
    return [math.prod(shape[axis] for axis in axes) for axes in index_map]


def launch_sweep(kernel: KernelBuilder, counts: Sequence[int], width: int, cost: int = 1) -> Launch:
    """Launch a template that uses `kernels/sweep.cl`, over coordinates with extents `counts`.

    `width` must not be above the columns, and on a GPU must divide them. An element takes about
    `cost` operations.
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
