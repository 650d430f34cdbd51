"""Looks over a backend's shoulder: at the memory that it is given, and at each of its steps."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from ...graph.constant import Array
from ...graph.layer import AnyLayer
from ...memory.handles import TensorHandle, TensorHandleFactory
from ...memory.stream import Stream
from ...plugin.workload import Buffers, Step, Workload, steps_of
from ...registry.backend import Backend

_MEETING_SECONDS = 0.5
"""How long a thread waits for the others, which a backend's own lock may be holding up."""


@dataclass(frozen=True)
class _WatchedBinding:
    layer: AnyLayer
    inputs: Sequence[TensorHandle]
    written: Sequence[TensorHandle]
    """Outputs and scratch."""
    stream: Stream


class _Memory:
    """Stands in for a tensor handle factory, and remembers the handle behind each view."""

    def __init__(self, factory: TensorHandleFactory, handles: dict[int, tuple[Any, TensorHandle]]):
        self._factory, self._handles = factory, handles

    def view(self, handle: TensorHandle) -> Any:
        view = self._factory.view(replace(handle, factory=self._factory))
        self._handles[id(view)] = (view, handle)
        return view

    def __getattr__(self, name: str) -> Any:
        return getattr(self._factory, name)


class Watch:
    """Attach it to a backend that was opened for one network, before that is optimized."""

    def __init__(self, backend: Backend):
        self._handles: dict[int, tuple[Any, TensorHandle]] = {}
        self._call = backend.call
        self._bindings: list[_WatchedBinding] = []
        self._changes: list[str] | None = None
        self._barrier: threading.Barrier | None = None
        backend.memory, *backend.edge_memories = (
            cast(TensorHandleFactory, _Memory(factory, self._handles))
            for factory in (backend.memory, *backend.edge_memories)
        )
        vars(backend)["call"] = self._intercept

    def fill(self, byte: int) -> None:
        """Set every output and scratch buffer to one byte, as an earlier user of them might."""
        for binding in self._bindings:
            for handle in binding.written:
                if handle.nbytes:
                    data = np.full(handle.nbytes, byte, np.uint8)
                    handle.factory.upload(handle, data, binding.stream)
                    binding.stream.finish()

    @contextlib.contextmanager
    def guarding_inputs(self) -> Iterator[list[str]]:
        """Yield a list that gains a sentence for each input that a workload changes."""
        self._changes = []
        try:
            yield self._changes
        finally:
            self._changes = None

    @contextlib.contextmanager
    def in_lockstep(self, threads: int) -> Iterator[None]:
        """Make that many runs start each step together, so that they do overlap."""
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
        binding = _WatchedBinding(layer, handles(buffers.inputs), written, buffers.stream)
        self._bindings.append(binding)
        return [functools.partial(self._run, binding, steps_of(workload, buffers))]

    def _run(self, binding: _WatchedBinding, steps: Sequence[Step]) -> None:
        # An input that the backend laid over one of its outputs is its own to change.
        guarded = {
            index: _read(handle, binding.stream)
            for index, handle in enumerate(binding.inputs)
            if self._changes is not None and not any(_overlap(handle, h) for h in binding.written)
        }
        for step in steps:
            if self._barrier:
                with contextlib.suppress(threading.BrokenBarrierError):
                    self._barrier.wait()
            step()
        for index, before in guarded.items():
            changed = np.count_nonzero(_read(binding.inputs[index], binding.stream) != before)
            if changed and self._changes is not None:
                layer = binding.layer
                self._changes.append(
                    f"layer {layer.name!r} ({layer.type}) changed {changed} bytes of input {index}"
                )


def _read(handle: TensorHandle, stream: Stream) -> Array:
    data = np.empty(handle.nbytes, np.uint8)
    if data.size:
        handle.factory.download(handle, data, stream)
    stream.finish()
    return data


def _overlap(a: TensorHandle, b: TensorHandle) -> bool:
    return a.block is b.block and a.offset < b.offset + b.nbytes and b.offset < a.offset + a.nbytes
