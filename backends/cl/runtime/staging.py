"""Transfers through pinned host memory, which a discrete GPU reads and writes by DMA."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

_CHUNK = 1 << 21
"""The fewest bytes that are worth a thread, and the bytes in each piece of a download."""
_SMALLEST, _LARGEST = 1 << 16, 1 << 25
_ALIGNMENT = 256
_THREADS = min(os.cpu_count() or 1, 5)
"""The most threads that copy one transfer.

One core copies more slowly than the bus transfers, but more threads than these lose more time in
waking and in waiting for Python's lock than they gain.
"""


class StagingBuffer:
    """Moves one queue's uploads and downloads through pinned host memory, in chunks.

    The memory is a mapped ALLOC_HOST_PTR buffer, which grows as needed up to a limit.
    """

    def __init__(self, queue: cl.CommandQueue):
        self._queue = queue
        self._area: Bytes = np.empty(0, np.uint8)
        self._used = 0
        self._writes: list[cl.Event] = []
        self._reads: list[tuple[cl.Event, Bytes, Bytes]] = []

    def write(self, buffer: cl.Buffer, offset: int, data: Bytes) -> list[cl.Event]:
        if self._reads:  # One of them may be filling `data`.
            self.settle()
        events = []
        for first in range(0, data.size, _LARGEST):
            events += self._upload(buffer, offset + first, data[first : first + _LARGEST])
        return events

    def read(self, buffer: cl.Buffer, offset: int, data: Bytes) -> list[cl.Event]:
        """Queue a download into pinned memory, and return its events. `settle` fills `data`."""
        events = []
        for start in range(0, data.size, _CHUNK):
            piece = data[start : start + _CHUNK]
            pinned, at = self._take(piece.size), offset + start
            event = cl.enqueue_copy(self._queue, pinned, buffer, src_offset=at, is_blocking=False)
            self._reads.append((event, pinned, piece))
            events.append(event)
        return events

    def settle(self) -> None:
        """Wait for all transfers, and copy the downloads from pinned memory to their arrays."""
        reads, writes = self._reads, self._writes
        self._reads, self._writes = [], []
        copies = []
        try:
            for event, pinned, piece in reads:
                event.wait()
                if len(reads) > 1 and piece.size == _CHUNK:
                    copies.append(_copiers().submit(np.copyto, piece, pinned))
                else:
                    piece[:] = pinned
        finally:
            wait(copies)
        if writes:
            cl.wait_for_events(writes)
        self._used = 0

    def close(self) -> None:
        area, self._area = self._area, np.empty(0, np.uint8)
        if area.size:
            area.base.release(self._queue).wait()  # type: ignore[union-attr]

    def _upload(self, buffer: cl.Buffer, offset: int, data: Bytes) -> list[cl.Event]:
        """Share the bytes among threads, each of which stages its share and sends it on."""
        pinned, events = self._take(data.size), list[cl.Event]()
        threads = min(max(data.size // _CHUNK, 1), _THREADS)
        share = -(-data.size // (threads * _ALIGNMENT)) * _ALIGNMENT

        def send(start: int) -> None:
            staged, at = pinned[start : start + share], offset + start
            staged[:] = data[start : start + share]
            events.append(
                cl.enqueue_copy(self._queue, buffer, staged, dst_offset=at, is_blocking=False)
            )
            if threads > 1:
                self._queue.flush()

        others = [_copiers().submit(send, start) for start in range(share, data.size, share)]
        try:
            send(0)
        finally:
            if others:
                wait(others)
            self._writes += events
        for other in others:
            other.result()
        return events

    def _take(self, nbytes: int) -> Bytes:
        if (wanted := self._used + nbytes) > self._area.size:
            self.settle()
            if self._area.size < _LARGEST:
                self._allocate(min(max(1 << (wanted - 1).bit_length(), _SMALLEST), _LARGEST))
        start = self._used
        self._used += -(-nbytes // _ALIGNMENT) * _ALIGNMENT
        return self._area[start : start + nbytes]

    def _allocate(self, nbytes: int) -> None:
        self.close()
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
        buffer = cl.Buffer(self._queue.context, flags, nbytes)
        self._area = mapped(self._queue, buffer, 0, nbytes)


@functools.cache
def _copiers() -> ThreadPoolExecutor:
    """Return the shared thread pool for copies. numpy releases the GIL while it copies."""
    return ThreadPoolExecutor(_THREADS, "backend-core-staging")


def mapped(queue: cl.CommandQueue, buffer: cl.Buffer, offset: int, nbytes: int) -> Bytes:
    """Map part of a buffer to read and write. `base.release(queue)` of the result unmaps it."""
    access: Any = cl.map_flags.READ | cl.map_flags.WRITE
    result: Any = cl.enqueue_map_buffer(queue, buffer, access, offset, (nbytes,), np.dtype("u1"))
    data: Bytes = result[0]
    return data
