"""The buffers and queues that one run at a time owns."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Mapping
from typing import Any

from ..errors import BackendError
from ..graph.constant import Array
from ..memory.handles import TensorHandleFactory
from ..memory.stream import Stream
from ..optimizer.edges import common_source
from ..registry.backend import Backend
from .layout import Place
from .plan import BoundPlan, Plan


class WorkingMemory:
    """It serves every plan of a model, and grows to the largest."""

    def __init__(self) -> None:
        self._blocks: dict[tuple[TensorHandleFactory, int], tuple[int, Any]] = {}
        self._imports: dict[tuple[TensorHandleFactory, int, TensorHandleFactory], Any] = {}
        self._streams: dict[Backend, Stream] = {}
        self._bound: dict[Plan, BoundPlan] = {}

    def run(self, plan: Plan, inputs: Mapping[str, Array]) -> dict[str, Array]:
        bound = self._bound.get(plan) or self.bind(plan)
        try:
            return bound.run(inputs)
        except BaseException:
            self._drain()
            raise

    def bind(self, plan: Plan) -> BoundPlan:
        for memory, sizes in plan.layout.blocks.items():
            for index, size in enumerate(sizes):
                if self._blocks.get((memory, index), (0,))[0] < size:
                    self._grow(memory, index, size)
        bound = self._bound[plan] = BoundPlan(plan, self)
        return bound

    def block(self, place: Place, user: TensorHandleFactory) -> Any:
        block = self._blocks[place.memory, place.block][1]
        if user is place.memory:
            return block
        key = (place.memory, place.block, user)
        if key not in self._imports:
            source = common_source(place.memory, user)
            imported = source and user.import_block(
                place.memory.export_block(block, source), source
            )
            if imported is None:
                raise BackendError(f"{user.name} memory did not import {place.memory.name} memory")
            self._imports[key] = imported
        return self._imports[key]

    def stream(self, backend: Backend) -> Stream:
        if backend not in self._streams:
            self._streams[backend] = backend.create_stream()
        return self._streams[backend]

    def forget(self, plan: Plan) -> None:
        self._bound.pop(plan, None)

    def close(self) -> None:
        self._bound.clear()
        self._imports.clear()
        while self._streams:
            self._streams.popitem()[1].close()
        while self._blocks:
            (memory, _), (_, block) = self._blocks.popitem()
            memory.free(block)

    def _grow(self, memory: TensorHandleFactory, index: int, size: int) -> None:
        if old := self._blocks.pop((memory, index), None):
            self._bound.clear()
            self._imports.clear()
            memory.free(old[1])
            del old
        try:
            self._blocks[memory, index] = (size, memory.allocate(size))
        except Exception as error:
            message = f"cannot allocate {size:,} bytes of {memory.name} memory: {error}"
            raise BackendError(message) from error

    def _drain(self) -> None:
        """Wait out what a failed run left queued. Its first error is the one to report."""
        for stream in self._streams.values():
            with contextlib.suppress(Exception):
                stream.finish()


class Pool:
    """A model's working memories: as many as have been in use at once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._all: list[WorkingMemory] = []
        self._idle: list[WorkingMemory] = []

    def acquire(self) -> WorkingMemory:
        with self._lock:
            if self._idle:
                return self._idle.pop()
            self._all.append(WorkingMemory())
            return self._all[-1]

    def release(self, memory: WorkingMemory) -> None:
        self._idle.append(memory)

    def forget(self, plan: Plan) -> None:
        with self._lock:
            for memory in self._all:
                memory.forget(plan)

    def close(self) -> None:
        with self._lock:
            while self._all:
                self._all.pop().close()
            self._idle.clear()
