"""`CLQueue`, an in-order OpenCL command queue that also reports failed device-side assertions."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import pyopencl as cl

from backend_core import DeviceLostError
from backend_core.plugin import DeviceTime, Step, Stream

from ..drivers.discovery import is_cpu
from ..drivers.launching import lean_launcher
from .assertions import DeviceAssertions
from .buffer import CLBuffer
from .staging import Bytes, StagingBuffer

_OUT_OF_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)
_CHECK_SECONDS = 0.02


class CLQueue(Stream):
    """Enqueues kernels and transfers on an in-order OpenCL queue; it is `cl`'s Stream.

    It can hold launches back to enqueue several as one. `finish` waits for everything, and raises
    InputError if a kernel's device-side assertion failed.
    """

    def __init__(
        self,
        queue: cl.CommandQueue,
        pinned: bool,
        shared: bool,
        restore_files: Callable[[], None],
        core_limit: AbstractContextManager[object],
    ):
        """`pinned` sends transfers through pinned memory; `shared` says that host memory is shared.

        `restore_files` has PoCL unpack its programs again, if their cache folders get deleted.
        `core_limit` is entered by a thread of the host for as long as it runs kernels itself.
        """
        self.queue, self._shared, self.core_limit = queue, shared, core_limit
        self._restore_files, self._next_check = restore_files, 0.0
        self.profiles = bool(queue.properties & cl.command_queue_properties.PROFILING_ENABLE)
        self.deferred: list[Any] = []
        """Launches held back to be enqueued as one, before any other work that is queued."""
        self.launch_together: Callable[[CLQueue, list[Any]], None] = _launch_each
        """The function that enqueues the deferred launches."""
        self._lean = not (self.profiles or is_cpu(queue.device))
        self._staging = StagingBuffer(queue) if pinned else None
        # A transfer's event keeps its host array, and would wait if it were dropped.
        self._transfers: list[cl.Event] = []
        self._in_use: list[object] = []
        self._assertions: DeviceAssertions | None = None

    def launcher(
        self, kernel: cl.Kernel, items: Any, group: tuple[int, ...], folder: Path | None
    ) -> Step:
        """Return a step that enqueues any waiting launches, and then a kernel that is set up.

        `items` is the global size, as a ctypes array of `size_t` that the caller may change between
        launches, and `group` the local size. `folder` is PoCL's cache folder for the kernel, if
        any, which is restored if it has been deleted.
        """
        self._next_check = 0.0
        if self.profiles:
            return functools.partial(self.launch, kernel, items, group, folder)
        if not self._lean:
            return lambda: self.launch(kernel, items, group, folder)
        enqueue = lean_launcher(self.queue, kernel, items, group)
        deferred, run_deferred = self.deferred, self.run_deferred

        def step() -> None:
            if deferred:
                run_deferred()
            enqueue()

        return step

    def run_deferred(self) -> None:
        """Enqueue the launches that were held back to be merged or batched."""
        if self.deferred:
            launches = self.deferred.copy()
            self.deferred.clear()
            self.launch_together(self, launches)

    def launch(
        self, kernel: cl.Kernel, items: Any, group: tuple[int, ...], folder: Path | None
    ) -> cl.Event:
        """Enqueue any held-back launches, then `kernel` with global size `items` and local `group`.

        PoCL aborts the process if it must load a kernel from a `folder` that was deleted. It loads
        one at its first launch, and again after many others, so the folder is checked now and then.
        """
        if self.deferred:
            self.run_deferred()
        if folder and (now := time.monotonic()) > self._next_check:
            if not folder.exists():
                self._restore_files()
            self._next_check = now + _CHECK_SECONDS
        return cl.enqueue_nd_range_kernel(self.queue, kernel, items, group)

    def wait(self) -> None:
        """Wait for all work so far. Unlike `finish`, it leaves a failed assertion unreported."""
        self.run_deferred()
        self.queue.finish()

    def keep_until_finished(self, memory: object) -> None:
        """Keep a reference to host memory that queued work reads, until the next `finish`."""
        self._in_use.append(memory)

    def write(self, buffer: cl.Buffer, offset: int, data: Bytes) -> None:
        self.run_deferred()
        if self._staging:
            self._transfers += self._staging.write(buffer, offset, data)
        else:
            event = cl.enqueue_copy(self.queue, buffer, data, dst_offset=offset, is_blocking=False)
            self._transfers.append(event)

    def read(self, buffer: cl.Buffer, offset: int, data: Bytes) -> None:
        self.run_deferred()
        if self._staging:
            self._transfers += self._staging.read(buffer, offset, data)
        else:
            event = cl.enqueue_copy(self.queue, data, buffer, src_offset=offset, is_blocking=False)
            self._transfers.append(event)

    def copy(self, source: cl.Buffer, start: int, target: cl.Buffer, at: int, size: int) -> None:
        self.run_deferred()
        self._transfers.append(
            cl.enqueue_copy(
                self.queue, target, source, src_offset=start, dst_offset=at, byte_count=size
            )
        )

    def register_assertion(self, message: str) -> tuple[CLBuffer, int]:
        """Register a device-side assertion, and return the status buffer and the assertion's code.

        If a kernel writes the code to the buffer, `finish` raises InputError with `message`.
        """
        if self._assertions is None:
            self._assertions = DeviceAssertions(self.queue, self._shared)
        return self._assertions.status, self._assertions.register(message)

    def finish(self) -> None:
        assertions = self._assertions
        try:
            if self.deferred:
                self.run_deferred()
            if assertions and assertions.status.host is None:
                self.read(assertions.status.buffer, 0, assertions.code)
            if self._staging:
                self._staging.settle()
            self.queue.finish()
        except cl.Error as error:
            # After any other failure of queued work, OpenCL leaves the context undefined.
            if error.code in _OUT_OF_MEMORY:
                raise
            raise DeviceLostError(f"the OpenCL device failed: {error}") from error
        finally:
            self._transfers.clear()
        self._in_use.clear()
        if assertions:
            assertions.check()

    def time(self, step: Callable[[], object]) -> list[DeviceTime]:
        launch = step()
        events = [("transfer", event) for event in self._transfers]
        if isinstance(launch, cl.Event):
            name = step.args[0].function_name if isinstance(step, functools.partial) else "kernel"
            events.append((name, launch))
        self.finish()
        return [DeviceTime(name, e.profile.start, e.profile.end) for name, e in events]

    def close(self) -> None:
        if self._staging:
            self._staging.close()


def _launch_each(queue: CLQueue, steps: list[Step]) -> None:
    for step in steps:
        step()


def queue_of(stream: Stream) -> CLQueue:
    assert isinstance(stream, CLQueue)
    return stream
