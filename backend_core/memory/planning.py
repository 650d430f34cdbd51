"""Strategies that lay out buffers, so that those which are never alive together share memory."""

import bisect
import heapq
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class MemoryRequest:
    """One buffer for a memory strategy to place: its size, and the steps during which it is used.

    Those are `first` to `last`, both included.
    """

    nbytes: int
    """The buffer's size. It is a positive multiple of the alignment, so sums stay aligned."""
    first: int
    last: int


@dataclass(frozen=True)
class MemoryPlan:
    """What a memory strategy returns: the blocks to allocate, and where each buffer lies."""

    blocks: Sequence[int]
    """The size in bytes of each block."""
    places: Sequence[tuple[int, int]]
    """For each requested buffer in order, the index of its block and its byte offset in that."""


MemoryStrategy = Callable[[Sequence[MemoryRequest], int | None], MemoryPlan]
"""A function that lays out the requested buffers, given the largest block size or None."""


def separate(requests: Sequence[MemoryRequest], max_block: int | None) -> MemoryPlan:
    """Give each buffer its own block. With no reuse, a workload's stray writes are easy to find."""
    return MemoryPlan([r.nbytes for r in requests], [(i, 0) for i in range(len(requests))])


def single_axis(requests: Sequence[MemoryRequest], max_block: int | None) -> MemoryPlan:
    """Plan blocks that hold one buffer at a time.

    Each buffer takes the smallest free block that fits, or else enlarges the largest free one.
    """
    blocks: list[int] = []
    places = [(0, 0)] * len(requests)
    free: list[tuple[int, int]] = []
    alive: list[tuple[int, int]] = []
    for index in sorted(range(len(requests)), key=lambda i: requests[i].first):
        request = requests[index]
        while alive and alive[0][0] < request.first:
            block = heapq.heappop(alive)[1]
            bisect.insort(free, (blocks[block], block))
        if free:
            block = free.pop(min(bisect.bisect_left(free, (request.nbytes,)), len(free) - 1))[1]
            blocks[block] = max(blocks[block], request.nbytes)
        else:
            block = len(blocks)
            blocks.append(request.nbytes)
        places[index] = (block, 0)
        heapq.heappush(alive, (request.last, block))
    return MemoryPlan(blocks, places)


def live_peak(requests: Sequence[MemoryRequest]) -> int:
    """Return the most bytes that buffers hold at any one step, which no memory plan can beat."""
    changes = [(r.first, r.nbytes) for r in requests] + [(r.last + 1, -r.nbytes) for r in requests]
    return max(itertools.accumulate(change for _, change in sorted(changes)), default=0)


def validate(
    plan: MemoryPlan, requests: Sequence[MemoryRequest], max_block: int | None, alignment: int
) -> None:
    """Raise ValueError unless a memory plan is valid for `requests`.

    Each buffer must be aligned, lie inside its block, and overlap no buffer that is alive at the
    same time. No block may exceed `max_block`.
    """
    if len(plan.places) != len(requests):
        raise ValueError(f"it has {len(plan.places)} places for {len(requests)} requests")
    for size in plan.blocks:
        if not 0 < size <= (max_block or size):
            raise ValueError(f"a block cannot have {size:,} bytes")
    occupied: list[tuple[int, int, int, int]] = []
    alive: list[tuple[int, tuple[int, int, int, int]]] = []
    for index in sorted(range(len(requests)), key=lambda i: requests[i].first):
        request, (block, offset) = requests[index], plan.places[index]
        end = offset + request.nbytes
        if not 0 <= block < len(plan.blocks) or offset < 0 or end > plan.blocks[block]:
            raise ValueError(f"request {index} lies outside block {block}")
        if offset % alignment:
            raise ValueError(
                f"the offset {offset} of request {index} is not aligned to {alignment}"
            )
        while alive and alive[0][0] < request.first:
            del occupied[bisect.bisect_left(occupied, heapq.heappop(alive)[1])]
        extent = (block, offset, end, index)
        at = bisect.bisect_left(occupied, extent)
        for other in occupied[max(at - 1, 0) : at + 1]:
            if other[0] == block and other[1] < end and offset < other[2]:
                raise ValueError(f"requests {other[3]} and {index} overlap at step {request.first}")
        occupied.insert(at, extent)
        heapq.heappush(alive, (request.last, extent))
