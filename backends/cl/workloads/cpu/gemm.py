"""Convolution and matmul through `kernels/cpu/gemm.cl`."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from backend_core import Constant, Layer, layers

from ...codegen.group import Job
from ...codegen.kernel import Kernel, Launch
from ...codegen.layout import Form
from ...runtime.device import Target
from ...selection.implementations import Needs, implements
from ..products import Matrices, Window
from . import tile
from .common import (
    channels_last,
    pass_pixels,
    refuse_other_schedules,
)
from .panels import Weights
from .widening import Data, widened


def _contiguous_depth(layer: Layer[Any], target: Target) -> Needs:
    depth_axis = layer.inputs[0].rank - (2 if layer.descriptor.transpose_a else 1)
    return Needs(contiguous={0: depth_axis}, output_axis=layer.output.rank - 1)


def _refuse_matmul(layer: Layer[Any], target: Target) -> str | None:
    if layer.descriptor.transpose_a and layer.inputs[0].constant:
        return "its data is a transposed constant"
    return refuse_other_schedules(layer, target)


@implements(
    layers.MatMul, rank=10, check=_refuse_matmul, needs=_contiguous_depth, variants=tile.variants
)
def cpu_matmul(job: Job, height: int, vectors: int) -> list[Launch]:
    data = widened(job, Matrices.of(job).depth)
    tensor, matrices = job.layer.inputs[1], Matrices.of(data.job)
    frame, batch, rows = matrices.frame, matrices.batch, matrices.rows
    outer = len(frame[0])
    # Broadcast weights are packed once, and where all batches share them, those are just rows.
    sizes = zip(matrices.weights.shape[:outer], matrices.weights.strides, strict=False)
    own = [size if stride else 1 for size, stride in sizes]
    form = replace(matrices.weights, shape=(*own, matrices.depth, matrices.columns))
    shared = math.prod(own) == 1
    if shared:
        frame, batch, rows = [[], range(outer + 1), [outer + 1]], 1, batch * rows
        form = Form(form.shape[-2:], form.strides[-2:], form.dtype, form.offset)
    kernel = Kernel(job, "cpu/gemm")
    kernel.define(windowed=False)
    kernel.read("data", data.operand, frame, matrices.data)
    kernel.integers(run=matrices.depth, group_columns=0)
    kernel.result(frame, "sums")
    weights = Weights(tensor, form, 0 if shared else outer)
    batches = () if shared else job.output.shape[:outer]
    return _multiply(kernel, data, weights, batches, rows, height, vectors)


@implements(
    layers.Convolution,
    layers.TransposeConvolution,
    rank=10,
    check=refuse_other_schedules,
    needs=channels_last,
    variants=tile.variants,
)
def cpu_convolution(job: Job, height: int, vectors: int) -> list[Launch]:
    layer, window = job.layer, Window.of(job.layer)
    groups = layer.descriptor.groups
    transposed = isinstance(layer.descriptor, layers.TransposeConvolution)
    run = window.inputs // groups
    data = widened(job, run * window.taps)
    form = data.job.form(layer.inputs[0])
    kernel = Kernel(job, "cpu/gemm")
    plain = groups == 1 and is_pointwise(window)
    kernel.define(windowed=not plain)
    if plain:
        kernel.read("data", data.operand, [[], *window.output_frame], form)
    else:
        kernel.define(transposed=transposed, axes="zyx" if len(window.spatial_axes) == 3 else "yx")
        pass_pixels(kernel, data.operand, form, window)
        adjacent = window.dilation[2] == 1 and form.strides[window.spatial_axes[-1]] == run
        kernel.integers(mergeable=adjacent and not transposed)
        zeros = Constant.derive(np.full, window.window[2] * run, data.zero, form.dtype)
        kernel.pointer("zeros", zeros, form.dtype)
    kernel.integers(run=run, group_columns=window.outputs // groups)
    kernel.result([[], *window.output_frame], "sums", window.channel_axis)
    weights = convolution_weights(job, groups, transposed)
    return _multiply(kernel, data, weights, (groups,), window.pixels, height, vectors)


def is_pointwise(window: Window) -> bool:
    """Whether each output pixel is made from the input pixel at the same place."""
    return (
        window.taps == 1 == max(window.stride)
        and window.input == window.output
        and not any(window.padding)
    )


def convolution_weights(job: Job, groups: int = 1, transposed: bool = False) -> Weights:
    """As [group, *taps, input channel, output channel]."""
    tensor = job.layer.inputs[1]
    grouped = job.form(tensor).reshaped((groups, tensor.shape[0] // groups, *tensor.shape[1:]))
    assert grouped, "one axis can always be split"
    channels = (1, 2) if transposed else (2, 1)
    return Weights(tensor, grouped.transposed([0, *range(3, tensor.rank + 1), *channels]), 1)


def _multiply(
    kernel: Kernel,
    data: Data,
    weights: Weights,
    batch: tuple[int, ...],
    rows: int,
    height: int,
    vectors: int,
) -> list[Launch]:
    panels, packed, form, launches = tile.pack(kernel, kernel.job, weights, vectors, data.sums)
    form = form.broadcast((*batch, *form.shape[-2:]))
    return [*data.launches, *launches, tile.launch_gemm(kernel, packed, form, panels, rows, height)]
