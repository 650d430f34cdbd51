"""Gives a launch's arguments their values, and keeps those up to date with each run's sizes."""

from __future__ import annotations

import functools
import math
import operator
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from backend_core.plugin import RunSizes, TensorHandle
from backend_core.sizes import Size

from ..codegen.launch import KernelOperand, Launch, SizedTable, SizeFunction
from .buffer import CLBuffer
from .stream import CLQueue

_FORMATS = {"int": "i", "uint": "I", "float": "f", "long": "q", "ulong": "Q"}
_FLOAT_OVERFLOW = 2.0**128 - 2.0**103
"""The least number that rounds to infinity as a float32."""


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
) -> None:
    """Set a launch's arguments in `slots`, taking each operand's memory from `handles`.

    Arguments that depend on symbolic sizes are registered with `sizes`, which sets them again when
    those change.
    """
    for index, operand in enumerate(launch.operands):
        if isinstance(operand, SizedTable):
            sizes.watch(operand.sizes, functools.partial(_set_table, slots, index, operand, sizes))
        else:
            slots.set_buffer(index, handles[operand].block)
    if launch.assertion:
        slots.set_buffer(len(launch.pointers), queue.register_assertion(launch.assertion)[0])
    scalars = _Scalars(slots, launch, struct_fields(launch, handles, queue))
    sizes.watch(scalars.sizes, scalars.update)


class Field(NamedTuple):
    """A member of a kernel's struct of arguments: its `struct` format character, and its value."""

    format: str
    value: Any
    """A number, a symbolic Size, or a SizeFunction."""

    @property
    def varies(self) -> bool:
        return isinstance(self.value, Size | SizeFunction)


def struct_fields(
    launch: Launch, handles: Mapping[KernelOperand, TensorHandle], queue: CLQueue
) -> list[Field]:
    """Return the members of a launch's struct `Arguments`, as `kernels/prelude.cl` declares it.

    They are its scalars, each pointer's offset in its buffer, and the code of any assertion.
    """
    fields = [Field(_FORMATS[kind], _in_range(kind, value)) for kind, value in launch.scalars]
    for operand, itemsize, first, _ in launch.pointers:
        start = 0 if isinstance(operand, SizedTable) else handles[operand].offset // itemsize
        fields.append(Field("i", start + first))
    if launch.assertion:
        fields.append(Field("i", queue.register_assertion(launch.assertion)[1]))
    return fields


def _set_table(
    slots: ArgumentSlots, index: int, table: SizedTable, sizes: RunSizes, _: Sequence[int]
) -> None:
    slots.set_table(index, table.function(*sizes.evaluate(table.arguments)))


class _Scalars:
    """Packs a launch's scalars and pointer offsets into one struct, and sets its global size.

    `update` does both again, given new values for the symbolic `sizes` that they depend on.
    """

    def __init__(self, slots: ArgumentSlots, launch: Launch, fields: Sequence[Field]):
        self._set, self._items = slots.set_struct, slots.items
        layout = "<" + "".join(field.format for field in fields)
        self._pack = struct.Struct(layout + "x" * (-struct.calcsize(layout) % 8)).pack
        values: list[Any] = [*(field.value for field in fields), *launch.groups]
        varying: dict[int, Any] = {id(x): x for x in values if isinstance(x, Size | SizeFunction)}
        self.sizes = [x.size if isinstance(x, SizeFunction) else x for x in varying.values()]
        """The symbolic sizes, whose values `update` takes in this order."""
        self._functions = [
            (place, x.function)
            for place, x in enumerate(varying.values())
            if isinstance(x, SizeFunction)
        ]
        # `update` puts the values that vary before these, and picks from the two together.
        self._constants = tuple(values)
        places = {key: place for place, key in enumerate(varying)}
        picks = [places.get(id(x), len(places) + n) for n, x in enumerate(values)]
        self._pick, self._count = operator.itemgetter(*picks), len(values) - len(launch.groups)
        self._grid = [(axis, self._count + axis, n) for axis, n in enumerate(launch.group_size)]

    def update(self, sizes: Sequence[int]) -> None:
        given: list[Any] = [*sizes, *self._constants]
        for place, function in self._functions:
            given[place] = function(given[place])
        values = self._pick(given)
        self._set(self._pack(*values[: self._count]))
        for axis, place, size in self._grid:
            self._items[axis] = (values[place] if values[place] > 0 else 1) * size


def _in_range(kind: str, value: Any) -> Any:
    """Return a scalar argument, with a float beyond float32's range replaced by an infinity."""
    if kind == "float" and not isinstance(value, Size) and abs(value) >= _FLOAT_OVERFLOW:
        return math.copysign(math.inf, value)
    return value
