"""Weights as the panels that the CPU's GEMM reads from start to end."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Constant, Quantization, Tensor

from ...codegen.group import Job
from ...codegen.kernel import Frame, Kernel, Launch, Operand, Scratch
from ...codegen.layout import Form
from ..weights import packed_type

Array = NDArray[Any]


@dataclass(frozen=True)
class Panels:
    """[batch, panel, depth, vectors * width]. A vector past the last column repeats the last."""

    columns: int
    width: int
    vectors: int
    quads: bool = False
    """Signed bytes, with four depths together for each column."""

    @property
    def count(self) -> int:
        return -(-self.columns // (self.vectors * self.width))

    def pack(self, matrices: Array, dtype: np.dtype[Any]) -> Array:
        """From [batch, *depth, columns], in any strides."""
        batch, *depth, _ = matrices.shape
        packed = np.empty((batch, self.count, *depth, self.vectors, self.width), dtype)
        for panel in range(self.count):
            for vector in range(self.vectors):
                start = (panel * self.vectors + vector) * self.width
                start = min(start, self.columns - self.width)
                packed[:, panel, ..., vector, :] = matrices[..., start : start + self.width]
        if not self.quads:
            return packed
        signed = packed if dtype == np.int8 else (packed ^ 0x80).view(np.int8)
        return signed.reshape(batch, self.count, -1, 4, self.vectors * self.width).swapaxes(3, 4)


@dataclass(frozen=True)
class Weights:
    """A layer's weights, seen as [*batch, *taps, run, columns] through `form`."""

    tensor: Tensor
    form: Form
    batch_rank: int

    @property
    def frame(self) -> Frame:
        rank = len(self.form.shape)
        return [range(self.batch_rank), range(self.batch_rank, rank - 2), [rank - 2], [rank - 1]]

    @property
    def depth(self) -> int:
        return int(np.prod(self.form.shape[self.batch_rank : -1]))

    def packed(self, job: Job, panels: Panels) -> tuple[Operand, Form, list[Launch]]:
        """The panels, their form as [*batch, panel, element], and the launches that make them."""
        dtype, batch = packed_type(self.tensor, job.target), self.form.shape[: self.batch_rank]
        shape = (*batch, panels.count, self.depth * panels.vectors * panels.width)
        if constant := self.tensor.constant:
            packed = Constant.derive(_pack, constant, self.form, self.batch_rank, panels, dtype)
            return packed, Form.dense(shape, np.dtype(np.int8) if panels.quads else dtype), []
        form = Form.dense(shape, np.dtype(np.float32) if self.tensor.info.is_float else dtype)
        scratch = Scratch(form.size * form.dtype.itemsize)
        kernel = Kernel(job, "cpu/pack")
        kernel.define(width=panels.width)
        kernel.integers(depth=self.depth, run=self.form.shape[-2], columns=panels.columns)
        kernel.integers(panels=panels.count, vectors=panels.vectors)
        kernel.read("weights", self.tensor, self.frame, self.form)
        kernel.write("packed", scratch, [range(len(shape))], form)
        line = panels.vectors * panels.width
        return scratch, form, [kernel.launch_over(form.size // line, line)]

    def corrections(self, data_zero: int) -> Constant:
        """For each column, minus what unsigned data with this zero point adds to a sum of quads."""
        arguments = (self.form, self.batch_rank, self.tensor.quantization, data_zero)
        return Constant.derive(_corrections, self.tensor.constant, *arguments)


def matrices_of(value: Array, form: Form, batch_rank: int) -> Array:
    """A constant through a form of its logical layout, with the batch axes made one."""
    seen = form.read(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
    return seen.reshape(-1, *seen.shape[batch_rank:])


def _pack(value: Array, form: Form, batch_rank: int, panels: Panels, dtype: np.dtype[Any]) -> Array:
    return panels.pack(matrices_of(value, form, batch_rank), dtype)


def _corrections(
    value: Array, form: Form, batch_rank: int, quantization: Quantization | None, data_zero: int
) -> Array:
    matrices = matrices_of(value, form, batch_rank)
    sums = matrices.sum(tuple(range(1, matrices.ndim - 1)), np.int64).ravel()
    zeros = np.resize(quantization.zero_points if quantization else 0, sums.size)
    return np.asarray(-data_zero * (sums - zeros * (matrices.size // sums.size))).astype(np.int32)
