"""Conformance cases for data movement: reshapes, transposes, slices, pads, joins and the like."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ... import layers
from ...graph.builder.network import Network
from ...graph.tensor import Shape, Tensor
from .builder import CaseBuilder
from .case import ANY, WIDTHS, Case, each
from .linear import LAST

_SHAPE = (2, 3, 5, 7)
_RANK_8 = (2, 1, 3, 2, 1, 2, 3, 2)


def cases() -> Iterator[Case]:
    yield from _rearrangements()
    yield from _pads()
    yield from _joins()
    yield from _blocks()


def _rearrangements() -> Iterator[Case]:
    case = _cases_of(layers.Reshape, Network.reshape)
    yield from case("merge", WIDTHS, _SHAPE, (6, -1))
    yield from case("to_scalar", "float32", (1, 1), ())
    yield from case("empty", "float32", (2, 0, 3), (0, 6))

    case = _cases_of(layers.Transpose, Network.transpose)
    yield from case("to_last", f"{ANY} float32*", _SHAPE, (0, 2, 3, 1))
    yield from case("to_first", "float32", _SHAPE, (0, 3, 1, 2))
    yield from case("keeps_last", "float32", _SHAPE, (2, 0, 1, 3))
    yield from case("rank_8", "float32", _RANK_8, (7, 2, 0, 5, 1, 6, 3, 4))
    yield from case("scalar", "float32", (), ())
    yield from case("tiles", "float32 quint8", (3, 131, 77), (0, 2, 1))
    yield from _cases_of(layers.Transpose, Network.permute)(
        "permute", "float32", _SHAPE, (1, 2, 3, 0)
    )

    case = _cases_of(layers.Slice, Network.slice)
    yield from case("strided", f"{ANY} float32*", _SHAPE, np.s_[:, 1:, ::2, 5:0:-2])
    yield from case("box", "float32", _SHAPE, np.s_[1:, :2, 1:4, 2:5])
    yield from case("contiguous", "float32 quint8", (5, 7), np.s_[1:4])
    yield from case("masks", "float32", _SHAPE, np.s_[-1, ..., None, 1::3])
    yield from case("to_scalar", "int32", (4,), -1)
    yield from case("rank_8", "float32", _RANK_8, np.s_[::-1, :, 1:, :, :, 1:, ::-2])
    yield from case("empty", "float32", _SHAPE, np.s_[:, 2:1])
    yield from _cases_of(layers.Slice, Network.reverse)("reverse", "float32 qint8", _SHAPE, (1, 3))

    case = _cases_of(layers.BroadcastTo, Network.broadcast_to)
    yield from case("inner_axes", WIDTHS, (3, 1, 7), _SHAPE)
    yield from case("scalar", "float32", (), (3, 5))
    case = _cases_of(layers.BroadcastTo, Network.tile)
    yield from case("tile", "float32 qint8 int64", (2, 3, 5), (2, 1, 3))
    yield from case("tile_rank_5", "float32", (2, 3, 2, 2, 3), (2, 2, 3, 2, 2))
    yield from each(layers.BroadcastTo, "fill_and_rank", "float32 int32", _fill_and_rank)


def _pads() -> Iterator[Case]:
    case = _cases_of(layers.Pad, Network.pad)
    amounts = ((0, 0), (1, 0), (2, 3), (0, 4))
    yield from case("constant", f"{ANY} float32* qint8*", _SHAPE, amounts, "constant", 1)
    yield from case("zeros", "float32 quint8", _SHAPE, ((1, 1), (0, 2), (0, 0), (3, 0)))
    yield from case("minus_infinity", "float32", (3, 4), ((1, 1), (2, 0)), "constant", -np.inf)
    yield from case("reflect", "float32* qint8", _SHAPE, amounts, "reflect")
    yield from case("symmetric", "float32", _SHAPE, amounts, "symmetric")
    yield from case("edge", "float32", _SHAPE, amounts, "edge")
    yield from case("wrap", "float32", _SHAPE, amounts, "wrap")
    for mode in ("reflect", "symmetric", "wrap"):
        yield from case(f"{mode}_past_size", "float32", (1, 3), ((2, 1), (7, 8)), mode)
    yield from case("of_empty", "float32", (2, 0), ((0, 1), (2, 1)), "constant", 2.5)


def _joins() -> Iterator[Case]:
    case = functools.partial(each, layers.Concat)
    yield from case("channels", f"{ANY} float32*", _concat, 1, (3, 1, 6))
    yield from case("first_axis", "float32", _concat, 0, (1, 2))
    yield from case("last_axis", "float32", _concat, -1, (4, 3))
    yield from case("one_input", "float32", _concat, 2, (5,))
    yield from case("many_inputs", "float32", _concat, 1, (1, 2, 3) * 47, shape=(2, 0, 3))
    yield from case("empty_input", "float32", _concat, 1, (2, 0, 3))
    yield from case("other_scales", "quint8* qint8 qint16", _concat_across_scales)
    yield from case("repeated_and_constant", "float32", _concat_of_mixed_sources)
    yield from case("stack", "float32 qint8 int64", _stack, 1)
    yield from case("stack_last", "float32", _stack, -1)
    yield from case("stack_scalars", "int32", _stack, 0, ())

    split = _cases_of(layers.Split, Network.split)
    yield from split("uneven", WIDTHS, _SHAPE, (1, 4, 2), -1)
    yield from split("channels", "float32", _SHAPE, 3, 1)
    yield from split("first_axis", "float32", _SHAPE, 2, 0)
    yield from split("empty_part", "float32", _SHAPE, (2, 0, 3), 2)


def _blocks() -> Iterator[Case]:
    for layer, method, first, last in (
        (layers.DepthToSpace, Network.depth_to_space, (2, 18, 3, 4), (2, 3, 4, 18)),
        (layers.SpaceToDepth, Network.space_to_depth, (2, 2, 6, 9), (2, 6, 9, 2)),
    ):
        case = _cases_of(layer, method)
        yield from case("blocks_first", WIDTHS, first, 3)
        yield from case("channels_first", "float32", first, 3, "channels_first")
        yield from case("blocks_first_last", "float32", last, 3, "blocks_first", LAST)
        yield from case("channels_first_last", "float32", last, 3, "channels_first", LAST)

    case = _cases_of(layers.SpaceToBatch, Network.space_to_batch)
    yield from case("padded", WIDTHS, _SHAPE, (2, 3), ((1, 0), (0, 2)))
    yield from case("padded_last", "float32", _SHAPE, (2, 3), ((1, 2), (1, 0)), LAST)
    yield from case("1d", "float32", (2, 3, 8), (4,))
    case = _cases_of(layers.BatchToSpace, Network.batch_to_space)
    yield from case("cropped", WIDTHS, (12, 3, 3, 2), (2, 3), ((1, 0), (0, 2)))
    yield from case("cropped_last", "float32", (6, 3, 2, 5), (2, 3), ((0, 1), (1, 1)), LAST)
    yield from case("1d", "float32", (8, 3, 2), (4,))
    case = _cases_of(layers.ChannelShuffle, Network.channel_shuffle)
    yield from case("channels_first", WIDTHS, (2, 12, 3, 5), 3)
    yield from case("channels_last", "float32", (2, 3, 5, 10), 2, -1)


def _cases_of(
    layer: type[layers.Descriptor], method: Callable[..., Tensor | Sequence[Tensor]]
) -> Callable[..., Iterator[Case]]:
    """Return a function that yields cases of `layer`, each calling `method` on one random input."""

    def recipe(net: CaseBuilder, shape: Shape, *attributes: Any) -> Tensor | Sequence[Tensor]:
        return method(net, _any_data(net, shape), *attributes)

    return lambda variant, types, *arguments: each(layer, variant, types, recipe, *arguments)


def _any_data(net: CaseBuilder, shape: Shape) -> Tensor:
    """Add a random input. int32 and int64 use all their bits, to expose a copy made as floats."""
    if net.type in ("int32", "int64"):
        return net.data(shape, (np.iinfo(net.type).min, np.iinfo(net.type).max))
    return net.data(shape)


def _fill_and_rank(net: CaseBuilder) -> list[Tensor]:
    x = net.data((3, 5))
    filled = net.fill((2, 5), 7, net.type)
    return [filled, net.concat([filled, x], 0), net.rank(x)]


def _concat(net: CaseBuilder, axis: int, sizes: Shape, shape: Shape = _SHAPE) -> Tensor:
    before, after = shape[:axis], shape[axis:][1:]
    return net.concat([_any_data(net, (*before, size, *after)) for size in sizes], axis)


def _concat_across_scales(net: CaseBuilder) -> Tensor:
    parts = [net.data(_SHAPE, span) for span in ((-2, 3), (0, 1), (-4, 4))]
    return net.concat(parts, 1, **net.within(-4, 4))


def _concat_of_mixed_sources(net: CaseBuilder) -> Tensor:
    x = net.data(_SHAPE)
    return net.concat([x, net.data(_SHAPE, constant=True), x], 1)


def _stack(net: CaseBuilder, axis: int, shape: Shape = (2, 3, 5)) -> Tensor:
    return net.stack([net.data(shape) for _ in range(3)], axis)
