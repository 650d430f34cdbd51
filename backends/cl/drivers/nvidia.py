"""What NVIDIA's driver needs."""

import re
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

HOPPER_LOCAL_BYTES = 208 << 10
"""What a work-group may take there once a probe has, though the driver declares 48 KiB."""
_HIDDEN = b"//sm_90a "


def is_nvidia(device: cl.Device) -> bool:
    return device.platform.name == "NVIDIA CUDA"


def capability(device: cl.Device) -> tuple[int, int]:
    """Zero for any other maker's."""
    if not is_nvidia(device):
        return 0, 0
    return device.compute_capability_major_nv, device.compute_capability_minor_nv


def build_flags(device: cl.Device) -> list[str]:
    """The macro that turns on `kernels/nvidia.cl`."""
    return ["-DNVIDIA_AMPERE"] if capability(device) >= (8, 0) else []


def retargeted(binary: bytes) -> bytes | None:
    """The binary with the instructions that it hides in comments, if it has any.

    A binary is PTX text. The driver loads one for Hopper's own target, but will not build one.
    """
    if _HIDDEN not in binary:
        return None
    return re.sub(rb"\.target sm_90\b", b".target sm_90a", binary).replace(_HIDDEN, b"")


def swizzled(lines: NDArray[Any]) -> NDArray[Any]:
    """Lines of 128 bytes along the last axis, with the 16-byte chunk c of line n at c ^ n % 8."""
    chunks, line = lines.reshape(-1, 8, 8, lines.shape[-1] // 8), np.arange(8)[:, None]
    return chunks[:, line, line ^ line.T]
