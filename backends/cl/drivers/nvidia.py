"""NVIDIA specifics: compute capability, build flags, PTX patching and local memory swizzling."""

import re
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

HOPPER_LOCAL_BYTES = 208 << 10
"""The local memory that a work-group may use on Hopper, once a probe kernel has confirmed it.

The driver declares only 48 KiB.
"""
_HIDDEN = b"//sm_90a "


def is_nvidia(device: cl.Device) -> bool:
    return device.platform.name == "NVIDIA CUDA"


def capability(device: cl.Device) -> tuple[int, int]:
    """An NVIDIA device's compute capability as (major, minor); (0, 0) for any other device."""
    if not is_nvidia(device):
        return 0, 0
    return device.compute_capability_major_nv, device.compute_capability_minor_nv


def build_flags(device: cl.Device) -> list[str]:
    """The compiler flags that turn on `kernels/nvidia.cl`, on Ampere and later."""
    return ["-DNVIDIA_AMPERE"] if capability(device) >= (8, 0) else []


def retargeted(binary: bytes) -> bytes | None:
    """Patch a PTX binary to target sm_90a, and uncomment the instructions marked `//sm_90a`.

    Returns None if it has no such instructions. The driver loads PTX for that Hopper target but
    will not compile for it, so kernels hide those instructions in comments.
    """
    if _HIDDEN not in binary:
        return None
    return re.sub(rb"\.target sm_90\b", b".target sm_90a", binary).replace(_HIDDEN, b"")


def swizzled(lines: NDArray[Any]) -> NDArray[Any]:
    """Apply NVIDIA's 128-byte swizzle: move 16-byte chunk c of line n to position c ^ (n % 8).

    The last axis of `lines` is one line of 128 bytes. The result has the shape [lines / 8, 8 lines,
    8 chunks, elements in a chunk].
    """
    chunks, line = lines.reshape(-1, 8, 8, lines.shape[-1] // 8), np.arange(8)[:, None]
    return chunks[:, line, line ^ line.T]
