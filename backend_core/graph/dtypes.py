"""The types that tensors can have.

numpy lacks bfloat16, and ml_dtypes, which adds it, takes longer to import than all of the engine.
So it is imported only when that type is asked for.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Set
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..errors import ModelError

DType = np.dtype[Any]


@functools.cache
def load_bfloat16() -> DType:
    import ml_dtypes

    dtype: DType = np.dtype(ml_dtypes.bfloat16)
    return dtype


def numpy_dtype(dtype: DTypeLike) -> DType:
    """`np.dtype`, which knows the name "bfloat16" too."""
    return load_bfloat16() if isinstance(dtype, str) and dtype == "bfloat16" else np.dtype(dtype)


def limits_of(dtype: DType) -> np.finfo[Any]:
    """Return `numpy.finfo` of a float type, which may also be bfloat16."""
    if dtype.kind == "f":
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


class _WithBfloat16(Set[DType]):
    """A set of numpy dtypes that includes bfloat16, but imports ml_dtypes only if iterated."""

    def __init__(self, native: Iterable[DType]):
        self._native = frozenset(native)

    def __contains__(self, dtype: object) -> bool:
        return dtype in self._native or (
            isinstance(dtype, np.dtype) and dtype.type.__name__ == "bfloat16"
        )

    def __iter__(self) -> Iterator[DType]:
        return iter([*self._native, load_bfloat16()])

    def __len__(self) -> int:
        return len(self._native) + 1

    @classmethod
    def _from_iterable(cls, dtypes: Iterable[Any]) -> frozenset[Any]:
        return frozenset(dtypes)


_NATIVE_FLOATS = [np.dtype(f"f{size}") for size in (2, 4, 8)]
INTEGERS = frozenset(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))
FLOATS = _WithBfloat16(_NATIVE_FLOATS)
DTYPES = _WithBfloat16([*_NATIVE_FLOATS, *INTEGERS, np.dtype(bool)])


def as_dtype(dtype: DTypeLike) -> DType:
    """Convert to a numpy dtype. Raises ModelError if tensors cannot have that type."""
    try:
        result = numpy_dtype(dtype)
    except TypeError:
        raise ModelError(f"{dtype!r} is not a data type") from None
    if result not in DTYPES:
        raise ModelError(f"tensors cannot have the type {result}")
    return result
