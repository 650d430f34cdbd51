"""A tensor that stays in a backend's memory between runs."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...errors import InputError
from ...graph.constant import Array
from ...graph.tensor import DType, Shape, TensorInfo
from ...memory.handles import TensorHandle, TensorHandleFactory, typed
from ...memory.stream import Stream
from ...registry.backend import Backend
from ...registry.plugin import failure
from ..session import Session


class Allocations:
    """Allocates a binding's DeviceTensors, and owns their memory and transfer streams.

    They are freed when the last such tensor is dropped, or when the model is closed.
    """

    def __init__(self, session: Session, model: object):
        self.session = session
        self._model = model  # A model that is dropped would close, and take the blocks along.
        self._lock = threading.RLock()
        self._streams: dict[Backend, Stream] = {}
        self._cleanup = contextlib.ExitStack()
        session.release_with(self, self._cleanup.close)

    def allocate(
        self, backend: Backend, memory: TensorHandleFactory, info: TensorInfo
    ) -> DeviceTensor:
        allocation = self.session.manager.acquire(memory, max(info.nbytes, 1))
        self._cleanup.callback(self.session.manager.release, allocation)
        tensor = DeviceTensor(TensorHandle(memory, allocation.block, 0, info), backend, self)
        if info.size:
            with self.using(backend) as stream:
                zeros = np.zeros(info.nbytes, np.uint8)
                memory.upload(tensor._handle, zeros, stream)
                stream.finish()
        return tensor

    @contextlib.contextmanager
    def using(self, backend: Backend) -> Iterator[Stream]:
        """Yield a stream for transfers outside a run, and keep the model from closing meanwhile."""
        with self.session.admitted(), self.transferring(backend) as stream:
            yield stream

    @contextlib.contextmanager
    def transferring(self, backend: Backend) -> Iterator[Stream]:
        with self._lock:
            if backend not in self._streams:
                self._streams[backend] = backend.create_stream()
                self._cleanup.callback(self._streams[backend].close)
            try:
                yield self._streams[backend]
            except Exception as error:
                raise failure(backend.id, "a transfer", None, error) from error


class DeviceTensor:
    """A tensor in a backend's memory, which a Binding allocated as an input or output.

    Bind it to another model to pass data on with no trip through the host. It is valid until the
    model that made it is closed. Each run overwrites an output.
    """

    def __init__(self, handle: TensorHandle, backend: Backend, allocations: Allocations):
        self._handle, self._backend, self._allocations = handle, backend, allocations

    @property
    def shape(self) -> Shape:
        return self._handle.info.shape

    @property
    def dtype(self) -> DType:
        return self._handle.info.dtype

    @property
    def backend(self) -> str:
        """The id of the backend whose memory holds this tensor."""
        return self._backend.id

    @property
    def native(self) -> Any:
        """The backend's own object on the same memory: a pyopencl array for `cl`."""
        with self._allocations.using(self._backend):
            return self._handle.factory.unwrap(self._handle)

    def numpy(self) -> Array:
        """Copy the tensor to a new numpy array on the host."""
        with self._allocations.using(self._backend) as stream:
            return self._handle.read(stream)

    @contextlib.contextmanager
    def map(self, *, write: bool = True) -> Iterator[Array]:
        """Map the tensor as a host array for the `with` block. Run nothing on it meanwhile."""
        mapping = contextlib.ExitStack()
        with self._allocations.session.admitted():
            with self._allocations.transferring(self._backend) as stream:
                data = mapping.enter_context(self._handle.mapped(stream, write=write))
            try:
                yield typed(data, self._handle.info)
            finally:
                with self._allocations.transferring(self._backend):
                    mapping.close()

    def __getitem__(self, rows: slice) -> DeviceTensor:
        """Return rows `start:stop` of the first axis, as a DeviceTensor on the same memory."""
        if not isinstance(rows, slice) or rows.step not in (None, 1) or not self.shape:
            raise InputError(f"a sub-tensor is a range of the first axis, not {rows!r}")
        start, stop, _ = rows.indices(self.shape[0])
        handle = self._handle.subtensor(start, max(start, stop))
        return DeviceTensor(handle, self._backend, self._allocations)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a DeviceTensor is copied to the host; use `map` to avoid that")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"<DeviceTensor {self._handle.info} on {self.backend!r}>"
