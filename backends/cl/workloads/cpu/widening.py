"""Converts 8- and 16-bit input data to 32 bits in a separate pass before a GEMM.

A tile broadcasts its data one element at a time, for every panel and tap. Converting each there
costs more than its products do; a pass over the tensor converts each once, in vectors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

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
from .tile import in_quads

_WORTH_A_LAUNCH = 1 << 20
"""The fewest multiplications in a GEMM for which the separate conversion pays."""


@dataclass(frozen=True)
class Data:
    """A GEMM's first operand, with the launches that convert it to 32 bits, if any."""

    op: FusedOp
    """The op, with the layout of `operand` as that of its first input."""
    operand: KernelOperand
    zero: int
    sums: str
    """The C type to multiply and add in."""
    launches: Sequence[Launch] = ()


def widened(op: FusedOp, depth: int) -> Data:
    layer = op.layer
    tensor, layout, sums = layer.inputs[0], op.layout(layer.inputs[0]), product_type(layer, depth)
    small = typical(layer.output.info.size * depth) < _WORTH_A_LAUNCH
    shared = tensor in layer.inputs[1:] or tensor.constant
    if layout.dtype.itemsize > 2 or sums == "long" or small or shared or in_quads(op):
        return Data(op, tensor, zero_point(tensor), sum_type(layer))
    wide = StridedLayout.dense(
        layout.shape, np.dtype(np.float32 if sums == "float" else np.int32), layout.order
    )
    scratch, index_map = Scratch(4 * wide.size), rows_and_columns(wide, [layout], cpu=True)
    kernel = KernelBuilder(op, "pointwise")
    source = kernel.read("data", tensor, index_map)
    value = f"convert_{sums}$(data_) - {kernel.scalar(zero_point(tensor), sums)}"
    loads = (Statement(source.held, "data_", source),)
    result = Epilogue("", loads, value, kernel.write("output", scratch, index_map, wide), True)
    kernel.define(result=result)
    seen = replace(op, layouts={tensor: wide} | {t: op.layout(t) for t in layer.inputs[1:]})
    return Data(seen, scratch, 0, sums, [launch_pointwise(kernel, result, wide, index_map)])
