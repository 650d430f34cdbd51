"""A context manager that applies the driver workarounds a device needs while it is open."""

import contextlib
import os
from collections.abc import Iterator

import pyopencl as cl

from . import host, invokers, pocl


@contextlib.contextmanager
def opened(device: cl.Device) -> Iterator[None]:
    invokers.cache_in_memory()
    with contextlib.ExitStack() as changes:
        if pocl.is_pocl(device):
            pocl.name_processor(device)
            # PoCL's binaries hold code for any work-group size, but it would generate code again
            # for each size that is launched. That doubles the time to start, and gains us nothing.
            if host.allowed("pocl_specialization"):
                if pocl.SPECIALIZATION not in os.environ:
                    host.announce(
                        "pocl_specialization", f"{pocl.SPECIALIZATION} is 0 while cl is open"
                    )
                changes.enter_context(host.default_variable(pocl.SPECIALIZATION, "0"))
        yield
