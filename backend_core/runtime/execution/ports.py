"""The buffers through which a plan's inputs come in and its outputs go out."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, cast

import numpy as np

from ...graph.constant import Array
from ...graph.tensor import Shape
from ...memory.handles import TensorHandle, aligned_empty, as_bytes
from .resident import ResidentArray, ResidentPool
from .steps import StepGroup

LARGE_ARRAY = 256 << 10
"""The size in bytes from which an array is worth reading in place, instead of copying it.

Outputs this large are allocated aligned, so that a later run can take them as inputs that way.
"""


class Port:
    """Copies one model input into its buffer, or one output out of it, at each run's shape."""

    def __init__(self, name: str, group: StepGroup, handle: TensorHandle):
        """`name` is the input's or output's, and `group` gives the backend and stream to copy on.

        `handle` must cover all the bytes reserved for the buffer, as its shape may vary by run.
        """
        self.name, self.group, self._handle = name, group, handle
        self._bytes = handle.host_bytes()
        self.on_host = self._bytes is not None
        """Whether the host can address the buffer. If not, transfers are queued on the stream."""
        self._view: Any = None
        self._shape: Shape | None = None

    def write(self, value: Any) -> None:
        if value.shape != self._shape:
            self._reshape(value.shape)
        if self.on_host:
            self._view[...] = value
            return
        memory, stream = self._handle.factory, self.group.stream
        if type(value) is ResidentArray and value.handle and value.handle.factory is memory:
            memory.copy(value.handle, self._view, stream)
        else:
            memory.upload(self._view, as_bytes(np.asarray(value)), stream)

    def read(self, shape: Shape, pool: ResidentPool | None = None) -> Array:
        """Return a new array with the output's values, on the device if a `pool` is given.

        If `on_host`, the result is always a host array, and the stream must be finished before this
        call. Otherwise the copy is only queued, and the stream must be finished afterwards.
        """
        if shape != self._shape:
            self._reshape(shape)
        if self.on_host:
            if self._view.nbytes < LARGE_ARRAY:
                return self._view.copy()  # type: ignore[no-any-return]
            np.copyto(result := aligned_empty(shape, self._view.dtype), self._view)
            return result
        memory, stream = self._handle.factory, self.group.stream
        if pool is None:
            result = np.empty(shape, self._handle.info.dtype)
            memory.download(self._view, as_bytes(result), stream)
            return result
        kept = pool.allocate(self.group.backend, memory, self._view.info)
        assert kept.handle
        memory.copy(self._view, kept.handle, stream)
        return cast(Array, kept)

    def _reshape(self, shape: Shape) -> None:
        info = self._handle.info
        if self._bytes is None:
            self._view = replace(self._handle, info=info.with_shape(shape), storage=None)
        else:
            self._view = np.ndarray(shape, info.dtype, self._bytes)
        self._shape = shape
