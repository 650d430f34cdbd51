"""Picks operands for the fuzzer's next layer: existing tensors, adapted to fit, or new ones."""

import math
from collections.abc import Sequence

import numpy as np

from ... import layers
from ...graph.tensor import Shape, Tensor, TensorInfo
from ..cases.builder import info_of
from .growth import MAX_ELEMENTS, Growth
from .perturbation import Unfit

FLOATS = ("float32", "float16", "bfloat16")
QUANTIZED = ("qint8", "quint8", "qint16")
REALS = FLOATS + QUANTIZED
NUMBERS = (*REALS, "int32", "int64")
TYPES = (*NUMBERS, "bool")

_SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 16, 17, 33)


def type_of(x: Tensor) -> str:
    return f"q{x.dtype}" if x.quantization else x.dtype.name


def size(net: Growth) -> int:
    return net.pick(_SIZES)


def axis_of(net: Growth, x: Tensor) -> int:
    """Pick a random axis of `x`, at times as a negative index. A scalar raises Unfit."""
    if not x.rank:
        raise Unfit
    return net.below(x.rank) - x.rank * net.below(2)


def new_shape(net: Growth) -> Shape:
    rank = net.pick((4, 4, 4, 4, 4, 3, 3, 2, 2, 5, 1, 0, 6, 8))
    shape = [size(net) if 0 < axis < 4 or rank < 3 else 1 + net.below(2) for axis in range(rank)]
    while math.prod(shape) > MAX_ELEMENTS // 4:
        shape[shape.index(max(shape))] //= 2
    if shape and net.one_in(40):
        shape[net.below(rank)] = 0
    return tuple(shape)


def recent(net: Growth) -> Tensor:
    """Pick the tensor for the fuzzer's next layer to read: usually the newest, at times any other.

    The newest makes chains of layers, and the others make branches.
    """
    known = [x for x in reversed(net.values) if not x.quantization or x.quantization.axis is None]
    made = [x for x in known if x not in net.inputs.values()] or known
    return made[0] if not net.one_in(4) else net.pick(made + known)


def converted(net: Growth, x: Tensor, type: str) -> Tensor:
    """Add layers that convert `x` to `type`, such as "float16" or "qint8", and return the result.

    Values are roughly kept, with two exceptions: conversion to bool gives `x > 0`, and plain
    integers are reduced modulo 7 before they become floats.
    """
    if type_of(x) == type:
        return x
    if type in QUANTIZED:
        x = x if x.info.is_float or x.quantization else converted(net, x, "float32")
        return net.quantize(x, type[1:], net.covering(x, type))
    if x.quantization:
        x = net.dequantize(x, type if type in FLOATS else "float32")
    if type == "bool":
        return net.compare(x, 0, "greater")
    if not x.info.is_float and type in FLOATS and x.dtype != bool:
        x = net.binary(x, 7, "remainder")
    return net.cast(x, type)


def among(net: Growth, x: Tensor, types: Sequence[str]) -> Tensor:
    """Return `x` if its type is one of `types`, or else add layers that convert it to one.

    The network's main data type, `net.type`, is chosen if it is among them.
    """
    if type_of(x) in types:
        return x
    return converted(net, x, net.type if net.type in types else net.pick(types))


def reshaped(net: Growth, x: Tensor, rank: int) -> Tensor:
    """Reshape `x` to a random shape with `rank` axes."""
    shape, rest, factor = [1] * rank, x.info.size, 2
    if rank and not rest:
        shape[net.below(rank)] = 0
    while rank and rest > 1:
        if rest % factor:
            factor += 1
        else:
            shape[-1 - net.below(rank)] *= factor
            rest //= factor
    return net.reshape(x, shape)


def spatial(
    net: Growth, x: Tensor, ranks: Sequence[int] = (4, 3, 5)
) -> tuple[Tensor, layers.Layout]:
    """Return (`x`, a layout) to use for a spatial layer such as a convolution.

    `x` is reshaped if its rank is not in `ranks`. The layout, channels first or last, is random,
    but usually that of the network's latest spatial layer.
    """
    layouts: list[layers.Layout] = ["channels_first", "channels_last"]
    used = [vars(layer.descriptor)["layout"] for layer in net if "layout" in vars(layer.descriptor)]
    layout = used[-1] if used and not net.one_in(6) else net.pick(layouts)
    return x if x.rank in ranks else reshaped(net, x, ranks[0]), layout


def fitted(net: Growth, x: Tensor, info: TensorInfo) -> Tensor:
    """Repeat or cut, reshape and convert `x` to the shape, type and quantization of `info`."""
    x = net.reshape(x, [-1])
    if x.info.size < info.size:
        x = net.pad(x, [(0, info.size - x.info.size)], "wrap")
    x = net.reshape(net.slice(x, slice(info.size)), info.shape)
    if info.quantization:
        return net.quantize(among(net, x, REALS), info.dtype, info.quantization)
    return converted(net, x, info.dtype.name)


def like(net: Growth, x: Tensor, shape: Sequence[int]) -> Tensor:
    """Add a random input or constant of `shape`, with the type and quantization of `x`."""
    if not x.quantization:
        return net.data(
            shape, None if x.dtype == bool else (-2, 3), type_of(x), constant=net.one_in(2)
        )
    bounds = np.iinfo(x.dtype)
    return net.drawn(
        x.info.with_shape(shape),
        lambda random: random.integers(bounds.min, bounds.max, shape, endpoint=True),
        net.one_in(2),
    )


def partner(net: Growth, x: Tensor, span: tuple[float, float] = (-2, 3)) -> Tensor:
    """Return a second operand that broadcasts with `x`: an earlier tensor, or a new random one.

    A new one has real values in `span`.
    """
    earlier = [
        other
        for other in net.values
        if type_of(other) == type_of(x)
        and all(
            a == b or 1 in (a, b) for a, b in zip(other.shape[::-1], x.shape[::-1], strict=False)
        )
    ]
    if len(earlier) > 1 and net.one_in(2):
        return net.pick(earlier)
    if x.rank and net.one_in(2):
        axis = net.pick((1 % x.rank, x.rank - 1))
        shape = [x.shape[axis]] + [1] * (x.rank - axis - 1)
    else:
        shape = [1 if net.one_in(3) else n for n in x.shape[net.below(x.rank + 1) :]]
    type = type_of(x)
    bounds = (0, 1) if info_of((), type).dtype == bool else span
    return net.data(shape, bounds, type, constant=not net.one_in(3))
