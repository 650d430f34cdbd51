"""Finds memory that a backend keeps each time that a model is loaded and unloaded."""

import contextlib
import gc
import sys
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any

from ...memory.handles import HOST_MEMORY, TensorHandleFactory

_NOISE_BYTES = 1024
_CYCLES = 40
"""How many loads and unloads in a row must each leave memory behind to count as a leak.

It takes many, as some libraries free memory only in batches: sqlite3 does so every 200 cursors.
"""


class Ledger:
    """Counts the bytes that are taken from tensor handle factories and not given back."""

    def __init__(self) -> None:
        self.blocks: dict[int, int] = {}

    @contextlib.contextmanager
    def counting(self, factory: TensorHandleFactory) -> Iterator[None]:
        """Track the allocations and frees of `factory` while the context is open.

        The factory is patched in place, so what the backend allocates for itself is counted too.
        """
        if factory is HOST_MEMORY or type(factory).free is TensorHandleFactory.free:
            yield  # The garbage collector frees its blocks.
            return
        take, give_back, blocks = factory.allocate, factory.free, self.blocks

        def allocate(nbytes: int) -> Any:
            block = take(nbytes)
            # An address may be a number, which is equal to the one that is freed but not the same.
            blocks[block if isinstance(block, int) else id(block)] = nbytes
            return block

        def free(block: Any) -> None:
            blocks.pop(block if isinstance(block, int) else id(block), None)
            give_back(block)

        vars(factory).update(allocate=allocate, free=free)
        try:
            yield
        finally:
            del vars(factory)["allocate"], vars(factory)["free"]


def leak(cycle: Callable[[Ledger], object], reported: Callable[[], int]) -> str | None:
    """Call `cycle` up to 40 times, and describe the memory that every call leaks, or return None.

    `cycle` loads and unloads a model, counting its device blocks in the Ledger that it is given.
    `reported` gives the bytes that the backend says it holds. A cache stops growing; a leak does
    not.
    """
    started = not tracemalloc.is_tracing()
    if started:
        tracemalloc.start()
    gc.freeze()  # Collecting is slow over all that the process already holds.
    try:
        host, device = [], []
        for _ in range(_CYCLES):
            held, before = reported(), tracemalloc.get_traced_memory()[0]
            cycle(ledger := Ledger())
            _collect()
            device.append(max(sum(ledger.blocks.values()), reported() - held))
            host.append(tracemalloc.get_traced_memory()[0] - before)
            if min(host) < _NOISE_BYTES and not min(device):
                return None
        if min(device):
            return f"each load leaves {min(device):,} bytes of device or native memory allocated"
        largest = tracemalloc.take_snapshot().statistics("lineno")[0].traceback[0]
        return f"each load leaves {min(host):,} bytes behind, most of them allocated at {largest}"
    finally:
        gc.unfreeze()
        if started:
            tracemalloc.stop()


def _collect() -> None:
    """Collect garbage, and clear the interpreter's cache of attribute look-ups.

    That cache keeps names alive for thousands of cycles, which would look like a leak.
    """
    gc.collect()
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
