"""A kernel launch as plain data. `runtime/launch.py` builds it and binds it to memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from backend_core import Constant, Tensor

from .program import ProgramSpec


class DoesNotFit(Exception):
    """A variant needs more than the device or the built kernel allows. The next one is tried."""


@dataclass(frozen=True, eq=False)
class Scratch:
    """Temporary memory, which the launches of one workload may share."""

    nbytes: int


@dataclass(frozen=True, eq=False)
class SizedTable:
    """A lookup table computed from symbolic sizes, and uploaded again when they change."""

    function: Callable[..., NDArray[Any]]
    arguments: tuple[Any, ...]
    sizes: tuple[int, ...]
    """The sizes that `arguments` depend on."""


KernelOperand = Tensor | Constant | Scratch | SizedTable


class SizeFunction(NamedTuple):
    """A scalar argument computed as `function(size)`, where arithmetic on sizes will not do.

    An example is the multiplier that replaces a division by a symbolic size.
    """

    function: Callable[[int], float]
    size: int


class PointerArgument(NamedTuple):
    """Memory that a kernel reads or writes."""

    operand: KernelOperand
    itemsize: int
    offset: int
    """Where the pointer points, in elements from the start of the operand's memory."""
    writes: bool


class ScalarArgument(NamedTuple):
    """A number that a kernel is given."""

    kind: str
    """Its C type: int, uint, float, long or ulong."""
    value: float | SizeFunction
    """The number. It may be a symbolic size, as may a pointer's offset and the work-group count."""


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
