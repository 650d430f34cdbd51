"""Tensor handles, and the kinds of memory that they point into."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..graph.constant import Array
from ..graph.tensor import TensorInfo
from .storage import Storage
from .stream import Stream

HOST = "host"
"""The memory source whose objects are one-dimensional numpy arrays of bytes."""


@dataclass(frozen=True, eq=False)
class TensorHandle:
    """A tensor's place in a block of memory."""

    factory: TensorHandleFactory
    block: Any
    """What the factory's `allocate` or `import_block` returned."""
    offset: int
    """In bytes from the start of the block."""
    info: TensorInfo
    storage: Storage | None = None

    @property
    def nbytes(self) -> int:
        return self.storage.nbytes if self.storage else self.info.nbytes

    def host_bytes(self) -> Array | None:
        """Its bytes with no copy, if the host can address them."""
        if HOST not in self.factory.export_flags:
            return None
        memory: Array = self.factory.export_block(self.block, HOST)
        return memory[self.offset : self.offset + self.nbytes]

    def read(self, stream: Stream) -> Array:
        """Wait for `stream`, and return a copy of the tensor in its logical form."""
        data = np.empty(self.nbytes, np.uint8)
        if data.size:
            self.factory.download(self, data, stream)
        stream.finish()
        if self.storage and self.storage.to_logical:
            return np.array(self.storage.to_logical(data), self.info.dtype, order="C")
        return typed(data, self.info)


class TensorHandleFactory(ABC):
    """One kind of memory. The engine allocates a few large blocks, and lays tensors out in them.

    Two backends share a tensor with no copy when they have the same factory, or when the reader's
    `import_flags` and the writer's `export_flags` name a common memory source.
    """

    name: str = "device"
    alignment: int = 64
    """In bytes. Each tensor that is not an alias starts at a multiple of it."""
    max_allocation: int | None = None
    """The largest block in bytes."""
    import_flags: frozenset[str] = frozenset()
    export_flags: frozenset[str] = frozenset()

    @abstractmethod
    def allocate(self, nbytes: int) -> Any:
        """Return a new block. `nbytes` is never 0."""

    def free(self, block: Any) -> None:  # noqa: B027
        """Release a block from `allocate`. No work that uses it is pending."""

    @abstractmethod
    def upload(self, handle: TensorHandle, data: Array, stream: Stream) -> None:
        """Copy bytes to `handle`, in order on `stream`. `data` lasts until that is finished."""

    @abstractmethod
    def download(self, handle: TensorHandle, data: Array, stream: Stream) -> None:
        """Copy `handle`'s bytes to `data`, in order on `stream`, by the time that is finished."""

    def view(self, handle: TensorHandle) -> Any:
        """What workloads are given for a handle. By default, the handle itself."""
        return handle

    def export_block(self, block: Any, source: str) -> Any:
        """The same memory as an object of `source`, which is one of `export_flags`."""
        raise NotImplementedError

    def import_block(self, memory: Any, source: str) -> Any | None:
        """A block on the same memory as an object of `source`, or None if that needs a copy.

        It must succeed for a whole block that another factory exported.
        """
        raise NotImplementedError


class HostMemory(TensorHandleFactory):
    """Numpy's memory: the default for a backend that names no other."""

    name = HOST
    import_flags = export_flags = frozenset({HOST})

    def allocate(self, nbytes: int) -> Array:
        return aligned_bytes(nbytes)

    def upload(self, handle: TensorHandle, data: Array, stream: Stream) -> None:
        stream.finish()
        handle.block[handle.offset : handle.offset + handle.nbytes] = data

    def download(self, handle: TensorHandle, data: Array, stream: Stream) -> None:
        stream.finish()
        data[:] = handle.block[handle.offset : handle.offset + handle.nbytes]

    def view(self, handle: TensorHandle) -> Array:
        data: Array = handle.block[handle.offset : handle.offset + handle.nbytes]
        private = handle.storage is not None and handle.storage.form is not None
        return data if private else typed(data, handle.info)

    def export_block(self, block: Array, source: str) -> Array:
        return block

    def import_block(self, memory: Array, source: str) -> Array:
        return memory


HOST_MEMORY = HostMemory()


def aligned_bytes(nbytes: int, alignment: int = 4096) -> Array:
    """Uninitialised host memory. A page boundary lets any driver share it."""
    padded = np.empty(nbytes + alignment, np.uint8)
    start = -padded.ctypes.data % alignment
    return padded[start : start + nbytes]


def typed(data: Array, info: TensorInfo) -> Array:
    """View bytes as a tensor."""
    return data.view(info.dtype).reshape(info.shape)


def as_bytes(array: Array) -> Array:
    """The bytes of an array in row-major order: a view if it is contiguous, else a copy."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
