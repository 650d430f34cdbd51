"""Joins a launch with its built program, and binds it to memory."""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyopencl as cl

from backend_core.plugin import RunSizes, Step, TensorHandle
from backend_core.sizes import Size

from ..codegen.launch import DoesNotFit, KernelOperand, Launch, SizedTable, SizeFunction
from ..drivers.launching import bytes_setter
from .compiler import CLProgram
from .stream import CLQueue

_FORMATS = {"int": "i", "uint": "I", "float": "f", "long": "q", "ulong": "Q"}
_FLOAT_OVERFLOW = 2.0**128 - 2.0**103
"""The least number that rounds to infinity as a float32."""
ArgumentsListener = Callable[[bytes, int], None]
"""A callback that gets a launch's packed arguments and work-item count whenever they are set."""


@dataclass(frozen=True)
class BuiltLaunch:
    """A launch whose program is built, and allows work-groups of its size."""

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
        self,
        handles: Mapping[KernelOperand, TensorHandle],
        queue: CLQueue,
        sizes: RunSizes,
        listener: ArgumentsListener | None = None,
    ) -> Step:
        """Return the step that runs the launch on `handles`. It adapts to each run's sizes."""
        launch, kernel = self.launch, cl.Kernel(self.program.handle, self.program.name)
        offsets = []
        for index, (operand, itemsize, first, _) in enumerate(launch.pointers):
            if isinstance(operand, SizedTable):
                table = _BoundTable(kernel, index, operand, queue, sizes)
                sizes.watch(operand.sizes, table.upload)
                offsets.append(first)
            else:
                kernel.set_arg(index, handles[operand].block.buffer)
                offsets.append(handles[operand].offset // itemsize + first)
        if launch.assertion:
            status, code = queue.register_assertion(launch.assertion)
            kernel.set_arg(len(offsets), status)
            offsets.append(code)
        items = (ctypes.c_size_t * len(launch.groups))()
        arguments = _BoundArguments(kernel, launch, offsets, items, listener)
        sizes.watch(arguments.sizes, arguments.update)
        return queue.launcher(kernel, items, launch.group_size, self.program.folder)


class _BoundArguments:
    """Keeps a kernel's grid, and the struct `Arguments` of `kernels/prelude.cl`, up to date."""

    def __init__(
        self,
        kernel: cl.Kernel,
        launch: Launch,
        offsets: Sequence[int],
        items: Any,
        listener: ArgumentsListener | None,
    ):
        self._listener = listener
        self._set, self._items = bytes_setter(kernel, len(offsets)), items
        self._group_size = launch.group_size
        layout = "<" + "".join(_FORMATS[kind] for kind, _ in launch.scalars) + "i" * len(offsets)
        self._nbytes = struct.calcsize(layout)
        self._pack = struct.Struct(layout + "x" * (-self._nbytes % 8)).pack
        self._values: list[Any] = [*(_in_range(*scalar) for scalar in launch.scalars), *offsets]
        self._count = len(self._values)
        self._values += launch.groups
        self._places = [
            place
            for place, value in enumerate(self._values)
            if isinstance(value, Size | SizeFunction)
        ]
        varying = [self._values[place] for place in self._places]
        self._functions = [
            (place, value.function)
            for place, value in zip(self._places, varying, strict=True)
            if isinstance(value, SizeFunction)
        ]
        self.sizes = [x.size if isinstance(x, SizeFunction) else x for x in varying]

    def update(self, sizes: Sequence[int]) -> None:
        values = self._values
        for place, size in zip(self._places, sizes, strict=True):
            values[place] = size
        for place, function in self._functions:
            values[place] = function(values[place])
        self._set(packed := self._pack(*values[: self._count]))
        for axis, count in enumerate(values[self._count :]):
            self._items[axis] = max(count, 1) * self._group_size[axis]
        if self._listener:
            self._listener(packed[: self._nbytes], self._items[0])


class _BoundTable:
    """Holds the buffer of a SizedTable, which a kernel does not keep alive."""

    def __init__(
        self, kernel: cl.Kernel, index: int, table: SizedTable, queue: CLQueue, sizes: RunSizes
    ):
        self._kernel, self._index, self._table, self._sizes = kernel, index, table, sizes
        self._context = queue.queue.context

    def upload(self, sizes: Sequence[int]) -> None:
        values = self._table.function(*self._sizes.evaluate(self._table.arguments))
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        self._buffer = cl.Buffer(self._context, flags, hostbuf=values)
        self._kernel.set_arg(self._index, self._buffer)


def _in_range(kind: str, value: Any) -> Any:
    """Return a scalar argument, with a float beyond float32's range replaced by an infinity."""
    if kind == "float" and not isinstance(value, Size) and abs(value) >= _FLOAT_OVERFLOW:
        return math.copysign(math.inf, value)
    return value
