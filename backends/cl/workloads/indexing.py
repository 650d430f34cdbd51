"""Gather and scatter kernels, which address elements by strides plus offsets from indices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from backend_core import Tensor, layers
from backend_core.sizes import is_symbolic

from ..codegen.expressions import FLOAT_FUNCTIONS, integer_function
from ..codegen.fused_op import FusedOp
from ..codegen.kernel import KernelBuilder
from ..codegen.launch import KernelOperand, Launch, Scratch
from ..codegen.layout import IndexMap, StridedLayout
from ..codegen.types import widen
from ..selection.implementations import implements
from .copies import copy, reshaping_copy
from .pointwise import gpu_width, rows_and_columns
from .sweep import launch_sweep, sizes, vector_width


@dataclass(frozen=True)
class _Addressing:
    """Works out how a gather or scatter kernel addresses its data and indices, and passes that.

    Both are viewed with the shape of the gathered output, or of the scattered updates. An element's
    address is its offset in `data`, plus each index times the stride of the axis that it indexes.
    """

    data: StridedLayout
    """The data's layout, with a stride of 0 along the axes that the indices decide."""
    indices: StridedLayout
    indexed: list[tuple[int, int]]
    """The (size, stride) of each axis of the data that the indices select along."""
    index_stride: int
    """The stride, in the indices tensor, between the components of one multi-axis index."""
    choices: range
    """The axes of the gathered or scattered elements along which the indices choose the address.

    A scatter walks these in order, since two updates may hit the same element.
    """

    @classmethod
    def of(cls, op: FusedOp, data: StridedLayout, shape: tuple[int, ...]) -> _Addressing:
        descriptor, indices = op.layer.descriptor, op.layout(op.layer.inputs[1])
        batch, strides, index_stride = getattr(descriptor, "batch_dims", 0), indices.strides, 0
        if isinstance(descriptor, layers.GatherNd | layers.ScatterNd):
            axis, depth = batch, indices.shape[-1]
            strides, index_stride = strides[:-1], strides[-1]
        else:
            axis, depth = descriptor.axis, 1
        count = len(shape) - len(data.shape) + depth
        if not isinstance(descriptor, layers.GatherElements | layers.ScatterElements):
            after = len(shape) - axis - count
            strides = (*strides[:batch], *[0] * (axis - batch), *strides[batch:], *[0] * after)
        own = (*data.strides[:axis], *[0] * count, *data.strides[axis + depth :])
        return cls(
            data=replace(data, shape=shape, strides=own),
            indices=replace(indices, shape=shape, strides=strides),
            indexed=list(zip(data.shape, data.strides, strict=True))[axis : axis + depth],
            index_stride=index_stride,
            choices=range(axis, axis + count),
        )

    def declare(self, kernel: KernelBuilder, index_map: IndexMap) -> tuple[IndexMap, StridedLayout]:
        """Pass the indices and their bounds to the kernel, for `kernels/indices.cl`.

        Returns the index map and layout with which to access the data: its coordinates are one for
        each indexed axis, and then those of `index_map`.
        """
        limits = [size for size, _ in self.indexed]
        kernel.define(depth=len(limits))
        kernel.integers(**{f"limit{number}": size for number, size in enumerate(limits)})
        # An assertion costs each run a read from the device, so constants are checked here.
        if not _known_in_range(kernel.op.layer.inputs[1], limits):
            which = "" if is_symbolic(*limits) else f" for size {', '.join(map(str, limits))}"
            kernel.device_assert(f"an index is out of range{which}")
        layout = _extended(self.indices, [(len(limits), self.index_stride)])
        rank = len(self.data.shape)
        kernel.read("indices", kernel.op.layer.inputs[1], [[rank], *index_map], layout)
        places = ([rank + number] for number in range(len(limits)))
        return [*places, *index_map], _extended(self.data, self.indexed)


@implements(layers.Gather, layers.GatherNd, layers.GatherElements)
def gather(op: FusedOp) -> list[Launch]:
    source, output = op.layer.inputs[0], op.layout(op.output)
    addressing = _Addressing.of(op, op.layout(source), output.shape)
    index_map = rows_and_columns(output, [addressing.data, addressing.indices])
    by_row = not any(stride for _, stride in addressing.indices.coalesced(index_map[-1]))
    kernel = KernelBuilder(op, "gather")
    kernel.define(by_row=by_row)
    data = kernel.read("data", source, *addressing.declare(kernel, index_map))
    kernel.result(index_map, "stored")
    counts = sizes(output.shape, index_map)
    if by_row:
        width = vector_width(op.target, data, counts[-1])
    else:
        width = 1 if op.target.schedule == "cpu" else gpu_width(output, index_map)
    return [launch_sweep(kernel, counts, width)]


@implements(layers.ScatterNd, layers.ScatterElements, fuses=False)
def scatter(op: FusedOp) -> list[Launch]:
    (data, _, updates), output = op.layer.inputs, op.output
    reduction, layout = op.layer.descriptor.reduction, op.layout(output)
    if not updates.info.size:
        return [copy(op, data, op.layout(data), output, layout)]
    # Half precision would round after every update, so those are combined in float32.
    widens = reduction != "none" and output.info.is_float and layout.dtype.itemsize < 4
    target: KernelOperand = Scratch(4 * layout.size) if widens else output
    work = StridedLayout.dense(layout.shape, np.dtype(np.float32)) if widens else layout
    addressing = _Addressing.of(op, work, updates.shape)
    index_map = [
        addressing.choices,
        [a for a in range(updates.rank) if a not in addressing.choices],
    ]
    turns, columns = sizes(updates.shape, index_map)
    kernel = KernelBuilder(op, "scatter")
    kernel.define(combined="" if reduction == "none" else _combined(reduction, output.dtype))
    kernel.integers(turns=turns)
    kernel.write("target", target, *addressing.declare(kernel, index_map))
    kernel.read("updates", updates, index_map)
    launches = [copy(op, data, op.layout(data), target, work), kernel.launch_over(columns, turns)]
    return [*launches, reshaping_copy(op, target, work)] if widens else launches


def _known_in_range(indices: Tensor, limits: Sequence[int]) -> bool:
    if not (indices.constant and len(limits) == 1 and not is_symbolic(*limits)):
        return False
    return bool(((indices.value >= -limits[0]) & (indices.value < limits[0])).all())


def _combined(reduction: str, dtype: np.dtype[np.generic]) -> str:
    if dtype.kind in "iu":
        return integer_function(reduction, dtype, a="old", b="update")
    return widen(FLOAT_FUNCTIONS[reduction].format(a="old", b="update"), 1)


def _extended(layout: StridedLayout, axes: Sequence[tuple[int, int]]) -> StridedLayout:
    """`layout` with more axes appended, each given as (size, stride)."""
    shape, strides = (size for size, _ in axes), (stride for _, stride in axes)
    return replace(layout, shape=(*layout.shape, *shape), strides=(*layout.strides, *strides))
