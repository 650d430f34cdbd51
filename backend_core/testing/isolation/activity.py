"""Records what a child process is doing, in shared memory that survives its crash."""

from __future__ import annotations

import functools
import itertools
import json
import mmap
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import IO, Any, NamedTuple

from ...graph.layer import AnyLayer
from ...memory.stream import Stream
from ...plugin.workload import Buffers, Step, Workload, steps_of
from ...registry.backend import Backend
from ...runtime.runtime import Runtime
from ...runtime.selection import Selection

QUEUED = "the last queued step"
_COUNT, _PHASE, _CALL = slice(0, 8), slice(8, 256), slice(256, 4096)
_NAME_LENGTH = 250
"""Layer names are cut to this length, which fits in a `Board` whatever the characters."""


class BackendCall(NamedTuple):
    """Identifies one call into a backend: a hook, or a step of a workload."""

    backend: str
    what: str
    layer: str = ""
    type: str = ""

    def __str__(self) -> str:
        layer = f" for layer {self.layer!r} ({self.type})" if self.layer else ""
        return f"{self.what} of backend {self.backend!r}{layer}"


class Board:
    """A memory-mapped file in which a child process records what it is doing, for its parent.

    It holds the current phase, the latest backend call, and a counter that shows progress.
    """

    def __init__(self, file: IO[bytes]):
        file.truncate(_CALL.stop)
        self._memory, self._counter = mmap.mmap(file.fileno(), _CALL.stop), itertools.count(1)

    @property
    def changes(self) -> bytes:
        return self._memory[_COUNT]

    @property
    def phase(self) -> str:
        return self._read(_PHASE)

    @property
    def call(self) -> BackendCall | None:
        """The backend call that began most recently in this phase, or None."""
        return BackendCall(*json.loads(text)) if (text := self._read(_CALL)) else None

    def write(self, slot: slice, data: bytes) -> None:
        self._memory[slot.start : slot.start + len(data) + 1] = data + b"\0"
        self._memory[_COUNT] = next(self._counter).to_bytes(8)

    def close(self) -> None:
        self._memory.close()

    def _read(self, slot: slice) -> str:
        return self._memory[slot].partition(b"\0")[0].decode()


_board: Board | None = None
_synchronous = False


def publish_on(board: Board, synchronous: bool) -> None:
    """Make this child process record its activity on `board`. It is called once, at start-up.

    If `synchronous`, the process waits for each workload's queued steps to finish before the next.
    """
    global _board, _synchronous
    _board, _synchronous = board, synchronous


def begin(phase: str) -> None:
    """Record the phase that this child process is starting, so that a crash can be traced to it.

    It does nothing outside a process started by WorkerProcess.
    """
    if _board:
        _board.write(_PHASE, phase.encode())
        _board.write(_CALL, b"")


class TracedRuntime(Runtime):
    """A Runtime that, in a test's child process, records each backend call for crash reports."""

    def select(self, *arguments: Any, **keywords: Any) -> Selection:
        selection = super().select(*arguments, **keywords)
        for backend in selection if _board else ():
            vars(backend)["call"] = functools.partial(_traced_call, backend, backend.call)
        return selection


def _publisher(backend: Backend, what: str, layer: AnyLayer | None) -> Callable[[], None]:
    assert _board
    words = [backend.id, what, *((layer.name[-_NAME_LENGTH:], layer.type) if layer else ())]
    return functools.partial(_board.write, _CALL, json.dumps(words).encode())


def _traced_call(
    backend: Backend, call: Callable[..., Any], hook: str, *arguments: Any, **keywords: Any
) -> Any:
    layer = keywords.get("layer")
    _publisher(backend, hook, layer)()
    result = call(hook, *arguments, **keywords)
    if hook != "create_workload":
        return result
    return replace(result, bind=functools.partial(_traced_bind, backend, layer, result))


def _traced_bind(
    backend: Backend, layer: AnyLayer | None, workload: Workload, buffers: Buffers
) -> Sequence[Step]:
    _publisher(backend, "bind", layer)()
    steps = steps_of(workload, buffers)
    waits = [buffers.stream.finish] * _synchronous
    what = "a step" if _synchronous or type(buffers.stream) is Stream else QUEUED
    return [_publisher(backend, what, layer), *steps, *waits] if steps else steps
