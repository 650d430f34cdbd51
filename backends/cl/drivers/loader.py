"""Reaches OpenCL's C functions directly, for what pyopencl does slowly or not at all."""

import ctypes
import functools
from typing import Any

import pyopencl as cl


@functools.cache
def loader_function(name: str) -> Any:
    """A ctypes function of the OpenCL loader that pyopencl is linked to; None on Windows."""
    return getattr(ctypes.CDLL(cl._cl.__file__), name, None)
