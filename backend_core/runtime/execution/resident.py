"""Tensors that stay on their device from one plan's run to another's.

They are a model's state, and what passes between stages and between the trips of a loop.
"""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, cast

import numpy as np

from ...errors import DeviceLostError
from ...graph.constant import Array
from ...graph.tensor import TensorInfo
from ...memory.handles import TensorHandle, TensorHandleFactory, as_bytes
from ...memory.manager import Allocation, MemoryManager
from ...memory.stream import Stream
from ...registry.backend import Backend
from ...registry.plugin import failure

_SMALLEST_BLOCK = 256
_FIRST_ROWS, _LARGEST_FIRST_BLOCK = 256, 4 << 20
"""A growing tensor is allocated with room for this many rows, capped at this many bytes.

It gets more only when its own size needs it.
"""


class ResidentMemory:
    """A range of a backend's memory that holds ResidentArrays, which stay there between runs.

    `owner` is the allocation or DeviceTensor that the range belongs to, and is kept alive.
    """

    def __init__(self, pool: ResidentPool, backend: Backend, handle: TensorHandle, owner: Any):
        self.pool, self.backend, self.owner = pool, backend, owner
        self.handle: TensorHandle | None = handle
        """The whole range, or None once the model is closed."""
        self.saved: Array | None = None
        """The range's bytes on the host, if they could be read when the model was closed."""
        self.variable, self.room = "", 0
        """The name of the state variable that may grow in place here, and its limit in bytes.

        The name is "" if no variable may.
        """


class _PooledMemory(ResidentMemory):
    """A block of a ResidentPool, which goes back on the `free` list when garbage-collected."""

    def __init__(
        self,
        pool: ResidentPool,
        backend: Backend,
        handle: TensorHandle,
        allocation: Allocation,
        free: list[Allocation],
    ):
        super().__init__(pool, backend, handle, allocation)
        self._free = free

    def __del__(self) -> None:
        self._free.append(self.owner)


class ResidentArray:
    """An immutable array in a backend's memory. It is downloaded only if the host reads it.

    It stands in for a numpy array, and type checkers are told that it is one. Iterating over its
    rows, and `np.stack` of such arrays, keep the data on the device.
    """

    __slots__ = ("__weakref__", "_host", "_info", "_offset", "dtype", "memory", "shape")

    def __init__(self, memory: ResidentMemory, info: TensorInfo, offset: int = 0):
        """`offset` is in bytes from the start of `memory`.

        This is kept light, as a decoder makes a new array for each of its caches at every token.
        """
        self.memory, self._info, self._offset = memory, info, offset
        self.shape, self.dtype = info.shape, info.dtype
        self._host: Array | None = None

    @property
    def handle(self) -> TensorHandle | None:
        """The array's device memory, or None once the model is closed."""
        whole = self.memory.handle
        return whole and TensorHandle(
            whole.factory, whole.block, whole.offset + self._offset, self._info
        )

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self._host is None:
            self._host = self.memory.pool.read(self)
        return np.array(self._host, dtype, copy=copy)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any, keywords: Mapping[str, Any]
    ) -> Any:
        if function is np.stack and len(arguments) == 1 and not keywords:
            rows = arguments[0]
            if all(isinstance(row, ResidentArray) and self.lies_with(row) for row in rows):
                return self.memory.pool.stack(rows)
        return function(*map(_on_host, arguments), **keywords)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[ResidentArray]:
        info = self._info.with_shape(self.shape[1:])
        for offset in range(self._offset, self._offset + self.nbytes, info.nbytes):
            yield ResidentArray(self.memory, info, offset)

    def head(self, length: int) -> Array:
        """Return the first `length` rows as a view of the same memory."""
        info = self._info.with_shape((length, *self.shape[1:]))
        return cast(Array, ResidentArray(self.memory, info, self._offset))

    def item(self) -> Any:
        return np.asarray(self).item()

    def lies_with(self, other: ResidentArray) -> bool:
        return bool(self.handle and other.handle and self.handle.factory is other.handle.factory)

    def from_saved(self) -> Array:
        """Return the values from the host's copy of a closed model's memory."""
        if self.memory.saved is None:
            raise DeviceLostError("the state was on a device that was lost; reset it")
        return np.ndarray(self.shape, self.dtype, self.memory.saved, self._offset)


def _on_host(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_on_host, value))
    return np.asarray(value) if isinstance(value, ResidentArray) else value


class ResidentPool:
    """Allocates and transfers the arrays that stay on a device between runs, for one session.

    Block sizes are rounded up to powers of two, and a block is reused once its arrays are dropped.
    """

    def __init__(self, manager: MemoryManager):
        self._manager = manager
        self._free: dict[tuple[TensorHandleFactory, int, str], list[Allocation]] = {}
        self._allocations: set[Allocation] = set()
        self._in_use: set[weakref.ref[ResidentMemory]] = set()
        self._lock = threading.RLock()
        self._streams: dict[Backend, Stream] = {}

    def allocate(
        self, backend: Backend, memory: TensorHandleFactory, info: TensorInfo, variable: str = ""
    ) -> ResidentArray:
        """Return an uninitialized device array. The caller must fill it before sharing it.

        With the name of a growing `variable`, such as a KV cache, the block has spare room. Each
        variable gets its own blocks back, so that steps bound to them are reused by the next
        sequence.
        """
        least = info.nbytes // info.shape[0] * _FIRST_ROWS if variable else 0
        wanted = max(info.nbytes, min(least, _LARGEST_FIRST_BLOCK), _SMALLEST_BLOCK)
        nbytes = 1 << (wanted - 1).bit_length()
        nbytes = max(min(nbytes, memory.max_allocation or nbytes), info.nbytes)
        free = self._free.setdefault((memory, nbytes, variable), [])
        try:
            allocation = free.pop()
        except IndexError:
            self._allocations.add(allocation := self._manager.acquire(memory, nbytes))
        whole = TensorHandle(memory, allocation.block, 0, TensorInfo((nbytes,), np.uint8))
        block = _PooledMemory(self, backend, whole, allocation, free)
        block.variable, block.room = variable, nbytes
        self._in_use.add(weakref.ref(block, self._in_use.discard))
        return ResidentArray(block, info)

    def extended(
        self,
        variables: Iterable[str],
        values: Mapping[str, Any],
        backend: Backend,
        memory: TensorHandleFactory,
        info: TensorInfo,
    ) -> Iterator[ResidentArray]:
        """Yield, for each of the state `variables`, a longer device array starting with its value.

        `values` has the current values by name, and `info` is the new shape and type. The added
        rows are uninitialized. Nothing is copied if a value's block was allocated for that variable
        and has room.
        """
        nbytes = info.nbytes
        for variable in variables:
            last = values[variable]
            block = last.memory if type(last) is ResidentArray else None
            here = block and block.pool is self and block.handle and block.handle.factory is memory
            if block and here and block.variable == variable and nbytes <= block.room:
                yield ResidentArray(block, info)
                continue
            array = self.allocate(backend, memory, info, variable)
            assert array.handle
            start = replace(array.handle, info=info.with_shape(last.shape))
            if here:
                self.copy(last, start)
            else:
                self._write(backend, start, np.ascontiguousarray(last))
            yield array

    def upload(self, backend: Backend, memory: TensorHandleFactory, value: Array) -> Array:
        array = self.allocate(backend, memory, TensorInfo(value.shape, value.dtype))
        assert array.handle
        self._write(backend, array.handle, value)
        return cast(Array, array)

    def read(self, array: ResidentArray) -> Array:
        with self._lock:
            if (handle := array.handle) is None:
                return array.from_saved()
            with self._transfer(array.memory.backend) as stream:
                return handle.read(stream)

    def copy(self, source: ResidentArray, target: TensorHandle) -> None:
        """Copy an array to `target` on the same device, and wait until the copy is complete."""
        assert source.handle
        with self._transfer(source.memory.backend) as stream:
            target.factory.copy(source.handle, target, stream)

    def stack(self, rows: Sequence[ResidentArray]) -> ResidentArray:
        first = rows[0]
        assert first.handle
        memory, info = first.handle.factory, first.handle.info
        result = self.allocate(
            first.memory.backend, memory, info.with_shape((len(rows), *info.shape))
        )
        with self._transfer(first.memory.backend) as stream:
            for row, place in zip(rows, result, strict=True):
                assert row.handle
                assert place.handle
                memory.copy(row.handle, place.handle, stream)
        return result

    def trim(self) -> None:
        """Free the blocks that no array is using."""
        for free in list(self._free.values()):
            while True:
                try:
                    allocation = free.pop()
                except IndexError:
                    break
                self._allocations.discard(allocation)
                self._manager.release(allocation)

    def close(self, lost: bool) -> None:
        """Free all blocks. Live arrays first move to the host, unless the device is `lost`.

        A state can outlive its model, so its values must survive.
        """
        with self._lock, ExitStack() as steps:
            steps.callback(self._close_streams)
            steps.callback(self._free.clear)
            while self._allocations:
                steps.callback(self._manager.release, self._allocations.pop())
            for reference in self._in_use.copy():
                if (block := reference()) is not None:
                    steps.callback(self._move_to_host, block, not lost)

    def _move_to_host(self, block: ResidentMemory, readable: bool) -> None:
        handle, block.handle = block.handle, None
        if handle and readable:
            with self._transfer(block.backend) as stream:
                block.saved = handle.read(stream)

    def _write(self, backend: Backend, target: TensorHandle, value: Array) -> None:
        data = as_bytes(value)
        with self._transfer(backend) as stream:
            target.factory.upload(target, data, stream)

    def _close_streams(self) -> None:
        while self._streams:
            self._streams.popitem()[1].close()

    @contextmanager
    def _transfer(self, backend: Backend) -> Iterator[Stream]:
        with self._lock:
            if backend not in self._streams:
                self._streams[backend] = backend.create_stream()
            try:
                try:
                    yield self._streams[backend]
                finally:  # The blocks may be reused once this returns.
                    self._streams[backend].finish()
            except Exception as error:
                raise failure(backend.id, "a transfer", None, error) from error
