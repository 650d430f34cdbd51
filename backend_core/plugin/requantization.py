"""The factors that turn the integer sums of a convolution or a matrix product into its output."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..graph.layer import AnyLayer
from ..graph.layers.base import split_shape
from ..graph.layers.fixed_point import Multiplier
from ..graph.layers.linear import Convolution, MatMul, TransposeConvolution


@dataclass(frozen=True)
class Requantization:
    """The factors that scale a quantized convolution's or matmul's integer sums to its output.

    Each output channel's is `input scale * weight scale / output scale`, given both as a float and
    in fixed point. Multiply the channel's sum, with its bias, by the one that the layer's
    `rounding` calls for. Then add the output's zero point, and saturate.
    """

    factors: tuple[float, ...]
    """The factors for "half_even" rounding, which multiplies in float32."""
    multipliers: tuple[Multiplier, ...]
    """The fixed-point factors for "single" and "double" rounding. Exponents are at most 30."""

    @classmethod
    def of(cls, layer: AnyLayer) -> Requantization | None:
        """Return the factors of a quantized convolution or matmul, or None for any other layer."""
        descriptor, output = layer.descriptor, layer.output
        if not isinstance(descriptor, Convolution | TransposeConvolution | MatMul):
            return None
        data, weights = (tensor.quantization for tensor in layer.inputs[:2])
        if not (data and weights and output.quantization):
            return None
        channels = output.shape[-1]
        if not isinstance(descriptor, MatMul):
            channels = split_shape(output.shape, descriptor.layout)[1]
        scales, unit = np.resize(weights.scales, channels), output.quantization.scale
        narrow = data.scale * scales.astype(np.float32) / unit
        wide = map(Multiplier.of, (data.scale * scales / unit).tolist())
        largest = Multiplier(2**31 - 1, 30)
        return cls(tuple(narrow.tolist()), tuple(m if m.exponent <= 30 else largest for m in wide))
