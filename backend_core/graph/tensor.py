"""Tensors, and what is known about them before a run."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..errors import ModelError
from ..sizes.size import Size, simplest
from .constant import Array, Constant
from .dtypes import DTYPES as DTYPES
from .dtypes import FLOATS as FLOATS
from .dtypes import INTEGERS as INTEGERS
from .dtypes import DType as DType
from .dtypes import as_dtype as as_dtype
from .dtypes import load_bfloat16

Shape = tuple[int, ...]


if TYPE_CHECKING:
    bfloat16 = load_bfloat16()
else:

    def __getattr__(name: str) -> DType:
        if name == "bfloat16":
            return load_bfloat16()
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


@dataclass(frozen=True, init=False)
class Quantization:
    """The scales and zero points of quantized integers: `real = scale * (stored - zero_point)`.

    With `axis`, there is a scale and a zero point for each index along it; without, one of each.
    Scales are float32 values.
    """

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None

    def __init__(self, scales: ArrayLike, zero_points: ArrayLike = 0, axis: int | None = None):
        scale = np.asarray(scales, np.float32).ravel()
        zero = np.asarray(zero_points, np.int64).ravel()
        if not scale.size or not (np.isfinite(scale) & (scale > 0)).all():
            raise ModelError(f"a quantization scale must be positive and finite, not {scale}")
        if zero.size not in (1, scale.size):
            raise ModelError(f"{scale.size} scales cannot go with {zero.size} zero points")
        if axis is None and scale.size > 1:
            raise ModelError(f"{scale.size} quantization scales need an axis")
        object.__setattr__(self, "scales", tuple(scale.tolist()))
        object.__setattr__(self, "zero_points", tuple(np.resize(zero, scale.size).tolist()))
        object.__setattr__(self, "axis", axis if scale.size > 1 else None)

    @property
    def scale(self) -> float:
        """The scale of a per-tensor quantization. Raises ValueError if there are several."""
        (scale,) = self.scales
        return scale

    @property
    def zero_point(self) -> int:
        """The zero point of a per-tensor quantization. Raises ValueError if there are several."""
        (zero_point,) = self.zero_points
        return zero_point

    def arrays(self, rank: int) -> tuple[Array, Array]:
        """The float32 scales and int64 zero points, shaped to broadcast against the tensor."""
        shape = [-1 if axis == self.axis else 1 for axis in range(rank)]
        return (
            np.array(self.scales, np.float32).reshape(shape),
            np.array(self.zero_points, np.int64).reshape(shape),
        )

    def along(self, axis: int) -> Quantization:
        """Return a copy with the same scales and zero points, but along `axis`."""
        return Quantization(self.scales, self.zero_points, axis)

    def __str__(self) -> str:
        if self.axis is None:
            return f"scale {self.scale:.6g}, zero point {self.zero_point}"
        return f"{len(self.scales)} scales along axis {self.axis}"


@dataclass(frozen=True, init=False)
class TensorInfo:
    """A tensor's shape, type and quantization.

    A dimension may be a symbolic `Size`. A backend sees those only if it declares `dynamic_shapes`.
    """

    shape: Shape
    dtype: DType
    quantization: Quantization | None

    def __init__(
        self,
        shape: Iterable[int],
        dtype: DTypeLike = np.float32,
        quantization: Quantization | None = None,
    ):
        try:
            sizes = tuple(
                [simplest(n) if isinstance(n, Size) else operator.index(n) for n in shape]
            )
        except TypeError:
            raise ModelError(f"the shape {shape} must be made of integers") from None
        for size in sizes:
            if size < 0:
                raise ModelError(f"the shape {list(sizes)} has a negative size")
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "dtype", as_dtype(dtype))
        object.__setattr__(self, "quantization", quantization and self._fitted(quantization))

    def _fitted(self, quantization: Quantization) -> Quantization:
        if self.dtype not in INTEGERS:
            raise ModelError(f"only integers can be quantized, not {self.dtype}")
        bounds, zeros = np.iinfo(self.dtype), quantization.zero_points
        if min(zeros) < bounds.min or max(zeros) > bounds.max:
            raise ModelError(f"the zero point {max(zeros, key=abs)} does not fit {self.dtype}")
        if (axis := quantization.axis) is None:
            return quantization
        if not -self.rank <= axis < self.rank or self.shape[axis] != len(zeros):
            raise ModelError(f"{quantization} do not fit the shape {list(self.shape)}")
        return quantization if axis >= 0 else quantization.along(axis + self.rank)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS

    def with_shape(self, shape: Iterable[int]) -> TensorInfo:
        """Return a TensorInfo with this one's type and quantization, and the given shape."""
        return TensorInfo(shape, self.dtype, self.quantization)

    def __str__(self) -> str:
        return _describe(self.dtype, self.shape, self.quantization)


@dataclass(frozen=True)
class TensorSpec:
    """The shape and type that a model declares for an input or output.

    A string in `shape` names a symbolic dimension, and "?" is an unnamed one. `shape` is None where
    even the rank is unknown.
    """

    shape: tuple[int | str, ...] | None
    dtype: DType
    quantization: Quantization | None = None

    @classmethod
    def of(cls, info: TensorInfo) -> TensorSpec:
        return cls(info.shape, info.dtype, info.quantization)

    @property
    def is_static(self) -> bool:
        return self.shape is not None and not any(isinstance(size, str) for size in self.shape)

    def accepts(self, shape: Shape) -> bool:
        """Whether `shape` has the declared rank and sizes. A symbolic dimension matches any."""
        return self.shape is None or (
            len(shape) == len(self.shape)
            and all(isinstance(a, str) or a == b for a, b in zip(self.shape, shape, strict=True))
        )

    def sample(self, size: int = 1) -> TensorInfo:
        """Return a TensorInfo that fits this spec, with `size` for each symbolic dimension."""
        shape = (size if isinstance(a, str) else a for a in self.shape or ())
        return TensorInfo(shape, self.dtype, self.quantization)

    def __str__(self) -> str:
        shape = ("...",) if self.shape is None else self.shape
        return _describe(self.dtype, shape, self.quantization)


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """An input, constant or layer output in a network: its name, shape and type.

    Only a constant holds data. Tensors compare by identity, and a rewrite's new layers write the
    same tensor objects as the layers that they replace.
    """

    name: str
    info: TensorInfo
    constant: Constant | None = None

    @property
    def shape(self) -> Shape:
        return self.info.shape

    @property
    def dtype(self) -> DType:
        return self.info.dtype

    @property
    def rank(self) -> int:
        return len(self.info.shape)

    @property
    def quantization(self) -> Quantization | None:
        return self.info.quantization

    @property
    def value(self) -> Array:
        """The data of a constant tensor, read-only."""
        if self.constant is None:
            raise ModelError(f"tensor {self.name!r} is not constant")
        return self.constant.value

    def __repr__(self) -> str:
        return f"<{'constant' if self.constant else 'tensor'} {self.name!r} {self.info}>"


def _describe(dtype: DType, shape: Iterable[object], quantization: Quantization | None) -> str:
    text = f"{dtype}[{', '.join(n if isinstance(n, str) else repr(n) for n in shape)}]"
    return f"{text} ({quantization})" if quantization else text
