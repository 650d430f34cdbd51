"""What all kernels for convolution and matmul need to know about their layer."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Constant, Layer, Quantization, Tensor

from ..codegen.group import Job
from ..codegen.kernel import Frame, Kernel
from ..codegen.layout import Form

Triple = tuple[int, int, int]


@dataclass(frozen=True)
class Window:
    """A convolution or pooling, with its spatial axes filled up to z, y and x."""

    batch: int
    inputs: int
    outputs: int
    input: Triple
    output: Triple
    window: Triple
    stride: Triple
    dilation: Triple
    padding: Triple
    """Before each axis."""
    channel_axis: int
    spatial_axes: tuple[int, ...]

    @classmethod
    def of(cls, layer: Layer[Any]) -> Window:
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
        """Of the output, over the whole batch."""
        return self.batch * math.prod(self.output)

    @property
    def taps(self) -> int:
        return math.prod(self.window)

    @property
    def input_frame(self) -> Frame:
        """Batch, z, y, x and channel."""
        missing: Frame = [[]] * (3 - len(self.spatial_axes))
        return [[0], *missing, *([axis] for axis in self.spatial_axes), [self.channel_axis]]

    @property
    def output_frame(self) -> Frame:
        """Pixel and channel."""
        return [[0, *self.spatial_axes], [self.channel_axis]]

    def declare(self, kernel: Kernel) -> None:
        """Pass `input_x`, `output_y`, `window_z`, `stride_x`, `dilation_x`, `padding_x`, etc."""
        for field in ("input", "output", "window", "stride", "dilation", "padding"):
            sizes = zip("zyx", getattr(self, field), strict=True)
            kernel.integers(**{f"{field}_{axis}": size for axis, size in sizes})


@dataclass(frozen=True)
class Matrices:
    """A matmul, with its operands' forms transposed and broadcast to the output's batch axes."""

    batch: int
    rows: int
    depth: int
    columns: int
    data: Form
    """[*batch, rows, depth]"""
    weights: Form
    """[*batch, depth, columns]"""

    @classmethod
    def of(cls, job: Job) -> Matrices:
        layer = job.layer
        *batch, rows, columns = layer.output.shape
        flags = (layer.descriptor.transpose_a, layer.descriptor.transpose_b)
        forms = []
        for tensor, transposed in zip(layer.inputs, flags, strict=False):
            form, rank = job.form(tensor), tensor.rank
            if transposed:
                form = form.transposed([*range(rank - 2), rank - 1, rank - 2])
            forms.append(form.broadcast([*batch, *form.shape[-2:]]))
        return cls(math.prod(batch), rows, forms[0].shape[-1], columns, *forms)

    @property
    def frame(self) -> Frame:
        """Batch, row and column: of either operand, and of the output."""
        rank = len(self.data.shape)
        return [range(rank - 2), [rank - 2], [rank - 1]]


def channel_axis(layer: Layer[Any]) -> int:
    return 1 if layer.descriptor.layout == "channels_first" else layer.output.rank - 1


def zero_point(tensor: Tensor) -> int:
    return tensor.quantization.zero_point if tensor.quantization else 0


def weight_zero_points(weights: Tensor, count: int) -> Constant:
    """As int32, one for each output channel."""
    return Constant.derive(_zero_points, weights.quantization, count)


def _zero_points(quantization: Quantization | None, count: int) -> NDArray[np.int32]:
    return np.resize(np.array(quantization.zero_points if quantization else 0, np.int32), count)


def _triple(sizes: Any, filler: int) -> Triple:
    z, y, x = (filler,) * (3 - len(sizes)) + tuple(sizes)
    return z, y, x
