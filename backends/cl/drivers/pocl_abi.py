"""Finds the native function that PoCL builds for one work-group of a kernel.

PoCL calls it as `function(arguments, context, x, y, z)`, where x, y and z number the work-group.
`arguments` has the address of each argument's value, and then the same for a pointer to each array
that the kernel declares in local memory. `context` is PoCL's `struct pocl_context`.
"""

import _ctypes
import ctypes
import functools
import platform
import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyopencl as cl

from . import pocl

CONTEXT = (0, 1, 1, 0, 0, 0, 1, 1, 1, *[0] * 7)
"""A template for PoCL's `struct pocl_context`, as 64-bit words, for a 1-D range of one-item groups.

It starts with the number of work-groups, the global offset and the local size, each in three
dimensions. Word 0, the number of work-groups, is filled in for each launch. The rest varies with
PoCL's version, and is for `printf` and `get_work_dim`.
"""
_VERSIONS = range(3, 8)
_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_size_t] * 3)


def problem(device: cl.Device) -> str | None:
    """Why the native code of this device's kernels cannot be called directly; None if it can."""
    if not pocl.is_pocl(device) or pocl.major_version(device) not in _VERSIONS:
        return f"that needs the CPU device of PoCL {_VERSIONS[0]} to {_VERSIONS[-1]}"
    if (sys.platform, platform.machine(), device.address_bits) != ("linux", "x86_64", 64):
        return "that needs Linux on x86-64"
    return None


def sched_yield() -> int:
    """Return the address of the C library's `sched_yield`, for a kernel to call while it waits."""
    return _address(ctypes.CDLL(None), "sched_yield")


class WorkGroupFunction:
    """Loads the library that PoCL built for a kernel, to find the code that runs one work-group.

    `address` is that function's address. The library stays loaded as long as this object lives.
    """

    def __init__(self, folder: Path, kernel: str):
        """Load the library of `kernel` from `folder`, where PoCL unpacked its program.

        Raises OSError if the library or its work-group function is not there.
        """
        library = ctypes.CDLL(str(folder / kernel / "0-0-0" / f"{kernel}.so"))
        weakref.finalize(self, _ctypes.dlclose, library._handle).atexit = False
        try:
            self.address = _address(library, f"_pocl_kernel_{kernel}_workgroup")
        except AttributeError as error:
            raise OSError(str(error)) from error

    def caller(self, *values: Any) -> Callable[[], None]:
        """Return a function that runs the kernel as one work-group, in the thread that calls it.

        `values` are ctypes objects that hold the kernel's arguments, and are read anew at each
        call. The GIL is released meanwhile.
        """
        arguments = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        context = (ctypes.c_uint64 * len(CONTEXT))(1, *CONTEXT[1:])
        call = functools.partial(_SIGNATURE(self.address), arguments, context, 0, 0, 0)
        call.__dict__["keeps_alive"] = (self, values)
        return call


def _address(library: ctypes.CDLL, symbol: str) -> int:
    return ctypes.cast(library[symbol], ctypes.c_void_p).value or 0
