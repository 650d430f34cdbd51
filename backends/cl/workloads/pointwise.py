"""Runs each chain of elementwise layers as one kernel."""

import math
from collections.abc import Container, Sequence
from typing import Any

from backend_core import Layer, Tensor, layers
from backend_core.sizes import known_factor, minimum, typical

from ..codegen.fused_op import FusedOp
from ..codegen.kernel import KernelBuilder
from ..codegen.launch import Launch
from ..codegen.layout import IndexMap, StridedLayout
from ..codegen.result import Epilogue

_CPU_SPAN = 2048
"""The columns in each piece of a row on a CPU. Long rows are cut up to spread over the cores."""


def pointwise(op: FusedOp) -> list[Launch]:
    made = {layer.output for layer in op.epilogue}
    operands = [layout for layer in op.epilogue for layout in _operand_layouts(op, layer, made)]
    output = op.layout(op.output)
    seen = [layout.broadcast(output.shape) for layout in operands]
    index_map = rows_and_columns(output, seen, op.target.schedule == "cpu")
    kernel = KernelBuilder(op, "pointwise")
    return [launch_pointwise(kernel, kernel.result(index_map, "nothing"), output, index_map)]


def rows_and_columns(
    output: StridedLayout, others: Sequence[StridedLayout], cpu: bool = False
) -> IndexMap:
    """Split an elementwise kernel's axes into two coordinates; return (row axes, column axes).

    The column axes are the innermost ones that merge into a single stride in `output` and in all
    the `others`. Axes keep the output's memory order, except that with `cpu` very short columns are
    swapped for a longer axis: starting a row of a few columns costs more than strided access.
    """

    def cut(order: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        split = max(len(order) - 1, 0)
        while split and all(
            len(layout.coalesced(order[split - 1 :])) <= 1 for layout in (output, *others)
        ):
            split -= 1
        return order[:split], order[split:]

    rows, columns = cut(output.order)
    outer, longer = cut(rows)
    short, long = (
        typical(math.prod(output.shape[axis] for axis in axes)) for axes in (columns, longer)
    )
    return (outer + columns, longer) if cpu and short < 8 and long >= 64 else (rows, columns)


def launch_pointwise(
    kernel: KernelBuilder, result: Epilogue, output: StridedLayout, index_map: IndexMap
) -> Launch:
    rows, columns = (math.prod(output.shape[axis] for axis in axes) for axes in index_map)
    if kernel.target.schedule == "cpu":
        width, span = kernel.target.device.vector_width if result.vectorizes else 1, _CPU_SPAN
    else:
        width = span = gpu_width(output, index_map)
    spans = -(-columns // span)
    kernel.define(width=width)
    kernel.integers(columns=columns, span=span, spans=max(spans, 1))
    return kernel.launch_over(rows * spans, minimum(columns, span))


def gpu_width(output: StridedLayout, index_map: IndexMap) -> int:
    """How many elements each GPU work-item of an elementwise kernel handles: 4, 8 or 1.

    It is 1 unless the output's rows are aligned whole vectors, and enough to fill the device.
    """
    columns = math.prod(output.shape[axis] for axis in index_map[-1])
    width = math.gcd(known_factor(columns), 4 if output.dtype.itemsize >= 4 else 8)
    whole = (
        width >= 4 and typical(output.size) >= 2**15 and output.alignment(index_map[-1]) >= width
    )
    return width if whole else 1


def _operand_layouts(
    op: FusedOp, layer: Layer[Any], made: Container[Tensor]
) -> list[StridedLayout]:
    """The layouts that an elementwise layer loads, including its per-axis parameter vectors.

    Inputs in `made` are computed in the same kernel, and so are left out.
    """
    inputs, axes = (
        layer.inputs,
        [t.quantization.axis for t in (*layer.inputs, layer.output) if t.quantization],
    )
    if isinstance(layer.descriptor, layers.BatchNormalization):
        inputs, axes = inputs[:1], [layer.descriptor.axis]
    shape = layer.output.shape
    vectors = [[n if i == axis else 1 for i, n in enumerate(shape)] for axis in axes]
    layouts = [op.layout(tensor) for tensor in inputs if tensor not in made]
    return layouts + [StridedLayout.dense(vector, layer.output.dtype) for vector in vectors]
