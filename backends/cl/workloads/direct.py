"""Convolution and matmul from their definitions: slow, but for any attributes, types and forms."""

import numpy as np

from backend_core import layers

from ..codegen.epilogue import sum_type
from ..codegen.group import Job
from ..codegen.kernel import Kernel, Launch
from ..selection.implementations import Needs, implements
from .products import Matrices, Window, channel_axis, weight_zero_points, zero_point


@implements(
    layers.Convolution,
    layers.TransposeConvolution,
    needs=lambda layer, target: Needs(output_axis=channel_axis(layer)),
)
def direct_convolution(job: Job) -> list[Launch]:
    layer, window = job.layer, Window.of(job.layer)
    groups = layer.descriptor.groups
    kernel = _kernel(job, "direct_convolution", window.outputs)
    kernel.define(transposed=isinstance(layer.descriptor, layers.TransposeConvolution))
    window.declare(kernel)
    kernel.integers(
        outputs=window.outputs,
        group_inputs=window.inputs // groups,
        group_outputs=window.outputs // groups,
    )
    kernel.read("data", layer.inputs[0], window.input_frame)
    kernel.read("weights", layer.inputs[1], [[0], range(2, layer.output.rank), [1]])
    kernel.result(window.output_frame, "sums", window.channel_axis)
    return [kernel.launch_over(layer.output.info.size, window.taps * window.inputs // groups)]


@implements(layers.MatMul, needs=lambda layer, target: Needs(output_axis=layer.output.rank - 1))
def direct_matmul(job: Job) -> list[Launch]:
    layer, matrices = job.layer, Matrices.of(job)
    kernel = _kernel(job, "direct_matmul", matrices.columns)
    kernel.integers(rows=matrices.rows, depth=matrices.depth, columns=matrices.columns)
    kernel.read("data", layer.inputs[0], matrices.frame, matrices.data)
    kernel.read("weights", layer.inputs[1], matrices.frame, matrices.weights)
    kernel.result(matrices.frame, "sums")
    return [kernel.launch_over(layer.output.info.size, matrices.depth)]


def _kernel(job: Job, template: str, channels: int) -> Kernel:
    data, weights = job.layer.inputs[:2]
    kernel = Kernel(job, template)
    kernel.define(sum=sum_type(job.layer))
    kernel.integers(zero=zero_point(data))
    kernel.pointer("weight_zeros", weight_zero_points(weights, channels), np.int32)
    return kernel
