"""Tensor types in OpenCL C.

A kernel holds every float, and every quantized value of up to 16 bits, in a `float`: the latter
exactly, as the stored integer. Other integers keep their own type, and bool is a `uchar` of 0 or 1.
In generated text, `$` stands for the vector width: nothing, or 2 to 16.
"""

import math
from typing import Any

import numpy as np

from backend_core import TensorInfo

STORED = {
    "float32": "float", "float16": "half", "bfloat16": "ushort", "bool": "uchar",
    "int8": "char", "int16": "short", "int32": "int", "int64": "long",
    "uint8": "uchar", "uint16": "ushort", "uint32": "uint", "uint64": "ulong",
}  # fmt: skip


def stored_type(dtype: np.dtype[Any]) -> str:
    return STORED[dtype.name]


def held_type(info: TensorInfo) -> str:
    if info.is_float or (info.quantization and info.dtype.itemsize <= 2):
        return "float"
    return stored_type(info.dtype)


def real_type(info: TensorInfo) -> str:
    """The C type of a tensor's dequantized values, which `TensorAccess.real` loads."""
    return "float" if info.quantization else held_type(info)


def extreme(dtype: np.dtype[Any], kind: str, highest: bool) -> float:
    """The highest or lowest value of `dtype`, or an infinity if the C type `kind` is "float"."""
    if kind == "float":
        return math.inf if highest else -math.inf
    if dtype.kind == "b":
        return int(highest)
    return np.iinfo(dtype).max if highest else np.iinfo(dtype).min


def widen(text: str, width: int) -> str:
    return text.replace("$", str(width) if width > 1 else "")
