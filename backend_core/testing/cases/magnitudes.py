"""Conformance cases with very large or small floats, where naive formulas overflow or cancel."""

from collections.abc import Iterator
from typing import Any

from ... import layers
from ...graph.tensor import Shape, Tensor
from .builder import CaseBuilder, Span
from .case import Case, each
from .linear import convolution, multiply
from .parameters import applied

_SHAPE = (2, 6, 5, 7)
_ROWS = (2, 2, 9, 8)
_LOW, _HIGH = (-3e30, -1e30), (1e30, 3e30)
_PAST_INT32 = (-1e10, 1e10)

# A layer, the shapes of its inputs, and the range of their values.
_LAYERS: dict[str, tuple[layers.Descriptor, list[Shape], Span]] = {
    # A search that starts from a large number, and not from infinity, finds nothing better.
    "huge_max": (layers.Reduce(function="max", axes=(3,)), [_SHAPE], _LOW),
    "huge_min": (layers.Reduce(function="min", axes=(3,)), [_SHAPE], _HIGH),
    "huge_arg_max": (layers.ArgMinMax(function="max", axis=3), [_SHAPE], _LOW),
    "huge_arg_min": (layers.ArgMinMax(function="min", axis=3), [_SHAPE], _HIGH),
    "huge_window": (layers.Pooling(function="max", window=(2, 2)), [_SHAPE], _LOW),
    "far_below_zero": (layers.Softmax(), [_SHAPE], (-3010, -3000)),
    # The exponentials overflow or vanish unless each row's greatest term is taken out first.
    "large_log": (layers.Softmax(log=True), [_SHAPE], (-300, 300)),
    # Rounding by way of an integer type overflows.
    "large_floor": (layers.Unary("floor"), [_SHAPE], _PAST_INT32),
    "large_ceil": (layers.Unary("ceil"), [_SHAPE], _PAST_INT32),
    "large_round": (layers.Unary("round"), [_SHAPE], _PAST_INT32),
    # A polynomial or a table holds only near zero.
    "large_sin": (layers.Unary("sin"), [_SHAPE], (-3000, 3000)),
    "large_cos": (layers.Unary("cos"), [_SHAPE], (-3000, 3000)),
    "large_exp": (layers.Unary("exp"), [_SHAPE], (80, 85)),
    "small_exp": (layers.Unary("exp"), [_SHAPE], (-45, -40)),
    "large_erf": (layers.Unary("erf"), [_SHAPE], (-300, 300)),
    # An epsilon that guards against zero changes these.
    "small_log": (layers.Unary("log"), [_SHAPE], (1e-20, 1e-18)),
    "small_sqrt": (layers.Unary("sqrt"), [_SHAPE], (1e-20, 1e-18)),
    "small_rsqrt": (layers.Unary("rsqrt"), [_SHAPE], (1e-20, 1e-18)),
    "small_divide": (layers.Binary("divide"), [_SHAPE, _SHAPE], (1e-19, 1e-18)),
}


def cases() -> Iterator[Case]:
    for variant, (descriptor, shapes, span) in _LAYERS.items():
        yield from each(type(descriptor), variant, "float32", applied, descriptor, shapes, span)
    # Fixed point or a hidden clamp shows at one end or the other.
    for name, size in (("huge", 1e20), ("tiny", 1e-20)):
        span, common = (-size, size), {"bias": False}
        yield from each(
            layers.Convolution, name, "float32", convolution, _SHAPE, 5, (3, 3), span=span, **common
        )
        yield from each(layers.MatMul, name, "float32", _product, span, **common)
    yield from each(layers.Attention, "large_scores", "float32", _large_scores, layers.Attention(1))
    grouped = layers.GroupedQueryAttention(1)
    yield from each(type(grouped), "large_scores", "float32", _large_scores, grouped)


def _product(net: CaseBuilder, span: Span, **attributes: Any) -> Tensor:
    return multiply(net, net.data((9, 13), span), (13, 7), **attributes)


def _large_scores(net: CaseBuilder, descriptor: layers.Descriptor) -> Tensor:
    """Add an attention layer whose scores are about 200, so that a naive softmax overflows.

    The queries and keys are whole numbers, so the scores themselves have no rounding error.
    """
    info = net.data(_ROWS, constant=True).info
    query, key = (net.drawn(info, lambda r: 5 + (r.random(_ROWS) < 0.1)) for _ in range(2))
    return net.apply(descriptor, query, key, net.data(_ROWS))
