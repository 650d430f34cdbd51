"""Layers that rescale each row by its own statistics: softmax and the normalizations."""

import math

import numpy as np

from backend_core import Tensor, layers

from ..codegen.group import Job
from ..codegen.kernel import Kernel, Launch, Scratch
from ..codegen.layout import Form
from ..selection.implementations import implements
from .pointwise import rows_and_columns
from .products import channel_axis
from .rows import Rows, variants_of
from .sweep import launch_sweep, sizes, vector_width


def _one_axis(job: Job) -> Rows:
    return Rows.of(job, [job.layer.descriptor.axis])


def _last_axes(job: Job) -> Rows:
    return Rows.of(job, range(job.layer.descriptor.axis, job.output.rank))


def _groups(job: Job) -> Rows:
    """Rows of a form that has one axis for the groups and one for the channels of each."""
    layer, axis = job.layer, channel_axis(job.layer)
    form = _grouped(job.form(layer.inputs[0]), axis, layer.descriptor.groups)
    return Rows.of(job, [other for other in range(1, len(form.shape)) if other != axis], form)


@implements(layers.Softmax, variants=variants_of(_one_axis))
def softmax(job: Job, **variant: int) -> list[Launch]:
    descriptor, rows = job.layer.descriptor, _one_axis(job)
    kernel = rows.kernel("log_softmax" if descriptor.log else "softmax")
    kernel.floats(beta=descriptor.beta)
    kernel.result(rows.frame)
    return [rows.launch(kernel, revisits=True, **variant)]


@implements(layers.L2Normalization, variants=variants_of(_one_axis))
def l2_normalization(job: Job, **variant: int) -> list[Launch]:
    rows = _one_axis(job)
    kernel = rows.kernel("unit_length")
    kernel.floats(epsilon=job.layer.descriptor.epsilon)
    kernel.result(rows.frame)
    return [rows.launch(kernel, revisits=job.target.schedule != "cpu", **variant)]


@implements(layers.LayerNormalization, variants=variants_of(_last_axes))
def layer_normalization(job: Job, **variant: int) -> list[Launch]:
    layer, rows = job.layer, _last_axes(job)
    kernel = rows.kernel("rms" if layer.descriptor.rms else "standard")
    kernel.floats(epsilon=layer.descriptor.epsilon, divisor=rows.count)
    for name, tensor in zip(("scale", "offset"), layer.inputs[1:], strict=False):
        kernel.read(name, tensor, rows.frame, job.form(tensor).broadcast(job.output.shape))
    kernel.result(rows.frame)
    return [rows.launch(kernel, revisits=job.target.schedule != "cpu", **variant)]


@implements(layers.GroupNormalization, variants=variants_of(_groups))
def group_normalization(job: Job, **variant: int) -> list[Launch]:
    """The statistics first. The rescaling then fills the device, however few the groups are."""
    rows, axis = _groups(job), channel_axis(job.layer)
    shape = [size if other in (0, axis) else 1 for other, size in enumerate(rows.form.shape)]
    statistics = Form.dense(shape, np.dtype(np.float32))
    means, factors = (Scratch(4 * math.prod(shape)) for _ in range(2))
    kernel = rows.kernel("moments")
    kernel.floats(epsilon=job.layer.descriptor.epsilon, divisor=rows.count)
    kernel.write("means", means, rows.unit_frame, statistics)
    kernel.write("factors", factors, rows.unit_frame, statistics)
    return [
        rows.launch(kernel, revisits=job.target.schedule != "cpu", **variant),
        _rescale(job, means, factors, statistics.broadcast(rows.form.shape)),
    ]


def _rescale(job: Job, means: Scratch, factors: Scratch, statistics: Form) -> Launch:
    (x, scale, offset), axis = job.layer.inputs, channel_axis(job.layer)
    output = job.form(job.output)

    def by_channel(vector: Tensor) -> Form:
        form = job.form(vector).reshaped((x.shape[axis], *[1] * (x.rank - axis - 1)))
        assert form
        return form.broadcast(x.shape)

    by_sample = Form.dense((x.shape[0], *[1] * (x.rank - 1)), x.dtype).broadcast(x.shape)
    frame = rows_and_columns(output, [job.form(x), by_channel(scale), by_sample])
    grouped = [[a + step for a in axes for step in _steps(a, axis)] for axes in frame]
    kernel = Kernel(job, "rescale")
    data = kernel.read("data", x, frame)
    kernel.read("means", means, grouped, statistics)
    kernel.read("factors", factors, grouped, statistics)
    kernel.read("scale", scale, frame, by_channel(scale))
    kernel.read("offset", offset, frame, by_channel(offset))
    kernel.result(frame)
    counts = sizes(x.shape, frame)
    return launch_sweep(kernel, counts, vector_width(job.target, data, counts[-1]))


def _steps(axis: int, split: int) -> tuple[int, ...]:
    """How far on an axis's parts are, once the axis `split` has become two."""
    return (0, 1) if axis == split else (int(axis > split),)


def _grouped(form: Form, axis: int, groups: int) -> Form:
    shape = form.shape
    grouped = form.reshaped((*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :]))
    assert grouped, "one axis can always be split"
    return grouped
