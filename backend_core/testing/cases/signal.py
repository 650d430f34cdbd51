"""Conformance cases for Fourier transforms."""

import functools
from collections.abc import Iterator
from typing import Any

from ... import layers
from ...graph.tensor import Shape, Tensor
from .builder import CaseBuilder
from .case import Case, each


def cases() -> Iterator[Case]:
    case = functools.partial(each, layers.Fft)
    yield from case("complex", "float32* float16", _fft, (3, 16, 2), 1, 16)
    yield from case("inverse_padded", "float32", _fft, (7, 3, 2), 0, 9, inverse=True)
    yield from case("onesided_cut", "float32", _fft, (2, 15, 1), 1, 11, onesided=True)


def _fft(net: CaseBuilder, shape: Shape, *attributes: Any, **flags: bool) -> Tensor:
    return net.apply(layers.Fft(*attributes, **flags), net.data(shape))
