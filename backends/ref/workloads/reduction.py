"""Reference workloads for reductions and cumulative sums.

Floats are summed in float64: along any axis but the last, numpy adds in plain order, and a long
float32 sum would be too far off to judge others by.
"""

import math
from typing import Any

import numpy as np

from backend_core import Layer, layers

from ..numerics import Array, divide_towards_zero, extremes, to_real
from .registration import on_real, on_stored


@on_real(layers.Reduce)
def reduce(layer: Layer[layers.Reduce], x: Array) -> Array:
    descriptor = layer.descriptor
    over: dict[str, Any] = {"axis": descriptor.axes, "keepdims": descriptor.keep_dims}
    lowest, highest = extremes(x.dtype)
    match descriptor.function:
        case "max":
            y = x.max(initial=lowest, **over)
        case "min":
            y = x.min(initial=highest, **over)
        case "product":
            y = x.prod(dtype=x.dtype, **over)
        case "sum":
            y = x.sum(dtype=_widest(x), **over)
        case "mean":
            total = x.sum(dtype=_widest(x), **over)
            count = np.array(math.prod(x.shape[axis] for axis in descriptor.axes), _widest(x))
            y = total / count if x.dtype.kind == "f" else divide_towards_zero(total, count)
    return np.asarray(y).astype(x.dtype)


@on_stored(layers.ArgMinMax)
def arg_min_max(layer: Layer[layers.ArgMinMax], x: Array) -> Array:
    descriptor, info = layer.descriptor, layer.inputs[0].info
    find = np.argmax if descriptor.function == "max" else np.argmin
    values = x if info.quantization else to_real(x, info)
    found = find(values, axis=descriptor.axis, keepdims=descriptor.keep_dims)
    return np.asarray(found, descriptor.dtype)


@on_real(layers.CumulativeSum)
def cumulative_sum(layer: Layer[layers.CumulativeSum], x: Array) -> Array:
    descriptor = layer.descriptor
    step = -1 if descriptor.reverse else 1
    totals = np.moveaxis(x, descriptor.axis, 0)[::step].cumsum(axis=0, dtype=_widest(x))
    if descriptor.exclusive:
        totals = np.concatenate([np.zeros_like(totals[:1]), totals[:-1]])
    return np.moveaxis(totals[::step], 0, descriptor.axis)


def _widest(x: Array) -> np.dtype[Any]:
    return np.dtype(f"{x.dtype.kind}8")
