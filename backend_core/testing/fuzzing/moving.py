"""Fuzzer steps that add a random data movement. Each takes a tensor, and returns the result."""

from typing import get_args

from ...graph.layers.base import channel_axis, split_shape
from ...graph.layers.blocks import DepthOrder
from ...graph.layers.indexing import ScatterReduction
from ...graph.layers.movement import PadMode
from ...graph.tensor import Tensor
from .growth import Growth
from .operands import axis_of, like, reshaped, spatial, type_of
from .perturbation import Unfit


def reshape(net: Growth, x: Tensor) -> Tensor:
    if net.one_in(3):
        at = net.below(x.rank + 1)
        return net.reshape(x, (*x.shape[:at], 1, *x.shape[at:]))
    return reshaped(net, x, net.pick((4, 2, 3, 1, 5)))


def transpose(net: Growth, x: Tensor) -> Tensor:
    if x.rank > 2 and net.one_in(2):
        return net.move_axis(x, *net.pick(((1, -1), (-1, 1), (-1, -2))))
    return net.transpose(x, net.order(x.rank))


def take_slice(net: Growth, x: Tensor) -> Tensor:
    def cut(size: int) -> slice:
        ends = net.below(size // 2 + 1), size - net.below(size // 2 + 1)
        return slice(*ends, net.pick((1, 1, 2))) if net.below(4) else slice(None, None, -1)

    return net.slice(x, tuple(cut(n) if net.one_in(2) else slice(None) for n in x.shape))


def pad(net: Growth, x: Tensor) -> Tensor:
    if x.rank > 2 and not net.one_in(3):
        x, layout = spatial(net, x)
        kept = (0, channel_axis(layout, x.rank))
        pairs = [(0, 0) if a in kept else (net.below(3), net.below(3)) for a in range(x.rank)]
        return net.pad(x, pairs, value=net.pick((0, 0, 1)))
    pairs = [(net.below(3), net.below(4)) if net.one_in(2) else (0, 0) for _ in x.shape]
    return net.pad(x, pairs, net.pick(get_args(PadMode)), net.pick((0, 1)))


def repeat(net: Growth, x: Tensor) -> Tensor:
    if x.rank <= 4 and net.one_in(2):
        return net.tile(x, [net.pick((1, 1, 2, 3)) for _ in x.shape])
    return net.broadcast_to(x, [1 + net.below(3) if n == 1 else n for n in (1, *x.shape)])


def concat(net: Growth, x: Tensor) -> Tensor:
    axis = axis_of(net, x) % x.rank

    def beside(shape: tuple[int, ...]) -> tuple[int, ...]:
        return len(shape), *shape[:axis], *shape[axis + 1 :]

    others = [
        t for t in net.values if type_of(t) == type_of(x) and beside(t.shape) == beside(x.shape)
    ]
    if net.one_in(3):
        others.append(like(net, x, (*x.shape[:axis], net.below(4), *x.shape[axis + 1 :])))
    parts = [x, *(net.pick(others) for _ in range(1 + net.below(3)))]
    if net.one_in(6):
        return net.stack([part for part in parts if part.shape == x.shape], axis)
    return net.concat([parts[index] for index in net.order(len(parts))], axis)


def split(net: Growth, x: Tensor) -> Tensor:
    axis = axis_of(net, x)
    sizes = [x.shape[axis]]
    for _ in range(1 + net.below(2)):
        taken = min(1 + net.below(max(sizes[0] - 1, 1)), sizes[0])
        sizes[:1] = sizes[0] - taken, taken
    return net.split(x, sizes, axis)[-1]


def depth_blocks(net: Growth, x: Tensor) -> Tensor:
    x, layout = spatial(net, x, (4,))
    axis, block, order = channel_axis(layout, 4), net.pick((2, 3)), net.pick(get_args(DepthOrder))
    kind = net.below(3)
    if kind == 0:
        return net.channel_shuffle(_multiple(net, x, {axis: block}), block, axis)
    if kind == 1:
        return net.depth_to_space(_multiple(net, x, {axis: block**2}), block, order, layout)
    sides = {side: block for side in (1, 2, 3) if side != axis}
    return net.space_to_depth(_multiple(net, x, sides), block, order, layout)


def batch_blocks(net: Growth, x: Tensor) -> Tensor:
    """Add SpaceToBatch, usually followed by BatchToSpace, at times with a convolution between.

    That is how TensorFlow writes a dilated convolution.
    """
    x, layout = spatial(net, x, (4, 3))
    _, channels, sizes = split_shape(x.shape, layout)
    blocks = [net.pick((2, 1, 3)) for _ in sizes]
    margins = [(b, b + -n % b) for n, b in zip(sizes, blocks, strict=True)]
    y = net.space_to_batch(x, blocks, margins, layout)
    if net.one_in(4):
        return y
    if net.one_in(2):
        y = net.convolution(
            y, net.weights(y, (3, channels, *[3] * len(sizes)), 9 * channels), layout=layout
        )
    return net.batch_to_space(y, blocks, [(net.below(2), net.below(b)) for b in blocks], layout)


def gather(net: Growth, x: Tensor) -> Tensor:
    axis, kind = axis_of(net, x) % x.rank, net.below(3)
    if kind == 0:
        shared = net.below(axis + 1) if net.one_in(3) else 0
        shape = (*x.shape[:shared], *(1 + net.below(5) for _ in range(net.below(3))))
        return net.gather(x, _indices(net, shape, x.shape[axis]), axis, shared)
    if kind == 1:
        return net.gather_nd(x, _coordinates(net, x, axis + 1))
    return net.gather_elements(x, _elements(net, x, axis), axis)


def scatter(net: Growth, x: Tensor) -> Tensor:
    axis, reduction = axis_of(net, x) % x.rank, net.pick(get_args(ScatterReduction))
    if net.one_in(2):
        indices = _coordinates(net, x, axis + 1)
        updates = like(net, x, indices.shape[:-1] + x.shape[axis + 1 :])
        return net.scatter_nd(x, indices, updates, reduction)
    indices = _elements(net, x, axis)
    return net.scatter_elements(x, indices, like(net, x, indices.shape), axis, reduction)


def _multiple(net: Growth, x: Tensor, factors: dict[int, int]) -> Tensor:
    """Return `x` padded so that each axis in `factors` is a multiple of its factor."""
    pairs = [(0, -size % factors.get(axis, 1)) for axis, size in enumerate(x.shape)]
    return net.pad(x, pairs, "edge") if any(map(any, pairs)) else x


def _indices(net: Growth, shape: tuple[int, ...], *sizes: int) -> Tensor:
    if 0 in sizes:
        raise Unfit
    limits = sizes if len(sizes) > 1 else sizes[0]
    return net.indices(shape, limits, net.pick(("int32", "int64")), net.one_in(2))


def _coordinates(net: Growth, x: Tensor, depth: int) -> Tensor:
    return _indices(net, (1 + net.below(6), depth), *x.shape[:depth])


def _elements(net: Growth, x: Tensor, axis: int) -> Tensor:
    shape = (*x.shape[:axis], 1 + net.below(6), *x.shape[axis + 1 :])
    return _indices(net, shape, x.shape[axis])
