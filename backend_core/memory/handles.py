"""Tensor handles, and the kinds of memory that they point into."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..graph.constant import Array
from ..graph.tensor import Quantization, Shape, TensorInfo
from .storage import Storage
from .stream import Stream

HOST = "host"
"""The name for ordinary host memory in a factory's `import_flags` and `export_flags`.

Memory of this kind is passed around as one-dimensional numpy arrays of bytes.
"""


@dataclass(frozen=True, eq=False)
class TensorHandle:
    """A tensor's place in a block of memory."""

    factory: TensorHandleFactory
    block: Any
    """The memory block, as the factory's `allocate` or `import_block` returned it."""
    offset: int
    """The tensor's distance in bytes from the start of the block."""
    info: TensorInfo
    storage: Storage | None = None

    @property
    def nbytes(self) -> int:
        return self.storage.nbytes if self.storage else self.info.nbytes

    def host_bytes(self) -> Array | None:
        """Return a view of the tensor's bytes, or None if the host cannot address its memory."""
        if HOST not in self.factory.export_flags:
            return None
        memory: Array | None = self.factory.export_block(self.block, HOST)
        return None if memory is None else memory[self.offset : self.offset + self.nbytes]

    def read(self, stream: Stream) -> Array:
        """Wait for `stream`, and return a copy of the tensor as a dense row-major array."""
        data = np.empty(self.nbytes, np.uint8)
        if data.size:
            self.factory.download(self, data, stream)
        stream.finish()
        if self.storage and self.storage.to_logical:
            return np.array(self.storage.to_logical(data), self.info.dtype, order="C")
        return typed(data, self.info)

    def subtensor(self, start: int, stop: int) -> TensorHandle:
        """Return a handle on rows `start:stop` of a dense row-major tensor, on the same memory."""
        info = self.info
        if not info.rank or not 0 <= start <= stop <= info.shape[0]:
            raise ValueError(f"{start}:{stop} is not a range of the first axis of {info}")
        if self.storage and self.storage.form is not None:
            raise ValueError("a tensor in a private layout (`Storage.form`) has no sub-tensors")
        quantization = info.quantization
        if quantization and quantization.axis == 0:
            scales, zeros = quantization.scales[start:stop], quantization.zero_points[start:stop]
            quantization = Quantization(scales, zeros, 0) if scales else None
        part = TensorInfo((stop - start, *info.shape[1:]), info.dtype, quantization)
        offset = self.offset + start * info.nbytes // max(info.shape[0], 1)
        return TensorHandle(self.factory, self.block, offset, part)

    @contextmanager
    def mapped(self, stream: Stream, *, write: bool) -> Iterator[Array]:
        """Map the tensor's bytes to the host inside a `with` block.

        With `write`, changes reach the device when the block ends.
        """
        if not self.nbytes:
            yield np.empty(0, np.uint8)
            return
        data = self.factory.map(self, stream)
        try:
            view = data.view()
            view.flags.writeable = write
            yield view
        finally:
            self.factory.unmap(self, data, write, stream)


class TensorHandleFactory(ABC):
    """Allocates and transfers one kind of memory, such as a device's. A backend subclasses it.

    The engine allocates a few large blocks, and lays tensors out in them. Two backends share a
    tensor with no copy when they have the same factory, or when the reader's `import_flags` and the
    writer's `export_flags` name a common memory source, such as "host".
    """

    name: str = "device"
    alignment: int = 64
    """The alignment in bytes. Each tensor that is not an alias starts at a multiple of it."""
    max_allocation: int | None = None
    """The size in bytes of the largest block that can be allocated, or None for no limit."""
    import_flags: frozenset[str] = frozenset()
    export_flags: frozenset[str] = frozenset()

    @abstractmethod
    def allocate(self, nbytes: int) -> Any:
        """Allocate `nbytes` bytes, never 0, and return any object that stands for the block."""

    def free(self, block: Any) -> None:  # noqa: B027
        """Release a block from `allocate`. No work that uses it is pending."""

    @abstractmethod
    def upload(self, handle: TensorHandle, data: Array, stream: Stream) -> None:
        """Queue a copy of the bytes `data` to `handle`. `data` lasts until `stream` is finished."""

    @abstractmethod
    def download(self, handle: TensorHandle, data: Array, stream: Stream) -> None:
        """Queue a copy of `handle`'s bytes to `data`. It must be done when `stream` is finished."""

    def view(self, handle: TensorHandle) -> Any:
        """Return the object that workloads get as a handle's buffer. By default, the handle."""
        return handle

    def copy(self, source: TensorHandle, destination: TensorHandle, stream: Stream) -> None:
        """Copy one tensor's bytes to another in this factory's memory, in order on `stream`.

        By default the bytes go through the host.
        """
        with source.mapped(stream, write=False) as data:
            self.upload(destination, data, stream)
            stream.finish()

    def map(self, handle: TensorHandle, stream: Stream) -> Array:
        """Wait for `stream`, and return the tensor's bytes on the host: a view, or else a copy."""
        if (data := handle.host_bytes()) is None:
            self.download(handle, data := np.empty(handle.nbytes, np.uint8), stream)
        stream.finish()
        return data

    def unmap(self, handle: TensorHandle, data: Array, written: bool, stream: Stream) -> None:
        """End the mapping for which `map` returned `data`.

        If `written`, the changes to `data` must be in the tensor's memory when this returns.
        """
        if written and handle.host_bytes() is None:
            self.upload(handle, data, stream)
            stream.finish()

    def wrap(self, value: object, declared: TensorInfo | None) -> TensorHandle | None:
        """Return a handle on the caller's device array `value`, or None if it is of another kind.

        A device array is this backend's own type, such as an OpenCL array. `declared` is the shape
        and type that the model declares, if static, for an object that has no shape of its own.
        Raise ValueError for an object of the right kind that cannot be used.
        """
        return None

    def unwrap(self, handle: TensorHandle) -> Any:
        """Return the backend's own kind of device array on a handle's memory, for the caller.

        It is the inverse of `wrap`. By default it returns `view(handle)`.
        """
        return self.view(handle)

    def synchronize(self, value: object) -> None:  # noqa: B027
        """Wait for the caller's pending work on `value`, a device array that `wrap` accepted.

        The engine calls it before each run. By default it does nothing.
        """

    def export_block(self, block: Any, source: str) -> Any:
        """Return a block's memory, with no copy, in a form that another factory can import.

        `source` is one of `export_flags` and names that form: "host" is a numpy array of bytes. It
        may return None for a block that this factory did not allocate.
        """
        raise NotImplementedError

    def import_block(self, memory: Any, source: str) -> Any | None:
        """Return a block that uses the existing `memory`, or None if that would need a copy.

        `source` is one of `import_flags` and says what `memory` is: "host" is a numpy array of
        bytes. This must succeed for a whole block that another factory allocated and exported. The
        application's own memory comes here too, and may have any alignment.
        """
        raise NotImplementedError


class HostMemory(TensorHandleFactory):
    """The factory for host memory in numpy arrays, which is a backend's default memory."""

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

    def copy(self, source: TensorHandle, destination: TensorHandle, stream: Stream) -> None:
        self.upload(
            destination, source.block[source.offset : source.offset + source.nbytes], stream
        )

    def view(self, handle: TensorHandle) -> Array:
        data: Array = handle.block[handle.offset : handle.offset + handle.nbytes]
        private = handle.storage is not None and handle.storage.form is not None
        return data if private else typed(data, handle.info)

    def export_block(self, block: Array, source: str) -> Array:
        return block

    def import_block(self, memory: Array, source: str) -> Array:
        if memory.dtype == np.uint8 and memory.ndim == 1 and memory.flags.c_contiguous:
            return memory
        raise TypeError("host memory is a contiguous, one-dimensional array of uint8")


HOST_MEMORY = HostMemory()


def aligned_bytes(nbytes: int, alignment: int = 4096) -> Array:
    """Allocate uninitialized, aligned host bytes. Page alignment lets any driver share them."""
    padded = np.empty(nbytes + alignment, np.uint8)
    start = -padded.ctypes.data % alignment
    return padded[start : start + nbytes]


SHARED_BYTES = 16 << 10
"""The size in bytes above which a device that can read host memory uses a constant in place."""


def constant_bytes(nbytes: int) -> Array:
    """Allocate an uninitialized byte array on the host to hold a constant.

    A large one is page-aligned, so that a device can use it without a copy.
    """
    return aligned_bytes(nbytes, 4096 if nbytes > SHARED_BYTES else 16)


def aligned_empty(shape: Shape, dtype: DTypeLike = np.float32) -> Array:
    """Like `numpy.empty`, but aligned for a device that shares the host's memory."""
    info = TensorInfo(shape, dtype)
    return typed(aligned_bytes(info.nbytes), info)


def typed(data: Array, info: TensorInfo) -> Array:
    """View a byte array as an array with the type and shape of `info`."""
    return data.view(info.dtype).reshape(info.shape)


def as_bytes(array: Array) -> Array:
    """The bytes of an array in row-major order: a view if it is contiguous, else a copy."""
    return array.ravel().view(np.uint8)
