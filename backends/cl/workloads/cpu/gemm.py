"""Convolution and matmul through `kernels/cpu/gemm.cl`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from backend_core import Constant, Layer, layers

from ...codegen.epilogue import sum_type
from ...codegen.kernel import Kernel, Launch, Operand
from ...device import Target
from ...forms import Form
from ...implementations import Needs, Variant, implements
from ...job import Job
from ..products import Matrices, Window, weight_zero_points, zero_point
from .common import (
    channels_last,
    pass_pixels,
    pass_weight_zeros,
    refuse_other_schedules,
    vector_width,
)
from .panels import Panels, Weights

_RESIDENT_BYTES = 128 << 10
"""Weights up to this size stay in a core's cache while it walks through the data."""


def tiles(target: Target, rows: int, columns: int, width: int, spare: int = 0) -> list[Variant]:
    """Register tiles, the best guess first.

    The number of vectors depends on the columns alone, so that every batch size packs the weights
    the same way. `spare` is how many more registers each row needs.
    """
    needed = -(-columns // width)
    if target.device.vector_width == 16:  # 32 registers
        wide = needed >= 4 and -needed % 4 <= needed // 16
        shapes = (
            [(6, 4), (8, 2), (5, 4), (8, 3), (10, 2)] if wide else [(8, 2), (10, 2), (8, 3), (6, 4)]
        )
    else:
        shapes = [(6, 2), (4, 3), (5, 2)]
    if needed == 1:
        shapes.insert(0, (8, 1))
    if spare:
        room = 24 if target.device.vector_width == 16 else 12
        shapes = [(min(height, room // (vectors + spare)), vectors) for height, vectors in shapes]
    if rows <= 2:
        shapes.insert(0, (1, shapes[0][1]))
    return [{"height": height, "vectors": vectors} for height, vectors in dict.fromkeys(shapes)]


def _variants(job: Job) -> Iterator[Variant]:
    layer = job.layer
    if isinstance(layer.descriptor, layers.MatMul):
        columns = layer.output.shape[-1]
        rows = layer.output.info.size // columns
    else:
        window = Window.of(layer)
        rows, columns = window.pixels, window.outputs // layer.descriptor.groups
    quantization = layer.inputs[1].quantization
    row_sums = _in_quads(job) and (
        layer.inputs[1].dtype == np.uint8 or any(quantization.zero_points if quantization else ())
    )
    yield from tiles(
        job.target, rows, columns, vector_width(job.target, columns, sum_type(layer)), int(row_sums)
    )


def _contiguous_depth(layer: Layer[Any], target: Target) -> Needs:
    depth_axis = layer.inputs[0].rank - (2 if layer.descriptor.transpose_a else 1)
    return Needs(contiguous={0: depth_axis}, output_axis=layer.output.rank - 1)


def _refuse_matmul(layer: Layer[Any], target: Target) -> str | None:
    constant_columns = layer.descriptor.transpose_a and layer.inputs[0].constant
    return refuse_other_schedules(layer, target) or (
        "it is transposed" if constant_columns else None
    )


def _refuse_convolution(layer: Layer[Any], target: Target) -> str | None:
    return refuse_other_schedules(layer, target) or (
        "its data is constant" if layer.inputs[0].constant else None
    )


@implements(
    layers.MatMul, rank=10, check=_refuse_matmul, needs=_contiguous_depth, variants=_variants
)
def cpu_matmul(job: Job, height: int, vectors: int) -> list[Launch]:
    (data, tensor, *_), matrices = job.layer.inputs, Matrices.of(job)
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
    kernel.read("data", data, frame, matrices.data)
    kernel.integers(run=matrices.depth, group_columns=0)
    kernel.result(frame, "sums")
    weights = Weights(tensor, form, 0 if shared else outer)
    batches = () if shared else job.output.shape[:outer]
    return _multiply(kernel, weights, batches, rows, height, vectors)


@implements(
    layers.Convolution,
    layers.TransposeConvolution,
    rank=10,
    check=_refuse_convolution,
    needs=channels_last,
    variants=_variants,
)
def cpu_convolution(job: Job, height: int, vectors: int) -> list[Launch]:
    layer, window = job.layer, Window.of(job.layer)
    data, groups = layer.inputs[0], layer.descriptor.groups
    transposed = isinstance(layer.descriptor, layers.TransposeConvolution)
    run, form = window.inputs // groups, job.form(data)
    kernel = Kernel(job, "cpu/gemm")
    plain = groups == 1 and is_pointwise(window)
    kernel.define(windowed=not plain)
    if plain:
        kernel.read("data", data, [[], *window.output_frame])
    else:
        kernel.define(transposed=transposed)
        pass_pixels(kernel, data, window)
        adjacent = window.dilation[2] == 1 and form.strides[window.spatial_axes[-1]] == run
        kernel.integers(mergeable=adjacent and not transposed)
        zeros = Constant.derive(np.full, window.window[2] * run, zero_point(data), form.dtype)
        kernel.pointer("zeros", zeros, form.dtype)
    kernel.integers(run=run, group_columns=window.outputs // groups)
    kernel.result([[], *window.output_frame], "sums", window.channel_axis)
    weights = convolution_weights(job, groups, transposed)
    return _multiply(kernel, weights, (groups,), window.pixels, height, vectors)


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


def launch_tiles(
    kernel: Kernel, packed: Operand, form: Form, panels: Panels, rows: int, height: int
) -> Launch:
    """Launch the template on panels whose form is [*batch, panel, element]."""
    *batch, count, size = form.shape
    kernel.read("weights", packed, [range(len(batch)), [len(batch)], [len(batch) + 1]], form)
    kernel.define(height=height, vectors=panels.vectors, width=panels.width, quads=panels.quads)
    row_tiles, panel_bytes = -(-rows // height), size * form.dtype.itemsize
    resident = count * panel_bytes <= _RESIDENT_BYTES and row_tiles >= 8
    each = count if resident else 1
    lines = size // (panels.vectors * panels.width * (4 if panels.quads else 1))
    fetch_step = 0 if resident else min(-(-panel_bytes // (lines * row_tiles)), 256)
    kernel.integers(rows=rows, tiles=row_tiles, columns=panels.columns, panel_size=size)
    kernel.integers(blocks=count // each, panels_each=each)
    kernel.integers(fetch_step=fetch_step, fetch_tile=fetch_step * lines)
    cost = each * size * height // panels.width
    return kernel.launch_over(math.prod(batch) * (count // each) * row_tiles, cost)


def _multiply(
    kernel: Kernel, weights: Weights, batch: tuple[int, ...], rows: int, height: int, vectors: int
) -> list[Launch]:
    job, columns = kernel.job, weights.form.shape[-1]
    data, sums = job.layer.inputs[0], sum_type(job.layer)
    channels = columns * getattr(job.layer.descriptor, "groups", 1)
    panels = Panels(columns, vector_width(job.target, columns, sums), vectors, _in_quads(job))
    packed, form, launches = weights.packed(job, panels)
    kernel.define(sum=sums)
    if panels.quads:
        _pass_corrections(kernel, weights, channels)
    else:
        kernel.integers(zero=zero_point(data))
        pass_weight_zeros(kernel, weights.tensor, channels)
    form = form.broadcast((*batch, *form.shape[-2:]))
    return [*launches, launch_tiles(kernel, packed, form, panels, rows, height)]


def _in_quads(job: Job) -> bool:
    """Whether VNNI can multiply the layer's bytes four at a time."""
    layer, target = job.layer, job.target
    data, weights = layer.inputs[:2]
    if isinstance(layer.descriptor, layers.MatMul):
        run, columns = (
            data.shape[-2 if layer.descriptor.transpose_a else -1],
            layer.output.shape[-1],
        )
        if weights.info.size != run * columns:
            return False
    else:
        window, groups = Window.of(layer), layer.descriptor.groups
        run, columns = window.inputs // groups, window.outputs // groups
    bytes_only = data.dtype.itemsize == weights.dtype.itemsize == 1
    fits = run % 4 == 0 and columns >= 4 and weights.constant is not None
    return bytes_only and fits and "avx512_vnni" in target.device.features


def _pass_corrections(kernel: Kernel, weights: Weights, channels: int) -> None:
    data, tensor = kernel.job.layer.inputs[0], weights.tensor
    vector = Form.dense([channels], np.dtype(np.int32))
    unsigned_zero = zero_point(data) + (128 if data.dtype == np.int8 else 0)
    kernel.read("corrections", weights.corrections(unsigned_zero), [[0]], vector)
    shift = 128 if tensor.dtype == np.uint8 else 0
    if set(tensor.quantization.zero_points if tensor.quantization else [0]) != {shift}:
        zeros = Constant.derive(np.subtract, weight_zero_points(tensor, channels), shift)
        kernel.read("weight_zeros", zeros, [[0]], vector)
