"""Constants in the memory of a backend, once for all plans of a model."""

from __future__ import annotations

import threading
import weakref
from typing import Any

import numpy as np

from ..graph.constant import Constant
from ..graph.tensor import TensorInfo
from ..memory.handles import HOST_MEMORY, TensorHandle, TensorHandleFactory, as_bytes
from ..memory.stream import Stream
from ..registry.backend import Backend


class Resident:
    """A constant in a backend's memory. That is freed when the last plan lets go of this."""

    def __init__(self, constant: Constant, handle: TensorHandle):
        self.constant, self.handle = constant, handle

    def view(self, info: TensorInfo | None) -> Any:
        handle = self.handle
        return handle.factory.view(
            TensorHandle(handle.factory, handle.block, handle.offset, info or handle.info)
        )


class ConstantStore:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._streams: dict[Backend, Stream] = {}
        self._residents: weakref.WeakValueDictionary[
            tuple[TensorHandleFactory, Constant], Resident
        ] = weakref.WeakValueDictionary()
        self._releases: list[weakref.finalize[Any, Resident]] = []

    @property
    def nbytes(self) -> int:
        return sum(resident.handle.nbytes for resident in list(self._residents.values()))

    def get(self, backend: Backend, constant: Constant) -> Resident:
        with self._lock:
            if (resident := self._residents.get((backend.memory, constant))) is None:
                resident = self._upload(backend, constant)
                self._residents[backend.memory, constant] = resident
            return resident

    def close(self) -> None:
        for release in self._releases:
            release()
        for stream in self._streams.values():
            stream.close()
        self._releases, self._streams = [], {}

    def _upload(self, backend: Backend, constant: Constant) -> Resident:
        value, memory = constant.value, backend.memory
        data = as_bytes(np.require(value, requirements=["C", "A"]))
        info = TensorInfo(value.shape, value.dtype)
        if memory is HOST_MEMORY:
            data.flags.writeable = False
            return Resident(constant, TensorHandle(memory, data, 0, info))
        if backend not in self._streams:
            self._streams[backend] = backend.create_stream()
        block = memory.allocate(max(data.size, 1))
        resident = Resident(constant, TensorHandle(memory, block, 0, info))
        release = weakref.finalize(resident, memory.free, block)
        release.atexit = False
        if len(self._releases) > 2 * len(self._residents):
            self._releases = [entry for entry in self._releases if entry.alive]
        self._releases.append(release)
        if data.size:
            memory.upload(resident.handle, data, self._streams[backend])
            self._streams[backend].finish()
        return resident
