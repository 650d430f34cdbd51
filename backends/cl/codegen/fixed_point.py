"""Requantization parameters: the factors and fixed-point multipliers that rescale integer sums."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Layer, Quantization


def float_factors(data: float, weights: Quantization, output: float, count: int) -> NDArray[Any]:
    """The requantization factor of each of `count` channels, in float32 as ONNX computes it.

    It is `data * weight scale / output`, where `data` and `output` are those tensors' scales.
    """
    scales = np.resize(np.array(weights.scales, np.float32), count)
    return np.asarray(np.float32(data) * scales / np.float32(output))


def rule_for_sums(layer: Layer[Any], cpu: bool) -> str:
    """Name the cheapest exact way to requantize a convolution's or matmul's accumulators.

    The result, such as "down" or "wide", is the suffix of a `scale_` function in `maths.cl`.
    """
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
    """The requantization factor of each of `count` channels, in fixed point.

    The factor is `data * weight scale / output`, where `data` and `output` are those tensors'
    scales. Returns int32 [2, count]: the Q0.31 multipliers, then the exponents of two.
    """
    mantissa, power = np.frexp(data * np.resize(weights.scales, count) / output)
    whole = np.floor(np.ldexp(mantissa, 31) + 0.5)
    rounded_up = whole == 2**31
    whole, power = np.where(rounded_up, 2**30, whole), power + rounded_up
    whole = np.select([power < -31, power > 30], [0, 2**31 - 1], whole)
    return np.stack([whole, power.clip(-31, 30)]).astype(np.int32)
