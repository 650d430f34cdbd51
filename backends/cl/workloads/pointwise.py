"""Chains of elementwise layers, each one kernel."""

import math
from collections.abc import Container, Sequence
from typing import Any

from backend_core import Layer, Tensor, layers

from ..codegen.group import Job
from ..codegen.kernel import Frame, Kernel, Launch
from ..codegen.layout import Form
from ..codegen.result import Result

_CPU_SPAN = 2048
"""The columns that one index covers on a CPU, so that long rows still spread over the cores."""


def pointwise(job: Job) -> list[Launch]:
    made = {layer.output for layer in job.tail}
    operands = [form for layer in job.tail for form in _operand_forms(job, layer, made)]
    output = job.form(job.output)
    seen = [form.broadcast(output.shape) for form in operands]
    frame = rows_and_columns(output, seen, job.target.schedule == "cpu")
    kernel = Kernel(job, "pointwise")
    return [launch_pointwise(kernel, kernel.result(frame, "nothing"), output, frame)]


def rows_and_columns(output: Form, others: Sequence[Form], cpu: bool = False) -> Frame:
    """A frame in the output's order, whose columns are all the axes that every form can merge.

    A CPU spends more on starting a row of a few columns than on scattering a long one.
    """

    def cut(order: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        split = max(len(order) - 1, 0)
        while split and all(len(form.runs(order[split - 1 :])) <= 1 for form in (output, *others)):
            split -= 1
        return order[:split], order[split:]

    rows, columns = cut(output.order)
    outer, longer = cut(rows)
    short, long = (math.prod(output.shape[axis] for axis in axes) for axes in (columns, longer))
    return (outer + columns, longer) if cpu and short < 8 and long >= 64 else (rows, columns)


def launch_pointwise(kernel: Kernel, result: Result, output: Form, frame: Frame) -> Launch:
    rows, columns = (math.prod(output.shape[axis] for axis in axes) for axes in frame)
    if kernel.target.schedule == "cpu":
        width, span = kernel.target.device.vector_width if result.vectorizes else 1, _CPU_SPAN
    else:
        # Sixteen bytes at a time, where there is enough work to fill the device that way.
        width = math.gcd(columns, 4 if output.dtype.itemsize >= 4 else 8)
        whole = width >= 4 and output.size >= 2**15 and output.alignment(frame[-1]) >= width
        width = span = width if whole else 1
    spans = -(-columns // span)
    kernel.define(width=width)
    kernel.integers(columns=columns, span=span, spans=max(spans, 1))
    return kernel.launch_over(rows * spans, min(columns, span))


def _operand_forms(job: Job, layer: Layer[Any], made: Container[Tensor]) -> list[Form]:
    """The forms that a layer reads, with one to stand for any values that run along an axis."""
    inputs, axes = (
        layer.inputs,
        [t.quantization.axis for t in (*layer.inputs, layer.output) if t.quantization],
    )
    if isinstance(layer.descriptor, layers.BatchNormalization):
        inputs, axes = inputs[:1], [layer.descriptor.axis]
    shape = layer.output.shape
    vectors = [[n if i == axis else 1 for i, n in enumerate(shape)] for axis in axes]
    forms = [job.form(tensor) for tensor in inputs if tensor not in made]
    return forms + [Form.dense(vector, layer.output.dtype) for vector in vectors]
