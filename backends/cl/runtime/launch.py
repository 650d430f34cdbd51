"""Joins a launch with its built program, and binds it to memory."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pyopencl as cl
from numpy.typing import NDArray

from backend_core.plugin import RunSizes, Step, TensorHandle

from ..codegen.launch import DoesNotFit, KernelOperand, Launch
from ..drivers.launching import bytes_setter
from .arguments import bind_arguments
from .buffer import CLBuffer
from .compiler import CLProgram
from .stream import CLQueue


@dataclass(frozen=True)
class BuiltLaunch:
    """A launch paired with its compiled program. `bind` makes a callable that enqueues it."""

    launch: Launch
    program: CLProgram

    @classmethod
    def of(cls, launch: Launch, program: CLProgram) -> BuiltLaunch:
        """Pair a launch with its program, shrinking its work-groups to the kernel's limit.

        Raises DoesNotFit if they are too large and the launch needs their exact size.
        """
        size, limit = math.prod(launch.group_size), program.max_work_group
        if size <= limit:
            return cls(launch, program)
        if not launch.any_group_size:
            raise DoesNotFit(f"a work-group of {launch.group_size} is above its {limit}")
        groups = -(-launch.groups[0] * size // limit)
        return cls(replace(launch, groups=(groups,), group_size=(limit,)), program)

    def bind(
        self, handles: Mapping[KernelOperand, TensorHandle], queue: CLQueue, sizes: RunSizes
    ) -> Step:
        """Return a callable that enqueues the kernel on `queue`, with the memory in `handles`.

        Its arguments and grid follow the symbolic `sizes` of each run.
        """
        launch, kernel = self.launch, cl.Kernel(self.program.handle, self.program.name)
        slots = _KernelSlots(kernel, launch, queue.queue.context)
        bind_arguments(launch, slots, handles, queue, sizes)
        return queue.launcher(kernel, slots.items, launch.group_size, self.program.folder)


class _KernelSlots:
    """Sets a launch's arguments on an OpenCL kernel object.

    It also uploads lookup tables and keeps their buffers alive, which a kernel object does not.
    """

    def __init__(self, kernel: cl.Kernel, launch: Launch, context: cl.Context):
        self._kernel, self._context, self._tables = kernel, context, dict[int, cl.Buffer]()
        self._set = bytes_setter(kernel, len(launch.pointers) + (launch.assertion is not None))
        self.items = (ctypes.c_size_t * len(launch.groups))()

    def set_buffer(self, index: int, block: CLBuffer) -> None:
        self._kernel.set_arg(index, block.buffer)

    def set_table(self, index: int, values: NDArray[Any]) -> None:
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        self._tables[index] = cl.Buffer(self._context, flags, hostbuf=values)
        self._kernel.set_arg(index, self._tables[index])

    def set_struct(self, packed: bytes) -> None:
        self._set(packed)
