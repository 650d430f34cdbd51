"""Tensors that stay on their device from one plan's run to another's.

They are a model's state, and what passes between stages and between the trips of a loop.
"""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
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
"""A tensor that grows starts with room for this many rows, if they fit in that many bytes."""


class ResidentArray:
    """An immutable array in a backend's memory. It is downloaded only if the host reads it.

    It stands in for a numpy array, and type checkers are told that it is one. Iterating over its
    rows, and `np.stack` of such arrays, keep the data on the device.
    """

    __slots__ = ("__weakref__", "_host", "_owner", "backend", "dtype", "handle", "pool", "shape")

    def __init__(self, pool: ResidentPool, backend: Backend, handle: TensorHandle, owner: Any):
        self.pool, self.backend, self._owner = pool, backend, owner
        self.handle: TensorHandle | None = handle
        """The array's device memory, or None once the model is closed.

        The values are then on the host, if they could be read.
        """
        self.shape, self.dtype = handle.info.shape, handle.info.dtype
        self._host: Array | None = None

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
            self._host = self.pool.read(self)
        return np.array(self._host, dtype, copy=copy)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any, keywords: Mapping[str, Any]
    ) -> Any:
        if function is np.stack and len(arguments) == 1 and not keywords:
            rows = arguments[0]
            if all(isinstance(row, ResidentArray) and self.lies_with(row) for row in rows):
                return self.pool.stack(rows)
        return function(*map(_on_host, arguments), **keywords)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[ResidentArray]:
        assert self.handle
        whole, info = self.handle, self.handle.info.with_shape(self.shape[1:])
        for offset in range(whole.offset, whole.offset + self.nbytes, info.nbytes):
            row = TensorHandle(whole.factory, whole.block, offset, info)
            yield ResidentArray(self.pool, self.backend, row, self)

    @property
    def allocation(self) -> Allocation:
        """The device allocation that holds the array. Not available on a row from iteration."""
        return self._owner.allocation  # type: ignore[no-any-return]

    def head(self, length: int) -> Array:
        """Return the first `length` rows as a view of the same memory."""
        if self.handle is None:
            return np.asarray(self)[:length]
        info = self.handle.info.with_shape((length, *self.shape[1:]))
        return cast(
            Array, self.pool.array(self.backend, replace(self.handle, info=info), self._owner)
        )

    def item(self) -> Any:
        return np.asarray(self).item()

    def lies_with(self, other: ResidentArray) -> bool:
        return bool(self.handle and other.handle and self.handle.factory is other.handle.factory)

    def move_to_host(self, readable: bool) -> None:
        try:
            if readable:
                np.asarray(self)
        finally:
            self.handle = self._owner = None


def _on_host(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_on_host, value))
    return np.asarray(value) if isinstance(value, ResidentArray) else value


class _Borrowed:
    """Holds a pooled device block, and puts it back on the `free` list when garbage-collected.

    Each array in the block refers to this object.
    """

    def __init__(self, allocation: Allocation, free: list[Allocation], variable: str):
        self.allocation, self._free = allocation, free
        self.variable = variable
        """The name of the variable that may append rows in this block, or "" for none."""

    def __del__(self) -> None:
        self._free.append(self.allocation)


class ResidentPool:
    """Allocates and transfers the arrays that stay on a device between runs, for one session.

    Block sizes are rounded up to powers of two, and a block is reused once its arrays are dropped.
    """

    def __init__(self, manager: MemoryManager):
        self._manager = manager
        self._free: dict[tuple[TensorHandleFactory, int, str], list[Allocation]] = {}
        self._allocations: set[Allocation] = set()
        self._arrays: set[weakref.ref[ResidentArray]] = set()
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
        handle = TensorHandle(memory, allocation.block, 0, info)
        return self.array(backend, handle, _Borrowed(allocation, free, variable))

    def array(self, backend: Backend, handle: TensorHandle, owner: object) -> ResidentArray:
        array = ResidentArray(self, backend, handle, owner)
        self._arrays.add(weakref.ref(array, self._arrays.discard))
        return array

    def extended(
        self,
        variable: str,
        last: Any,
        backend: Backend,
        memory: TensorHandleFactory,
        info: TensorInfo,
    ) -> ResidentArray:
        """Return a longer device array, shaped as `info`, whose first rows are those of `last`.

        The new rows are uninitialized. Nothing is copied if `last` lies in a block that was
        allocated for this `variable` and has room.
        """
        here = type(last) is ResidentArray and last.pool is self and last.handle
        if here and here.factory is memory:
            owner = last._owner
            if (
                getattr(owner, "variable", "") == variable
                and info.nbytes <= owner.allocation.nbytes
            ):
                return self.array(backend, TensorHandle(memory, here.block, 0, info), owner)
        array = self.allocate(backend, memory, info, variable)
        assert array.handle
        start = replace(array.handle, info=info.with_shape(last.shape))
        if here and here.factory is memory:
            self.copy(last, start)
        else:
            self._write(backend, start, np.ascontiguousarray(last))
        return array

    def upload(self, backend: Backend, memory: TensorHandleFactory, value: Array) -> Array:
        array = self.allocate(backend, memory, TensorInfo(value.shape, value.dtype))
        assert array.handle
        self._write(backend, array.handle, value)
        return cast(Array, array)

    def read(self, array: ResidentArray) -> Array:
        with self._lock:
            if array.handle is None:
                raise DeviceLostError("the state was on a device that was lost; reset it")
            with self._transfer(array.backend) as stream:
                return array.handle.read(stream)

    def copy(self, source: ResidentArray, target: TensorHandle) -> None:
        """Copy an array to `target` on the same device, and wait until the copy is complete."""
        assert source.handle
        with self._transfer(source.backend) as stream:
            target.factory.copy(source.handle, target, stream)

    def stack(self, rows: Sequence[ResidentArray]) -> ResidentArray:
        first = rows[0]
        assert first.handle
        memory, info = first.handle.factory, first.handle.info
        result = self.allocate(first.backend, memory, info.with_shape((len(rows), *info.shape)))
        with self._transfer(first.backend) as stream:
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
            for reference in self._arrays.copy():
                if (array := reference()) is not None:
                    steps.callback(array.move_to_host, not lost)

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
