"""Group and instance normalization: launches that find the statistics, and one that rescales."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from backend_core import Tensor, layers
from backend_core.sizes import typical

from ..codegen.fused_op import FusedOp
from ..codegen.kernel import KernelBuilder
from ..codegen.launch import Launch, Scratch
from ..codegen.layout import StridedLayout
from ..selection.implementations import implements
from .pointwise import rows_and_columns
from .products import channel_axis
from .rows import RowReduction, variants_of
from .sweep import launch_sweep, sizes, vector_width

_FEWEST_ELEMENTS = 2**16
"""The smallest tensor for which a further launch is worth it, to load whole vectors."""
_NARROW_GROUP = 32
"""The most channels in a group that counts as narrow."""


class _Statistics(NamedTuple):
    """The mean and the spread of each row, in scratch memory of one layout.

    A line's spread is its variance. A group's is the factor that normalizes it.
    """

    means: Scratch
    spreads: Scratch
    layout: StridedLayout


def _by_lines(op: FusedOp) -> bool:
    """Whether to find the statistics of each line of each channel first, and then pool those.

    With channels last, a group's few channels would fill neither a vector nor a cache line. Nor
    would a GPU have enough work, with a row for each channel.
    """
    x, axis = op.layer.inputs[0], channel_axis(op.layer)
    if x.rank < 3 or op.layout(x).order[-1] != axis or typical(x.info.size) < _FEWEST_ELEMENTS:
        return False
    return op.layer.descriptor.groups < x.shape[axis] or (
        x.rank > 3 and op.target.schedule != "cpu"
    )


def _first_reduction(op: FusedOp) -> RowReduction:
    layout = op.layout(op.layer.inputs[0])
    if not _by_lines(op):
        return _groups(op, layout)
    spatial = [axis for axis in layout.order[:-1] if axis]
    return RowReduction.of(op, spatial[-1:])


def _groups(op: FusedOp, layout: StridedLayout) -> RowReduction:
    """View values in `layout` as one row to reduce for each group of each sample."""
    axis = channel_axis(op.layer)
    layout = _grouped(layout, axis, op.layer.descriptor.groups)
    return RowReduction.of(
        op, [other for other in range(1, len(layout.shape)) if other != axis], layout
    )


@implements(layers.GroupNormalization, variants=variants_of(_first_reduction))
def group_normalization(op: FusedOp, **variant: int) -> list[Launch]:
    """The last launch normalizes the elements, and fills the device however few the groups are."""
    rows = _first_reduction(op)
    kernel = rows.kernel("variance" if _by_lines(op) else "moments")
    statistics = _declare_statistics(kernel, rows, rows.layout.order)
    launches = [rows.launch(kernel, revisits=op.target.schedule != "cpu", **variant)]
    if _by_lines(op):
        pooling, statistics = _pool(op, statistics, variant.get("group", 1))
        launches.append(pooling)
    return [*launches, _rescale(op, statistics)]


def _pool(op: FusedOp, lines: _Statistics, work_group: int) -> tuple[Launch, _Statistics]:
    """Combine the statistics of lines into those of groups, in work-groups of `work_group` at most.

    Each channel of a narrow group does so for itself, so that the results can be loaded in vectors.
    """
    groups, axis = _groups(op, lines.layout), channel_axis(op.layer)
    shape, strides = groups.layout.shape, groups.layout.strides
    copies = shape[axis + 1] if shape[axis + 1] <= _NARROW_GROUP else 1
    repeated = replace(lines.layout, shape=(*shape, copies), strides=(*strides, 0))
    rows = replace(RowReduction.of(op, groups.index_map[1], repeated), source=lines.means)
    kernel = rows.kernel("moments")
    kernel.read("variances", lines.spreads, rows.index_map, repeated)
    pooled = _declare_statistics(kernel, rows, None)
    kept = {0: shape[0], axis: shape[axis], axis + 1: copies}
    layout = StridedLayout.dense([kept.get(n, 1) for n in range(len(shape))], repeated.dtype)
    variant = next(x for x in rows.variants() if x.get("group", 1) <= work_group)
    return rows.launch(kernel, revisits=False, **variant), pooled._replace(layout=layout)


def _declare_statistics(
    kernel: KernelBuilder, rows: RowReduction, order: Sequence[int] | None
) -> _Statistics:
    """Give `kernel` memory for the statistics of each row, with its axes in `order`."""
    shape = [1 if axis in rows.index_map[1] else n for axis, n in enumerate(rows.layout.shape)]
    layout = StridedLayout.dense(shape, np.dtype(np.float32), order)
    means, spreads = (Scratch(4 * math.prod(shape)) for _ in range(2))
    kernel.floats(epsilon=rows.op.layer.descriptor.epsilon, divisor=rows.count)
    kernel.write("means", means, rows.unit_index_map, layout)
    kernel.write("factors", spreads, rows.unit_index_map, layout)
    return _Statistics(means, spreads, layout)


def _rescale(op: FusedOp, statistics: _Statistics) -> Launch:
    (x, scale, offset), axis = op.layer.inputs, channel_axis(op.layer)
    output = op.layout(op.output)

    def by_channel(vector: Tensor) -> StridedLayout:
        layout = op.layout(vector).reshaped((x.shape[axis], *[1] * (x.rank - axis - 1)))
        assert layout
        return layout.broadcast(x.shape)

    by_sample = StridedLayout.dense((x.shape[0], *[1] * (x.rank - 1)), x.dtype).broadcast(x.shape)
    index_map = rows_and_columns(output, [op.layout(x), by_channel(scale), by_sample])
    grouped = [[a + step for a in axes for step in _steps(a, axis)] for axes in index_map]
    kernel = KernelBuilder(op, "rescale")
    data = kernel.read("data", x, index_map)
    layout = statistics.layout.broadcast(_groups(op, op.layout(x)).layout.shape)
    kernel.read("means", statistics.means, grouped, layout)
    kernel.read("factors", statistics.spreads, grouped, layout)
    kernel.read("scale", scale, index_map, by_channel(scale))
    kernel.read("offset", offset, index_map, by_channel(offset))
    kernel.result(index_map)
    counts = sizes(x.shape, index_map)
    return launch_sweep(kernel, counts, vector_width(op.target, data, counts[-1]))


def _steps(axis: int, split: int) -> tuple[int, ...]:
    """What to add to an axis number to renumber it, once axis `split` has been split in two.

    That is (0,) before `split`, (1,) after it, and (0, 1) for `split` itself.
    """
    return (0, 1) if axis == split else (int(axis > split),)


def _grouped(layout: StridedLayout, axis: int, groups: int) -> StridedLayout:
    shape = layout.shape
    grouped = layout.reshaped((*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :]))
    assert grouped, "one axis can always be split"
    return grouped
