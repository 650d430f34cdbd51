"""The network builder for conformance cases, which also generates their inputs and weights."""

from collections.abc import Callable, Sequence
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from ...graph.builder.assembly import LayerOptions
from ...graph.builder.network import Network
from ...graph.constant import Array
from ...graph.layers.base import Arithmetic, Descriptor, Layout, Rounding, join_shape
from ...graph.tensor import DType, Quantization, Tensor, TensorInfo, as_dtype
from ..agreement import Tolerance

Sampler = Callable[[np.random.Generator], ArrayLike]
"""Draws the stored values of a tensor."""
Span = tuple[float, float]

SPAN = (-2.0, 3.0)
"""The default range of real values. It is lopsided, so that zero points are not in the middle."""


class CaseBuilder(Network):
    """A Network whose inputs know how to draw their own values.

    A `type` is a numpy type's name, after a "q" if it is quantized. Left out, it is the case's.
    """

    def __init__(self, type: str, random: np.random.Generator):
        super().__init__()
        self.type = type
        self.random = random
        """The generator that the values of constants are drawn from."""
        self.tolerance: Tolerance | None = None
        """If set, the tolerance for all outputs, where the case is built to meet a stricter one."""
        self.rounding: Rounding | None = None
        """If set, the rounding of every layer that has one."""
        self._samplers: dict[str, Sampler] = {}

    @property
    def quantized(self) -> bool:
        return self.type.startswith("q")

    def layer(
        self, descriptor: Descriptor, *inputs: Tensor, **options: Unpack[LayerOptions]
    ) -> tuple[Tensor, ...]:
        if self.rounding and isinstance(descriptor, Arithmetic):
            options["rounding"] = self.rounding
        return super().layer(descriptor, *inputs, **options)

    def sample(self, random: np.random.Generator) -> dict[str, Array]:
        """Draw an array for each input, by name."""
        return {
            name: _drawn(self._samplers[name], random, tensor.info)
            for name, tensor in self.inputs.items()
        }

    def drawn(self, info: TensorInfo, sampler: Sampler, constant: bool = False) -> Tensor:
        """An input, or a constant, whose values come from `sampler`."""
        if constant:
            return self.constant(_drawn(sampler, self.random, info), None, info.quantization)
        name = f"x{len(self._samplers)}"
        self._samplers[name] = sampler
        return self.input(name, info.shape, info.dtype, info.quantization)

    def data(
        self,
        shape: Sequence[int],
        span: Span | None = None,
        type: str | None = None,
        *,
        constant: bool = False,
        special: Sequence[float] = (),
    ) -> Tensor:
        """Add an input, or a constant, whose real values are uniformly random over `span`.

        Each of the stored values in `special` is put at one random position.
        """
        info = info_of(shape, type or self.type, span or SPAN)
        low, high = span or (SPAN if info.is_float or info.quantization else _integer_span(info))
        if quantization := info.quantization:
            bounds = np.iinfo(info.dtype)
            ends = np.array([low, high]) / quantization.scale + quantization.zero_point
            low, high = np.clip([np.ceil(ends[0]), np.floor(ends[1])], bounds.min, bounds.max)

        def sampler(random: np.random.Generator) -> Array:
            values: Array
            if info.is_float:
                values = random.uniform(low, high, info.size)
            else:
                values = random.integers(int(low), int(high), info.size, endpoint=True)
            if special:
                values[random.choice(info.size, len(special), replace=False)] = special
            return values

        return self.drawn(info, sampler, constant)

    def image(
        self,
        shape: Sequence[int],
        layout: Layout,
        span: Span | None = None,
        type: str | None = None,
    ) -> Tensor:
        """Add a random input in `layout`. `shape` is always given channels first."""
        return self.data(join_shape(shape[0], shape[1], shape[2:], layout), span, type)

    def given(self, values: ArrayLike, type: str | None = None, span: Span = SPAN) -> Tensor:
        """Add an input that holds `values` as its stored values, whatever the seed."""
        return self.drawn(info_of(np.shape(values), type or self.type, span), lambda _: values)

    def indices(
        self,
        shape: Sequence[int],
        sizes: int | Sequence[int],
        type: str = "int32",
        constant: bool = False,
    ) -> Tensor:
        """Add random indices, negative ones too, that are valid for an axis of length `sizes`.

        If `sizes` is a sequence, the last axis holds coordinates, one for each of those lengths.
        """
        limit = np.asarray(sizes)
        return self.drawn(
            info_of(shape, type), lambda random: random.integers(-limit, limit, shape), constant
        )

    def weights(
        self,
        x: Tensor,
        shape: Sequence[int],
        depth: int,
        axis: int | None = None,
        type: str | None = None,
        constant: bool = True,
    ) -> Tensor:
        """Weights for `x` that keep a sum of `depth` products about as large as `x`.

        Quantized ones are symmetric, with a scale for each index along `axis`; with no axis they
        have one scale and, beside 8-bit data, a zero point.
        """
        limit = (1.5 / max(depth, 1)) ** 0.5
        if type is None and x.quantization:
            type = "quint8" if x.dtype == np.uint8 and axis is None else "qint8"
        type = type or x.dtype.name
        if not type.startswith("q"):
            span = (-limit, limit) if info_of((), type).is_float else None
            return self.data(shape, span, type, constant=constant)
        if axis is None and x.dtype.itemsize == 1:
            return self.data(shape, (-0.97 * limit, limit), type, constant=constant)
        scales = limit / 127 * self.random.uniform(0.5, 1.5, 1 if axis is None else shape[axis])
        info = TensorInfo(shape, np.int8, Quantization(scales, 0, axis))
        return self.drawn(info, lambda random: random.integers(-127, 128, shape), constant)

    def bias(self, x: Tensor, weights: Tensor, count: int, constant: bool = True) -> Tensor:
        """Add a random bias of `count` elements, in the type that `x` and `weights` call for."""
        if x.info.is_float:
            return self.data((count,), (-1, 1), x.dtype.name, constant=constant)
        limit = 100.0
        if x.quantization and weights.quantization:
            limit = min(0.5 / (x.quantization.scale * max(weights.quantization.scales)), 2**24)
        wide = x.dtype.itemsize == (2 if x.quantization else 8)
        return self.data((count,), (-limit, limit), "int64" if wide else "int32", constant=constant)

    def within(self, low: float, high: float) -> LayerOptions:
        """Options that quantize a layer's output over this range, if the case is quantized."""
        return {"quantization": info_of((), self.type, (low, high)).quantization}


def info_of(shape: Sequence[int], type: str, span: Span = SPAN) -> TensorInfo:
    """Return the TensorInfo for a type name. A quantized type's range covers `span` and zero."""
    dtype = as_dtype(type.removeprefix("q"))
    return TensorInfo(shape, dtype, _covering(dtype, span) if type.startswith("q") else None)


def _covering(dtype: DType, span: Span) -> Quantization:
    bounds = np.iinfo(dtype)
    low, high = min(span[0], 0), max(span[1], 0)
    if dtype == np.int16:
        return Quantization(max(-low, high) / bounds.max)
    scale = (high - low) / (bounds.max - bounds.min)
    return Quantization(scale, bounds.min - round(low / scale))


def _integer_span(info: TensorInfo) -> Span:
    if info.dtype == bool:
        return (0, 1)
    bounds = np.iinfo(info.dtype)
    return (max(bounds.min, -1000), min(bounds.max, 1000))


def _drawn(sampler: Sampler, random: np.random.Generator, info: TensorInfo) -> Array:
    return np.array(sampler(random)).astype(info.dtype).reshape(info.shape)
