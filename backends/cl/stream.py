"""An in-order command queue, and the errors that kernels report through it."""

import functools

import numpy as np
import pyopencl as cl

from backend_core import InputError
from backend_core.plugin import Step, Stream


class Queue(Stream):
    def __init__(self, context: cl.Context):
        self.queue = cl.CommandQueue(context)
        self._context = context
        self._held: list[cl.Event] = []
        self._complaints: dict[str, int] = {}
        self._status: cl.Buffer | None = None

    def launcher(self, kernel: cl.Kernel, items: tuple[int, ...], group: tuple[int, ...]) -> Step:
        """The step that launches a kernel whose arguments are set."""
        return functools.partial(cl.enqueue_nd_range_kernel, self.queue, kernel, items, group)

    def hold(self, event: cl.Event) -> None:
        """Keep a transfer's event, which keeps its host array and would wait if dropped."""
        self._held.append(event)

    def complaint(self, message: str) -> tuple[cl.Buffer, int]:
        """A buffer, and the code that a kernel writes to it to have `finish` raise InputError."""
        if self._status is None:
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
            self._status = cl.Buffer(self._context, flags, hostbuf=np.zeros(1, np.int32))
        return self._status, self._complaints.setdefault(message, len(self._complaints) + 1)

    def finish(self) -> None:
        if self._status is None:
            self.queue.finish()
            self._held.clear()
            return
        code = np.zeros(1, np.int32)
        cl.enqueue_copy(self.queue, code, self._status)
        self._held.clear()
        if code[0]:
            cl.enqueue_copy(self.queue, self._status, np.zeros(1, np.int32))
            raise InputError(list(self._complaints)[code[0] - 1])


def queue_of(stream: Stream) -> Queue:
    assert isinstance(stream, Queue)
    return stream
