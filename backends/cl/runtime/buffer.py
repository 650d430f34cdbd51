"""An OpenCL buffer, and its bytes in the host's memory where the device shares that."""

from __future__ import annotations

from dataclasses import dataclass, field

import pyopencl as cl

from .staging import Bytes


@dataclass
class CLBuffer:
    buffer: cl.Buffer
    host: Bytes | None = field(default=None, compare=False)
    """A host view of the buffer, if the device shares the host's memory."""
    lent: bool = field(default=False, compare=False)
    """Whether the caller was given a pyopencl array on the buffer, which `free` must then keep."""

    @classmethod
    def on_host(cls, context: cl.Context, host: Bytes) -> CLBuffer:
        """Make a buffer whose memory is `host`."""
        access = cl.mem_flags.READ_WRITE if host.flags.writeable else cl.mem_flags.READ_ONLY
        return cls(cl.Buffer(context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=host), host)

    @property
    def address(self) -> int:
        """The address of the host view, which the buffer must have."""
        assert self.host is not None
        return int(self.host.__array_interface__["data"][0])
