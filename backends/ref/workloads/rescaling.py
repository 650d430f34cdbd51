"""The reference workload for quantized layers that compute in fixed point; see `FixedPoint`."""

from typing import Any

import numpy as np

from backend_core import Layer, layers
from backend_core.plugin import FixedPoint

from ..fixed_point import multiply_twice
from ..numerics import Array, centred, saturate
from .registration import on_stored

_TYPES = (layers.Activation, layers.Binary, layers.Prelu, layers.Quantize, layers.Reduce)


def _check(layer: Layer[Any]) -> str | None:
    return None if FixedPoint.of(layer) else "it computes on real values"


@on_stored(*_TYPES, check=_check)
def in_fixed_point(layer: Layer[Any], *stored: Array) -> Array:
    rule, output = FixedPoint.of(layer), layer.output
    assert rule
    assert output.quantization
    a, *others = (
        centred(x, tensor.info).astype(np.int64)
        for x, tensor in zip(stored, layer.inputs, strict=True)
    )
    b = others[0] if others else np.array(1)

    def m(index: int, x: Array) -> Array:
        return multiply_twice(np.asarray(x), *map(np.array, rule.multipliers[index]))

    match rule.kind:
        case "add":
            steps = m(2, m(0, a << rule.headroom) + m(1, b << rule.headroom))
        case "subtract":
            steps = m(2, m(0, a << rule.headroom) - m(1, b << rule.headroom))
        case "multiply" | "rescale":
            steps = m(0, a * b)
        case "leaky":
            steps = np.where(a < 0, m(1, a * b), m(0, a))
        case "total":
            steps = m(0, a.sum(layer.descriptor.axes, keepdims=layer.descriptor.keep_dims))
    return saturate(steps + output.quantization.zero_point, output.dtype)
