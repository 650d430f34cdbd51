"""Matmul, and convolution as an implicit GEMM, in register tiles (`kernels/cpu/gemm.cl`)."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from backend_core import Constant, Layer, layers
from backend_core.sizes import same

from ...codegen.fused_op import FusedOp
from ...codegen.kernel import KernelBuilder
from ...codegen.launch import Launch
from ...codegen.layout import StridedLayout
from ...codegen.target import CLTarget
from ...selection.implementations import LayoutRequirements, implements
from ...selection.ranks import Rank
from ..products import MatMulOperands, SlidingWindow
from . import tile
from .common import (
    channels_last,
    pass_pixels,
    refuse_other_schedules,
)
from .panels import Weights
from .widening import Data, widened


def _contiguous_depth(layer: Layer[Any], target: CLTarget) -> LayoutRequirements:
    depth_axis = layer.inputs[0].rank - (2 if layer.descriptor.transpose_a else 1)
    return LayoutRequirements(contiguous={0: depth_axis}, output_axis=layer.output.rank - 1)


def _refuse_matmul(layer: Layer[Any], target: CLTarget) -> str | None:
    if layer.descriptor.transpose_a and layer.inputs[0].constant:
        return "its data is a transposed constant"
    return refuse_other_schedules(layer, target)


@implements(
    layers.MatMul,
    rank=Rank.TILED,
    check=_refuse_matmul,
    needs=_contiguous_depth,
    variants=tile.variants,
)
def cpu_matmul(op: FusedOp, height: int, vectors: int) -> list[Launch]:
    data = widened(op, MatMulOperands.of(op).depth)
    tensor, matrices = op.layer.inputs[1], MatMulOperands.of(data.op)
    index_map, batch, rows = matrices.index_map, matrices.batch, matrices.rows
    outer = len(index_map[0])
    # Broadcast weights are packed once, and where all batches share them, those are just rows.
    sizes = zip(matrices.weights.shape[:outer], matrices.weights.strides, strict=False)
    own = [size if stride else 1 for size, stride in sizes]
    layout = replace(matrices.weights, shape=(*own, matrices.depth, matrices.columns))
    shared = math.prod(own) == 1
    if shared:
        index_map, batch, rows = [[], range(outer + 1), [outer + 1]], 1, batch * rows
        layout = StridedLayout(layout.shape[-2:], layout.strides[-2:], layout.dtype, layout.offset)
    kernel = KernelBuilder(op, "cpu/gemm")
    kernel.define(windowed=False)
    kernel.read("data", data.operand, index_map, matrices.data)
    kernel.integers(run=matrices.depth, group_columns=0)
    kernel.result(index_map, "sums")
    weights = Weights(tensor, layout, 0 if shared else outer)
    batches = () if shared else op.output.shape[:outer]
    return _multiply(kernel, data, weights, batches, rows, height, vectors)


@implements(
    layers.Convolution,
    layers.TransposeConvolution,
    rank=Rank.TILED,
    check=refuse_other_schedules,
    needs=channels_last,
    variants=tile.variants,
)
def cpu_convolution(op: FusedOp, height: int, vectors: int) -> list[Launch]:
    layer, window = op.layer, SlidingWindow.of(op.layer)
    groups = layer.descriptor.groups
    transposed = isinstance(layer.descriptor, layers.TransposeConvolution)
    run = window.inputs // groups
    data = widened(op, run * window.taps)
    layout = data.op.layout(layer.inputs[0])
    kernel = KernelBuilder(op, "cpu/gemm")
    plain = groups == 1 and is_one_by_one(window)
    kernel.define(windowed=not plain)
    if plain:
        kernel.read("data", data.operand, [[], *window.output_index_map], layout)
    else:
        kernel.define(transposed=transposed, axes="zyx" if len(window.spatial_axes) == 3 else "yx")
        pass_pixels(kernel, data.operand, layout, window)
        adjacent = window.dilation[2] == 1 and same(layout.strides[window.spatial_axes[-1]], run)
        kernel.integers(mergeable=adjacent and not transposed)
        zeros = Constant.derive(np.full, window.window[2] * run, data.zero, layout.dtype)
        kernel.pointer("zeros", zeros, layout.dtype)
    kernel.integers(run=run, group_columns=window.outputs // groups)
    kernel.result([[], *window.output_index_map], "sums", window.channel_axis)
    weights = convolution_weights(op, groups, transposed)
    return _multiply(kernel, data, weights, (groups,), window.pixels, height, vectors)


def is_one_by_one(window: SlidingWindow) -> bool:
    """Whether a convolution is pointwise: a 1x1 window, with a stride of 1 and no padding."""
    return (
        window.taps == 1 == max(window.stride)
        and same(window.input, window.output)
        and not any(window.padding)
    )


def convolution_weights(op: FusedOp, groups: int = 1, transposed: bool = False) -> Weights:
    """A convolution's weights, viewed as [group, *window, input channel, output channel]."""
    tensor = op.layer.inputs[1]
    grouped = op.layout(tensor).reshaped((groups, tensor.shape[0] // groups, *tensor.shape[1:]))
    assert grouped, "one axis can always be split"
    channels = (1, 2) if transposed else (2, 1)
    return Weights(tensor, grouped.transposed([0, *range(3, tensor.rank + 1), *channels]), 1)


def _multiply(
    kernel: KernelBuilder,
    data: Data,
    weights: Weights,
    batch: tuple[int, ...],
    rows: int,
    height: int,
    vectors: int,
) -> list[Launch]:
    panels, packed, layout, launches = tile.pack(kernel, kernel.op, weights, vectors, data.sums)
    layout = layout.broadcast((*batch, *layout.shape[-2:]))
    return [
        *data.launches,
        *launches,
        tile.launch_gemm(kernel, packed, layout, panels, rows, height),
    ]
