"""Batches many launches on PoCL's CPU device into one, of `kernels/cpu/launch_list.cl`.

That kernel calls the native code of each launch in turn. A launch's arguments are in a record in
host memory, in place of a kernel object. Running the launch only adds the record to the queue's
list, which a `ListRunner` runs when the queue is next used or waited for.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core.plugin import RunSizes, Step, TensorHandle

from ..codegen.launch import KernelOperand, Launch, SizedTable
from ..codegen.program import ProgramSpec, render_template
from ..drivers import pocl_abi
from .arguments import bind_arguments
from .buffer import CLBuffer
from .compiler import CLProgram
from .list_runner import COUNTER_BYTES, ListRunner
from .stream import CLQueue

_MOST_POINTERS = 62
_HEADER_WORDS = 2 + len(pocl_abi.CONTEXT)


class _ListProgramSpec(ProgramSpec):
    """A ProgramSpec whose source is its template alone, without `kernels/prelude.cl`."""

    def render(self) -> str:
        return render_template(self.template, dict(self.values))


PROGRAM = _ListProgramSpec(
    "cpu/launch_list",
    (
        ("context_words", len(pocl_abi.CONTEXT)),
        ("counter_bytes", COUNTER_BYTES),
        ("most_pointers", _MOST_POINTERS),
        ("spins_before_yield", 2000),
    ),
)


def can_list(launch: Launch) -> bool:
    """Whether a launch can be batched with others into a single launch on PoCL's CPU device.

    It needs a one-dimensional grid, work-groups of one work-item, and not too many pointers. Such
    kernels declare one local array at most.
    """
    return launch.group_size == (1,) and len(launch.pointers) < _MOST_POINTERS


def wants_list(launches: Iterable[Launch]) -> bool:
    """Whether two or more of these launches can be batched into one on PoCL's CPU device."""
    return sum(map(can_list, launches)) > 1


@dataclass(frozen=True)
class ListedLaunch:
    """A launch that is run in a batch, by a call to its kernel's native `function`.

    `runner` is the built `cpu/launch_list` program, which runs the whole batch, and
    `runner_function` its native code.
    """

    launch: Launch
    function: pocl_abi.WorkGroupFunction
    runner: CLProgram
    runner_function: pocl_abi.WorkGroupFunction

    def is_on_host(self, handles: Mapping[KernelOperand, TensorHandle]) -> bool:
        """Whether every buffer of the launch has a host address. A caller's own may have none."""
        buffers = (x for x in self.launch.operands if not isinstance(x, SizedTable))
        return all(handles[x].block.host is not None for x in buffers)

    def bind(
        self, handles: Mapping[KernelOperand, TensorHandle], queue: CLQueue, sizes: RunSizes
    ) -> Step:
        """Return a callable that adds the launch to the queue's next batch, enqueueing nothing."""
        record = _Record(self.function, self.launch)
        bind_arguments(self.launch, record, handles, queue, sizes)
        if not isinstance(queue.launch_together, ListRunner):
            queue.launch_together = ListRunner(self.runner, self.runner_function, queue)
        return functools.partial(queue.deferred.append, record)


class _Record:
    """Writes one launch's native function, work-group count and arguments into host memory.

    The format is the struct `Record`, which `kernels/cpu/launch_list.cl` reads.
    """

    def __init__(self, function: pocl_abi.WorkGroupFunction, launch: Launch):
        pointers = len(launch.pointers) + (launch.assertion is not None)
        # The struct of arguments has at most a word for each scalar and each pointer's offset.
        self._words = (ctypes.c_uint64 * (_HEADER_WORDS + 2 * pointers + len(launch.scalars)))()
        self._words[:_HEADER_WORDS] = [function.address, pointers, *pocl_abi.CONTEXT]
        self._struct = memoryview(self._words).cast("B")[8 * (_HEADER_WORDS + pointers) :]
        self._function, self._tables = function, dict[int, NDArray[Any]]()
        self.address = ctypes.addressof(self._words)
        self.items = (ctypes.c_size_t * 1).from_buffer(self._words, 16)

    def set_buffer(self, index: int, block: CLBuffer) -> None:
        self._words[_HEADER_WORDS + index] = block.address

    def set_table(self, index: int, values: NDArray[Any]) -> None:
        self._tables[index] = values = np.ascontiguousarray(values)
        self._words[_HEADER_WORDS + index] = values.ctypes.data

    def set_struct(self, packed: bytes) -> None:
        self._struct[: len(packed)] = packed
