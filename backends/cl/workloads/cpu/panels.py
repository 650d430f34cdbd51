"""Packs weights into panels: strips of columns that the CPU's GEMM reads sequentially."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Constant, Quantization, Tensor, aligned_empty

from ...codegen.fused_op import FusedOp
from ...codegen.kernel import KernelBuilder
from ...codegen.launch import KernelOperand, Launch, Scratch
from ...codegen.layout import IndexMap, StridedLayout
from ..weights import packed_type


@dataclass(frozen=True)
class Panels:
    """Packs GEMM weight matrices into panels: strips of `vectors` SIMD vectors of `width` columns.

    The packed format is [batch, panel, K, vectors * width]. A vector that would pass the last of
    the `columns` is moved back to end there.
    """

    columns: int
    width: int
    vectors: int
    interleave: int = 1
    """How many consecutive K elements of a column are adjacent, for a dot-product instruction.

    With 4, for VNNI, the weights are made signed bytes.
    """

    @property
    def count(self) -> int:
        return -(-self.columns // (self.vectors * self.width))

    def pack(self, matrices: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
        """Pack matrices of shape [batch, *depth, columns], with any strides, into panels."""
        batch, *depth, _ = matrices.shape
        # Aligned, the device uses this array in place.
        packed = aligned_empty((batch, self.count, *depth, self.vectors, self.width), dtype)
        for panel in range(self.count):
            for vector in range(self.vectors):
                start = (panel * self.vectors + vector) * self.width
                start = min(start, self.columns - self.width)
                packed[:, panel, ..., vector, :] = matrices[..., start : start + self.width]
        if self.interleave == 1:
            return packed
        if dtype != self.stored(dtype):
            packed = (packed ^ 0x80).view(np.int8)
        line = self.vectors * self.width
        return packed.reshape(batch, self.count, -1, self.interleave, line).swapaxes(3, 4)

    def stored(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """The type that weights of `dtype` have once they are packed."""
        return np.dtype(np.int8) if self.interleave == 4 else dtype


@dataclass(frozen=True)
class Weights:
    """A layer's weights as the right-hand matrices of a CPU GEMM, which `packed` packs for it.

    `layout` views the tensor as [*batch, *window, input channels, output columns], where the first
    `batch_rank` axes are the batch.
    """

    tensor: Tensor
    layout: StridedLayout
    batch_rank: int

    @property
    def index_map(self) -> IndexMap:
        rank = len(self.layout.shape)
        return [range(self.batch_rank), range(self.batch_rank, rank - 2), [rank - 2], [rank - 1]]

    @property
    def depth(self) -> int:
        return math.prod(self.layout.shape[self.batch_rank : -1])

    def packed(
        self, op: FusedOp, panels: Panels
    ) -> tuple[KernelOperand, StridedLayout, list[Launch]]:
        """Pack the weights in the format of `panels`; return (operand, layout, launches).

        The layout is [*batch, panel, element]. Constant weights give a constant and no launch.
        Others give scratch memory, and the launch that packs them into it on each run.
        """
        dtype, batch = packed_type(self.tensor, op.target), self.layout.shape[: self.batch_rank]
        shape = (*batch, panels.count, self.depth * panels.vectors * panels.width)
        if constant := self.tensor.constant:
            packed = Constant.derive(_pack, constant, self.layout, self.batch_rank, panels, dtype)
            return packed, StridedLayout.dense(shape, panels.stored(dtype)), []
        layout = StridedLayout.dense(
            shape, np.dtype(np.float32) if self.tensor.info.is_float else dtype
        )
        scratch = Scratch(layout.size * layout.dtype.itemsize)
        kernel = KernelBuilder(op, "cpu/pack")
        kernel.define(width=panels.width)
        kernel.integers(depth=self.depth, run=self.layout.shape[-2], columns=panels.columns)
        kernel.integers(panels=panels.count, vectors=panels.vectors)
        kernel.read("weights", self.tensor, self.index_map, self.layout)
        kernel.write("packed", scratch, [range(len(shape))], layout)
        line = panels.vectors * panels.width
        return scratch, layout, [kernel.launch_over(layout.size // line, line)]

    def corrections(self, data_zero: int) -> Constant:
        """An int32 constant with, for each output column, the term to add to its VNNI sum.

        That is `-data_zero * sum(weight - weight zero point)`, which cancels the input's zero
        point.
        """
        arguments = (self.layout, self.batch_rank, self.tensor.quantization, data_zero)
        return Constant.derive(_corrections, self.tensor.constant, *arguments)


def matrices_of(value: NDArray[Any], layout: StridedLayout, batch_rank: int) -> NDArray[Any]:
    """View a row-major constant through `layout`, with the batch axes flattened into one."""
    seen = layout.read(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
    return seen.reshape(-1, *seen.shape[batch_rank:])


def _pack(
    value: NDArray[Any],
    layout: StridedLayout,
    batch_rank: int,
    panels: Panels,
    dtype: np.dtype[Any],
) -> NDArray[Any]:
    return panels.pack(matrices_of(value, layout, batch_rank), dtype)


def _corrections(
    value: NDArray[Any],
    layout: StridedLayout,
    batch_rank: int,
    quantization: Quantization | None,
    data_zero: int,
) -> NDArray[Any]:
    matrices = matrices_of(value, layout, batch_rank)
    sums = matrices.sum(tuple(range(1, matrices.ndim - 1)), np.int64).ravel()
    zeros = np.resize(quantization.zero_points if quantization else 0, sums.size)
    return np.asarray(-data_zero * (sums - zeros * (matrices.size // sums.size))).astype(np.int32)
