"""Converts 8- and 16-bit input data to a wider type in a separate pass before a GEMM.

A tile broadcasts its data one element at a time, for every panel and tap. Converting each there
costs more than its products do; a pass over the tensor converts each once, in vectors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from backend_core.sizes import typical

from ...codegen.epilogue import sum_type
from ...codegen.fused_op import FusedOp
from ...codegen.kernel import KernelBuilder
from ...codegen.launch import KernelOperand, Launch, Scratch
from ...codegen.layout import StridedLayout
from ...codegen.result import Epilogue, Statement
from ..pointwise import launch_pointwise, rows_and_columns
from ..products import zero_point
from .common import product_type
from .tile import interleave

_WORTH_A_LAUNCH = 1 << 20
"""The fewest multiplications in a GEMM for which the separate conversion pays."""


@dataclass(frozen=True)
class Data:
    """A CPU GEMM's left operand, with any launches that first convert it to a wider type.

    `zero` is the zero point that the GEMM must still subtract from it.
    """

    op: FusedOp
    """The GEMM's op, in which the first input has the layout of `operand`, converted or not."""
    operand: KernelOperand
    zero: int
    sums: str
    """The C type to multiply and add in."""
    launches: Sequence[Launch] = ()


def widened(op: FusedOp, depth: int) -> Data:
    """Return a GEMM's left operand, converted to a wider type by an extra launch if that pays.

    `depth` is the GEMM's K.
    """
    layer, tensor = op.layer, op.layer.inputs[0]
    sums = product_type(layer, depth)
    small = typical(layer.output.info.size * depth) < _WORTH_A_LAUNCH
    shared = tensor in layer.inputs[1:] or tensor.constant
    narrow = op.layout(tensor).dtype.itemsize <= 2
    if interleave(op) > 1 or not narrow or sums == "long" or small or shared:
        return widened_if_paired(op)
    return _converted(op, np.dtype(np.float32 if sums == "float" else np.int32), sums)


def widened_if_paired(op: FusedOp) -> Data:
    """Return a GEMM's left operand, converted to int16 if the kernel uses AVX2's paired products.

    Otherwise it is the op's first input, unchanged.
    """
    if interleave(op) == 2:
        return _converted(op, np.dtype(np.int16), "int")
    return Data(op, op.layer.inputs[0], zero_point(op.layer.inputs[0]), sum_type(op.layer))


def _converted(op: FusedOp, dtype: np.dtype[Any], sums: str) -> Data:
    """Describe a launch that writes the op's first input, less its zero point, to scratch memory.

    Returns the scratch, of type `dtype`, as the GEMM's operand, together with that launch.
    """
    layer, tensor = op.layer, op.layer.inputs[0]
    layout = op.layout(tensor)
    wide = StridedLayout.dense(layout.shape, dtype, layout.order)
    scratch = Scratch(dtype.itemsize * wide.size)
    index_map = rows_and_columns(wide, [layout], cpu=True)
    kernel = KernelBuilder(op, "pointwise")
    source = kernel.read("data", tensor, index_map)
    output = kernel.write("output", scratch, index_map, wide)
    zero = kernel.scalar(zero_point(tensor), sums)
    value = f"convert_{output.held}$(convert_{sums}$(data_) - {zero})"
    result = Epilogue("", (Statement(source.held, "data_", source),), value, output, True)
    kernel.define(result=result)
    seen = replace(op, layouts={tensor: wide} | {t: op.layout(t) for t in layer.inputs[1:]})
    return Data(seen, scratch, 0, sums, [launch_pointwise(kernel, result, wide, index_map)])
