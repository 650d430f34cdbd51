"""Lays out buffers so that those which are never alive together share memory."""

import bisect
import heapq
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Request:
    """A buffer that is alive from step `first` to step `last`, both included."""

    nbytes: int
    first: int
    last: int


@dataclass(frozen=True)
class MemoryPlan:
    blocks: Sequence[int]
    """The size of each block."""
    places: Sequence[tuple[int, int]]
    """The block and the offset of each request."""


def pack_offsets(requests: Sequence[Request], max_block: int | None) -> MemoryPlan:
    """Give each buffer, in order of birth, the smallest gap that holds it."""
    blocks: list[int] = []
    places = [(0, 0)] * len(requests)
    gaps: list[tuple[int, int, int]] = []
    alive: list[tuple[int, tuple[int, int, int]]] = []
    for index in sorted(range(len(requests)), key=lambda i: requests[i].first):
        request = requests[index]
        while alive and alive[0][0] < request.first:
            bisect.insort(gaps, heapq.heappop(alive)[1])
        if (at := bisect.bisect_left(gaps, (request.nbytes,))) < len(gaps):
            slot = gaps.pop(at)
        else:
            if not blocks or (max_block and blocks[-1] + request.nbytes > max_block):
                blocks.append(0)
            slot = (request.nbytes, len(blocks) - 1, blocks[-1])
            blocks[-1] += request.nbytes
        places[index] = slot[1:]
        heapq.heappush(alive, (request.last, slot))
    return MemoryPlan(blocks, places)
