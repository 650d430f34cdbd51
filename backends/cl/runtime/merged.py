"""Runs a sequence of small launches as one persistent kernel, `kernels/merged.cl`.

The engine still calls a step for each launch. All but the last of a sequence only add themselves to
the queue's deferred list, and the last launches the merged kernel. If anything else comes between
them, as when a debugger looks at each layer, the deferred ones run as separate launches.

The merged kernel's work-groups are called workers. They read each launch's arguments from a table
in a buffer, and claim shares of its work, called tickets, from a counter.
"""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from backend_core import Constant, Tensor
from backend_core.plugin import RunSizes, Step, TensorHandle

from ..codegen.launch import KernelOperand, Launch
from ..codegen.merged import MOST_BUFFERS, MOST_WAVES, TABLE_BYTES, WORKER_SIZE
from .compiler import CLProgram
from .launch import BuiltLaunch
from .launch_list import ListedLaunch
from .stream import CLQueue

_STAGE_BYTES, _GROUPS_OFFSET = 48, 20
"""The size of the kernel's struct `Stage`, and the place of its field `groups`."""
_LARGEST_PREFETCH = 8 << 20
"""The largest constant to prefetch. A larger one is likely a table, of which little is read."""
_FIRST_BUFFERS = 20
"""The buffer limit of a sequence's first kernel: low, as the device idles until its launch."""
_AHEAD = 2
_COUNTER_BYTES = 256


class MergedStage(NamedTuple):
    """How one original launch is divided among the work-groups of a merged kernel.

    `group_size` is the launch's own work-group size, and `tickets` the number of shares of its work
    that the merged kernel's work-groups can claim.
    """

    body: int
    """The index of the merged program's function that runs this launch."""
    group_size: int
    tickets: int
    slots: int
    """How many of the launch's work-groups a worker runs side by side."""
    slot_bytes: int
    """The bytes of local memory for each slot."""


@dataclass(frozen=True, eq=False)
class MergedSequence:
    """Consecutive launches, and the merged program that runs them all on `workers` work-groups."""

    program: CLProgram
    stages: Sequence[MergedStage]
    workers: int


@dataclass(eq=False)
class PlannedLaunch:
    """A compiled launch, and the choice of how to run it, which `bind` turns into a callable.

    It runs alone unless `LaunchMerger` later sets `listed`, to batch it on a CPU, or `sequence` and
    `position`, to make it part of a merged kernel. Under profiling it always runs alone.
    """

    built: BuiltLaunch
    listed: ListedLaunch | None = None
    sequence: MergedSequence | None = None
    position: int = 0

    def bind(
        self, handles: Mapping[KernelOperand, TensorHandle], queue: CLQueue, sizes: RunSizes
    ) -> Step:
        if self.listed and not queue.profiles and self.listed.is_on_host(handles):
            return self.listed.bind(handles, queue, sizes)
        if self.sequence is None or queue.profiles:
            return self.built.bind(handles, queue, sizes)
        arguments = _TableEntry(self.sequence.stages[self.position].group_size)
        plain = self.built.bind(handles, queue, sizes, arguments.update)
        deferred = _DeferredLaunch(plain, self, handles, arguments)
        if self.position + 1 < len(self.sequence.stages):
            return functools.partial(queue.deferred.append, deferred)
        return _SequenceEnd(deferred, self.sequence, queue)


@dataclass(eq=False)
class _HostTable:
    """The host's copy of a merged kernel's table of launch arguments; `changed` if not uploaded."""

    data: bytearray = field(default_factory=bytearray)
    changed: bool = False


@dataclass(eq=False)
class _TableEntry:
    """Keeps one launch's scalar arguments and work-group count current in a merged kernel's table.

    `update` is called whenever a run's symbolic sizes change them.
    """

    group_size: int
    packed: bytes = b""
    groups: int = 0
    place: tuple[_HostTable, int, int] | None = None
    """The table, once there is one, and the byte offsets of the group count and the arguments."""

    def update(self, packed: bytes, items: int) -> None:
        self.packed, self.groups = packed, -(-items // self.group_size)
        if self.place:
            table, groups_at, arguments_at = self.place
            struct.pack_into("<i", table.data, groups_at, self.groups)
            table.data[arguments_at : arguments_at + len(packed)] = packed
            table.changed = True


@dataclass(frozen=True, eq=False)
class _DeferredLaunch:
    """A launch held back to run in a merged kernel. Calling it enqueues it separately instead."""

    plain: Step
    planned: PlannedLaunch
    handles: Mapping[KernelOperand, TensorHandle]
    entry: _TableEntry

    @property
    def launch(self) -> Launch:
        return self.planned.built.launch

    def __call__(self) -> object:
        return self.plain()


class _SequenceEnd:
    """The callable for a sequence's last launch: it enqueues the whole sequence as merged kernels.

    It sets those up on the first run, from the earlier launches deferred on the queue. If what is
    deferred there is not exactly the sequence, the launches are enqueued one by one.
    """

    def __init__(self, last: _DeferredLaunch, sequence: MergedSequence, queue: CLQueue):
        self._last, self._sequence, self._queue = last, sequence, queue
        self._members: list[Step] = []
        self._kernels: list[_MergedKernel] = []

    def __call__(self) -> None:
        deferred = self._queue.deferred
        deferred.append(self._last)
        if deferred == self._members or self._bind(deferred):
            deferred.clear()
            for kernel in self._kernels:
                kernel.run()
        else:
            self._queue.run_deferred()

    def _bind(self, steps: list[Step]) -> bool:
        """Set up the merged kernels and return True, if `steps` are the whole sequence in order."""
        sequence, members = self._sequence, [x for x in steps if isinstance(x, _DeferredLaunch)]
        found = [(member.planned.sequence, member.planned.position) for member in members]
        if found != [(sequence, position) for position in range(len(sequence.stages))]:
            return False
        self._kernels = [_MergedKernel(sequence, part, self._queue) for part in _parts(members)]
        self._members = list(steps)
        return True


def _parts(members: Sequence[_DeferredLaunch]) -> Iterator[list[_DeferredLaunch]]:
    """Split consecutive launches into lists that each fit one merged kernel's argument limits."""
    part: list[_DeferredLaunch] = []
    buffers: set[object] = set()
    table_bytes, most_buffers = 0, _FIRST_BUFFERS
    for member in members:
        launch = member.launch
        own = {member.handles[operand].block.buffer for operand in launch.operands}
        # At most: a wide type for each scalar, the assertion's pointer, and padding.
        nbytes = _STAGE_BYTES + 8 * (len(launch.scalars) + len(launch.pointers) + 1) + 16
        if part and (len(buffers | own) >= most_buffers or table_bytes + nbytes > TABLE_BYTES):
            yield part
            part, buffers, table_bytes, most_buffers = [], set(), 0, MOST_BUFFERS
        part.append(member)
        buffers |= own
        table_bytes += nbytes
    yield part


class MemoryRange(NamedTuple):
    """A range of bytes in a buffer that a launch uses, and whether it writes them.

    `buffer` is an index among the merged kernel's buffer arguments.
    """

    buffer: int
    start: int
    end: int
    writes: bool


def phase_starts(launches: Sequence[Sequence[MemoryRange]]) -> list[int]:
    """For each launch, return the index of the first launch of its phase.

    A phase is consecutive launches with no memory hazards, which may run at the same time.
    """
    starts: list[int] = []
    used: list[MemoryRange] = []
    for position, ranges in enumerate(launches):
        independent = position and not any(
            a.buffer == b.buffer and (a.writes or b.writes) and a.start < b.end and b.start < a.end
            for a in ranges
            for b in used
        )
        starts.append(starts[-1] if independent else position)
        used = [*used, *ranges] if independent else list(ranges)
    return starts


class _MergedKernel:
    """Runs several launches as one launch of a merged program.

    It builds the table of their arguments, and uploads it again when symbolic sizes change. If a
    launch has then grown too large to merge, `run` enqueues them all separately.
    """

    def __init__(
        self, sequence: MergedSequence, members: Sequence[_DeferredLaunch], queue: CLQueue
    ):
        self._buffers: list[cl.Buffer] = []
        self._queue = queue
        stages = [sequence.stages[member.planned.position] for member in members]
        most = (MOST_WAVES * sequence.workers * stage.slots for stage in stages)
        self._limits = list(zip(members, most, strict=True))
        self._fits = self._within_limits()
        self._host = _HostTable()
        tickets, table = self._write_table(stages, members), self._host.data
        flags, context = cl.mem_flags.COPY_HOST_PTR, queue.queue.context
        # A kernel does not keep its arguments alive.
        self._own = [
            cl.Buffer(context, flags, hostbuf=bytearray(x)) for x in (bytes(_COUNTER_BYTES), table)
        ]
        kernel = cl.Kernel(sequence.program.handle, sequence.program.name)
        unused = [None] * (MOST_BUFFERS - len(self._buffers))
        sizes = struct.pack("<4i", len(table) // 16, tickets, 0, 0)
        for index, argument in enumerate([*self._buffers, *unused, *self._own, sizes]):
            kernel.set_arg(index, argument)
        items = min(sequence.workers, tickets) * WORKER_SIZE
        self._launch = queue.launcher(
            kernel, (ctypes.c_size_t * 1)(items), (WORKER_SIZE,), sequence.program.folder
        )

    def run(self) -> None:
        if self._host.changed:
            self._fits = self._within_limits()
            if self._fits:
                self._queue.write(self._own[1], 0, np.frombuffer(bytes(self._host.data), np.uint8))
            self._host.changed = False
        if not self._fits:  # A symbolic size has made some launch too large.
            for member, _ in self._limits:
                member.plain()
            return
        self._launch()

    def _within_limits(self) -> bool:
        return all(member.entry.groups <= most for member, most in self._limits)

    def _write_table(
        self, stages: Sequence[MergedStage], members: Sequence[_DeferredLaunch]
    ) -> int:
        """Write each launch's header and arguments to the host's copy of the kernel's table.

        Returns the total number of shares of work ("tickets") for the kernel's work-groups to
        claim.
        """
        firsts = list(accumulate((x.tickets for x in stages), initial=0))
        starts = phase_starts([self._ranges(member) for member in members])
        headers, arguments = b"", b""
        for n, (stage, member) in enumerate(zip(stages, members, strict=True)):
            tickets = (firsts[n], firsts[n + 1], firsts[starts[n]], starts[n] != starts[-1])
            offset = len(members) * _STAGE_BYTES + len(arguments)
            member.entry.place = (self._host, len(headers) + _GROUPS_OFFSET, offset)
            work = (stage.body, member.entry.groups, stage.slots, stage.slot_bytes)
            # Weights are fetched to the cache two launches ahead, as the next may be a short one.
            buffer, nbytes = (
                self._weights(members[n + _AHEAD]) if n + _AHEAD < len(members) else (0, 0)
            )
            share = -(-nbytes // (16 * (firsts[n + 1] - firsts[n]))) * 16
            headers += struct.pack("<12i", *tickets, *work, offset // 16, buffer, share, nbytes)
            arguments += self._arguments(member)
        self._host.data += headers + arguments
        return firsts[-1]

    def _index(self, buffer: cl.Buffer) -> int:
        if buffer not in self._buffers:
            self._buffers.append(buffer)
        return self._buffers.index(buffer)

    def _ranges(self, member: _DeferredLaunch) -> list[MemoryRange]:
        ranges = []
        for pointer in member.launch.pointers:
            handle = member.handles[pointer.operand]
            end = handle.offset + handle.nbytes
            ranges.append(
                MemoryRange(self._index(handle.block.buffer), handle.offset, end, pointer.writes)
            )
        return ranges

    def _weights(self, member: _DeferredLaunch) -> tuple[int, int]:
        """Pick a launch's constant to prefetch: the largest within the limit that starts a buffer.

        Returns (its buffer's index among the kernel's arguments, bytes), or (0, 0) if there is
        none.
        """
        handles = [member.handles[x] for x in member.launch.operands if _is_constant(x)]
        sizes = [
            (x.nbytes // 16 * 16, self._index(x.block.buffer)) for x in handles if not x.offset
        ]
        nbytes, buffer = max((x for x in sizes if x[0] <= _LARGEST_PREFETCH), default=(0, 0))
        return buffer, nbytes

    def _arguments(self, member: _DeferredLaunch) -> bytes:
        launch = member.launch
        buffers = [member.handles[operand].block.buffer for operand in launch.operands]
        if launch.assertion:
            buffers.append(self._queue.register_assertion(launch.assertion)[0].buffer)
        packed = member.entry.packed + struct.pack(f"<{len(buffers)}i", *map(self._index, buffers))
        return packed + bytes(-len(packed) % 16)


def _is_constant(operand: KernelOperand) -> bool:
    return isinstance(operand, Constant) or (isinstance(operand, Tensor) and bool(operand.constant))
