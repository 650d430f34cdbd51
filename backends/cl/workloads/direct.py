"""Convolution and matmul from their definitions: slow, but for any attributes, type or layout."""

import numpy as np

from backend_core import layers

from ..codegen.epilogue import sum_type
from ..codegen.fused_op import FusedOp
from ..codegen.kernel import KernelBuilder
from ..codegen.launch import Launch
from ..selection.implementations import LayoutRequirements, implements
from .products import MatMulOperands, SlidingWindow, channel_axis, weight_zero_points, zero_point


@implements(
    layers.Convolution,
    layers.TransposeConvolution,
    needs=lambda layer, target: LayoutRequirements(output_axis=channel_axis(layer)),
)
def direct_convolution(op: FusedOp) -> list[Launch]:
    layer, window = op.layer, SlidingWindow.of(op.layer)
    groups = layer.descriptor.groups
    kernel = _kernel(op, "direct_convolution", window.outputs)
    kernel.define(transposed=isinstance(layer.descriptor, layers.TransposeConvolution))
    window.declare(kernel)
    kernel.integers(
        outputs=window.outputs,
        group_inputs=window.inputs // groups,
        group_outputs=window.outputs // groups,
    )
    kernel.read("data", layer.inputs[0], window.input_index_map)
    kernel.read("weights", layer.inputs[1], [[0], range(2, layer.output.rank), [1]])
    kernel.result(window.output_index_map, "sums", window.channel_axis)
    return [kernel.launch_over(layer.output.info.size, window.taps * window.inputs // groups)]


@implements(
    layers.MatMul, needs=lambda layer, target: LayoutRequirements(output_axis=layer.output.rank - 1)
)
def direct_matmul(op: FusedOp) -> list[Launch]:
    layer, matrices = op.layer, MatMulOperands.of(op)
    kernel = _kernel(op, "direct_matmul", matrices.columns)
    kernel.integers(rows=matrices.rows, depth=matrices.depth, columns=matrices.columns)
    kernel.read("data", layer.inputs[0], matrices.index_map, matrices.data)
    kernel.read("weights", layer.inputs[1], matrices.index_map, matrices.weights)
    kernel.result(matrices.index_map, "sums")
    return [kernel.launch_over(layer.output.info.size, matrices.depth)]


def _kernel(op: FusedOp, template: str, channels: int) -> KernelBuilder:
    data, weights = op.layer.inputs[:2]
    kernel = KernelBuilder(op, template)
    kernel.define(sum=sum_type(op.layer))
    kernel.integers(zero=zero_point(data))
    kernel.pointer("weight_zeros", weight_zero_points(weights, channels), np.int32)
    return kernel
