"""Layers that combine the elements along axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..tensor import DType, Shape, TensorInfo, as_dtype
from .base import Arithmetic, Descriptor, require, require_alike, require_indices

ReduceFunction = Literal["sum", "mean", "max", "min", "product"]


@dataclass(frozen=True)
class Reduce(Arithmetic):
    """Reduce along `axes` by sum, mean, max, min or product. Empty `axes` reduce nothing.

    Over no elements the result is the function's identity: 0, 1, or the type's lowest or highest
    value; the mean is NaN, or 0 for integers. The mean of plain integers sums in 64 bits and rounds
    towards zero. max and min pass NaN on, and are "any" and "all" on bool.
    """

    function: ReduceFunction
    axes: tuple[int, ...]
    keep_dims: bool = False

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        (x,) = inputs
        require_alike(x)
        require(x.dtype != bool or self.function in ("max", "min"), f"no {self.function} of bool")
        return [x.with_shape(_reduced(x.shape, self.axes, self.keep_dims))]


@dataclass(frozen=True)
class ArgMinMax(Descriptor):
    """The index of the least or greatest element along `axis`. On a tie, the first one wins.

    A NaN counts as both the least and the greatest.
    """

    function: Literal["min", "max"]
    axis: int
    keep_dims: bool = False
    dtype: DType = as_dtype("int64")  # noqa: RUF009

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "dtype", as_dtype(self.dtype))

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        (x,) = inputs
        require_alike(x)
        require(x.shape[self.axis] > 0, f"axis {self.axis} of {x} is empty")
        result = TensorInfo(_reduced(x.shape, (self.axis,), self.keep_dims), self.dtype)
        require_indices(result)
        return [result]


@dataclass(frozen=True)
class CumulativeSum(Descriptor):
    """Running totals along `axis`. `exclusive` leaves each element out of its own total."""

    axis: int
    exclusive: bool = False
    reverse: bool = False

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        (x,) = inputs
        require(x.dtype != bool and not x.quantization, f"cannot sum {x}")
        return inputs


def _reduced(shape: Shape, axes: tuple[int, ...], keep_dims: bool) -> Shape:
    if keep_dims:
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)
