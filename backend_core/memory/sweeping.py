"""A quick best-fit layout of buffers in memory, in order of their first use.

The address space starts as large as the peak of live bytes, and grows if it must. Each buffer takes
the smallest gap that holds it, and lies against the neighbour that lives longer, so that gaps join
up again. That is optimal for a chain and for nested lifetimes.
"""

import heapq
import math
from bisect import bisect_left, insort
from collections.abc import Sequence

from .planning import MemoryRequest


def sweep(requests: Sequence[MemoryRequest], height: int, max_block: int | None) -> list[int]:
    """Lay out the buffers by best fit in order of first use, and return each one's address.

    The addresses are in one linear space, which starts at `height` bytes and grows as needed. No
    buffer crosses a multiple of `max_block`, so the space can be cut into blocks there.
    """
    gaps, addresses = _Gaps(height, max_block), [0] * len(requests)
    alive: list[tuple[int, int, int]] = []
    death_below: dict[int, int] = {}
    death_above: dict[int, int] = {}
    for index in sorted(range(len(requests)), key=lambda i: (requests[i].first, -requests[i].last)):
        request = requests[index]
        while alive and alive[0][0] < request.first:
            _, start, end = heapq.heappop(alive)
            del death_above[start], death_below[end]
            gaps.add(start, end)
        low, high = gaps.take(request.nbytes)
        if death_below.get(low, math.inf) >= death_above.get(high, math.inf):
            start, end = low, low + request.nbytes
            gaps.add(end, high)
        else:
            start, end = high - request.nbytes, high
            gaps.add(low, start)
        addresses[index], death_above[start], death_below[end] = start, request.last, request.last
        heapq.heappush(alive, (request.last, start, end))
    return addresses


class _Gaps:
    """A best-fit free list over an address space, which grows when no free range fits."""

    def __init__(self, height: int, max_block: int | None):
        self._max_block, self._top = max_block, 0
        self._by_size: list[tuple[int, int]] = []
        self._ends: dict[int, int] = {}
        self._starts: dict[int, int] = {}
        while self._top < height:
            self._raise_top(height - self._top)

    def add(self, start: int, end: int) -> None:
        if start == end:
            return
        if start in self._starts and not self._is_cut(start):
            start = self._remove(self._starts[start])[0]
        if end in self._ends and not self._is_cut(end):
            end = self._remove(end)[1]
        self._ends[start], self._starts[end] = end, start
        insort(self._by_size, (end - start, start))

    def take(self, size: int) -> tuple[int, int]:
        while (at := bisect_left(self._by_size, (size,))) == len(self._by_size):
            last = self._top if self._is_cut(self._top) else self._starts.get(self._top, self._top)
            self._raise_top(last + size - self._top)
        return self._remove(self._by_size[at][1])

    def _raise_top(self, amount: int) -> None:
        if self._max_block:
            amount = min(amount, self._max_block - self._top % self._max_block)
        self._top += amount
        self.add(self._top - amount, self._top)

    def _remove(self, start: int) -> tuple[int, int]:
        del self._starts[end := self._ends.pop(start)]
        del self._by_size[bisect_left(self._by_size, (end - start, start))]
        return start, end

    def _is_cut(self, address: int) -> bool:
        return self._max_block is not None and address % self._max_block == 0
