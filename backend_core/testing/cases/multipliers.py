"""Conformance cases for requantization multipliers at the edges of their fixed-point form."""

from collections.abc import Iterator
from typing import get_args

import numpy as np

from ... import layers
from ...graph.tensor import Quantization, Tensor, TensorInfo
from .builder import CaseBuilder
from .case import Case, each

_INPUT_SCALE = 1 + 2**-23

# The weights' scale for each output channel. The multiplier is about a quarter of it.
_WEIGHT_SCALES = {
    # The fraction rounds up to one: in 31 bits for the first, and in 15 for the second.
    "carry": (1 - 2**-23, 1 - 2**-18, 0.5),
    # Training leaves such channels dead. They need a shift of over 31 places.
    "tiny": (1e-9, 1e-13, 1e-30),
    # Before they saturate, results pass 16 bits with the last of these, and 32 bits with the next.
    "large": (4, 13.7, 130, 3000),
    "huge": (2**27, 3 * 2**26),
}


def cases() -> Iterator[Case]:
    for name, scales in _WEIGHT_SCALES.items():
        for rounding in get_args(layers.Rounding):
            variant = f"multiplier_{name}_{rounding}"
            yield from each(layers.Convolution, variant, "qint8", _scaled, scales, rounding, True)
            yield from each(
                layers.MatMul, variant, "qint8 qint16", _scaled, scales, rounding, False
            )


def _scaled(
    net: CaseBuilder, scales: tuple[float, ...], rounding: layers.Rounding, spatial: bool
) -> Tensor:
    """Add a quantized layer whose weights are all 1, so that it tests requantization alone.

    It is a 1x1 convolution if `spatial`, or else a matmul, with an output channel for each weight
    scale in `scales`. Its 256 inputs are spread over the whole range of their type.
    """
    shape = (1, 1, 16, 16) if spatial else (256, 1)
    values = np.arange(-128, 128) * (255 if net.type == "qint16" else 1)
    info = TensorInfo(shape, net.type[1:], Quantization(_INPUT_SCALE))
    x = net.drawn(info, lambda random: random.permutation(values))
    ones = np.ones((len(scales), 1, 1, 1) if spatial else (len(scales), 1))
    weights = net.constant(ones, np.int8, Quantization(scales, 0, axis=0))
    method = net.convolution if spatial else net.fully_connected
    result = Quantization(4, 0 if net.type == "qint16" else 3)
    return method(x, weights, quantization=result, rounding=rounding)
