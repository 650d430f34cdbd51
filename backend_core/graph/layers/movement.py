"""Layers that reshape, cut, join and pad tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Self

from ..tensor import Shape, Tensor, TensorInfo
from .base import Arithmetic, Movement, Padding, broadcast, checked_axis, require, require_alike

if TYPE_CHECKING:
    from ..builder.network import Network

PadMode = Literal["constant", "reflect", "symmetric", "edge", "wrap"]


@dataclass(frozen=True)
class Reshape(Movement):
    """Give the input another shape, with its elements in the same row-major order.

    One size may be -1, to be inferred. Backends see it filled in.
    """

    shape: tuple[int, ...]

    def resolve(self, inputs: Sequence[TensorInfo]) -> Self:
        known = -math.prod(self.shape)
        if self.shape.count(-1) != 1 or known <= 0 or inputs[0].size % known:
            return self
        missing = inputs[0].size // known
        return self.changed(shape=tuple(missing if size == -1 else size for size in self.shape))

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        (x,) = inputs
        fits = math.prod(self.shape) == x.size and all(size >= 0 for size in self.shape)
        require(fits, f"cannot reshape {list(x.shape)} to {list(self.shape)}")
        if not x.quantization or (axis := x.quantization.axis) is None:
            return [x.with_shape(self.shape)]
        place = (math.prod(x.shape[:axis]), x.shape[axis])
        kept = [a for a, n in enumerate(self.shape) if (math.prod(self.shape[:a]), n) == place]
        require(kept, f"reshaping {x} to {list(self.shape)} loses its quantized axis")
        return [TensorInfo(self.shape, x.dtype, x.quantization.along(kept[0]))]


@dataclass(frozen=True)
class Transpose(Movement):
    """Permute the axes: output axis `i` is input axis `permutation[i]`, as in numpy."""

    permutation: tuple[int, ...]

    def resolve(self, inputs: Sequence[TensorInfo]) -> Self:
        rank = inputs[0].rank
        return self.changed(permutation=tuple(checked_axis(a, rank) for a in self.permutation))

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        (x,) = inputs
        fits = sorted(self.permutation) == list(range(x.rank))
        require(fits, f"{list(self.permutation)} is not a permutation of {x.rank} axes")
        quantization = x.quantization
        if quantization and quantization.axis is not None:
            quantization = quantization.along(self.permutation.index(quantization.axis))
        return [TensorInfo((x.shape[axis] for axis in self.permutation), x.dtype, quantization)]


@dataclass(frozen=True)
class Slice(Movement):
    """A strided slice: along axis `i`, `shape[i]` elements from `starts[i]`, `steps[i]` apart.

    Every index is in range and counts from the front. Steps may be negative.
    """

    starts: tuple[int, ...]
    steps: tuple[int, ...]
    shape: tuple[int, ...]

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        (x,) = inputs
        require_alike(x)
        fits = len(self.starts) == len(self.steps) == len(self.shape) == x.rank
        require(fits, f"expected a start, a step and a size for each axis of {x}")
        for size, start, step, count in zip(
            x.shape, self.starts, self.steps, self.shape, strict=True
        ):
            require(step, "a slice's step cannot be 0")
            inside = not count or (0 <= start < size and 0 <= start + (count - 1) * step < size)
            require(
                inside, f"{count!r} elements from {start!r} by {step!r} do not fit size {size!r}"
            )
        return [x.with_shape(self.shape)]


@dataclass(frozen=True)
class BroadcastTo(Movement):
    """Repeat the input along its axes of size 1, and along new leading axes."""

    shape: tuple[int, ...]

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        (x,) = inputs
        require_alike(x)
        fits = broadcast(x.shape, self.shape) == self.shape
        require(fits, f"cannot broadcast {list(x.shape)} to {list(self.shape)}")
        return [x.with_shape(self.shape)]


@dataclass(frozen=True)
class Pad(Movement):
    """Pad each axis, in one of `numpy.pad`'s modes.

    "constant" mode pads with `value`, which is a real number even for a quantized tensor.
    """

    padding: Padding
    mode: PadMode = "constant"
    value: float = 0

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        (x,) = inputs
        require_alike(x)
        require(len(self.padding) == x.rank, f"expected padding for each axis of {x}")
        shape = []
        for size, (before, after) in zip(x.shape, self.padding, strict=True):
            require(before >= 0 and after >= 0, f"padding {self.padding} is negative")
            possible = size or self.mode == "constant" or not before + after
            require(possible, f"an empty axis cannot be padded in {self.mode} mode")
            shape.append(before + size + after)
        return [x.with_shape(shape)]


@dataclass(frozen=True)
class Concat(Arithmetic):
    """Join the inputs along `axis`. A quantized input is rescaled to the output's quantization."""

    operands = (1, None)
    axis: int

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        require_alike(*inputs)
        first = inputs[0]
        for x in inputs:
            same = _resized(x.shape, self.axis, 0) == _resized(first.shape, self.axis, 0)
            if x.rank != first.rank or not same:
                require(False, f"{first} and {x} differ outside axis {self.axis}")
        total = sum(x.shape[self.axis] for x in inputs)
        return [first.with_shape(_resized(first.shape, self.axis, total))]


@dataclass(frozen=True)
class Split(Movement):
    """Cut the input along `axis` into outputs of the given sizes."""

    axis: int
    sizes: tuple[int, ...]

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        (x,) = inputs
        require_alike(x)
        fits = self.sizes and sum(self.sizes) == x.shape[self.axis]
        require(fits, f"sizes {list(self.sizes)} do not add up to axis {self.axis} of {x}")
        return [x.with_shape(_resized(x.shape, self.axis, size)) for size in self.sizes]

    def decompose(self, net: Network, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        parts, start = [], 0
        for size in self.sizes:
            parts.append(net.slice_axis(inputs[0], self.axis, start, start + size))
            start += size
        return parts


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
