"""Gives a launch's arguments their values, and keeps those up to date with each run's sizes."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from numpy.typing import NDArray

from backend_core.plugin import RunSizes, TensorHandle
from backend_core.sizes import Size

from ..codegen.launch import KernelOperand, Launch, SizedTable, SizeFunction
from .buffer import CLBuffer
from .stream import CLQueue

_FORMATS = {"int": "i", "uint": "I", "float": "f", "long": "q", "ulong": "Q"}
_FLOAT_OVERFLOW = 2.0**128 - 2.0**103
"""The least number that rounds to infinity as a float32."""
ArgumentsListener = Callable[[bytes, int], None]
"""A callback that gets a launch's packed arguments and work-item count whenever they are set."""


class ArgumentSlots(Protocol):
    """The interface for setting a launch's arguments and global size.

    It is implemented on an OpenCL kernel object, and on a host-memory record for batched launches.
    """

    items: Any
    """The number of work-items along each dimension, as a ctypes array of `size_t`."""

    def set_buffer(self, index: int, block: CLBuffer) -> None: ...
    def set_table(self, index: int, values: NDArray[Any]) -> None: ...
    def set_struct(self, packed: bytes) -> None: ...


def bind_arguments(
    launch: Launch,
    slots: ArgumentSlots,
    handles: Mapping[KernelOperand, TensorHandle],
    queue: CLQueue,
    sizes: RunSizes,
    listener: ArgumentsListener | None = None,
) -> None:
    """Set a launch's arguments in `slots`, taking each operand's memory from `handles`.

    Arguments that depend on symbolic sizes are registered with `sizes`, which sets them again when
    those change. `listener` is told each time that the scalar arguments are set.
    """
    offsets = []
    for index, (operand, itemsize, first, _) in enumerate(launch.pointers):
        if isinstance(operand, SizedTable):
            sizes.watch(operand.sizes, functools.partial(_set_table, slots, index, operand, sizes))
            offsets.append(first)
        else:
            slots.set_buffer(index, handles[operand].block)
            offsets.append(handles[operand].offset // itemsize + first)
    if launch.assertion:
        status, code = queue.register_assertion(launch.assertion)
        slots.set_buffer(len(offsets), status)
        offsets.append(code)
    scalars = _Scalars(slots, launch, offsets, listener)
    sizes.watch(scalars.sizes, scalars.update)


def _set_table(
    slots: ArgumentSlots, index: int, table: SizedTable, sizes: RunSizes, _: Sequence[int]
) -> None:
    slots.set_table(index, table.function(*sizes.evaluate(table.arguments)))


class _Scalars:
    """Packs a launch's scalars and pointer offsets into one struct, and sets its global size.

    `update` does both again, given new values for the symbolic `sizes` that they depend on. The
    struct is `Arguments` in `kernels/prelude.cl`.
    """

    def __init__(
        self,
        slots: ArgumentSlots,
        launch: Launch,
        offsets: Sequence[int],
        listener: ArgumentsListener | None,
    ):
        self._listener = listener
        self._set, self._items = slots.set_struct, slots.items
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


def _in_range(kind: str, value: Any) -> Any:
    """Return a scalar argument, with a float beyond float32's range replaced by an infinity."""
    if kind == "float" and not isinstance(value, Size) and abs(value) >= _FLOAT_OVERFLOW:
        return math.copysign(math.inf, value)
    return value
