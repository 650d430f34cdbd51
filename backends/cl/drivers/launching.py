"""Enqueues kernels without creating events. On a GPU at batch 1, enqueueing is most of a run."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import pyopencl as cl

from .loader import loader_function


def lean_launcher(
    queue: cl.CommandQueue, kernel: cl.Kernel, items: Any, group: tuple[int, ...]
) -> Callable[[], object]:
    """Return a function that enqueues the kernel through ctypes, a fifth faster than pyopencl.

    `items` is the global size, as a ctypes array that is read anew at each call, and `group` the
    local size. Where the C function cannot be found, pyopencl does the enqueueing.
    """
    usual = functools.partial(cl.enqueue_nd_range_kernel, queue, kernel, items, group)
    if (enqueue := loader_function("clEnqueueNDRangeKernel")) is None:
        return usual
    handles = (ctypes.c_void_p.from_param(x.int_ptr) for x in (queue, kernel))
    sizes = (ctypes.byref(items), ctypes.byref((ctypes.c_size_t * len(group))(*group)))
    direct = functools.partial(enqueue, *handles, len(items), None, *sizes, 0, None, None)
    # A launch that failed queued nothing, so pyopencl repeats it to raise its own error. Holding
    # `usual` also keeps the handles alive.
    return lambda: direct() and usual()


def bytes_setter(kernel: cl.Kernel, index: int) -> Callable[[bytes], object]:
    """Return a function that sets the kernel's by-value argument `index` from bytes.

    pyopencl's `set_arg` first tries every other kind of argument, which takes 80 times as long.
    """
    return functools.partial(getattr(kernel, "_set_arg_buf", kernel.set_arg), index)
