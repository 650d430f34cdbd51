"""Uploads each constant to a backend's memory once, for all plans of a model to share."""

from __future__ import annotations

import logging
import threading
import weakref
from dataclasses import replace
from typing import Any

import numpy as np

from ...graph.constant import Constant
from ...graph.tensor import Tensor, TensorInfo
from ...memory.handles import HOST_MEMORY, SHARED_BYTES, TensorHandle, TensorHandleFactory, as_bytes
from ...memory.manager import Allocation, MemoryManager
from ...memory.stream import Stream
from ...registry.backend import Backend

log = logging.getLogger("backend_core")


class DeviceConstant:
    """A constant in a backend's memory, which is freed when no plan refers to this object."""

    def __init__(self, constant: Constant, handle: TensorHandle):
        self.constant, self.handle = constant, handle

    def handle_of(self, operand: Tensor | Constant) -> TensorHandle:
        """Return the constant's handle, with the type and quantization of `operand` if a Tensor.

        Tensors that share a constant may differ in quantization.
        """
        return (
            replace(self.handle, info=operand.info) if isinstance(operand, Tensor) else self.handle
        )


class ConstantStore:
    """Uploads each constant once to each memory that reads it, for all the plans of a session."""

    def __init__(self, manager: MemoryManager):
        self._manager = manager
        self._lock = threading.Lock()
        self._streams: dict[Backend, Stream] = {}
        self._residents: weakref.WeakValueDictionary[
            tuple[TensorHandleFactory, Constant], DeviceConstant
        ] = weakref.WeakValueDictionary()
        self._releases: list[weakref.finalize[Any, DeviceConstant]] = []

    @property
    def nbytes(self) -> int:
        with self._lock:
            return sum(resident.handle.nbytes for resident in self._residents.values())

    def get(self, backend: Backend, constant: Constant) -> DeviceConstant:
        with self._lock:
            if (resident := self._residents.get((backend.memory, constant))) is None:
                resident = self._upload(backend, constant)
                self._residents[backend.memory, constant] = resident
            return resident

    def close(self) -> None:
        self._residents.clear()
        while self._releases:
            self._releases.pop()()
        while self._streams:
            self._streams.popitem()[1].close()

    def _upload(self, backend: Backend, constant: Constant) -> DeviceConstant:
        value, memory = constant.value, backend.memory
        data = as_bytes(np.require(value, requirements=["C", "A"]))
        data.flags.writeable = False
        if memory is HOST_MEMORY:
            shared: Allocation | None = self._manager.adopt(data, data.size)
        else:
            shared = self._manager.share(memory, data) if data.size > SHARED_BYTES else None
        allocation = shared or self._manager.acquire(memory, max(data.size, 1))
        handle = TensorHandle(memory, allocation.block, 0, TensorInfo(value.shape, value.dtype))
        resident = DeviceConstant(constant, handle)
        release = weakref.finalize(resident, _release, self._manager, allocation)
        release.atexit = False
        if len(self._releases) > 2 * len(self._residents):
            self._releases = [entry for entry in self._releases if entry.alive]
        self._releases.append(release)
        if not shared and data.size:
            if backend not in self._streams:
                self._streams[backend] = backend.create_stream()
            memory.upload(handle, data, self._streams[backend])
            self._streams[backend].finish()
        return resident


def _release(manager: MemoryManager, allocation: Allocation) -> None:
    """Free a constant's memory. Errors are logged, as a finalizer has no caller to raise to."""
    try:
        manager.release(allocation)
    except Exception as error:
        log.warning("A constant's memory could not be freed: %s: %s", type(error).__name__, error)
