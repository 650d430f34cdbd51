"""Offset packing, the default memory strategy: buffers lie at any offset of a few large blocks.

Layouts are tried until one is within 2% of the peak of live bytes, and the smallest is kept. The
first places buffers in order of first use. The others are first-fit: each buffer in turn, the large
ones first, takes the lowest offset that is free for its whole lifetime.
"""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence

from .planning import MemoryPlan, MemoryRequest, live_peak
from .sweeping import sweep

_CLOSE_ENOUGH = 1.02
_MOST_TRIES = 24
_MOST_PLACINGS = 6000
"""The budget for retrying the first-fit layout, as tries times buffers. One try always runs."""
_MOST_LOOKS = 100
"""The most probes of occupied ranges per buffer, on average, before a try is abandoned.

This keeps a try from taking quadratic time.
"""

_Extents = list[int]
"""Occupied address ranges as a sorted flat list: start, end, start, end. Adjacent ones merge."""


def pack_offsets(requests: Sequence[MemoryRequest], max_block: int | None) -> MemoryPlan:
    if not requests:
        return MemoryPlan([], [])
    least, plans = live_peak(requests), []
    swept = sweep(requests, least, max_block)
    for addresses in itertools.chain([swept], _first_fits(requests, max_block)):
        plans.append(_in_blocks(requests, addresses, max_block))
        if sum(plans[-1].blocks) <= least * _CLOSE_ENOUGH:
            break
    return min(plans, key=lambda plan: sum(plan.blocks))


def _first_fits(requests: Sequence[MemoryRequest], max_block: int | None) -> Iterator[list[int]]:
    def by(weight: Callable[[MemoryRequest], int]) -> list[int]:
        return sorted(range(len(requests)), key=lambda i: (-weight(requests[i]), requests[i].first))

    lives = _lives(requests)
    orders = [by(lambda r: r.nbytes), by(lambda r: r.nbytes * (r.last - r.first + 1))]
    for attempt in range(min(max(_MOST_PLACINGS // len(requests), 1), _MOST_TRIES)):
        order = orders[attempt % len(orders)]
        if (addresses := _first_fit(requests, lives, order, max_block)) is None:
            return
        yield addresses
        # The buffer that ended up on top gets first pick the next time.
        ends = [start + request.nbytes for start, request in zip(addresses, requests, strict=True)]
        order.insert(0, order.pop(order.index(ends.index(max(ends)))))


def _lives(requests: Sequence[MemoryRequest]) -> list[tuple[int, int]]:
    """Return the buffers' lifetimes, renumbered to the fewest time steps with the same overlaps."""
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
) -> list[int] | None:
    """Place each buffer, in `order`, at the lowest address that is free for its lifetime.

    Returns each buffer's byte address, or None if the search takes too long. No buffer crosses a
    multiple of `max_block`. `lives` has their (first, last) time steps. Occupied addresses are kept
    in a segment tree over time, so that a buffer need not be compared with every other.
    """
    levels = max(last - first + 1 for first, last in lives).bit_length()
    throughout: list[dict[int, _Extents]] = [{} for _ in range(levels)]
    sometime: list[dict[int, _Extents]] = [{} for _ in range(levels)]
    addresses, budget = [0] * len(requests), _MOST_LOOKS * len(requests)
    for index in order:
        whole, partial = _nodes(*lives[index], levels)
        taken = [sometime[k][n] for k, n in whole if n in sometime[k]]
        taken += [throughout[k][n] for k, n in partial if n in throughout[k]]
        start, looks = _lowest_gap(taken, requests[index].nbytes, max_block)
        if (budget := budget - looks) < 0:
            return None
        addresses[index], end = start, start + requests[index].nbytes
        for k, n in whole:
            _occupy(throughout[k].setdefault(n, []), start, end)
        for k, n in whole + partial:
            _occupy(sometime[k].setdefault(n, []), start, end)
    return addresses


def _nodes(
    first: int, last: int, levels: int
) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    """Return the segment tree nodes for the time steps `first` to `last`, as (level, index).

    The first list has the largest nodes that lie wholly inside that range, and the second has those
    that overlap it only in part.
    """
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


def _lowest_gap(taken: Sequence[_Extents], size: int, max_block: int | None) -> tuple[int, int]:
    """Return the lowest address with `size` free bytes, and the number of probes that it took.

    The bytes avoid every range in `taken`, and cross no multiple of `max_block`.
    """
    start, previous, looks = 0, -1, 0
    while start != previous:
        previous, looks = start, looks + len(taken)
        if max_block and start % max_block + size > max_block:
            start += -start % max_block
        for extents in taken:
            at = bisect_right(extents, start) & ~1
            while at < len(extents) and extents[at] < start + size:
                start, at, looks = extents[at + 1], at + 2, looks + 1
    return start, looks


def _occupy(extents: _Extents, start: int, end: int) -> None:
    low, high = bisect_left(extents, start), bisect_right(extents, end)
    extents[low:high] = [start] * (1 - low % 2) + [end] * (1 - high % 2)


def _in_blocks(
    requests: Sequence[MemoryRequest], addresses: Sequence[int], max_block: int | None
) -> MemoryPlan:
    places = [divmod(address, max_block) if max_block else (0, address) for address in addresses]
    numbers = {block: at for at, block in enumerate(sorted({block for block, _ in places}))}
    places, blocks = [(numbers[block], offset) for block, offset in places], [0] * len(numbers)
    for request, (block, offset) in zip(requests, places, strict=True):
        blocks[block] = max(blocks[block], offset + request.nbytes)
    return MemoryPlan(blocks, places)
