"""Gathers and scatters. All are one rule: an element's place is a strided part plus its indices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from backend_core import layers

from ..codegen.expressions import FLOAT_FUNCTIONS, integer_function
from ..codegen.group import Job
from ..codegen.kernel import Frame, Kernel, Launch, Operand, Scratch
from ..codegen.layout import Form
from ..codegen.types import widen
from ..selection.implementations import implements
from .copies import copy
from .pointwise import rows_and_columns
from .sweep import launch_sweep, sizes, vector_width


@dataclass(frozen=True)
class _Addressing:
    """The data and the indices, as forms of the shape that is gathered or scattered."""

    data: Form
    """With a stride of 0 along the axes that the indices decide."""
    indices: Form
    indexed: list[tuple[int, int]]
    """The size and the stride of each of the data's axes that an index counts along."""
    index_stride: int
    """From one such index to the next."""
    choices: range
    """The axes along which two elements may have the same place."""

    @classmethod
    def of(cls, job: Job, data: Form, shape: tuple[int, ...]) -> _Addressing:
        descriptor, indices = job.layer.descriptor, job.form(job.layer.inputs[1])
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

    def declare(self, kernel: Kernel, frame: Frame) -> tuple[Frame, Form]:
        """Pass what `kernels/indices.cl` needs, and return the frame and the form of the data."""
        limits = [size for size, _ in self.indexed]
        kernel.define(depth=len(limits))
        kernel.integers(**{f"limit{number}": size for number, size in enumerate(limits)})
        kernel.complain(f"an index is out of range for size {', '.join(map(str, limits))}")
        form = _extended(self.indices, [(len(limits), self.index_stride)])
        rank = len(self.data.shape)
        kernel.read("indices", kernel.job.layer.inputs[1], [[rank], *frame], form)
        places = ([rank + number] for number in range(len(limits)))
        return [*places, *frame], _extended(self.data, self.indexed)


@implements(layers.Gather, layers.GatherNd, layers.GatherElements)
def gather(job: Job) -> list[Launch]:
    source, output = job.layer.inputs[0], job.form(job.output)
    addressing = _Addressing.of(job, job.form(source), output.shape)
    frame = rows_and_columns(output, [addressing.data, addressing.indices])
    by_row = not any(stride for _, stride in addressing.indices.runs(frame[-1]))
    kernel = Kernel(job, "gather")
    kernel.define(by_row=by_row)
    data = kernel.read("data", source, *addressing.declare(kernel, frame))
    kernel.result(frame, "stored")
    counts = sizes(output.shape, frame)
    width = vector_width(job.target, data, counts[-1]) if by_row else 1
    return [launch_sweep(kernel, counts, width)]


@implements(layers.ScatterNd, layers.ScatterElements, fuses=False)
def scatter(job: Job) -> list[Launch]:
    (data, _, updates), output = job.layer.inputs, job.output
    reduction, form = job.layer.descriptor.reduction, job.form(output)
    if not updates.info.size:
        return [copy(job, data, job.form(data), output, form)]
    # Half precision would round after every update, so those are combined in float32.
    widens = reduction != "none" and output.info.is_float and form.dtype.itemsize < 4
    target: Operand = Scratch(4 * form.size) if widens else output
    work = Form.dense(form.shape, np.dtype(np.float32)) if widens else form
    addressing = _Addressing.of(job, work, updates.shape)
    frame = [addressing.choices, [a for a in range(updates.rank) if a not in addressing.choices]]
    turns, columns = sizes(updates.shape, frame)
    kernel = Kernel(job, "scatter")
    kernel.define(combined="" if reduction == "none" else _combined(reduction, output.dtype))
    kernel.integers(turns=turns)
    kernel.write("target", target, *addressing.declare(kernel, frame))
    kernel.read("updates", updates, frame)
    launches = [copy(job, data, job.form(data), target, work), kernel.launch_over(columns, turns)]
    if widens:
        kernel = Kernel(job, "reshape")
        kernel.read("source", target, [range(output.rank)], work)
        kernel.write("target", output, [range(output.rank)])
        launches.append(kernel.launch_over(form.size))
    return launches


def _combined(reduction: str, dtype: np.dtype[np.generic]) -> str:
    if dtype.kind in "iu":
        return integer_function(reduction, dtype, a="old", b="update")
    return widen(FLOAT_FUNCTIONS[reduction].format(a="old", b="update"), 1)


def _extended(form: Form, axes: Sequence[tuple[int, int]]) -> Form:
    """With more axes at its end, given as sizes and strides."""
    shape, strides = (size for size, _ in axes), (stride for _, stride in axes)
    return replace(form, shape=(*form.shape, *shape), strides=(*form.strides, *strides))
