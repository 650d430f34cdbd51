"""The numbers with which a kernel rescales integer sums."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Quantization


def float_factors(data: float, weights: Quantization, output: float, count: int) -> NDArray[Any]:
    """For each output channel, the ratio of the scales as ONNX computes it, in float32."""
    scales = np.resize(np.array(weights.scales, np.float32), count)
    return np.asarray(np.float32(data) * scales / np.float32(output))


def multipliers(data: float, weights: Quantization, output: float, count: int) -> NDArray[Any]:
    """Two rows: for each channel, a 31-bit multiplier and the power of two that it goes with."""
    mantissa, power = np.frexp(data * np.resize(weights.scales, count) / output)
    whole = np.floor(np.ldexp(mantissa, 31) + 0.5)
    rounded_up = whole == 2**31
    whole, power = np.where(rounded_up, 2**30, whole), power + rounded_up
    whole = np.select([power < -31, power > 30], [0, 2**31 - 1], whole)
    return np.stack([whole, power.clip(-31, 30)]).astype(np.int32)
