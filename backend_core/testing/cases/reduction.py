"""Conformance cases for reductions, ArgMin and ArgMax, and cumulative sums."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ... import layers
from ...graph.layers.reduction import ReduceFunction
from ...graph.tensor import Shape, Tensor
from .builder import CaseBuilder, Span, info_of
from .case import INT, Case, F, Q, each

_SHAPE = (3, 5, 4, 7)
_FUNCTIONS: tuple[ReduceFunction, ...] = ("sum", "mean", "max", "min", "product")
_RESULTS = {"sum": (-15, 30), "mean": (-1, 2), "max": (0, 3), "min": (-2, 1), "product": (-9, 9)}


def cases() -> Iterator[Case]:
    case = functools.partial(each, layers.Reduce)
    yield from case("sum", f"{F} {Q} {INT} float32*", _reduce, _SHAPE, "sum", (1, 2))
    yield from case("mean", f"{F} {Q} {INT} qint8*", _reduce, _SHAPE, "mean", (1, 2), True)
    yield from case("max", "float32* float16 quint8 int64", _reduce, _SHAPE, "max", (-1,))
    yield from case("min", "float32 bfloat16 qint8 int32", _reduce, _SHAPE, "min", (0,), True)
    yield from case("product", "float32 float16 qint8 int32", _reduce, _SHAPE, "product", (0,))
    yield from case("any", "bool", _reduce, _SHAPE, "max", (0,))
    yield from case("all", "bool", _reduce, _SHAPE, "min", (0,))
    yield from case("max_negative", "float32 int32", _reduce, _SHAPE, "max", (2,), span=(-99, -1))
    yield from case("separate_axes", "float32*", _reduce, _SHAPE, "mean", (0, 2))
    yield from case("spatial", "float32", _reduce, (2, 70, 7, 7), "mean", (2, 3))
    yield from case("all_axes", "float32 int64", _reduce, _SHAPE, "sum", None)
    yield from case("no_axes", "float32", _reduce, _SHAPE, "sum", ())
    yield from case("scalar", "float32", _reduce, (), "max", None)
    yield from case("rank_8", "float32", _reduce, (2, 3, 1, 2, 3, 2, 1, 2), "sum", (0, 3, 4, 7))
    yield from case("long_rows", "float32 float16 qint8", _reduce, (3, 70001), "mean", (1,))
    yield from case("long_columns", "float32", _reduce, (3001, 67), "sum", (0,))
    yield from case("past_float32", "int64", _reduce, _SHAPE, "sum", (1,), span=(0, 2**50))
    yield from case("mean_past_int32", "int32", _reduce, _SHAPE, "mean", (1,), span=(0, 2**31 - 1))
    special = (np.nan, np.inf, -np.inf)
    for function in _FUNCTIONS:
        yield from case(f"of_nothing_{function}", "float32 int32", _rows, function, (3, 0))
        yield from case(f"nan_{function}", "float32", _rows, function, (9, 5), special)

    case = functools.partial(each, layers.ArgMinMax)
    yield from case("max", f"{F} {Q} {INT} float32*", _arg, _SHAPE, "max", -1)
    yield from case("min", "float32 quint8 int32", _arg, _SHAPE, "min", 1, True, np.int32)
    yield from case("first_axis", "float32", _arg, _SHAPE, "max", 0)
    yield from case("long_rows", "float32 qint8", _arg, (3, 5003), "max", 1)
    yield from case("vector", "float32", _arg, (33,), "min", 0)
    yield from case("nan_max", "float32", _arg_of_nan, "max")
    yield from case("nan_min", "float32", _arg_of_nan, "min")

    case = functools.partial(each, layers.CumulativeSum)
    yield from case("last_axis", f"{F} {INT} float32*", _cumulative, _SHAPE, -1)
    yield from case("exclusive", "float32", _cumulative, _SHAPE, 1, True)
    yield from case("reverse", "int32", _cumulative, _SHAPE, 0, False, True)
    yield from case("exclusive_reverse", "float32", _cumulative, _SHAPE, 2, True, True)
    yield from case("long_rows", "float32 float16 int64", _cumulative, (3, 2051), 1)


def _reduce(
    net: CaseBuilder,
    shape: Shape,
    function: ReduceFunction,
    axes: Shape | None,
    keep_dims: bool = False,
    span: Span | None = None,
) -> Tensor:
    options = net.within(*_RESULTS[function])
    return net.reduce(net.data(shape, span), function, axes, keep_dims, **options)


def _rows(
    net: CaseBuilder, function: ReduceFunction, shape: Shape, special: Sequence[float] = ()
) -> Tensor:
    return net.reduce(net.data(shape, special=special), function, 1)


def _arg(net: CaseBuilder, shape: Shape, *attributes: Any) -> Tensor:
    """Build an ArgMin or an ArgMax over so few distinct values that most rows have a tie."""
    x = net.drawn(info_of(shape, net.type), lambda random: random.integers(0, 6, shape))
    return net.arg_min_max(x, *attributes)


def _arg_of_nan(net: CaseBuilder, function: Any) -> Tensor:
    x = net.given([[1, np.nan, 3, np.nan], [-np.inf] * 4, [np.inf] * 4, [0, np.inf, -np.inf, 1]])
    return net.arg_min_max(x, function, 1)


def _cumulative(net: CaseBuilder, shape: Shape, *attributes: Any) -> Tensor:
    return net.cumulative_sum(net.data(shape), *attributes)
