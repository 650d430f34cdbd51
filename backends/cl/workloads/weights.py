"""Chooses the element type in which weights are stored once they are repacked for a kernel."""

import weakref
from typing import Any

import numpy as np

from backend_core import Constant, Tensor

from ..codegen.target import CLTarget

_HALF_MAX = 65504.0
_fits_half: weakref.WeakKeyDictionary[Constant, bool] = weakref.WeakKeyDictionary()
"""Caches whether each constant fits float16, as reading a folded constant computes it again."""


def packed_type(weights: Tensor, target: CLTarget) -> np.dtype[Any]:
    """The type to pack weights in: their own, or float16 under `fp16` for constants that fit it."""
    if not (target.fp16 and weights.constant and weights.dtype == np.float32):
        return weights.dtype
    if weights.constant not in _fits_half:
        _fits_half[weights.constant] = bool(np.abs(weights.value).max(initial=0) <= _HALF_MAX)
    return np.dtype(np.float16) if _fits_half[weights.constant] else weights.dtype
