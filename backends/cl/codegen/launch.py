"""A kernel launch as plain data. `runtime/launch.py` builds it and binds it to memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from backend_core import Constant, Tensor

from .program import ProgramSpec


class DoesNotFit(Exception):
    """Raised if a kernel variant exceeds a device or compiler limit, so that the next is tried."""


@dataclass(frozen=True, eq=False)
class Scratch:
    """A request for `nbytes` of temporary memory, which the launches of one workload may share."""

    nbytes: int


@dataclass(frozen=True, eq=False)
class SizedTable:
    """A kernel operand that holds the array `function(*arguments)`, such as a table of indices.

    The arguments contain symbolic sizes, so it is computed and uploaded again when those change.
    """

    function: Callable[..., NDArray[Any]]
    arguments: tuple[Any, ...]
    sizes: tuple[int, ...]
    """The symbolic sizes in `arguments`. The table is made again when one of them changes."""


KernelOperand = Tensor | Constant | Scratch | SizedTable


class SizeFunction(NamedTuple):
    """A scalar kernel argument that is `function(size)` for a symbolic size's value in each run.

    It serves where a symbolic expression cannot, as for the multiplier that replaces a division.
    """

    function: Callable[[int], float]
    size: int


class PointerArgument(NamedTuple):
    """A kernel's pointer argument: the memory it points into, its offset, and if it is written."""

    operand: KernelOperand
    itemsize: int
    offset: int
    """Where the pointer points, in elements from the start of the operand's memory."""
    writes: bool


class ScalarArgument(NamedTuple):
    """A kernel's scalar argument: its C type, and a value that may depend on symbolic sizes."""

    kind: str
    """Its C type: int, uint, float, long or ulong."""
    value: float | SizeFunction
    """The argument's value: a number, a symbolic size, or a function of a symbolic size."""


@dataclass(frozen=True)
class Launch:
    """A program to build, the grid of work-groups to run it on, and its arguments."""

    program: ProgramSpec
    groups: tuple[int, ...]
    """How many work-groups there are along each dimension. At least one runs, even for 0."""
    group_size: tuple[int, ...]
    pointers: tuple[PointerArgument, ...]
    scalars: tuple[ScalarArgument, ...]
    """The scalar arguments, in the order of the kernel's struct of arguments."""
    assertion: str | None = None
    """The message of the kernel's device-side assertion, if it has one."""
    any_group_size: bool = False
    """Whether the work-items are independent, so that smaller groups would do as well."""
    local_bytes: int | None = None
    """An upper bound on a work-group's local memory, or None if the launch cannot be merged."""

    @property
    def operands(self) -> list[KernelOperand]:
        return [pointer.operand for pointer in self.pointers]
