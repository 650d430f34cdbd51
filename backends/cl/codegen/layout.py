"""Strided tensor layouts: shape, strides, offset and a stored type that may be narrower."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Tensor
from backend_core.sizes import is_symbolic, known_factor, same, typical

Dimension = tuple[int, int]
"""The size and stride of a coalesced dimension: one axis, or several adjacent in memory."""
IndexMap = Sequence[Sequence[int]]
"""For each of a kernel's coordinates, the tensor axes flattened into it, outermost first."""


@dataclass(frozen=True)
class StridedLayout:
    """Where a tensor's elements are in a buffer: at `offset + sum(index * strides)`, in elements.

    Channels-last is an order of strides, and a transpose, slice or broadcast is another layout on
    the same memory. So a tensor keeps its logical shape, whatever the kernels around it prefer.
    """

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int = 0

    @classmethod
    def dense(
        cls, shape: Sequence[int], dtype: np.dtype[Any], order: Sequence[int] | None = None
    ) -> StridedLayout:
        """A layout with no gaps. `order` lists the axes outermost first; by default, row-major."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = step
            step *= max(shape[axis], 1)
        return cls(tuple(shape), tuple(strides), np.dtype(dtype))

    @classmethod
    def logical(cls, tensor: Tensor) -> StridedLayout:
        return cls.dense(tensor.shape, tensor.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> tuple[int, ...]:
        """The axes by decreasing stride. Broadcast axes and those of size 1 come first."""
        steps = [typical(abs(stride)) if size > 1 else 0 for size, stride in self._axes()]
        return tuple(sorted(range(len(steps)), key=lambda axis: -(steps[axis] or math.inf)))

    @property
    def is_row_major(self) -> bool:
        """Whether the elements are contiguous in row-major order. The offset may be anything."""
        return self.size <= 1 or same(self.coalesced(range(len(self.shape))), [(self.size, 1)])

    def is_contiguous(self, axis: int) -> bool:
        return self.shape[axis] <= 1 or self.strides[axis] == 1

    def coalesced(self, axes: Sequence[int]) -> list[Dimension]:
        """The (size, stride) of `axes`, with neighbours merged wherever one stride covers both.

        Axes of size 1 are left out.
        """
        dimensions: list[Dimension] = []
        for axis in axes:
            size, stride = self.shape[axis], self.strides[axis]
            if same(size, 1):
                continue
            if dimensions and same(dimensions[-1][1], size * stride):
                size *= dimensions.pop()[0]
            dimensions.append((size, stride))
        return dimensions

    def alignment(self, inner: Sequence[int]) -> int:
        """The largest power of two, up to 16, known to divide the element offset of every row.

        A row is the elements that differ only along the `inner` axes.
        """
        outer = (s for axis, (n, s) in enumerate(self._axes()) if n > 1 and axis not in inner)
        return math.gcd(16, *map(known_factor, (self.offset, *outer)))

    def transposed(self, permutation: Sequence[int]) -> StridedLayout:
        shape = tuple(self.shape[axis] for axis in permutation)
        return replace(self, shape=shape, strides=tuple(self.strides[a] for a in permutation))

    def sliced(
        self, starts: Sequence[int], steps: Sequence[int], shape: Sequence[int]
    ) -> StridedLayout:
        skipped = sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        strides = tuple(step * stride for step, stride in zip(steps, self.strides, strict=True))
        return StridedLayout(tuple(shape), strides, self.dtype, self.offset + skipped)

    def part(self, axis: int, start: int, size: int) -> StridedLayout:
        shape = (*self.shape[:axis], size, *self.shape[axis + 1 :])
        return replace(self, shape=shape, offset=self.offset + start * self.strides[axis])

    def broadcast(self, shape: Sequence[int]) -> StridedLayout:
        wanted = shape[len(shape) - len(self.shape) :]
        own = [
            # A symbolic size that is not stretched needs no guard on whether it is 1.
            stride if (is_symbolic(size) and same(size, whole)) or size > 1 else 0
            for (size, stride), whole in zip(self._axes(), wanted, strict=True)
        ]
        return replace(self, shape=tuple(shape), strides=(*[0] * (len(shape) - len(own)), *own))

    def reshaped(self, shape: Sequence[int]) -> StridedLayout | None:
        """The layout of the same memory in a new shape, or None if that would need a copy."""
        if not self.size:
            return StridedLayout.dense(shape, self.dtype)
        dimensions = self.coalesced(range(len(self.shape)))
        strides, (left, stride) = [], (1, 1)
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, stride = dimensions.pop()
            if not same(left % size, 0):
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return replace(self, shape=tuple(shape), strides=tuple(reversed(strides)))

    def read(self, data: NDArray[np.uint8]) -> NDArray[Any]:
        """A numpy view of the tensor in `data`, the bytes of its buffer."""
        size = self.dtype.itemsize
        if not self.size:
            return np.empty(self.shape, self.dtype)
        strides = [stride * size for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, data, self.offset * size, strides)

    def _axes(self) -> list[Dimension]:
        return list(zip(self.shape, self.strides, strict=True))


def innermost(axis: int, rank: int) -> tuple[int, ...]:
    """The order of axes that moves `axis` last and keeps the rest, such as channels-last."""
    return (*(other for other in range(rank) if other != axis), axis)
