"""`CLBuffer`: an OpenCL buffer, with a host view of it if the device shares the host's memory."""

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
        """The buffer's address in host memory. Only for a buffer that has a `host` view."""
        assert self.host is not None
        return int(self.host.__array_interface__["data"][0])
