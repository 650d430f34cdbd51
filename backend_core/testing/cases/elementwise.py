"""Conformance cases for activations, arithmetic, comparisons and conversions."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, get_args

import numpy as np

from ... import layers
from ...graph.constant import Array
from ...graph.layers.elementwise import ActivationFunction, BinaryFunction, Relation, UnaryFunction
from ...graph.tensor import Quantization, Shape, Tensor, TensorInfo
from ..agreement import IDENTICAL
from .builder import SPAN, CaseBuilder, Span, info_of
from .case import ANY, INT, WIDTHS, Case, F, Q, each

_SHAPE = (2, 3, 5, 7)
_SPECIAL = (np.nan, np.inf, -np.inf, 0.0, -0.0)
_LARGE = (-1e4, 1e4, -13.24, 89, -104)
_HALVES = (-2.5, -1.5, -0.5, 0.5, 1.5, 2.5)

# For each function: the range of its results, and the types beyond float32 to try it in.
_ACTIVATIONS: dict[ActivationFunction, tuple[Span, str]] = {
    "relu": ((0, 7), f"{F} {Q} float32*"),
    "clip": ((0, 6), "float16 quint8"),
    "leaky_relu": ((-1, 7), "float16 qint8"),
    "elu": ((-1, 7), "bfloat16 qint8"),
    "sigmoid": ((0, 1), f"{F} {Q} qint8*"),
    "tanh": ((-1, 1), "float16* qint16"),
    "softplus": ((0, 7), "float16 quint8"),
    "hard_sigmoid": ((0, 1), "float16 qint8"),
    "hard_swish": ((-0.4, 7), "float16 quint8"),
    "silu": ((-0.3, 7), "bfloat16 qint8"),
    "gelu": ((-0.2, 7), "float32* float16 qint8"),
    "gelu_tanh": ((-0.2, 7), "float16 qint16"),
    "linear": ((-5, 5), "float16 quint8"),
    "square": ((0, 49), "float16 qint8"),
}
_PARAMETERS = {"leaky_relu": (0.15,), "elu": (0.8,), "linear": (-0.7, 0.4)}

# For each function: its domain, the range of its results, and the types beyond float32.
_UNARY: dict[UnaryFunction, tuple[Span, Span, str]] = {
    "abs": ((-9, 7), (0, 9), f"{F} {Q} {INT} int32*"),
    "neg": ((-9, 7), (-7, 9), f"float16 qint8 {INT}"),
    "sign": ((-3, 3), (-1, 1), "int32"),
    "exp": ((-4, 2), (0, 7.4), "float32* float16 qint8"),
    "log": ((0.1, 9), (-2.4, 2.2), "float16 quint8"),
    "sqrt": ((0, 9), (0, 3), "bfloat16 qint8"),
    "rsqrt": ((0.2, 9), (0, 2.3), "float16 qint16"),
    "reciprocal": ((0.2, 9), (0, 5), ""),
    "erf": ((-4, 4), (-1, 1), ""),
    "floor": ((-9, 7), (-9, 7), "float16 qint8"),
    "ceil": ((-9, 7), (-9, 7), "float16"),
    "round": ((-9, 7), (-9, 7), "bfloat16"),
    "sin": ((-20, 20), (-1, 1), "float16 qint8"),
    "cos": ((-20, 20), (-1, 1), ""),
    "tan": ((-1.4, 1.4), (-6, 6), ""),
    "asin": ((-1, 1), (-2, 2), ""),
    "acos": ((-1, 1), (0, 4), ""),
    "atan": ((-9, 9), (-2, 2), ""),
    "sinh": ((-3, 3), (-11, 11), ""),
    "cosh": ((-3, 3), (0, 11), ""),
    "asinh": ((-9, 9), (-3, 3), ""),
    "acosh": ((1, 9), (0, 3), ""),
    "atanh": ((-0.99, 0.99), (-3, 3), ""),
}

# For each function: the ranges of its two operands and of its results, and the types.
_BINARY: dict[BinaryFunction, tuple[Span, Span, Span, str]] = {
    "add": ((-9, 7), (-3, 4), (-12, 11), f"{F} {Q} {INT} float32* qint8*"),
    "subtract": ((-9, 7), (-3, 4), (-13, 10), "float32 float16 quint8 int64"),
    "multiply": ((-9, 7), (-3, 4), (-36, 28), f"float32 float16 {Q} int32 bfloat16*"),
    "divide": ((-9, 7), (1, 4), (-9, 7), f"float32 float16 qint8 {INT}"),
    "maximum": ((-9, 7), (-3, 4), (-3, 7), "float32 float16 quint8 int32"),
    "minimum": ((-9, 7), (-3, 4), (-9, 4), "float32 float16 qint8 int64"),
    "power": ((1, 3), (-2, 3), (0, 27), "float32 float16 qint8 int32"),
    "squared_difference": ((-9, 7), (-3, 4), (0, 169), "float32 float16 qint8 int32"),
    "floor_divide": ((-9, 7), (1, 4.13), (-9, 7), "float32 int32"),
    "modulo": ((-9, 7), (-4.13, -1), (-4, 0), "float32 int64"),
    "remainder": ((-9, 7), (1, 4.13), (-4, 4), "float32 int32"),
    "atan2": ((-9, 7), (-3, 4), (-4, 4), "float32"),
    "and": ((-99, 99), (-99, 99), SPAN, "bool* int32"),
    "or": ((-99, 99), (-99, 99), SPAN, "bool int64"),
    "xor": ((-99, 99), (-99, 99), SPAN, "bool int32"),
    "shift_left": ((-99, 99), (-2, 70), SPAN, INT),
    "shift_right": ((-9999, 9999), (-2, 70), SPAN, INT),
}

_CASTS = {
    "float32": "float16* bfloat16 int32* int64 int8 uint8 bool",
    "float16": "float32 bfloat16 int32",
    "bfloat16": "float32 float16",
    "int32": "float32 float16 int64 int8 bool",
    "int64": "float32 int32",
    "uint8": "float32",
    "int16": "uint8",
    "bool": "float32 int32",
    "qint8": "float32",
}


def cases() -> Iterator[Case]:
    yield from _activations()
    yield from _unaries()
    yield from _binaries()
    yield from _choices()
    yield from _conversions()


def _activations() -> Iterator[Case]:
    case = functools.partial(each, layers.Activation)
    for function, (_, types) in _ACTIVATIONS.items():
        yield from case(function, f"float32 {types}", _activation, function)
        yield from case(f"nan_{function}", "float32 float16", _activation_of, function, _SPECIAL)
        yield from case(f"large_{function}", "float32", _activation_of, function, _LARGE)
    yield from case("scalar", "float32", _activation, "tanh", ())
    yield from case("empty", "float32*", _activation, "relu", (2, 0, 3))
    yield from case("many", "float32", _activation, "sigmoid", (70001,))
    prelu = functools.partial(each, layers.Prelu)
    yield from prelu("per_channel", f"{F} {Q} float32*", _prelu, (3, 1, 1))
    yield from prelu("last_axis", "float32", _prelu, (7,))
    yield from prelu("run_time_slope", "float32", _prelu, (2, 1, 5, 1), constant=False)


def _unaries() -> Iterator[Case]:
    case = functools.partial(each, layers.Unary)
    for function, (*_, types) in _UNARY.items():
        yield from case(function, f"float32 {types}", _unary, function)
    yield from case("not", "bool int32", lambda net: net.unary(net.data(_SHAPE), "not"))
    functions: Sequence[UnaryFunction] = (
        "abs",
        "sign",
        "exp",
        "log",
        "sqrt",
        "rsqrt",
        "reciprocal",
        "erf",
        "floor",
        "sin",
    )
    for function in functions:
        yield from case(f"nan_{function}", "float32", _unary_of, function, _SPECIAL)
    for function in ("round", "floor", "ceil"):
        yield from case(f"halves_{function}", "float32", _unary_of, function, _HALVES)


def _binaries() -> Iterator[Case]:
    case = functools.partial(each, layers.Binary)
    for function, (*_, types) in _BINARY.items():
        yield from case(function, types, _binary, function, _SHAPE, (3, 1, 7))
    subtract = (_binary, "subtract")
    yield from case("same_shape", "float32", *subtract, _SHAPE, _SHAPE)
    yield from case("broadcast_first", "float32* qint8", *subtract, (1, 10, 1), (1, 10, 3))
    yield from case("broadcast_both", "float32", *subtract, (4, 1, 5), (2, 1, 3, 1))
    yield from case("scalars", "float32 int64", *subtract, (), ())
    yield from case("rank_8", "float32", *subtract, (2, 1, 3, 1, 2, 1, 2, 3), (2, 1, 2, 1, 3, 2, 1))
    yield from case("constant_first", "float32 qint8", *subtract, (7,), _SHAPE, constant=0)
    yield from case("constant_scalar", "float32", _binary, "divide", _SHAPE, (), constant=1)
    yield from case("tiles", "float32", *subtract, (2, 37, 33, 35), (37, 1, 1))
    yield from case("empty", "float32", *subtract, (0, 3), (1, 3))
    yield from case("one_operand_twice", "float32", _twice)
    for function in ("add", "multiply", "divide", "maximum", "minimum", "power"):
        yield from case(f"nan_{function}", "float32", _all_pairs, function, (*_SPECIAL, 2, -3, 0.5))
    for function in ("divide", "floor_divide", "modulo", "remainder"):
        yield from case(f"division_by_zero_{function}", f"{INT} int32*", _all_pairs, function)
    for function in ("add", "subtract", "multiply"):
        yield from case(f"wrapping_{function}", INT, _all_pairs, function)
    yield from case("negative_powers", "int64", _all_pairs, "power", range(-3, 4))


def _choices() -> Iterator[Case]:
    case = functools.partial(each, layers.Comparison)
    close = (2**60, 2**60 + 1, -(2**60))
    for relation in get_args(Relation):
        yield from case(f"relations_{relation}", f"{ANY} float32*", _comparison, relation)
        yield from case(f"nan_{relation}", "float32", _comparison, relation, _SPECIAL)
        yield from case(f"close_integers_{relation}", "int64", _comparison, relation, close)
    yield from case("other_scales", "qint8", _comparison_across_scales)
    select = functools.partial(each, layers.Select)
    yield from select("broadcast", WIDTHS, _select, (3, 1, 7), _SHAPE, (5, 1))
    yield from select("scalar_condition", "float32", _select, (), _SHAPE, _SHAPE)


def _conversions() -> Iterator[Case]:
    for source, targets in _CASTS.items():
        for word in targets.split():
            target = word.rstrip("*")
            kind = source + word.removeprefix(target)
            yield from each(layers.Cast, f"to_{target}", kind, _cast, target)
    quantize = functools.partial(each, layers.Quantize)
    for source in F.split():
        types = f"{Q} qint8*" if source == "float32" else "qint8"
        yield from quantize(f"from_{source}", types, _quantize, source)
    for source, target in (("quint8", "qint8"), ("qint8", "qint16"), ("qint16", "quint8")):
        yield from quantize(f"from_{source}", target, _quantize, source)
    yield from quantize("per_axis", "qint8 quint8", _quantize_per_axis)
    yield from quantize("ties_to_even", "qint8", _quantize_ties, "half_even")
    yield from quantize("ties_away", "qint8", _quantize_ties, "double")
    for rounding in ("half_even", "single"):
        yield from quantize(f"near_ties_{rounding}", "qint8", _quantize_ties, rounding, 2**-7)
    dequantize = functools.partial(each, layers.Dequantize)
    yield from dequantize("to_float32", f"{Q} quint8*", _dequantize, "float32")
    yield from dequantize("to_float16", "qint8", _dequantize, "float16")
    yield from dequantize("to_bfloat16", "qint8", _dequantize, "bfloat16")
    yield from dequantize("per_axis", "qint8 qint32", _dequantize_per_axis)


def _activation(net: CaseBuilder, function: ActivationFunction, shape: Shape = _SHAPE) -> Tensor:
    x, options = net.data(shape, (-6, 7)), net.within(*_ACTIVATIONS[function][0])
    return net.activation(x, function, *_PARAMETERS.get(function, ()), **options)


def _activation_of(
    net: CaseBuilder, function: ActivationFunction, special: Sequence[float]
) -> Tensor:
    return net.activation(_sprinkled(net, special), function, *_PARAMETERS.get(function, ()))


def _sprinkled(net: CaseBuilder, special: Sequence[float]) -> Tensor:
    """Add a random input of 37 elements that include the `special` values.

    The first of them is also at both ends, to reach a kernel's vector loop and its remainder loop.
    """

    def sampler(random: np.random.Generator) -> Array:
        values = random.uniform(*SPAN, 37)
        values[1 + random.choice(35, len(special), replace=False)] = special
        values[[0, -1]] = special[0]
        return values

    return net.drawn(info_of((37,), net.type), sampler)


def _prelu(net: CaseBuilder, shape: Shape, constant: bool = True) -> Tensor:
    slope = net.data(shape, (-0.5, 1.5), constant=constant)
    return net.prelu(net.data(_SHAPE), slope, **net.within(-3, 3))


def _unary(net: CaseBuilder, function: UnaryFunction) -> Tensor:
    domain, results, _ = _UNARY[function]
    return net.unary(net.data(_SHAPE, domain), function, **net.within(*results))


def _unary_of(net: CaseBuilder, function: UnaryFunction, special: Sequence[float]) -> Tensor:
    return net.unary(_sprinkled(net, special), function)


def _binary(
    net: CaseBuilder, function: BinaryFunction, *shapes: Shape, constant: int | None = None
) -> Tensor:
    *spans, results, _ = _BINARY[function]
    a, b = (
        net.data(shape, None if net.type == "bool" else span, constant=index == constant)
        for index, (shape, span) in enumerate(zip(shapes, spans, strict=True))
    )
    return net.binary(a, b, function, **net.within(*results))


def _twice(net: CaseBuilder) -> Tensor:
    x = net.data(_SHAPE)
    return net.multiply(x, x)


def _all_pairs(net: CaseBuilder, function: BinaryFunction, values: Sequence[float] = ()) -> Tensor:
    """Apply `function` to every pair of `values`: by default, small and extreme integers."""
    if not values:
        bounds = np.iinfo(net.type)
        values = (bounds.min, -7, -2, -1, 0, 1, 2, 7, bounds.max)
    a, b = map(net.given, zip(*itertools.product(values, repeat=2), strict=True))
    return net.binary(a, b, function)


def _comparison(net: CaseBuilder, relation: Relation, special: Sequence[Any] = ()) -> Tensor:
    if special:
        a, b = net.given(np.array(special)[:, None]), net.given(special)
    else:
        # A few whole values, so that many pairs are equal.
        high = 2 if net.type == "bool" else 5
        a, b = (
            net.drawn(
                net.data(shape, constant=True).info,
                functools.partial(np.random.Generator.integers, low=0, high=high, size=shape),
            )
            for shape in (_SHAPE, (3, 1, 7))
        )
    return net.compare(a, b, relation)


def _comparison_across_scales(net: CaseBuilder) -> Tensor:
    return net.compare(net.data(_SHAPE), net.data(_SHAPE, (-4.1, 1.3)), "greater")


def _select(net: CaseBuilder, condition: Shape, a: Shape, b: Shape) -> Tensor:
    return net.select(net.data(condition, type="bool"), net.data(a), net.data(b))


def _cast(net: CaseBuilder, target: str) -> Tensor:
    special: Sequence[float] = ()
    if net.type in F.split():
        special = (*_SPECIAL, 0.9, -0.9, 60000)
        if net.type != "float16":
            special += (65520, 2.0**31, -3e9, 2.0**63, -1e19, 1e-6, 1 + 2**-11, 1 + 3 * 2**-8)
    elif net.type in INT.split():
        special = (0, np.iinfo(net.type).min, np.iinfo(net.type).max, 2**24 + 1)
    span = (-300, 300) if special else None
    return net.cast(net.data(_SHAPE, span, special=special), target)


def _quantize(net: CaseBuilder, source: str) -> Tensor:
    x = net.data(_SHAPE, type=source, special=() if source.startswith("q") else _SPECIAL)
    quantization = net.within(-1.8, 2.7)["quantization"]
    assert quantization
    return net.quantize(x, net.type[1:], quantization)


def _per_axis(net: CaseBuilder) -> Quantization:
    zero_points = {"quint8": (120, 100, 131), "qint8": (-5, 0, 9)}.get(net.type, 0)
    return Quantization((0.03, 0.021, 0.1), zero_points, axis=1)


def _quantize_per_axis(net: CaseBuilder) -> Tensor:
    return net.quantize(net.data(_SHAPE, type="float32"), net.type[1:], _per_axis(net))


def _quantize_ties(net: CaseBuilder, rounding: layers.Rounding, off: float = 0) -> Tensor:
    net.tolerance = IDENTICAL  # The scale is a power of two, so the quotient is exact.
    steps = np.arange(-40, 40) / 2
    x = net.given((np.add.outer(steps, [-off, off]) if off else steps) / 4, "float32")
    return net.quantize(x, net.type[1:], Quantization(0.25, 3), rounding=rounding)


def _dequantize(net: CaseBuilder, target: str) -> Tensor:
    return net.dequantize(net.data(_SHAPE), target)


def _dequantize_per_axis(net: CaseBuilder) -> Tensor:
    info = TensorInfo(_SHAPE, net.type[1:], _per_axis(net))
    top = np.iinfo(info.dtype).max
    return net.dequantize(net.drawn(info, lambda random: random.integers(-top, top, _SHAPE)))
