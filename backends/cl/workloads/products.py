"""The geometry and zero points of convolution and matmul layers, shared by all their kernels."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Constant, Layer, Quantization, Tensor, layers

from ..codegen.fused_op import FusedOp
from ..codegen.kernel import KernelBuilder
from ..codegen.layout import IndexMap, StridedLayout

Triple = tuple[int, int, int]


@dataclass(frozen=True)
class SlidingWindow:
    """The geometry of a convolution or pooling, always with three spatial axes: z, y and x.

    `inputs` and `outputs` count channels, while `input` and `output` are spatial sizes. A layer
    with fewer spatial axes gets leading ones of size 1.
    """

    batch: int
    inputs: int
    outputs: int
    input: Triple
    output: Triple
    window: Triple
    stride: Triple
    dilation: Triple
    padding: Triple
    """The padding before each spatial axis."""
    channel_axis: int
    spatial_axes: tuple[int, ...]

    @classmethod
    def of(cls, layer: Layer[Any]) -> SlidingWindow:
        descriptor, before, after = layer.descriptor, layer.inputs[0].shape, layer.output.shape
        channel = channel_axis(layer)
        axes = tuple(axis for axis in range(1, len(before)) if axis != channel)
        window = getattr(descriptor, "window", None) or layer.inputs[1].shape[2:]
        return cls(
            batch=before[0],
            inputs=before[channel],
            outputs=after[channel],
            input=_triple([before[axis] for axis in axes], 1),
            output=_triple([after[axis] for axis in axes], 1),
            window=_triple(window, 1),
            stride=_triple(descriptor.strides, 1),
            dilation=_triple(descriptor.dilations, 1),
            padding=_triple([start for start, _ in descriptor.padding], 0),
            channel_axis=channel,
            spatial_axes=axes,
        )

    @property
    def pixels(self) -> int:
        """The number of output pixels, over the whole batch."""
        return self.batch * math.prod(self.output)

    @property
    def taps(self) -> int:
        return math.prod(self.window)

    @property
    def input_index_map(self) -> IndexMap:
        """The input's axes behind each of a kernel's coordinates: batch, z, y, x and channel."""
        missing: IndexMap = [[]] * (3 - len(self.spatial_axes))
        return [[0], *missing, *([axis] for axis in self.spatial_axes), [self.channel_axis]]

    @property
    def output_index_map(self) -> IndexMap:
        """The output's axes behind each of a kernel's two coordinates: pixel and channel."""
        return [[0, *self.spatial_axes], [self.channel_axis]]

    def declare(self, kernel: KernelBuilder) -> None:
        """Pass the geometry as integer kernel arguments: `input_x`, `stride_y`, `window_z`, etc."""
        for field in ("input", "output", "window", "stride", "dilation", "padding"):
            sizes = zip("zyx", getattr(self, field), strict=True)
            kernel.integers(**{f"{field}_{axis}": size for axis, size in sizes})


@dataclass(frozen=True)
class MatMulOperands:
    """A matmul's sizes (`rows`, `depth` and `columns` are M, K and N) and operand layouts.

    The layouts have any transposes applied, and are broadcast to the output's batch axes.
    """

    batch: int
    rows: int
    depth: int
    columns: int
    data: StridedLayout
    """The first operand's layout, as [*batch, rows, depth]."""
    weights: StridedLayout
    """The second operand's layout, as [*batch, depth, columns]."""

    @classmethod
    def of(cls, op: FusedOp) -> MatMulOperands:
        layer = op.layer
        *batch, rows, columns = layer.output.shape
        flags = (layer.descriptor.transpose_a, layer.descriptor.transpose_b)
        layouts = []
        for tensor, transposed in zip(layer.inputs, flags, strict=False):
            layout, rank = op.layout(tensor), tensor.rank
            if transposed:
                layout = layout.transposed([*range(rank - 2), rank - 1, rank - 2])
            layouts.append(layout.broadcast([*batch, *layout.shape[-2:]]))
        return cls(math.prod(batch), rows, layouts[0].shape[-1], columns, *layouts)

    @property
    def index_map(self) -> IndexMap:
        """The axes of an operand or the output behind the kernel coordinates batch, row, column."""
        rank = len(self.data.shape)
        return [range(rank - 2), [rank - 2], [rank - 1]]


def for_each_head(op: FusedOp, tensor: Tensor) -> StridedLayout:
    """The layout of attention's keys or values, with leading axes that span the query heads."""
    layout, heads = op.layout(tensor), op.output.shape[:-2]
    if type(op.layer.descriptor) is layers.Attention:
        return layout.broadcast((*heads, *tensor.shape[-2:]))
    shape, strides = layout.shape, layout.strides
    return replace(
        layout,
        shape=(*shape[:2], heads[1] // shape[1], *shape[2:]),
        strides=(*strides[:2], 0, *strides[2:]),
    )


def channel_axis(layer: Layer[Any]) -> int:
    return 1 if layer.descriptor.layout == "channels_first" else layer.output.rank - 1


def zero_point(tensor: Tensor) -> int:
    return tensor.quantization.zero_point if tensor.quantization else 0


def weight_zero_points(weights: Tensor, count: int) -> Constant:
    """The weights' zero points as an int32 constant, one for each of `count` output channels."""
    return Constant.derive(_zero_points, weights.quantization, count)


def _zero_points(quantization: Quantization | None, count: int) -> NDArray[np.int32]:
    return np.resize(np.array(quantization.zero_points if quantization else 0, np.int32), count)


def _triple(sizes: Any, filler: int) -> Triple:
    z, y, x = (filler,) * (3 - len(sizes)) + tuple(sizes)
    return z, y, x
