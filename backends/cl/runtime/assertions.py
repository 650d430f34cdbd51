"""Device-side assertions: a kernel that meets bad input writes a code, which the host reports."""

import logging

import numpy as np
import pyopencl as cl

from backend_core import InputError, aligned_empty

from ..drivers import nvidia
from .buffer import CLBuffer
from .staging import Bytes, mapped

log = logging.getLogger("backend_core.cl")

_CODE_BYTES = 4
_PROBE = "kernel void probe(global int *status, int code) { atomic_xchg(status, code); }"


class DeviceAssertions:
    """The messages of one queue's assertions, and the buffer that takes a failed one's code.

    If `status` has no `host` view, the queue must download it into `code` before `check`.
    """

    def __init__(self, queue: cl.CommandQueue, shared: bool):
        """`shared` says that the device computes in place on the host's memory."""
        self._queue, self._messages = queue, dict[str, int]()
        self.code = aligned_empty((_CODE_BYTES,), np.uint8)
        self.code[:] = 0
        if shared:
            self.status = CLBuffer.on_host(queue.context, self.code)
        elif found := _mapped_status(queue):
            buffer, self.code = found
            self.status = CLBuffer(buffer, self.code)
        else:
            flags = cl.mem_flags.COPY_HOST_PTR
            self.status = CLBuffer(cl.Buffer(queue.context, flags, hostbuf=self.code))

    def register(self, message: str) -> int:
        """Return the code that a kernel writes to `status` to have `message` reported."""
        return self._messages.setdefault(message, len(self._messages) + 1)

    def check(self) -> None:
        """Raise InputError if an assertion has failed since the last check. The queue is idle."""
        if not (code := int.from_bytes(self.code.data, "little")):
            return
        self.code[:] = 0
        if self.status.host is None:
            cl.enqueue_copy(self._queue, self.status.buffer, self.code)
        raise InputError(list(self._messages)[code - 1])


def _mapped_status(queue: cl.CommandQueue) -> tuple[cl.Buffer, Bytes] | None:
    """A buffer that an NVIDIA GPU writes in the host's memory, and the host's view of it.

    It saves a download in every run. OpenCL does not promise that a mapped buffer shows a kernel's
    writes, so that is tried first.
    """
    if (buffer := nvidia.buffer_on_host(queue, _CODE_BYTES)) is None:
        return None
    host = mapped(queue, buffer, 0, _CODE_BYTES)
    program = cl._cl._Program(queue.context, _PROBE)
    program._build(options=b"", devices=[queue.device])
    kernel = cl.Kernel(cl.Program(program), "probe")
    for code in (1, 2):
        kernel.set_args(buffer, np.int32(code))
        cl.enqueue_nd_range_kernel(queue, kernel, (1,), None)
        queue.finish()
        if int.from_bytes(host.data, "little") != code:
            log.info("Downloading the status of assertions, as mapped memory does not show it")
            return None
        host[:] = 0
    return buffer, host
