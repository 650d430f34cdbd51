"""NVIDIA specifics: compute capability, build flags, PTX patching, swizzling and host buffers."""

import ctypes
import re
from typing import Any, cast

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from .loader import loader_function

HOPPER_LOCAL_BYTES = 208 << 10
"""The local memory that a work-group may use on Hopper, once a probe kernel has confirmed it.

The driver declares only 48 KiB.
"""
_HIDDEN = b"//sm_90a "
_CL_MEM_LOCATION_HOST_NV = 1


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


def required_work_group(binary: bytes) -> int:
    """The work-items that a PTX binary's kernel demands in a work-group, or 0 for any number.

    The assembler leaves registers for that many, whatever limit the driver reports.
    """
    found = re.search(rb"\.reqntid\s+(\d+)", binary)
    return int(found[1]) if found else 0


def swizzled(lines: NDArray[Any]) -> NDArray[Any]:
    """Apply NVIDIA's 128-byte swizzle: move 16-byte chunk c of line n to position c ^ (n % 8).

    The last axis of `lines` is one line of 128 bytes. The result has the shape [lines / 8, 8 lines,
    8 chunks, elements in a chunk].
    """
    chunks, line = lines.reshape(-1, 8, 8, lines.shape[-1] // 8), np.arange(8)[:, None]
    return chunks[:, line, line ^ line.T]


def buffer_on_host(queue: cl.CommandQueue, nbytes: int) -> cl.Buffer | None:
    """A buffer that stays in the host's memory while kernels use it; None if there is no such.

    It comes from the extension `cl_nv_create_buffer`, which pyopencl does not wrap.
    """
    if "cl_nv_create_buffer" not in queue.device.extensions.split():
        return None
    if (find := loader_function("clGetExtensionFunctionAddressForPlatform")) is None:
        return None
    pointer, flags = ctypes.c_void_p, ctypes.c_uint64
    find.restype = pointer
    if not (address := find(pointer(queue.device.platform.int_ptr), b"clCreateBufferNV")):
        return None
    signature = ctypes.CFUNCTYPE(pointer, pointer, flags, flags, ctypes.c_size_t, pointer, pointer)
    access, context = cl.mem_flags.READ_WRITE, queue.context.int_ptr
    handle = signature(address)(context, access, _CL_MEM_LOCATION_HOST_NV, nbytes, None, None)
    return cast(cl.Buffer, cl.Buffer.from_int_ptr(handle, retain=False)) if handle else None
