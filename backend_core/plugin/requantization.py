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
    """`input scale * weight scale / output scale` for each output channel, in two forms.

    Multiply a channel's sum, with its bias, by the form that the layer's `rounding` names. Then
    add the output's zero point, and saturate.
    """

    factors: tuple[float, ...]
    """For "half_even": float32 values, to multiply by in float32."""
    multipliers: tuple[Multiplier, ...]
    """For "single" and "double". The exponent is at most 30."""

    @classmethod
    def of(cls, layer: AnyLayer) -> Requantization | None:
        """None for any layer but a convolution or a matrix product of quantized data."""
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
