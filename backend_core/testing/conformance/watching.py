"""Instruments a backend's memory and steps, to catch stray writes, unwritten outputs and races."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from ...graph.constant import Array
from ...graph.layer import AnyLayer
from ...graph.tensor import TensorInfo
from ...memory.handles import TensorHandle, TensorHandleFactory
from ...memory.packing import pack_offsets
from ...memory.planning import MemoryPlan, MemoryRequest
from ...memory.stream import Stream
from ...plugin.workload import Buffers, Step, Workload, steps_of
from ...registry.backend import Backend
from .report import CheckName

_MEETING_SECONDS = 0.5
"""How long a run waits for the other threads before a step, in the check of concurrent runs.

The wait is bounded because the backend's own lock may keep the others from arriving.
"""
_GUARD_BYTES = 4096
_GUARD_VALUE = 0xA5


def with_guard_bytes(requests: Sequence[MemoryRequest], max_block: int | None) -> MemoryPlan:
    """Plan memory as usual, but with guard bytes around each buffer that nothing may write."""
    common = math.gcd(*(request.nbytes for request in requests))
    guard = max(_GUARD_BYTES, common & -common)  # The alignment is a power of two, and divides all.
    plan = pack_offsets([replace(r, nbytes=r.nbytes + 2 * guard) for r in requests], max_block)
    return MemoryPlan(plan.blocks, [(block, offset + guard) for block, offset in plan.places])


@dataclass(frozen=True)
class _WatchedWorkload:
    layer: AnyLayer
    inputs: Sequence[TensorHandle]
    written: Sequence[TensorHandle]
    """The buffers that the workload may write: its outputs, then its scratch buffers."""
    stream: Stream


class _Memory:
    """Wraps a tensor handle factory, to record which handle each buffer view was made from."""

    def __init__(self, factory: TensorHandleFactory, handles: dict[int, tuple[Any, TensorHandle]]):
        self._factory, self._handles = factory, handles

    def view(self, handle: TensorHandle) -> Any:
        view = self._factory.view(replace(handle, factory=self._factory))
        self._handles[id(view)] = (view, handle)
        return view

    def __getattr__(self, name: str) -> Any:
        return getattr(self._factory, name)


class MemoryWatch:
    """Intercepts a backend's workloads to prefill buffers, detect stray writes and overlap runs.

    Attach it to a backend that was opened for one network, before that network is optimized. The
    network's memory must be laid out by `with_guard_bytes`.
    """

    def __init__(self, backend: Backend):
        self._handles: dict[int, tuple[Any, TensorHandle]] = {}
        self._backend, self._call = backend, backend.call
        self._bindings: list[_WatchedWorkload] = []
        self._offences: list[tuple[CheckName, str]] | None = None
        self._barrier: threading.Barrier | None = None
        backend.memory, *backend.edge_memories = (
            cast(TensorHandleFactory, _Memory(factory, self._handles))
            for factory in (backend.memory, *backend.edge_memories)
        )
        vars(backend)["call"] = self._intercept

    def close(self) -> None:
        """Let go of the backend, whose device would otherwise stay open until cycles are found."""
        del vars(self._backend)["call"]
        self._handles.clear()
        self._bindings.clear()

    def fill(self, byte: int) -> None:
        """Fill every output and scratch buffer with `byte`, and reset the guard bytes around them.

        This imitates stale contents, to expose outputs that are not fully written.
        """
        written = [(h, b.stream) for b in self._bindings for h in b.written if h.nbytes]
        for handle, stream in written:
            _write(_with_surroundings(handle), _GUARD_VALUE, stream)
        for handle, stream in written:
            _write(handle, byte, stream)

    @contextlib.contextmanager
    def guarding(self) -> Iterator[list[tuple[CheckName, str]]]:
        """Yield a list that gains (check, message) when a workload writes where it must not."""
        self._offences = []
        try:
            yield self._offences
        finally:
            self._offences = None

    @contextlib.contextmanager
    def in_lockstep(self, threads: int) -> Iterator[None]:
        """In the block, make `threads` concurrent runs wait for each other before each step."""
        self._barrier = threading.Barrier(threads, timeout=_MEETING_SECONDS)
        try:
            yield
        finally:
            self._barrier = None

    def _intercept(self, hook: str, *arguments: Any, **keywords: Any) -> Any:
        result = self._call(hook, *arguments, **keywords)
        if hook != "create_workload":
            return result
        return replace(result, bind=functools.partial(self._bind, keywords["layer"], result))

    def _bind(self, layer: AnyLayer, workload: Workload, buffers: Buffers) -> list[Step]:
        def handles(views: Sequence[Any]) -> list[TensorHandle]:
            return [self._handles[id(view)][1] for view in views]

        written = handles([*buffers.outputs, *buffers.scratch])
        binding = _WatchedWorkload(layer, handles(buffers.inputs), written, buffers.stream)
        self._bindings.append(binding)
        return [functools.partial(self._run, binding, steps_of(workload, buffers))]

    def _run(self, binding: _WatchedWorkload, steps: Sequence[Step]) -> None:
        guarded = [] if self._offences is None else list(_guarded(binding))
        earlier = [_read(handle, binding.stream) for *_, handle in guarded]
        for step in steps:
            if self._barrier:
                with contextlib.suppress(threading.BrokenBarrierError):
                    self._barrier.wait()
            step()
        for (check, place, handle), before in zip(guarded, earlier, strict=True):
            changed = _read(handle, binding.stream) != before
            # What the backend laid over one of its outputs is its own to change.
            for own in (h for h in binding.written if h.block is handle.block):
                start = own.offset - handle.offset
                changed[max(start, 0) : max(start + own.nbytes, 0)] = False
            if (count := np.count_nonzero(changed)) and self._offences is not None:
                layer = binding.layer
                sentence = f"layer {layer.name!r} ({layer.type}) changed {count} bytes {place}"
                self._offences.append((check, sentence))


def _guarded(binding: _WatchedWorkload) -> Iterator[tuple[CheckName, str, TensorHandle]]:
    """Yield (check, description, handle) for each region that a workload must not change.

    The regions around outputs and scratch buffers include the buffers, which the caller exempts.
    """
    for index, handle in enumerate(binding.inputs):
        yield "inputs unchanged", f"of input {index}", handle
    outputs = len(binding.layer.outputs)
    for index, handle in enumerate(binding.written):
        what = f"output {index}" if index < outputs else f"scratch buffer {index - outputs}"
        if handle.nbytes:
            place = f"just outside {what}, which has {handle.nbytes} bytes"
            yield "stays in bounds", place, _with_surroundings(handle)


def _with_surroundings(handle: TensorHandle) -> TensorHandle:
    info = TensorInfo((handle.nbytes + 2 * _GUARD_BYTES,), np.uint8)
    return TensorHandle(handle.factory, handle.block, handle.offset - _GUARD_BYTES, info)


def _write(handle: TensorHandle, byte: int, stream: Stream) -> None:
    data = np.full(handle.nbytes, byte, np.uint8)
    handle.factory.upload(handle, data, stream)
    stream.finish()


def _read(handle: TensorHandle, stream: Stream) -> Array:
    data = np.empty(handle.nbytes, np.uint8)
    if data.size:
        handle.factory.download(handle, data, stream)
    stream.finish()
    return data
