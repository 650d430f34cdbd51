"""Opens the OpenCL context to work in: the caller's, or a new one on all or part of a device."""

from collections.abc import Mapping
from typing import Any

import pyopencl as cl

from backend_core import OptionError

from ..drivers.discovery import is_cpu


def open_context(device: cl.Device, options: Mapping[str, Any]) -> tuple[cl.Context, cl.Device]:
    context, queue, threads = options["context"], options["queue"], options["threads"]
    if queue is not None:
        if not isinstance(queue, cl.CommandQueue):
            raise OptionError(f"cl's option 'queue' takes a pyopencl CommandQueue, not {queue!r}")
        if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise OptionError("cl needs a queue that runs its commands in order")
        if context is not None and context != queue.context:
            raise OptionError("cl's option 'queue' is of another context than its option 'context'")
        context = queue.context
    if context is None:
        device = _part(device, threads)
        return cl.Context([device]), device
    if not isinstance(context, cl.Context):
        raise OptionError(f"cl's option 'context' takes a pyopencl Context, not {context!r}")
    if threads:
        raise OptionError("cl's option 'threads' cannot change a context that the caller made")
    if len(context.devices) != 1:
        raise OptionError(f"cl needs a context of one device, not of {len(context.devices)}")
    return context, context.devices[0] if queue is None else queue.device


def _part(device: cl.Device, threads: int) -> cl.Device:
    """Return a sub-device of a CPU with `threads` cores, or `device` if no limit is needed.

    A GPU uses none of the host's threads, so it always meets the limit.
    """
    if threads < 0:
        raise OptionError(f"cl's option 'threads' cannot be {threads}")
    if not is_cpu(device) or not 0 < threads < device.max_compute_units:
        return device
    kind = cl.device_partition_property
    counts: list[Any] = [kind.BY_COUNTS, threads, kind.BY_COUNTS_LIST_END]
    try:
        return device.create_sub_devices(counts)[0]
    except cl.Error as error:
        raise OptionError(f"the driver cannot limit {device.name} to {threads} threads") from error
