"""Requantization parameters: the factors and fixed-point multipliers that rescale integer sums."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Layer, Quantization


def float_factors(data: float, weights: Quantization, output: float, count: int) -> NDArray[Any]:
    """For each channel, data scale * weight scale / output scale, in float32 as ONNX does it."""
    scales = np.resize(np.array(weights.scales, np.float32), count)
    return np.asarray(np.float32(data) * scales / np.float32(output))


def rule_for_sums(layer: Layer[Any], cpu: bool) -> str:
    """Choose the cheapest `scale_<rule>` of `maths.cl` that requantizes a layer's sums exactly."""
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
    """Each channel's requantization factor, as two rows: 31-bit multipliers, and powers of two."""
    mantissa, power = np.frexp(data * np.resize(weights.scales, count) / output)
    whole = np.floor(np.ldexp(mantissa, 31) + 0.5)
    rounded_up = whole == 2**31
    whole, power = np.where(rounded_up, 2**30, whole), power + rounded_up
    whole = np.select([power < -31, power > 30], [0, 2**31 - 1], whole)
    return np.stack([whole, power.clip(-31, 30)]).astype(np.int32)
