"""Layers that move blocks of elements between the spatial, channel and batch axes.

Each can be decomposed into reshapes, transposes, pads and slices, so no backend has to implement
it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Self

from ..tensor import Tensor, TensorInfo
from .base import (
    Layout,
    Movement,
    Padding,
    channel_axis,
    join_shape,
    require,
    require_alike,
    split_shape,
)

if TYPE_CHECKING:
    from ..builder.network import Network

DepthOrder = Literal["blocks_first", "channels_first"]
"""The order of a block's values along the channel axis, as in ONNX's DepthToSpace modes.

"blocks_first" (DCR) is [block row, block column, channel], and "channels_first" (CRD) is [channel,
block row, block column].
"""


@dataclass(frozen=True)
class _Depth(Movement):
    """The attributes and the decomposition that DepthToSpace and SpaceToDepth share."""

    block: int
    order: DepthOrder = "blocks_first"
    layout: Layout = "channels_first"

    def _sizes(self, x: TensorInfo) -> tuple[int, int, int, int]:
        require_alike(x)
        require(x.rank == 4, f"expected two spatial axes, not {x}")
        require(self.block > 0, f"block must be positive, not {self.block}")
        batch, channels, (height, width) = split_shape(x.shape, self.layout)
        return batch, channels, height, width

    def _regroup(self, net: Network, x: Tensor, shallow: TensorInfo, to_space: bool) -> Tensor:
        batch, channels, height, width = self._sizes(shallow)
        block = self.block
        sizes = {"n": batch, "c": channels, "h": height // block, "w": width // block}
        depth = "yxc" if self.order == "blocks_first" else "cyx"
        first = self.layout == "channels_first"
        deep, wide = (f"n{depth}hw", "nchywx") if first else (f"nhw{depth}", "nhywxc")
        source, target = (deep, wide) if to_space else (wide, deep)
        parts = net.reshape(x, [sizes.get(letter, block) for letter in source])
        moved = net.transpose(parts, [source.index(letter) for letter in target])
        return net.reshape(moved, self.infer([x.info])[0].shape)


@dataclass(frozen=True)
class DepthToSpace(_Depth):
    """Move values from the channel axis into `block` x `block` squares of pixels.

    Height and width grow by the factor `block`, and the channels shrink by `block ** 2`.
    """

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        batch, channels, height, width = self._sizes(inputs[0])
        area = self.block**2
        require(channels % area == 0, f"{channels} channels do not fill blocks of {area}")
        spatial = (height * self.block, width * self.block)
        return [inputs[0].with_shape(join_shape(batch, channels // area, spatial, self.layout))]

    def decompose(self, net: Network, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        return [self._regroup(net, inputs[0], self.infer([inputs[0].info])[0], to_space=True)]


@dataclass(frozen=True)
class SpaceToDepth(_Depth):
    """Move each `block` x `block` square of pixels into the channels: DepthToSpace's inverse."""

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        batch, channels, height, width = self._sizes(inputs[0])
        block = self.block
        require(not height % block + width % block, f"{block} does not divide {height} x {width}")
        shape = join_shape(
            batch, channels * block**2, (height // block, width // block), self.layout
        )
        return [inputs[0].with_shape(shape)]

    def decompose(self, net: Network, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        return [self._regroup(net, inputs[0], inputs[0].info, to_space=False)]


@dataclass(frozen=True)
class _Batch(Movement):
    """The attributes and the checks that SpaceToBatch and BatchToSpace share."""

    blocks: tuple[int, ...]
    margins: Padding = ()
    layout: Layout = "channels_first"

    def resolve(self, inputs: Sequence[TensorInfo]) -> Self:
        require_alike(*inputs)
        count = len(split_shape(inputs[0].shape, self.layout)[2])
        margins = self.margins or ((0, 0),) * count
        require(
            len(self.blocks) == len(margins) == count
            and min(self.blocks) > 0
            and min(map(min, margins)) >= 0,
            f"expected a positive block and two margins for each of {count} spatial axes",
        )
        return self.changed(margins=margins)

    def _order(self) -> list[int]:
        """Return the permutation that moves the block axes in front of the batch.

        It takes [batch, size, block, size, block, channels] to [*blocks, batch, *sizes, channels].
        """
        end = 2 * len(self.blocks) + 1
        return [*range(2, end, 2), 0, *range(1, end, 2), end]


@dataclass(frozen=True)
class SpaceToBatch(_Batch):
    """Pad the spatial axes with zeros by `margins`, then move blocks of them into the batch.

    Each spatial axis shrinks by its factor in `blocks`, and each position within a block becomes a
    batch of its own.
    """

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        batch, channels, spatial = split_shape(inputs[0].shape, self.layout)
        padded = [size + sum(margin) for size, margin in zip(spatial, self.margins, strict=True)]
        sizes, rests = zip(*map(divmod, padded, self.blocks), strict=True)
        require(not any(rests), f"blocks {self.blocks} do not divide the padded sizes {padded}")
        shape = join_shape(batch * math.prod(self.blocks), channels, sizes, self.layout)
        return [inputs[0].with_shape(shape)]

    def decompose(self, net: Network, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        (x,) = inputs
        batch, channels, sizes = split_shape(self.infer([x.info])[0].shape, self.layout)
        axis = channel_axis(self.layout, x.rank)
        padded = net.pad(net.move_axis(x, axis, -1), ((0, 0), *self.margins, (0, 0)))
        pairs = [n for pair in zip(sizes, self.blocks, strict=True) for n in pair]
        moved = net.transpose(net.reshape(padded, (x.shape[0], *pairs, channels)), self._order())
        return [net.move_axis(net.reshape(moved, (batch, *sizes, channels)), -1, axis)]


@dataclass(frozen=True)
class BatchToSpace(_Batch):
    """Move blocks from the batch axis back into the spatial axes: SpaceToBatch's inverse.

    Each spatial axis grows by its factor in `blocks`, and `margins` are then cropped from it.
    """

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        batch, channels, spatial = split_shape(inputs[0].shape, self.layout)
        count = math.prod(self.blocks)
        require(batch % count == 0, f"a batch of {batch} does not fill blocks of {count}")
        sizes = [n * b - sum(m) for n, b, m in zip(spatial, self.blocks, self.margins, strict=True)]
        return [inputs[0].with_shape(join_shape(batch // count, channels, sizes, self.layout))]

    def decompose(self, net: Network, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        (x,) = inputs
        batch, channels, spatial = split_shape(x.shape, self.layout)
        batch //= math.prod(self.blocks)
        axis = channel_axis(self.layout, x.rank)
        parts = net.reshape(net.move_axis(x, axis, -1), (*self.blocks, batch, *spatial, channels))
        full = [size * block for size, block in zip(spatial, self.blocks, strict=True)]
        whole = net.reshape(net.permute(parts, self._order()), (batch, *full, channels))
        crops = [slice(a, size - b) for size, (a, b) in zip(full, self.margins, strict=True)]
        return [net.move_axis(net.slice(whole, (slice(None), *crops)), -1, axis)]


@dataclass(frozen=True)
class ChannelShuffle(Movement):
    """Interleave groups of channels: reshape `axis` to [groups, rest], transpose, and flatten."""

    groups: int
    axis: int = 1

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        require_alike(*inputs)
        size = inputs[0].shape[self.axis]
        require(self.groups > 0 and size % self.groups == 0, f"{size} is not {self.groups} groups")
        return inputs

    def decompose(self, net: Network, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        (x,) = inputs
        before, size, after = x.shape[: self.axis], x.shape[self.axis], x.shape[self.axis + 1 :]
        parts = net.reshape(x, (*before, self.groups, size // self.groups, *after))
        return [net.reshape(net.move_axis(parts, self.axis, self.axis + 1), x.shape)]
