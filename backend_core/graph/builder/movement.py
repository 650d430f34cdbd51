"""The builder's methods that move data."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Sequence
from types import EllipsisType
from typing import Unpack

import numpy as np
from numpy.typing import DTypeLike

from ...errors import ModelError
from ...sizes import Size, same
from ..layers.base import Layout, checked_axes, checked_axis, require
from ..layers.blocks import (
    BatchToSpace,
    ChannelShuffle,
    DepthOrder,
    DepthToSpace,
    SpaceToBatch,
    SpaceToDepth,
)
from ..layers.indexing import (
    Gather,
    GatherElements,
    GatherNd,
    ScatterElements,
    ScatterNd,
    ScatterReduction,
)
from ..layers.movement import BroadcastTo, Concat, Pad, PadMode, Reshape, Slice, Split, Transpose
from ..tensor import Shape, Tensor
from .assembly import Assembly, LayerOptions

Index = int | slice | EllipsisType | None
Pairs = Sequence[tuple[int, int]]


class Shaping(Assembly):
    """The methods of `Network` that reshape, cut, join and index tensors."""

    def reshape(self, x: Tensor, shape: Sequence[int], **options: Unpack[LayerOptions]) -> Tensor:
        """Give `x` another shape with the same elements. One size may be -1, and is inferred."""
        return self.apply(Reshape(tuple(shape)), x, **options)

    def transpose(
        self, x: Tensor, permutation: Sequence[int] | None = None, **options: Unpack[LayerOptions]
    ) -> Tensor:
        """Reorder axes as numpy does: output axis i is `permutation[i]`. The default reverses."""
        order = range(x.rank)[::-1] if permutation is None else permutation
        return self.apply(Transpose(tuple(order)), x, **options)

    def permute(
        self, x: Tensor, destinations: Sequence[int], **options: Unpack[LayerOptions]
    ) -> Tensor:
        """Transpose `x` so that input axis i becomes output axis `destinations[i]`.

        This is the inverse of the permutation that `transpose` takes.
        """
        with self._adding(Transpose, options):
            fits = sorted(destinations) == list(range(x.rank))
            require(fits, f"{list(destinations)} is not a permutation of {x.rank} axes")
        return self.transpose(x, np.argsort(destinations).tolist(), **options)

    def move_axis(
        self, x: Tensor, source: int, destination: int, **options: Unpack[LayerOptions]
    ) -> Tensor:
        """Move an axis of `x`, as `numpy.moveaxis`. Returns `x` itself if nothing moves."""
        order = list(range(x.rank))
        with self._adding(Transpose, options):
            order.insert(checked_axis(destination, x.rank), order.pop(checked_axis(source, x.rank)))
        return x if order == sorted(order) else self.transpose(x, order, **options)

    def slice(
        self, x: Tensor, index: Index | tuple[Index, ...], **options: Unpack[LayerOptions]
    ) -> Tensor:
        """`x[index]` by numpy's basic indexing, such as `np.s_[..., ::-1, None, 0]`."""
        with self._adding(Slice, options):
            descriptor, shape = _sliced(x.shape, index if isinstance(index, tuple) else (index,))
        part = self.apply(descriptor, x, **options)
        return part if same(part.shape, shape) else self.reshape(part, shape)

    def slice_axis(
        self,
        x: Tensor,
        axis: int,
        start: int | None,
        stop: int | None,
        step: int = 1,
        **options: Unpack[LayerOptions],
    ) -> Tensor:
        """Slice `x` by Python's `start:stop:step` along `axis`, keeping the other axes whole."""
        with self._adding(Slice, options):
            before = (builtins.slice(None),) * checked_axis(axis, x.rank)
        return self.slice(x, (*before, builtins.slice(start, stop, step)), **options)

    def reverse(self, x: Tensor, axes: Sequence[int], **options: Unpack[LayerOptions]) -> Tensor:
        with self._adding(Slice, options):
            flipped = checked_axes(axes, x.rank)
        steps = (-1 if axis in flipped else 1 for axis in range(x.rank))
        return self.slice(x, tuple(builtins.slice(None, None, step) for step in steps), **options)

    def broadcast_to(
        self, x: Tensor, shape: Sequence[int], **options: Unpack[LayerOptions]
    ) -> Tensor:
        return self.apply(BroadcastTo(tuple(shape)), x, **options)

    def fill(
        self,
        shape: Sequence[int],
        value: float,
        dtype: DTypeLike = np.float32,
        **options: Unpack[LayerOptions],
    ) -> Tensor:
        return self.broadcast_to(self.constant(value, dtype), shape, **options)

    def rank(self, x: Tensor) -> Tensor:
        """Return the number of axes of `x` as a scalar int32 constant."""
        return self.constant(x.rank, np.int32)

    def tile(self, x: Tensor, repeats: Sequence[int], **options: Unpack[LayerOptions]) -> Tensor:
        """Repeat the whole tensor `repeats[i]` times along each axis i, as `numpy.tile`."""
        with self._adding(BroadcastTo, options):
            require(len(repeats) == x.rank, f"expected {x.rank} repeats, not {list(repeats)}")
        pairs = list(zip(repeats, x.shape, strict=True))
        spaced = self.reshape(x, [n for size in x.shape for n in (1, size)])
        repeated = self.broadcast_to(spaced, [n for pair in pairs for n in pair], **options)
        return self.reshape(repeated, [count * size for count, size in pairs])

    def pad(
        self,
        x: Tensor,
        padding: Pairs,
        mode: PadMode = "constant",
        value: float = 0,
        **options: Unpack[LayerOptions],
    ) -> Tensor:
        return self.apply(Pad(tuple(padding), mode, value), x, **options)

    def concat(self, parts: Sequence[Tensor], axis: int, **options: Unpack[LayerOptions]) -> Tensor:
        return self.apply(Concat(axis), *parts, **options)

    def stack(
        self, parts: Sequence[Tensor], axis: int = 0, **options: Unpack[LayerOptions]
    ) -> Tensor:
        """Join tensors of one shape along a new axis."""
        with self._adding(Concat, options):
            shapes = [part.shape for part in parts]
            if not shapes or any(shape != shapes[0] for shape in shapes):
                raise ModelError(f"cannot stack the shapes {sorted(set(shapes))}")
            shape = list(shapes[0])
            shape.insert(checked_axis(axis, len(shape) + 1), 1)
        return self.concat([self.reshape(part, shape) for part in parts], axis, **options)

    def split(
        self, x: Tensor, sizes: int | Sequence[int], axis: int, **options: Unpack[LayerOptions]
    ) -> tuple[Tensor, ...]:
        """Cut `x` along `axis` into parts of the given `sizes`, or into that many equal parts."""
        if isinstance(sizes, int | np.integer):
            with self._adding(Split, options):
                require(sizes > 0, f"cannot split into {sizes} parts")
                sizes = [x.shape[checked_axis(axis, x.rank)] // sizes] * sizes
        return self.layer(Split(axis, tuple(sizes)), x, **options)

    def gather(
        self,
        data: Tensor,
        indices: Tensor,
        axis: int = 0,
        batch_dims: int = 0,
        **options: Unpack[LayerOptions],
    ) -> Tensor:
        return self.apply(Gather(axis, batch_dims), data, indices, **options)

    def gather_nd(
        self, data: Tensor, indices: Tensor, batch_dims: int = 0, **options: Unpack[LayerOptions]
    ) -> Tensor:
        return self.apply(GatherNd(batch_dims), data, indices, **options)

    def gather_elements(
        self, data: Tensor, indices: Tensor, axis: int = 0, **options: Unpack[LayerOptions]
    ) -> Tensor:
        return self.apply(GatherElements(axis), data, indices, **options)

    def scatter_nd(
        self,
        data: Tensor,
        indices: Tensor,
        updates: Tensor,
        reduction: ScatterReduction = "none",
        **options: Unpack[LayerOptions],
    ) -> Tensor:
        return self.apply(ScatterNd(reduction), data, indices, updates, **options)

    def scatter_elements(
        self,
        data: Tensor,
        indices: Tensor,
        updates: Tensor,
        axis: int = 0,
        reduction: ScatterReduction = "none",
        **options: Unpack[LayerOptions],
    ) -> Tensor:
        return self.apply(ScatterElements(axis, reduction), data, indices, updates, **options)

    def depth_to_space(
        self,
        x: Tensor,
        block: int,
        order: DepthOrder = "blocks_first",
        layout: Layout = "channels_first",
        **options: Unpack[LayerOptions],
    ) -> Tensor:
        return self.apply(DepthToSpace(block, order, layout), x, **options)

    def space_to_depth(
        self,
        x: Tensor,
        block: int,
        order: DepthOrder = "blocks_first",
        layout: Layout = "channels_first",
        **options: Unpack[LayerOptions],
    ) -> Tensor:
        return self.apply(SpaceToDepth(block, order, layout), x, **options)

    def space_to_batch(
        self,
        x: Tensor,
        blocks: Sequence[int],
        padding: Pairs = (),
        layout: Layout = "channels_first",
        **options: Unpack[LayerOptions],
    ) -> Tensor:
        return self.apply(SpaceToBatch(tuple(blocks), tuple(padding), layout), x, **options)

    def batch_to_space(
        self,
        x: Tensor,
        blocks: Sequence[int],
        crops: Pairs = (),
        layout: Layout = "channels_first",
        **options: Unpack[LayerOptions],
    ) -> Tensor:
        return self.apply(BatchToSpace(tuple(blocks), tuple(crops), layout), x, **options)

    def channel_shuffle(
        self, x: Tensor, groups: int, axis: int = 1, **options: Unpack[LayerOptions]
    ) -> Tensor:
        return self.apply(ChannelShuffle(groups, axis), x, **options)


def _sliced(shape: Shape, index: tuple[Index, ...]) -> tuple[Slice, Shape]:
    """Convert a numpy basic index on `shape` to a Slice descriptor and the result's shape.

    The Slice keeps the rank. The returned shape lacks the axes that an integer indexes, and has a
    new one for each None.
    """
    spare = len(shape) - sum(item is not None and item is not ... for item in index)
    basic = all(isinstance(item, Index | np.integer | Size) for item in index)
    fits = basic and spare >= 0 and index.count(...) <= 1
    require(fits, f"{index} cannot index the shape {list(shape)}")
    at = index.index(...) if ... in index else len(index)
    sizes = iter(shape)
    ranges, result = [], []
    for item in (*index[:at], *[slice(None)] * spare, *index[at + 1 :]):
        if item is None:
            result.append(1)
        elif isinstance(item, slice):
            require(item.step != 0, "a slice's step cannot be 0")
            ranges.append(_taken(next(sizes), item))
            result.append(ranges[-1][2])
        else:
            assert item is not ...
            size, place = next(sizes), _integer(item)
            if not -size <= place < size:
                raise ModelError(f"index {place} is out of range for size {size}")
            ranges.append((place + size if place < 0 else place, 1, 1))
    starts = tuple(start if count else 0 for start, _, count in ranges)
    steps = tuple(step if step == 1 or count > 1 else 1 for _, step, count in ranges)
    return Slice(starts, steps, tuple(count for _, _, count in ranges)), tuple(result)


def _taken(size: int, part: slice) -> tuple[int, int, int]:
    """Return the start, step and length of `range(size)[part]`, keeping `size` symbolic."""
    step = 1 if part.step is None else operator.index(part.step)
    first, last = (0, size) if step > 0 else (size - 1, -1)
    low, high = (first, last) if step > 0 else (last, first)

    def place(index: int | None, default: int) -> int:
        if index is None:
            return default
        index = _integer(index)
        if index < 0:
            return index + size if index + size >= low else low
        return index if index <= high else high

    start, stop = place(part.start, first), place(part.stop, last)
    count = -((start - stop) // step)
    return start, step, count if count > 0 else 0


def _integer(index: int) -> int:
    return index if isinstance(index, Size) else operator.index(index)
