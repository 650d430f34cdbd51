"""Reads ONNX's operators that query shapes, or reshape, slice, join and pad tensors."""

import math
from typing import Literal

import numpy as np

from ....frontend.imported import Node
from ....graph.adapting import reshaped
from ....graph.builder.network import Network
from ....graph.layers.base import broadcast, checked_axes, checked_axis, require
from ....graph.layers.blocks import DepthOrder
from ....graph.tensor import Tensor
from ....sizes import maximum, minimum, same
from ..table import Ints, reads
from .common import integers, known_number, present, scalar

_ORDERS: dict[str, DepthOrder] = {"DCR": "blocks_first", "CRD": "channels_first"}


@reads("Identity", containers=True)
def identity(net: Network, node: Node) -> Tensor:
    return node.input(0)


@reads("Shape")
def shape(net: Network, node: Node, *, start: int = 0, end: int | None = None) -> Tensor:
    return net.constant(node.input(0).shape[start:end], np.int64)


@reads("Size")
def size(net: Network, node: Node) -> Tensor:
    return net.constant(node.input(0).info.size, np.int64)


@reads("Reshape")
def reshape(net: Network, node: Node, *, allowzero: int = 0) -> Tensor:
    x, sizes = node.input(0), integers(node, 1)
    if not allowzero:
        require(0 not in sizes[x.rank :], f"{list(sizes)} copies an axis that {x.info} lacks")
        sizes = tuple(size or x.shape[axis] for axis, size in enumerate(sizes))
    return reshaped(net, x, sizes)


@reads("Flatten")
def flatten(net: Network, node: Node, *, axis: int) -> Tensor:
    x = node.input(0)
    require(-x.rank <= axis <= x.rank, f"axis {axis} is out of range for rank {x.rank}")
    return reshaped(net, x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@reads("Squeeze")
def squeeze(net: Network, node: Node, *, axes: Ints = ()) -> Tensor:
    x = node.input(0)
    chosen = {checked_axis(axis, x.rank) for axis in axes or integers(node, 1)}
    chosen = chosen or {axis for axis, size in enumerate(x.shape) if size == 1}
    require(all(x.shape[axis] == 1 for axis in chosen), f"cannot squeeze {chosen} of {x.info}")
    return reshaped(net, x, [size for axis, size in enumerate(x.shape) if axis not in chosen])


@reads("Unsqueeze")
def unsqueeze(net: Network, node: Node, *, axes: Ints = ()) -> Tensor:
    x, axes = node.input(0), axes or integers(node, 1)
    sizes = list(x.shape)
    for axis in checked_axes(axes, x.rank + len(axes)):
        sizes.insert(axis, 1)
    return reshaped(net, x, sizes)


@reads("Transpose")
def transpose(net: Network, node: Node, *, perm: Ints | None = None) -> Tensor:
    return net.transpose(node.input(0), perm)


@reads("Expand")
def expand(net: Network, node: Node) -> Tensor:
    x = node.input(0)
    sizes = broadcast(x.shape, integers(node, 1))
    return x if same(sizes, x.shape) else net.broadcast_to(x, sizes)


@reads("Tile")
def tile(net: Network, node: Node) -> Tensor:
    return net.tile(node.input(0), integers(node, 1))


@reads("Concat")
def concat(net: Network, node: Node, *, axis: int) -> Tensor:
    parts = present(node)
    # Exporters join to an empty tensor of any shape, as PyTorch allows.
    parts = [x for x in parts if x.info.size] or parts
    checked_axis(axis, parts[0].rank)
    return net.concat(parts, axis) if len(parts) > 1 else parts[0]


@reads("Split")
def split(
    net: Network, node: Node, *, axis: int, split: Ints = (), num_outputs: int | None = None
) -> tuple[Tensor, ...]:
    x, count = node.input(0), len(node.output_names)
    total = x.shape[checked_axis(axis, x.rank)]
    sizes = split or integers(node, 1)
    if not sizes and num_outputs is not None:
        require(num_outputs == count, f"num_outputs is {num_outputs}, but there are {count}")
        most = -(-total // count)
        sizes = tuple(minimum(most, maximum(total - most * part, 0)) for part in range(count))
    require(len(sizes) in (0, count), f"{len(sizes)} sizes cannot go with {count} outputs")
    return net.split(x, sizes or count, axis)


@reads("Slice")
def slice_(
    net: Network, node: Node, *, starts: Ints = (), ends: Ints = (), axes: Ints = ()
) -> Tensor:
    x = node.input(0)
    starts, ends = starts or integers(node, 1), ends or integers(node, 2)
    axes = axes or integers(node, 3) or tuple(range(len(starts)))
    steps = integers(node, 4) or (1,) * len(starts)
    checked_axes(axes, x.rank)
    require(
        len(starts) == len(ends) == len(axes) == len(steps),
        f"starts {starts}, ends {ends}, axes {axes} and steps {steps} differ in length",
    )
    index = [slice(None)] * x.rank
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        # Python would take nothing backwards from before the front; ONNX takes the first.
        index[axis] = slice(start if step > 0 else max(start, -x.shape[axis]), end, step)
    return net.slice(x, tuple(index))


@reads("Pad")
def pad(
    net: Network,
    node: Node,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"],
    pads: Ints = (),
    value: float = 0,
) -> Tensor:
    x, pads = node.input(0), pads or integers(node, 1)
    axes = integers(node, 3) if node.optional(3) else range(x.rank)
    checked_axes(axes, x.rank)
    require(len(pads) == 2 * len(axes), f"pads {pads} do not fit {len(axes)} axes")
    amounts = [(0, 0)] * x.rank
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        amounts[axis] = before, after
    padding = [(max(before, 0), max(after, 0)) for before, after in amounts]
    if mode != "constant":
        return net.pad(_cropped(net, x, amounts), padding, mode)
    given = node.optional(2)
    fill = known_number(node, 2, value) if given and given.info.size else value
    if fill is not None:
        return _cropped(net, net.pad(x, padding, value=fill), amounts)
    inside = net.pad(net.fill(x.shape, True, bool), padding)
    filled = net.select(inside, net.pad(x, padding), scalar(net, node.input(2)))
    return _cropped(net, filled, amounts)


def _cropped(net: Network, x: Tensor, amounts: list[tuple[int, int]]) -> Tensor:
    """Crop `x` by the negative entries in the padding `amounts`."""
    if all(amount >= 0 for pair in amounts for amount in pair):
        return x
    index = []
    for size, (before, after) in zip(x.shape, amounts, strict=True):
        start, stop = max(-before, 0), size + min(after, 0)
        require(start <= stop, f"padding by {before!r} and {after!r} leaves less than nothing")
        index.append(slice(start, stop))
    return net.slice(x, tuple(index))


@reads("DepthToSpace", "SpaceToDepth")
def regroup(
    net: Network, node: Node, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR"
) -> Tensor:
    method = net.depth_to_space if node.type == "DepthToSpace" else net.space_to_depth
    return method(node.input(0), blocksize, _ORDERS[mode])


@reads("CenterCropPad")
def center_crop_pad(net: Network, node: Node, *, axes: Ints = ()) -> Tensor:
    """Crop or pad `x` about its centre to the given sizes.

    ONNX's function definition is not used, as it fails for int32 sizes.
    """
    x, sizes = node.input(0), integers(node, 1)
    axes = axes or tuple(range(x.rank))
    checked_axes(axes, x.rank)
    fits = len(sizes) == len(axes) and all(size >= 0 for size in sizes)
    require(fits, f"expected a size for each of the axes {axes}, not {sizes!r}")
    padding, index = [(0, 0)] * x.rank, [slice(None)] * x.rank
    for axis, size in zip(axes, sizes, strict=True):
        added, start = maximum(size - x.shape[axis], 0), maximum(x.shape[axis] - size, 0) // 2
        padding[axis], index[axis] = (added // 2, added - added // 2), slice(start, start + size)
    return net.slice(net.pad(x, padding), tuple(index))
