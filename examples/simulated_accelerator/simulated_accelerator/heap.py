"""Hands out ranges of addresses."""

import bisect

ALIGNMENT = 64


class Heap:
    """First fit. It serves the device's memory, and the compiler's plan of a program's scratch."""

    def __init__(self) -> None:
        self._taken: list[tuple[int, int]] = []
        self.peak = 0
        """The end of the highest range so far."""

    def allocate(self, nbytes: int, limit: int | None = None) -> int:
        size, start = max(-(-nbytes // ALIGNMENT), 1) * ALIGNMENT, 0
        for begin, end in self._taken:
            if begin - start >= size:
                break
            start = end
        if limit is not None and start + size > limit:
            raise MemoryError(f"{nbytes:,} bytes do not fit; {self.used:,} of {limit:,} are in use")
        bisect.insort(self._taken, (start, start + size))
        self.peak = max(self.peak, start + size)
        return start

    def free(self, address: int) -> None:
        del self._taken[bisect.bisect_left(self._taken, (address,))]

    @property
    def used(self) -> int:
        return sum(end - begin for begin, end in self._taken)
