"""Allocates a model's blocks from their factories or the user's allocators, and counts bytes."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from ..errors import BackendError, DeviceLostError
from .handles import HOST, TensorHandleFactory


class Allocator(Protocol):
    """A protocol for an object with which the user allocates and frees a backend's memory.

    Pass one as `load(..., allocators={backend_id: allocator})`.
    """

    source: str
    """The kind of memory that is allocated: "host" for numpy arrays of bytes, or a backend's."""

    def allocate(self, nbytes: int, alignment: int) -> Any: ...

    def free(self, memory: Any) -> None: ...


@dataclass(eq=False)
class Allocation:
    """A block of memory, its size, and the function that frees it if the engine must."""

    block: Any
    nbytes: int
    give_back: Callable[[], object] | None


class MemoryManager:
    """Allocates and frees the blocks of one model, and counts their bytes."""

    def __init__(self, allocators: Mapping[TensorHandleFactory, Allocator]):
        self._allocators = allocators
        self._process = os.getpid()
        self._lock = threading.RLock()  # The garbage collector may release in the middle of a call.
        self.held = self.peak = 0

    def acquire(self, memory: TensorHandleFactory, nbytes: int) -> Allocation:
        try:
            if (allocator := self._allocators.get(memory)) is None:
                block = memory.allocate(nbytes)
                allocation = Allocation(block, nbytes, functools.partial(memory.free, block))
            else:
                allocation = _custom(allocator, memory, nbytes)
        except Exception as error:
            kind = DeviceLostError if isinstance(error, DeviceLostError) else BackendError
            cause = str(error) or type(error).__name__
            raise kind(
                f"cannot allocate {nbytes:,} bytes of {memory.name} memory: {cause}"
            ) from error
        self._count(nbytes)
        return allocation

    def adopt(self, block: Any, nbytes: int) -> Allocation:
        """Count a block that was allocated elsewhere among the model's bytes, as an Allocation.

        Releasing the result does not free the block.
        """
        self._count(nbytes)
        return Allocation(block, nbytes, None)

    def share(self, memory: TensorHandleFactory, data: Any) -> Allocation | None:
        """Import the host byte array `data` as a block of `memory`, with no copy, and count it.

        Returns None if a copy would be needed, or if the user gave an allocator for that memory.
        """
        if HOST not in memory.import_flags or memory in self._allocators:
            return None
        block = memory.import_block(data, HOST)
        return None if block is None else self.adopt(block, data.size)

    def release(self, allocation: Allocation) -> None:
        give_back, allocation.give_back, allocation.block = allocation.give_back, None, None
        if os.getpid() == self._process:
            self._count(-allocation.nbytes)
            if give_back:
                give_back()

    def _count(self, change: int) -> None:
        with self._lock:
            self.held += change
            self.peak = max(self.peak, self.held)


def _custom(allocator: Allocator, memory: TensorHandleFactory, nbytes: int) -> Allocation:
    given = allocator.allocate(nbytes, memory.alignment)
    try:
        if given is None:
            raise ValueError("the allocator returned None")
        if (size := getattr(given, "nbytes", getattr(given, "size", nbytes))) < nbytes:
            raise ValueError(f"the allocator returned only {size:,}")
        if (block := memory.import_block(given, allocator.source)) is None:
            raise ValueError("what the allocator returned cannot be used without a copy")
    except Exception:
        if given is not None:
            allocator.free(given)
        raise
    return Allocation(block, nbytes, functools.partial(allocator.free, given))
