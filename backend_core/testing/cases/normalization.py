"""Conformance cases for normalizations, softmax and attention."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ... import layers
from ...graph.tensor import Shape, Tensor
from .builder import CaseBuilder, Span, info_of
from .case import Case, F, Q, each
from .linear import LAST

_SHAPE = (2, 6, 5, 7)


def cases() -> Iterator[Case]:
    case = functools.partial(each, layers.BatchNormalization)
    yield from case("channels_first", f"{F} float32*", _batch, _SHAPE, 1)
    yield from case("channels_last", "float32", _batch, _SHAPE, -1)
    yield from case("rank_2", "float32", _batch, (5, 19), 1)
    yield from case("run_time_statistics", "float32", _batch, _SHAPE, 1, constant=False)

    case = functools.partial(each, layers.LayerNormalization)
    yield from case("last_axis", f"{F} float32*", _layer, (3, 5, 37))
    yield from case("several_axes", "float32", _layer, _SHAPE, axis=1)
    yield from case("bare", "float32", _layer, (3, 37), operands=0, epsilon=0.1)
    yield from case("rms", f"{F} float16*", _layer, (3, 5, 37), operands=1, rms=True)
    yield from case("run_time_scale", "float32", _layer, (3, 37), constant=False)
    yield from case("long_rows", "float32 float16", _layer, (9, 2051))
    yield from case("large_mean", "float32", _layer, (5, 96), span=(19, 21))
    yield from case("large_squares", "float16", _layer, (5, 96), span=(-2000, 2000))
    yield from case("empty", "float32", _layer, (0, 8))

    case = functools.partial(each, layers.GroupNormalization)
    yield from case("instance", f"{F} float32*", _group, _SHAPE, None)
    yield from case("instance_last", "float32", _group, _SHAPE, None, LAST)
    yield from case("groups", "float32", _group, _SHAPE, 2)
    yield from case("groups_last", "float32", _group, _SHAPE, 3, LAST)
    yield from case("1d", "float32", _group, (2, 6, 11), 1)
    yield from case("large", "float32", _group, (1, 40, 45, 47), 4)

    case = functools.partial(each, layers.L2Normalization)
    yield from case("last_axis", f"{F} {Q} float32*", _l2, _SHAPE, -1)
    yield from case("channels", "float32", _l2, _SHAPE, 1)
    yield from case("long_rows", "float32", _l2, (3, 1031), 1)
    yield from case("zero_vector", "float32 float16", _l2_of_zeros)

    case = functools.partial(each, layers.LocalResponseNormalization)
    yield from case("across", f"{F} float32*", _local, 5)
    yield from case("across_even_last", "float32", _local, 4, layout=LAST)
    yield from case("within", "float32 float16", _local, 3, region="within")
    yield from case("within_even_last", "float32", _local, 2, region="within", layout=LAST)

    case = functools.partial(each, layers.Softmax)
    yield from case("last_axis", f"{F} {Q} float32* qint8*", _softmax, (3, 5, 11))
    yield from case("log", f"{F} {Q}", _softmax, (3, 5, 11), log=True)
    yield from case("inner_axis", "float32*", _softmax, _SHAPE, axis=1)
    yield from case("first_axis_log", "float32", _softmax, _SHAPE, axis=0, log=True)
    yield from case("beta", "float32 qint8", _softmax, (4, 9), beta=0.4)
    yield from case("negative_beta", "float32", _softmax, (4, 9), (-90, 90), beta=-2.0)
    yield from case("long_rows", "float32 float16", _softmax, (3, 5003))
    yield from case("many_rows", "float32", _softmax, (1031, 3))
    yield from case("large", "float32 float16", _softmax, (9, 17), (-1e4, 1e4))
    yield from case("nan", "float32", _softmax, (9, 17), special=(np.nan, np.inf, -np.inf, -np.inf))
    yield from case("empty", "float32", _softmax, (3, 0))

    case = functools.partial(each, layers.Attention)
    yield from case("plain", f"{F} float32*", _attention, (2, 3), (2, 3), 7, 11, 8, 5)
    yield from case("masked", "float32 float16", _attention, (2, 3), (2, 3), 7, 11, 8, 8, "keys")
    yield from case("causal", "float32", _attention, (2,), (2,), 70, 70, 16, 16, "causal")
    yield from case("late_keys", "float32", _attention, (2,), (2,), 5, 150, 8, 8, "late")
    yield from case("shared_keys", "float32", _attention, (2, 3), (2, 1), 1, 9, 6, 6)
    yield from case("rank_2", "float32", _attention, (), (), 5, 3, 7, 9)
    yield from case(
        "tiles", "float32 float16", _attention, (1, 4), (1, 4), 131, 261, 64, 64, "keys"
    )


def _batch(net: CaseBuilder, shape: Shape, axis: int, constant: bool = True) -> Tensor:
    x, spans = net.data(shape), ((-2, 2), (-1, 1), (-1, 1), (0.05, 2))
    scale, offset, mean, variance = (net.data([shape[axis]], s, constant=constant) for s in spans)
    return net.batch_normalization(x, scale, offset, mean, variance, axis, epsilon=0.01)


def _layer(
    net: CaseBuilder,
    shape: Shape,
    axis: int = -1,
    operands: int = 2,
    constant: bool = True,
    span: Span | None = None,
    **attributes: Any,
) -> Tensor:
    x = net.data(shape, span)
    affine = [net.data(shape[axis:], constant=constant) for _ in range(operands)]
    return net.apply(layers.LayerNormalization(axis, **attributes), x, *affine)


def _group(
    net: CaseBuilder, shape: Shape, groups: int | None, layout: layers.Layout = "channels_first"
) -> Tensor:
    scale, offset = (net.data(shape[1:2], constant=True) for _ in range(2))
    return net.group_normalization(net.image(shape, layout), scale, offset, groups, 0.01, layout)


def _l2(net: CaseBuilder, shape: Shape, axis: int) -> Tensor:
    return net.l2_normalization(net.data(shape), axis, **net.within(-1, 1))


def _l2_of_zeros(net: CaseBuilder) -> Tensor:
    return net.l2_normalization(net.given([[0, 0, 0], [3, 0, -4], [300, 400, 0]]))


def _local(
    net: CaseBuilder, size: int, layout: layers.Layout = "channels_first", **attributes: Any
) -> Tensor:
    descriptor = layers.LocalResponseNormalization(size, 0.2, 0.6, 1.5, layout=layout, **attributes)
    return net.apply(descriptor, net.image(_SHAPE, layout))


def _softmax(
    net: CaseBuilder,
    shape: Shape,
    span: Span = (-4, 5),
    special: Sequence[float] = (),
    **attributes: Any,
) -> Tensor:
    attributes.update(net.within(-11, 0) if attributes.get("log") else net.within(0, 1))
    return net.softmax(net.data(shape, span, special=special), **attributes)


def _attention(
    net: CaseBuilder,
    batch: Shape,
    key_batch: Shape,
    queries: int,
    keys: int,
    depth: int,
    width: int,
    masking: str = "",
) -> Tensor:
    query = net.data((*batch, queries, depth), (-2, 2))
    key, value = net.data((*key_batch, keys, depth)), net.data((*key_batch, keys, width))
    mask = None
    if masking == "keys":
        info = info_of((batch[0], 1, 1, keys), net.type)
        mask = net.drawn(info, lambda random: random.choice([0, 0, -1, -1e4], info.shape))
    elif masking == "causal":
        mask = net.constant(np.triu(np.full((queries, keys), -np.inf), 1), net.type)
    elif masking == "late":
        # A running softmax meets whole blocks of minus infinity before any finite score.
        mask = net.given(np.where(np.arange(keys) < keys - 9, -np.inf, 0))
    return net.attention(query, key, value, mask)
