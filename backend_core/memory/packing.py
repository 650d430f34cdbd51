"""Offset packing, the default strategy: buffers lie at any offset of a few large blocks.

Each buffer in turn takes the lowest offset that is free for all of its life. The order decides how
good that is, so a few are tried, until one comes close to the sum of what is alive at once.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence

from .planning import MemoryPlan, MemoryRequest, live_peak

_CLOSE_ENOUGH = 1.02
_MOST_TRIES = 24
_MOST_PLACINGS = 6000
"""Bounds the time for all tries together. A larger network gets one."""

_Extents = list[int]
"""The sorted starts and ends of disjoint ranges of addresses. Ranges that touch are one."""


def pack_offsets(requests: Sequence[MemoryRequest], max_block: int | None) -> MemoryPlan:
    if not requests:
        return MemoryPlan([], [])
    indices = range(len(requests))
    orders = [
        sorted(indices, key=lambda i: (-requests[i].nbytes, requests[i].first)),
        sorted(
            indices, key=lambda i: (requests[i].first - requests[i].last - 1) * requests[i].nbytes
        ),
    ]
    lives, goal = _lives(requests), live_peak(requests) * _CLOSE_ENOUGH
    plans = []
    for attempt in range(min(max(_MOST_PLACINGS // len(requests), 1), _MOST_TRIES)):
        order = orders[attempt % len(orders)]
        addresses = _first_fit(requests, lives, order, max_block)
        plans.append(_in_blocks(requests, addresses, max_block))
        if sum(plans[-1].blocks) <= goal:
            break
        # The buffer that ended up on top gets first pick the next time.
        highest = max(order, key=lambda i: addresses[i] + requests[i].nbytes)
        order.insert(0, order.pop(order.index(highest)))
    return min(plans, key=lambda plan: sum(plan.blocks))


def _lives(requests: Sequence[MemoryRequest]) -> list[tuple[int, int]]:
    """Lifetimes on a clock that ticks only where a birth follows a death. Overlaps are the same."""
    events = sorted({(r.first, False) for r in requests} | {(r.last, True) for r in requests})
    clock, tick, after_death = {}, 0, False
    for event in events:
        tick += after_death and not event[1]
        clock[event], after_death = tick, event[1]
    return [(clock[r.first, False], clock[r.last, True]) for r in requests]


def _first_fit(
    requests: Sequence[MemoryRequest],
    lives: Sequence[tuple[int, int]],
    order: Iterable[int],
    max_block: int | None,
) -> list[int]:
    """Addresses on one line, which is cut into blocks at each multiple of `max_block`.

    Time is a segment tree, so that a buffer meets a few merged lists and not every other buffer.
    Node `n` of level `k` spans the ticks from `n << k` up to `n + 1 << k`.
    """
    levels = max(last - first + 1 for first, last in lives).bit_length()
    throughout: list[dict[int, _Extents]] = [{} for _ in range(levels)]
    sometime: list[dict[int, _Extents]] = [{} for _ in range(levels)]
    addresses = [0] * len(requests)
    for index in order:
        whole, partial = _nodes(*lives[index], levels)
        taken = [sometime[k][n] for k, n in whole if n in sometime[k]]
        taken += [throughout[k][n] for k, n in partial if n in throughout[k]]
        start = addresses[index] = _lowest_gap(taken, requests[index].nbytes, max_block)
        end = start + requests[index].nbytes
        for k, n in whole:
            _occupy(throughout[k].setdefault(n, []), start, end)
        for k, n in whole + partial:
            _occupy(sometime[k].setdefault(n, []), start, end)
    return addresses


def _nodes(
    first: int, last: int, levels: int
) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    """The largest nodes that lie inside a lifetime, and those that lie partly inside it."""
    whole, partial = [], []
    low, high = first, last + 1
    for level in range(levels):
        if low < high:
            if low & 1:
                whole.append((level, low))
            if high & 1:
                whole.append((level, high - 1))
            low, high = (low + 1) >> 1, high >> 1
        for node in {first >> level, last >> level}:
            if node << level < first or (node + 1) << level > last + 1:
                partial.append((level, node))
    return whole, partial


def _lowest_gap(taken: Sequence[_Extents], size: int, max_block: int | None) -> int:
    start, previous = 0, -1
    while start != previous:
        previous = start
        if max_block and start % max_block + size > max_block:
            start += -start % max_block
        for extents in taken:
            at = bisect_right(extents, start) & ~1
            while at < len(extents) and extents[at] < start + size:
                start = extents[at + 1]
                at += 2
    return start


def _occupy(extents: _Extents, start: int, end: int) -> None:
    low, high = bisect_left(extents, start), bisect_right(extents, end)
    extents[low:high] = [start] * (1 - low % 2) + [end] * (1 - high % 2)


def _in_blocks(
    requests: Sequence[MemoryRequest], addresses: Sequence[int], max_block: int | None
) -> MemoryPlan:
    places = [divmod(address, max_block) if max_block else (0, address) for address in addresses]
    blocks = [0] * (max(places)[0] + 1)
    for request, (block, offset) in zip(requests, places, strict=True):
        blocks[block] = max(blocks[block], offset + request.nbytes)
    return MemoryPlan(blocks, places)
