"""Data movement that could not be an alias: a change of layout, a view at a border, a concat."""

from dataclasses import dataclass
from typing import Any

from backend_core import Layer, Tensor, layers

from ..codegen import views
from ..codegen.access import Access
from ..codegen.epilogue import Epilogue
from ..codegen.group import Job
from ..codegen.kernel import Frame, Kernel, Launch, Operand
from ..codegen.layout import Form
from ..selection.implementations import implements
from .pointwise import launch_pointwise, rows_and_columns


@dataclass(frozen=True, eq=False)
class Copy(layers.Descriptor):
    """Makes one output of a view layer or a Concat; or with none, its input in another form."""

    through: Layer[Any] | None
    index: int
    """Which of that layer's outputs."""
    done: frozenset[int]
    """The inputs of a Concat that were written in place."""


@implements(Copy, fuses=False)
def copies(job: Job) -> list[Launch]:
    plan, inputs, output = job.layer.descriptor, job.layer.inputs, job.output
    source, target = job.form(inputs[0]), job.form(output)
    if plan.through and isinstance(plan.through.descriptor, layers.Concat):
        parts = enumerate(zip(inputs, views.concat_parts(plan.through, target), strict=True))
        # A Concat rescales real values, which under "double" a Quantize would not.
        rounding = "half_even" if plan.through.descriptor.rounding == "half_even" else "single"
        return [
            _requantizing_copy(job, tensor, part, rounding)
            for index, (tensor, part) in parts
            if index not in plan.done and part.size
        ]
    if plan.through is None:
        return [copy(job, inputs[0], source, output, target)]
    if forms := views.output_forms(plan.through, source):
        return [copy(job, inputs[0], forms[plan.index], output, target)]
    if seen := target.reshaped(source.shape):
        return [copy(job, inputs[0], source, output, seen)]
    # Neither side can take the other's shape, so both count their elements in logical order.
    kernel = Kernel(job, "reshape")
    kernel.read("source", inputs[0], [range(len(source.shape))])
    kernel.write("target", output, [range(len(target.shape))])
    return [kernel.launch_over(target.size, 8)]


def copy(job: Job, source: Tensor, seen: Form, destination: Operand, form: Form) -> Launch:
    """Copy stored values from one form to another of the same shape."""
    frame = rows_and_columns(form, [seen], job.target.schedule == "cpu")
    kernel = Kernel(job, "pointwise")
    epilogue = Epilogue(kernel, form.shape, frame)
    epilogue.bind(source, seen)
    output = kernel.write("output", destination, frame, form)
    return _launch(kernel, epilogue, source, output, form, frame)


def _requantizing_copy(job: Job, source: Tensor, part: Form, rounding: Any) -> Launch:
    output, seen = job.output, job.form(source)
    if (source.dtype, source.quantization) == (output.dtype, output.quantization):
        return copy(job, source, seen, output, part)
    assert output.quantization
    piece = Tensor(output.name, output.info.with_shape(source.shape))
    quantize = layers.Quantize(output.dtype, output.quantization, rounding=rounding)
    frame = rows_and_columns(part, [seen], job.target.schedule == "cpu")
    kernel = Kernel(job, "pointwise")
    epilogue = Epilogue(kernel, part.shape, frame)
    epilogue.apply(Layer(job.layer.name, quantize, (source,), (piece,)))
    return _launch(
        kernel, epilogue, piece, kernel.write("output", output, frame, part), part, frame
    )


def _launch(
    kernel: Kernel, epilogue: Epilogue, value: Tensor, output: Access, form: Form, frame: Frame
) -> Launch:
    result = epilogue.finish(value, output)
    kernel.define(result=result)
    return launch_pointwise(kernel, result, form, frame)
