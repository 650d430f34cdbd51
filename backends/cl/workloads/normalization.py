"""Layers that rescale each row by its own statistics: softmax and the normalizations."""

import math

import numpy as np

from backend_core import Tensor, layers

from ..codegen.fused_op import FusedOp
from ..codegen.kernel import KernelBuilder
from ..codegen.launch import Launch, Scratch
from ..codegen.layout import StridedLayout
from ..selection.implementations import implements
from .pointwise import rows_and_columns
from .products import channel_axis
from .rows import RowReduction, variants_of
from .sweep import launch_sweep, sizes, vector_width


def _one_axis(op: FusedOp) -> RowReduction:
    return RowReduction.of(op, [op.layer.descriptor.axis])


def _last_axes(op: FusedOp) -> RowReduction:
    return RowReduction.of(op, range(op.layer.descriptor.axis, op.output.rank))


def _groups(op: FusedOp) -> RowReduction:
    """View a group normalization's input as one row to reduce for each group of each sample."""
    layer, axis = op.layer, channel_axis(op.layer)
    layout = _grouped(op.layout(layer.inputs[0]), axis, layer.descriptor.groups)
    return RowReduction.of(
        op, [other for other in range(1, len(layout.shape)) if other != axis], layout
    )


@implements(layers.Softmax, variants=variants_of(_one_axis))
def softmax(op: FusedOp, **variant: int) -> list[Launch]:
    descriptor, rows = op.layer.descriptor, _one_axis(op)
    kernel = rows.kernel("log_softmax" if descriptor.log else "softmax")
    kernel.floats(beta=descriptor.beta)
    kernel.result(rows.index_map)
    return [rows.launch(kernel, revisits=True, **variant)]


@implements(layers.L2Normalization, variants=variants_of(_one_axis))
def l2_normalization(op: FusedOp, **variant: int) -> list[Launch]:
    rows = _one_axis(op)
    kernel = rows.kernel("unit_length")
    kernel.floats(epsilon=op.layer.descriptor.epsilon)
    kernel.result(rows.index_map)
    return [rows.launch(kernel, revisits=op.target.schedule != "cpu", **variant)]


@implements(layers.LayerNormalization, variants=variants_of(_last_axes))
def layer_normalization(op: FusedOp, **variant: int) -> list[Launch]:
    return [launch_layer_normalization(_last_axes(op), **variant)]


def launch_layer_normalization(rows: RowReduction, **variant: int) -> Launch:
    op, layer = rows.op, rows.op.layer
    kernel = rows.kernel("rms" if layer.descriptor.rms else "standard")
    kernel.floats(epsilon=layer.descriptor.epsilon, divisor=rows.count)
    for name, tensor in zip(("scale", "offset"), layer.inputs[1:], strict=False):
        kernel.read(name, tensor, rows.index_map, op.layout(tensor).broadcast(op.output.shape))
    kernel.result(rows.index_map)
    return rows.launch(kernel, revisits=op.target.schedule != "cpu", **variant)


@implements(layers.GroupNormalization, variants=variants_of(_groups))
def group_normalization(op: FusedOp, **variant: int) -> list[Launch]:
    """Return two launches: one computes each group's statistics, and one normalizes the elements.

    The second fills the device, however few the groups are.
    """
    rows, axis = _groups(op), channel_axis(op.layer)
    shape = [size if other in (0, axis) else 1 for other, size in enumerate(rows.layout.shape)]
    statistics = StridedLayout.dense(shape, np.dtype(np.float32))
    means, factors = (Scratch(4 * math.prod(shape)) for _ in range(2))
    kernel = rows.kernel("moments")
    kernel.floats(epsilon=op.layer.descriptor.epsilon, divisor=rows.count)
    kernel.write("means", means, rows.unit_index_map, statistics)
    kernel.write("factors", factors, rows.unit_index_map, statistics)
    return [
        rows.launch(kernel, revisits=op.target.schedule != "cpu", **variant),
        _rescale(op, means, factors, statistics.broadcast(rows.layout.shape)),
    ]


def _rescale(op: FusedOp, means: Scratch, factors: Scratch, statistics: StridedLayout) -> Launch:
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
    kernel.read("means", means, grouped, statistics)
    kernel.read("factors", factors, grouped, statistics)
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
