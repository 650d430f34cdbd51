"""Runs a list of launches on PoCL's CPU device: in the calling thread, helped by PoCL's threads.

The caller works rather than waits. If it slept, Linux would often wake two of PoCL's threads on one
core and leave the caller's idle, and even a list for one core would pay for waking a thread.
"""

from __future__ import annotations

import ctypes
import operator
import struct
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from backend_core import aligned_empty

from ..drivers import pocl_abi
from ..drivers.cores import usable_cores
from ..drivers.launching import bytes_setter
from .buffer import CLBuffer
from .compiler import CLProgram
from .stream import CLQueue

COUNTER_BYTES = 128
"""The distance between the counters through which workers share out a list: two cache lines."""
_LIST = struct.Struct("<3Q2I")
"""The struct `List` of `kernels/cpu/launch_list.cl`."""


def useful_workers(groups: Sequence[int]) -> int:
    """How many cores a list of launches can keep busy, given each launch's count of work-groups.

    That is the size of the launch that a typical work-group is in. More workers would only spin, on
    cores that another run could use.
    """
    total = sum(groups)
    return (sum(map(operator.mul, groups, groups)) + total // 2) // total if total else 1


class ListRunner:
    """A callable that runs a queue's deferred launch records through the kernel `cpu/launch_list`.

    Each of that kernel's work-groups is one worker. The calling thread is worker 0, by a direct
    call to the kernel's native `function`, and the others are enqueued. They may still be finishing
    the last launch when the call returns, as queued work may.
    """

    def __init__(self, program: CLProgram, function: pocl_abi.WorkGroupFunction, queue: CLQueue):
        context, device = queue.queue.context, queue.queue.device
        self._cores, self._folder = min(device.max_compute_units, usable_cores()), program.folder
        self._counters = aligned_empty((COUNTER_BYTES * (self._cores + 1),), np.uint8)
        self._buffer = CLBuffer.on_host(context, self._counters)
        self._kernel = cl.Kernel(program.handle, program.name)
        self._kernel.set_arg(0, self._buffer.buffer)
        self._kernel.set_arg(1, cl.LocalMemory(device.local_mem_size))  # type: ignore[arg-type]
        self._set_list, self._yield = bytes_setter(self._kernel, 2), pocl_abi.sched_yield()

        self._local = aligned_empty((device.local_mem_size,), np.uint8)
        self._own_list = ctypes.create_string_buffer(_LIST.size)
        pointers = map(ctypes.c_void_p, (self._buffer.address, self._local.ctypes.data))
        self._work = function.caller(*pointers, self._own_list)

    def __call__(self, queue: CLQueue, records: Sequence[Any]) -> None:
        addresses = array("Q", [record.address for record in records])
        workers = min(self._cores, useful_workers([record.items[0] for record in records]))
        header = (*addresses.buffer_info(), self._yield)
        queue.wait()  # What was enqueued before comes first, the last list's workers too.
        queue.keep_until_finished((records, addresses))
        self._counters.fill(0)
        _LIST.pack_into(self._own_list, 0, *header, 0, workers)
        with queue.core_limit:
            if workers > 1:
                self._set_list(_LIST.pack(*header, 1, workers))
                queue.launch(self._kernel, (workers - 1,), (1,), self._folder)
            self._work()
