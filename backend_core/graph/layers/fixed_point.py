"""The fixed-point arithmetic of quantized elementwise layers and sums, under "double" rounding.

A deep model turns a rare difference of one quantization step into a dozen at its output. So these
layers are defined as TFLite's reference kernels compute them, rounding twice in each rescaling. A
backend that works on real values instead is within one step.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from ..tensor import TensorInfo
from .elementwise import Activation, Binary, Prelu, Quantize
from .reduction import Reduce

if TYPE_CHECKING:
    from ..layer import AnyLayer

_FixedPointKind = Literal["add", "subtract", "multiply", "rescale", "leaky", "total"]


class Multiplier(NamedTuple):
    """A real factor as TFLite's quantized multiplier: `fraction * 2 ** (exponent - 31)`."""

    fraction: int
    exponent: int

    @classmethod
    def of(cls, factor: float) -> Multiplier:
        fraction, exponent = math.frexp(factor)
        whole = int(fraction * 2**31 + math.copysign(0.5, fraction))
        whole, exponent = (whole // 2, exponent + 1) if whole == 2**31 else (whole, exponent)
        return cls(0, 0) if exponent < -31 else cls(whole, exponent)


@dataclass(frozen=True)
class FixedPoint:
    """The integer formula and multipliers of a quantized layer under "double" rounding.

    Below, `a` and `b` are the layer's inputs less their zero points.
    With `m[i](x)` for `x` times `multipliers[i]`, the output less its zero point is:

    - add, subtract: `m[2](m[0](a << headroom) ± m[1](b << headroom))`
    - multiply: `m[0](a * b)`
    - rescale: `m[0](a)`
    - leaky: `m[0](a)`, or below zero `m[1](a * b)`; `b` is 1 where there is no second input
    - total: `m[0]` of the sum of `a` over the layer's axes
    """

    kind: _FixedPointKind
    multipliers: tuple[Multiplier, ...]
    headroom: int = 0

    @classmethod
    def of(cls, layer: AnyLayer) -> FixedPoint | None:
        """Return the layer's fixed-point formula, or None if it does not compute in fixed point."""
        descriptor, infos = layer.descriptor, [t.info for t in (*layer.inputs, layer.output)]
        if getattr(descriptor, "rounding", "") != "double" or not all(map(_is_narrow, infos)):
            return None
        *scales, unit = (info.quantization.scale for info in infos if info.quantization)
        match descriptor:
            case Binary("add" | "subtract" as function):
                headroom = 20 if all(info.dtype.itemsize == 1 for info in infos[:2]) else 15
                common = 2 * max(scales)
                factors = [*(scale / common for scale in scales), common / 2**headroom / unit]
                return cls._scaling(function, factors, headroom)
            case Binary("multiply"):
                return cls._scaling("multiply", [math.prod(scales) / unit])
            case Quantize():
                return cls._scaling("rescale", [scales[0] / unit])
            case Activation("leaky_relu", alpha):
                return cls._scaling("leaky", [scales[0] / unit, scales[0] * alpha / unit])
            case Prelu():
                return cls._scaling("leaky", [scales[0] / unit, math.prod(scales) / unit])
            case Reduce("sum" | "mean" as function, axes):
                count = math.prod(infos[0].shape[axis] for axis in axes)
                fits = 0 < count << 8 * infos[0].dtype.itemsize <= 2**31
                total = cls._scaling("total", [scales[0] / unit]) if fits else None
                return total._divided(count) if total and function == "mean" else total
        return None

    @classmethod
    def _scaling(
        cls, kind: _FixedPointKind, factors: Sequence[float], headroom: int = 0
    ) -> FixedPoint | None:
        fits = all(abs(factor) < 2**29 for factor in factors)
        return cls(kind, tuple(map(Multiplier.of, factors)), headroom) if fits else None

    def _divided(self, count: int) -> FixedPoint:
        """Return a copy whose one multiplier is divided by `count`, turning a sum into a mean."""
        ((fraction, exponent),) = self.multipliers
        shift = min(count.bit_length() - 1, 31 + exponent)
        return FixedPoint(self.kind, (Multiplier((fraction << shift) // count, exponent - shift),))


def _is_narrow(info: TensorInfo) -> bool:
    """Whether a tensor is quantized with one scale, as 8-bit or as int16 with zero point 0.

    The fixed-point arithmetic on such a tensor fits in 32 bits.
    """
    quantization = info.quantization
    if quantization is None or quantization.axis is not None:
        return False
    return info.dtype.itemsize == 1 or (info.dtype == np.int16 and not quantization.zero_point)
