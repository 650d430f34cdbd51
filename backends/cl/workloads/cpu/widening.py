"""Narrow data, converted ahead of a GEMM.

A tile broadcasts its data one element at a time, for every panel and tap. Converting each there
costs more than its products do; a pass over the tensor converts each once, in vectors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...codegen.epilogue import sum_type
from ...codegen.group import Job
from ...codegen.kernel import Kernel, Launch, Operand, Scratch
from ...codegen.layout import Form
from ...codegen.result import Result, Statement
from ..pointwise import launch_pointwise, rows_and_columns
from ..products import zero_point
from .common import product_type
from .tile import in_quads

_WORTH_A_LAUNCH = 1 << 20
"""In products."""


@dataclass(frozen=True)
class Data:
    """The first operand, as the GEMM is to read it."""

    job: Job
    """Its forms give the operand's."""
    operand: Operand
    zero: int
    sums: str
    """The C type to multiply and add in."""
    launches: Sequence[Launch] = ()


def widened(job: Job, depth: int) -> Data:
    layer = job.layer
    tensor, form, sums = layer.inputs[0], job.form(layer.inputs[0]), product_type(layer, depth)
    small = layer.output.info.size * depth < _WORTH_A_LAUNCH
    shared = tensor in layer.inputs[1:] or tensor.constant
    if form.dtype.itemsize > 2 or sums == "long" or small or shared or in_quads(job):
        return Data(job, tensor, zero_point(tensor), sum_type(layer))
    wide = Form.dense(form.shape, np.dtype(np.float32 if sums == "float" else np.int32), form.order)
    scratch, frame = Scratch(4 * wide.size), rows_and_columns(wide, [form], cpu=True)
    kernel = Kernel(job, "pointwise")
    source = kernel.read("data", tensor, frame)
    value = f"convert_{sums}$(data_) - {kernel.scalar(zero_point(tensor), sums)}"
    loads = (Statement(source.held, "data_", source),)
    result = Result("", loads, value, kernel.write("output", scratch, frame, wide), True)
    kernel.define(result=result)
    seen = replace(job, forms={tensor: wide} | {t: job.form(t) for t in layer.inputs[1:]})
    return Data(seen, scratch, 0, sums, [launch_pointwise(kernel, result, wide, frame)])
