"""Lays a plan's buffers out in the blocks of a working memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ...errors import LimitError, OptionError
from ...memory.handles import TensorHandleFactory
from ...memory.planning import MemoryPlan, MemoryRequest, MemoryStrategy, live_peak, validate
from ...sizes import Size
from ...sizes.size import known_range
from ...sizes.values import SizeValues
from .buffers import BufferKey, BufferTable, Lifetime

_GROWTH = 2
"""The factor by which a buffer of symbolic size is over-allocated when the memory grows."""


@dataclass(frozen=True)
class Location:
    """The place of a buffer in a working memory: a block, and a byte offset in it."""

    memory: TensorHandleFactory
    """The kind of memory that allocated the block. Other kinds may import the block."""
    block: int
    offset: int


class BufferAssignment:
    """Packs a plan's buffers into memory blocks by lifetime, giving each a block and an offset.

    A buffer of symbolic size gets a fixed capacity, so one assignment serves every run that fits.
    """

    def __init__(
        self,
        table: BufferTable,
        strategy: MemoryStrategy,
        sizes: SizeValues,
        *,
        spare: bool = False,
        earlier: BufferAssignment | None = None,
    ):
        """Lay out the buffers in `table` with `strategy`, large enough for a run at `sizes`.

        With `spare`, a buffer of symbolic size gets up to twice that room, for larger runs, and
        never less than it had in the `earlier` assignment.
        """
        self._table = table
        self._capacities: dict[int, tuple[int, int]] = {}
        """Maps the `id` of each symbolic buffer size to (that size, the bytes reserved for it)."""
        self._locations: dict[BufferKey, Location] = {}
        self.blocks: dict[TensorHandleFactory, list[int]] = {}
        self.live_bytes = 0
        """The peak bytes of buffers that are alive at once, summed over the kinds of memory."""
        by_memory: dict[TensorHandleFactory, list[Lifetime]] = {}
        for buffer in table.lifetimes:
            by_memory.setdefault(buffer.key[1], []).append(buffer)
            if isinstance(size := buffer.nbytes, Size) and id(size) not in self._capacities:
                room = sizes.of(size)
                if spare:
                    room = int(min(_GROWTH * room, known_range(size)[1]))
                    room = max(room, earlier.capacity(size) if earlier else 0)
                self._capacities[id(size)] = (size, room)
        for memory, buffers in by_memory.items():
            self._pack(memory, buffers, strategy)

    @property
    def nbytes(self) -> int:
        return sum(map(sum, self.blocks.values()))

    def capacity(self, nbytes: int) -> int:
        """Return the bytes reserved for a buffer whose size, `nbytes`, may be symbolic."""
        return self._capacities[id(nbytes)][1] if isinstance(nbytes, Size) else nbytes

    def has_room(self, sizes: SizeValues) -> bool:
        return all(sizes.of(size) <= room for size, room in self._capacities.values())

    def location(self, key: BufferKey) -> Location:
        root, offset = self._table.root(key)
        place = self._locations[root]
        return Location(place.memory, place.block, place.offset + offset)

    def _pack(
        self, memory: TensorHandleFactory, buffers: Sequence[Lifetime], strategy: MemoryStrategy
    ) -> None:
        alignment = self._table.alignment
        exact = [MemoryRequest(self.capacity(b.nbytes), b.first, b.last) for b in buffers]
        requests = [
            MemoryRequest(max(-(-r.nbytes // alignment), 1) * alignment, r.first, r.last)
            for r in exact
        ]
        largest = max(request.nbytes for request in requests)
        max_block = memory.max_allocation and memory.max_allocation // alignment * alignment
        if max_block is not None and largest > max_block:
            raise LimitError(
                f"a buffer of {largest:,} bytes is larger than {memory.name} memory allows "
                f"({memory.max_allocation:,})"
            )
        plan = _planned(strategy, requests, max_block, alignment)
        self.live_bytes += live_peak(exact)
        self.blocks[memory] = list(plan.blocks)
        for buffer, place in zip(buffers, plan.places, strict=True):
            self._locations[buffer.key] = Location(memory, *place)


def _planned(
    strategy: MemoryStrategy,
    requests: Sequence[MemoryRequest],
    max_block: int | None,
    alignment: int,
) -> MemoryPlan:
    try:
        plan = strategy(requests, max_block)
        validate(plan, requests, max_block, alignment)
    except Exception as error:
        name = getattr(strategy, "__name__", type(strategy).__name__)
        raise OptionError(f"the memory strategy {name!r} gave no valid plan: {error}") from error
    return plan
