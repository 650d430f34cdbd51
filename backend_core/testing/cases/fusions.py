"""Conformance cases for commonly fused pairs of layers: a producer and its epilogue."""

from collections.abc import Callable, Iterator

import numpy as np

from ...graph.layers.elementwise import ActivationFunction
from ...graph.tensor import Tensor
from .builder import CaseBuilder
from .case import Case, each
from .chains import batch_normalization, strictly
from .linear import LAST, convolve, multiply, transpose_convolve

AddLayer = Callable[[CaseBuilder, Tensor], Tensor]

_SHAPE = (2, 6, 5, 7)

PRODUCERS: dict[str, AddLayer] = {
    "convolution": lambda net, x: convolve(net, x, 9, (3, 3), padding=1),
    "convolution_last": lambda net, x: convolve(net, x, 9, (3, 3), LAST, padding=1),
    "depthwise": lambda net, x: convolve(net, x, 7, (3, 3), LAST, 7, padding=1),
    "transpose_convolution": lambda net, x: transpose_convolve(net, x, 5, (2, 2), strides=2),
    "matmul": lambda net, x: multiply(net, x, (9, 7), transpose_b=True),
    "add": lambda net, x: net.add(x, net.data(x.shape), **net.within(-3, 2.5)),
    "multiply": lambda net, x: net.multiply(x, net.data(x.shape), **net.within(-3, 2.5)),
    "pooling": lambda net, x: net.pooling(x, "average", 2),
    "normalization": batch_normalization,
}


def _activation(function: ActivationFunction, *parameters: float) -> AddLayer:
    return lambda net, y: net.activation(y, function, *parameters)


_CLAMPS: dict[str, AddLayer] = {
    "relu": _activation("relu"),
    "clip": _activation("clip", -0.5, 1.25),
}
FOLLOWERS: dict[str, AddLayer] = {
    **_CLAMPS,
    # Its steps are no finer than the producer's, so rounding once is as right as rounding twice.
    "rescaled_relu": lambda net, y: net.relu(y, **net.within(-4.5, 2.5)),
    "leaky_relu": _activation("leaky_relu", 0.2),
    "sigmoid": _activation("sigmoid"),
    "tanh": _activation("tanh"),
    "hard_swish": _activation("hard_swish"),
    "silu": _activation("silu"),
    "gelu": _activation("gelu"),
    "add": lambda net, y: net.add(net.data(y.shape), y, **net.within(-5, 5.5)),
    "bias": lambda net, y: net.add(y, _vector(net, y), **net.within(-5, 5.5)),
    "scale": lambda net, y: net.multiply(y, _vector(net, y), **net.within(-9, 9)),
    "two_clamps": lambda net, y: net.relu(_CLAMPS["clip"](net, y)),
}
_UNUSUAL: dict[str, AddLayer] = {
    "steep_leaky_relu": _activation("leaky_relu", 1.5),
    "positive_clip": _activation("clip", 0.5, 1.25),
    "subtracted_from": lambda net, y: net.subtract(net.data(y.shape), y, **net.within(-5, 6)),
    "added_to_itself": lambda net, y: net.add(y, y, **net.within(-6, 5)),
}
_SUMS = ("convolution", "convolution_last", "depthwise", "transpose_convolution", "matmul")


def cases() -> Iterator[Case]:
    def case(
        first: str, second: str, types: str, follow: AddLayer, *special: float
    ) -> Iterator[Case]:
        variant = f"{first}_then_{second}"
        return each("chain", variant, types, strictly, _pair, PRODUCERS[first], follow, special)

    for first in PRODUCERS:
        types = "float32" if first == "normalization" else "float32 qint8"
        for second, follow in (FOLLOWERS if first in _SUMS else _CLAMPS).items():
            if second != "rescaled_relu":
                yield from case(first, second, types + " float16" * (second == "relu"), follow)
            else:
                yield from case(first, second, "qint8 quint8", follow)
        for second, follow in _CLAMPS.items():
            yield from case(first, f"{second}_nan", "float32", follow, np.nan)
        yield from case(first, "relu_large", "float32", _CLAMPS["relu"], 500)
    for first in ("convolution", "matmul"):
        for second, follow in _UNUSUAL.items():
            yield from case(first, second, "float32 qint8", follow)
    for first in ("convolution", "transpose_convolution"):
        yield from case(first, "normalization", "float32", batch_normalization)
        yield from case(
            first, "max_pooling", "float32 qint8", lambda net, y: net.pooling(y, "max", 2)
        )
    for first in _SUMS:
        yield from each(
            "chain", f"{first}_kept_before_relu", "float32 qint8", strictly, _kept, first
        )


def _pair(
    net: CaseBuilder, produce: AddLayer, follow: AddLayer, special: tuple[float, ...]
) -> Tensor:
    return follow(net, produce(net, net.data(_SHAPE, special=special)))


def _kept(net: CaseBuilder, first: str) -> list[Tensor]:
    """Add the layer `PRODUCERS[first]` and a ReLU after it, and return both results as outputs.

    A backend that fuses the two must still write the first result.
    """
    y = PRODUCERS[first](net, net.data(_SHAPE))
    return [net.relu(y), y]


def _vector(net: CaseBuilder, y: Tensor) -> Tensor:
    """Return a new constant with one value for each channel of `y`, shaped to broadcast to it."""
    descriptor = net.layers[-1].descriptor
    first = getattr(descriptor, "layout", LAST) != LAST
    return net.data((y.shape[1], 1, 1) if first else y.shape[-1:], constant=True)
