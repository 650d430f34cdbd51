"""Sets up and launches `kernels/merged.cl`, the persistent kernel that runs many launches as one.

Its work-groups are called workers. They read each launch's arguments from a table in a buffer, and
claim shares of its work, called tickets, from a counter. The arguments that depend on symbolic
sizes travel with each launch of the kernel instead, once for each distinct expression.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import pyopencl as cl

from backend_core import Constant, Tensor
from backend_core.plugin import RunSizes, Step, TensorHandle

from ..codegen.launch import KernelOperand, Launch, SizeFunction
from ..codegen.merged import MOST_BUFFERS, MOST_WAVES, TABLE_BYTES, VARYING_WORDS, WORKER_SIZE
from ..drivers.launching import bytes_setter
from .arguments import Field
from .compiler import CLProgram
from .stream import CLQueue

_STAGE_BYTES, _GROUPS_OFFSET = 48, 20
"""In bytes: the size of the struct `Stage` in `merged.cl`, and the offset of its field `groups`."""
_LARGEST_PREFETCH = 8 << 20
"""The most bytes of a launch's weights to fetch into the cache ahead of it."""
_EVICTING_BYTES = 16 << 20
"""Weights of more bytes than this are assumed to evict earlier prefetches from the GPU's cache."""
_AHEAD = 2
"""How many launches ahead weights are prefetched. The very next launch may be a short one."""
_FIRST_BUFFERS = 20
"""The limit on buffer arguments for the first of the merged kernels that a sequence is split into.

It is low because each argument slows the launch, and the device idles until that first one.
"""
_COUNTER_BYTES = 256


class MergedStage(NamedTuple):
    """How one original launch is divided among the work-groups of a merged kernel.

    `groups` is the launch's number of work-groups, which may be symbolic. `tickets` is the number
    of shares of its work that the merged kernel's work-groups can claim.
    """

    body: int
    """The index of the merged program's function that runs this launch."""
    groups: int
    tickets: int
    slots: int
    """How many of the launch's work-groups run side by side in one of the merged kernel's."""
    slot_bytes: int
    """The bytes of local memory that each of the original launch's work-groups gets."""


@dataclass(frozen=True, eq=False)
class MergedSequence:
    """Consecutive launches, and the merged program that runs them all on `workers` work-groups."""

    program: CLProgram
    stages: Sequence[MergedStage]
    workers: int


@dataclass(frozen=True, eq=False)
class MergedMember:
    """One of the original launches that a merged kernel runs, with its memory and arguments.

    `fields` are the members of its struct of arguments. `alone` enqueues it as a separate launch.
    """

    launch: Launch
    stage: MergedStage
    handles: Mapping[KernelOperand, TensorHandle]
    fields: Sequence[Field]
    alone: Step

    @property
    def groups(self) -> Field:
        return Field("i", self.stage.groups)

    @property
    def varying(self) -> list[Field]:
        """Those of the launch's work-group count and arguments that depend on symbolic sizes."""
        return [field for field in (self.groups, *self.fields) if field.varies]


def split_by_limits(members: Sequence[MergedMember]) -> Iterator[list[MergedMember]]:
    """Split consecutive launches into lists that each fit one merged kernel's argument limits."""
    part: list[MergedMember] = []
    buffers: set[object] = set()
    words: set[Hashable] = set()
    table_bytes, most_buffers = 0, _FIRST_BUFFERS
    for member in members:
        launch, varying = member.launch, member.varying
        own_buffers = {member.handles[operand].block.buffer for operand in launch.operands}
        own_words = {(_key(field), n) for field in varying for n in range(_words(field))}
        # The 8 words are at most: the assertion's buffer, and padding here and in the patches.
        count = sum(map(_words, [*member.fields, *varying])) + len(launch.pointers) + 8
        nbytes = _STAGE_BYTES + 4 * count
        if part and (
            len(buffers | own_buffers) >= most_buffers
            or len(words | own_words) > VARYING_WORDS
            or table_bytes + nbytes > TABLE_BYTES
        ):
            yield part
            part, buffers, words, table_bytes, most_buffers = [], set(), set(), 0, MOST_BUFFERS
        part.append(member)
        buffers |= own_buffers
        words |= own_words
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


class _Table(NamedTuple):
    """An uploaded table that tells a merged kernel which launches to run, and their arguments.

    `workers` is the number of work-groups to launch with it.
    """

    buffer: cl.Buffer
    header: tuple[int, int, int, int]
    """The start of the struct `Run` in `merged.cl`, which is passed with each launch.

    It is (the table's length in 16-byte vectors, the number of shares of work, and the first and
    end word of the list of table entries that depend on symbolic sizes).
    """
    workers: int


class MergedKernel:
    """Runs several launches as one launch of a merged program, which reads them from a table.

    Launches with no work at a run's symbolic sizes are left out, so a table is cached for each
    combination of empty launches. If one has grown too large to merge, all are enqueued separately.
    """

    def __init__(
        self,
        sequence: MergedSequence,
        members: Sequence[MergedMember],
        queue: CLQueue,
        sizes: RunSizes,
    ):
        self._members, self._queue, self._sizes = members, queue, sizes
        self._workers = sequence.workers
        blocks = [x.handles[operand].block for x in members for operand in x.launch.operands]
        blocks += [queue.register_assertion(x)[0] for m in members if (x := m.launch.assertion)]
        self._buffers = {x: n for n, x in enumerate(dict.fromkeys(b.buffer for b in blocks))}
        varying = {_key(field): field for member in members for field in member.varying}
        self._varying = [field.value for field in varying.values()]
        self._first_words = dict(
            zip(varying, accumulate(map(_words, varying.values()), initial=0), strict=False)
        )
        layout = "<4i" + "".join(field.format for field in varying.values())
        self._run = struct.Struct(f"{layout}{16 + 4 * VARYING_WORDS - struct.calcsize(layout)}x")
        self._places = {key: place for place, key in enumerate(varying)}
        self._most_groups: dict[int, int] = {}
        """Maps a symbolic work-group count's index in `_varying` to its largest mergeable value."""
        for member in (x for x in members if x.groups.varies):
            place = self._places[_key(member.groups)]
            most = MOST_WAVES * sequence.workers * member.stage.slots
            self._most_groups[place] = min(most, self._most_groups.get(place, most))
        self._tables: dict[tuple[int, ...], _Table] = {}
        self._values: list[int] | None = None
        self._steps: Sequence[Step] = ()
        # A kernel does not keep its arguments alive.
        self._counters = self._uploaded(bytes(_COUNTER_BYTES))
        self._kernel = kernel = cl.Kernel(sequence.program.handle, sequence.program.name)
        unused = [None] * (MOST_BUFFERS - len(self._buffers))
        for index, argument in enumerate([*self._buffers, *unused, self._counters]):
            kernel.set_arg(index, argument)
        self._table: _Table | None = None
        self._set_run, self._items = bytes_setter(kernel, MOST_BUFFERS + 2), (ctypes.c_size_t * 1)()
        self._launch = queue.launcher(kernel, self._items, (WORKER_SIZE,), sequence.program.folder)

    def run(self) -> None:
        if self._steps and not self._varying:
            self._launch()
            return
        evaluate = self._sizes.evaluate
        values: list[Any] = [
            x.function(evaluate(x.size)) if type(x) is SizeFunction else evaluate(x)
            for x in self._varying
        ]
        if values != self._values:
            self._values = None
            self._steps, self._values = self._steps_for(values), values
        for step in self._steps:
            step()

    def _steps_for(self, values: Sequence[int]) -> Sequence[Step]:
        """Set the kernel's size-dependent arguments to `values`, and return the steps to call.

        Those are the merged kernel's one launch; nothing, if there is no work; or the original
        launches, if one of them has grown too large to merge.
        """
        empty: tuple[int, ...] = ()
        for place, most in self._most_groups.items():
            if values[place] > most:
                return [member.alone for member in self._members]
            if values[place] <= 0:
                empty += (place,)
        if (table := self._tables.get(empty)) is None:
            busy = [x for x in self._members if self._places.get(_key(x.groups)) not in empty]
            table = self._tables[empty] = self._new_table(busy)
        if table is not self._table:
            self._kernel.set_arg(MOST_BUFFERS + 1, table.buffer)
            self._table, self._items[0] = table, table.workers * WORKER_SIZE
        self._set_run(self._run.pack(*table.header, *values))
        return [self._launch] if table.workers else []

    def _new_table(self, members: Sequence[MergedMember]) -> _Table:
        """Build and upload the table from which the merged kernel runs `members`.

        It has a struct `Stage` for each launch, then their arguments, then patches: the places of
        the words that depend on symbolic sizes, which the kernel fills in as it starts.
        """
        firsts = list(accumulate((x.stage.tickets for x in members), initial=0))
        starts = phase_starts([self._ranges(member) for member in members])
        prefetches = self._prefetches(members)
        data, patches = bytearray(len(members) * _STAGE_BYTES), list[int]()

        def put(offset: int, field: Field) -> None:
            if field.varies:
                patch = offset // 4 * VARYING_WORDS + self._first_words[_key(field)]
                patches.extend(patch + n * (VARYING_WORDS + 1) for n in range(_words(field)))
            packed = struct.pack(f"<{field.format}", 0 if field.varies else field.value)
            data[offset : offset + len(packed)] = packed

        for n, member in enumerate(members):
            tickets = (firsts[n], firsts[n + 1], firsts[starts[n]], starts[n] != starts[-1])
            work = (member.stage.body, 0, member.stage.slots, member.stage.slot_bytes)
            buffer, nbytes = prefetches.get(n, (0, 0))
            share = -(-nbytes // (16 * member.stage.tickets)) * 16
            fields = (*tickets, *work, len(data) // 16, buffer, share, nbytes)
            struct.pack_into("<12i", data, n * _STAGE_BYTES, *fields)
            put(n * _STAGE_BYTES + _GROUPS_OFFSET, member.groups)
            for field in [*member.fields, *(Field("i", x) for x in self._buffer_indices(member))]:
                put(len(data), field)
            data += bytes(-len(data) % 16)
        first_patch = len(data) // 4
        data += struct.pack(f"<{len(patches)}i{4 * (-len(patches) % 4)}x", *patches)
        header = (len(data) // 16, firsts[-1], first_patch, first_patch + len(patches))
        return _Table(self._uploaded(data or bytes(16)), header, min(self._workers, firsts[-1]))

    def _uploaded(self, data: bytes | bytearray) -> cl.Buffer:
        context = self._queue.queue.context
        return cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=bytearray(data))

    def _buffer_indices(self, member: MergedMember) -> list[int]:
        blocks = [member.handles[operand].block for operand in member.launch.operands]
        if member.launch.assertion:
            blocks.append(self._queue.register_assertion(member.launch.assertion)[0])
        return [self._buffers[block.buffer] for block in blocks]

    def _ranges(self, member: MergedMember) -> list[MemoryRange]:
        ranges = []
        for pointer in member.launch.pointers:
            handle = member.handles[pointer.operand]
            buffer, end = self._buffers[handle.block.buffer], handle.offset + handle.nbytes
            ranges.append(MemoryRange(buffer, handle.offset, end, pointer.writes))
        return ranges

    def _prefetches(self, members: Sequence[MergedMember]) -> dict[int, tuple[int, int]]:
        """Choose which weights the merged kernel prefetches into the GPU's cache, and when.

        Returns {index of the launch that starts a prefetch: (buffer argument's index, bytes)}.
        """
        weights, chosen = [self._weights(member) for member in members], {}
        for n, (nbytes, buffer) in enumerate(weights):
            earlier = range(max(n - _AHEAD, 0), n)
            evicting = (m + 1 for m in earlier if weights[m][0] > _EVICTING_BYTES)
            if nbytes and (when := max(evicting, default=n - _AHEAD)) >= 0:
                chosen[when] = (buffer, min(nbytes, _LARGEST_PREFETCH))
        return chosen

    def _weights(self, member: MergedMember) -> tuple[int, int]:
        """Return (bytes, buffer argument's index) of the launch's constant most worth prefetching.

        That is its largest one that starts a buffer, or (0, 0) if there is none. A large constant
        of a kernel with independent work-items is skipped, as a lookup table of which little is
        read.
        """
        launch = member.launch
        handles = [member.handles[x] for x in launch.operands if _is_constant(x)]
        return max(
            (
                (x.nbytes // 16 * 16, self._buffers[x.block.buffer])
                for x in handles
                if not x.offset and (x.nbytes <= _LARGEST_PREFETCH or not launch.any_group_size)
            ),
            default=(0, 0),
        )


def _key(field: Field) -> Hashable:
    """Return a dictionary key for a field's expression. Hashing a Size would record a guard."""
    function, size = field.value if type(field.value) is SizeFunction else (None, field.value)
    return field.format, function, id(size)


def _words(field: Field) -> int:
    return struct.calcsize(f"<{field.format}") // 4


def _is_constant(operand: KernelOperand) -> bool:
    return isinstance(operand, Constant) or (isinstance(operand, Tensor) and bool(operand.constant))
