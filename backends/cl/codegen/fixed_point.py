"""The numbers with which a kernel rescales integer sums."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Layer, Quantization


def float_factors(data: float, weights: Quantization, output: float, count: int) -> NDArray[Any]:
    """For each output channel, the ratio of the scales as ONNX computes it, in float32."""
    scales = np.resize(np.array(weights.scales, np.float32), count)
    return np.asarray(np.float32(data) * scales / np.float32(output))


def rule_for_sums(layer: Layer[Any], cpu: bool) -> str:
    """The shortest `scale_<rule>` of `maths.cl` that is exact for a convolution or matmul."""
    data, weights, output = (x.quantization for x in (*layer.inputs[:2], layer.output))
    assert data
    assert weights
    assert output
    rounding: str = layer.descriptor.rounding
    if layer.inputs[0].dtype.itemsize > 1:
        return "wide"
    largest = data.scale * max(weights.scales) / output.scale
    if rounding != "double" or largest >= 0.999:
        return rounding
    # As after a ReLU, every result that is not positive is stored as the same lowest value.
    floored = output.zero_point == np.iinfo(layer.output.dtype).min
    return "positive" if cpu and floored and largest < 0.249 else "down"


def multipliers(data: float, weights: Quantization, output: float, count: int) -> NDArray[Any]:
    """Two rows: for each channel, a 31-bit multiplier and the power of two that it goes with."""
    mantissa, power = np.frexp(data * np.resize(weights.scales, count) / output)
    whole = np.floor(np.ldexp(mantissa, 31) + 0.5)
    rounded_up = whole == 2**31
    whole, power = np.where(rounded_up, 2**30, whole), power + rounded_up
    whole = np.select([power < -31, power > 30], [0, 2**31 - 1], whole)
    return np.stack([whole, power.clip(-31, 30)]).astype(np.int32)
