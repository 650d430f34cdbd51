"""Detects a process that was forked after OpenCL started, in which the driver would hang."""

import contextlib
import os
import threading
from pathlib import Path

import pyopencl as cl

from backend_core import BackendUnavailableError

from . import host

_FORKED = (
    "OpenCL was opened before this process was forked, and would hang here. Load models "
    "only in the children, or start processes with the 'spawn' or 'forkserver' method"
)
_FORKED_WITHOUT_EXEC = 0x40
"""Linux's process flag PF_FORKNOEXEC, which is set if the process forked and has not run exec."""
_PATIENCE = 5.0

_process = os.getpid()
"""The id of the process that imported this module, on first looking for a device.

A process with any other id is a fork of that one.
"""
_answers: dict[cl.Device, bool] = {}


def require_same_process() -> None:
    """Raise BackendUnavailableError if this backend started OpenCL before a fork."""
    if os.getpid() != _process:
        raise BackendUnavailableError(_FORKED)


def require_live_driver(device: cl.Device) -> None:
    """Raise BackendUnavailableError if the application itself started OpenCL and then forked.

    The driver then hangs, which shows only in use, so this tries a small copy under a timeout.
    """
    if not (host.HOST_USES_OPENCL and isinstance(device, cl.Device) and _is_a_fork()):
        return
    if device not in _answers:
        answered = threading.Event()
        probe = threading.Thread(target=_probe, args=(device, answered), daemon=True)
        probe.start()
        probe.join(_PATIENCE)
        _answers[device] = answered.is_set()
    if not _answers[device]:
        raise BackendUnavailableError(_FORKED)


def _is_a_fork() -> bool:
    try:
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    except OSError:
        return False
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


def _probe(device: cl.Device, answered: threading.Event) -> None:
    with contextlib.suppress(cl.Error):
        context = cl.Context([device])
        buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
        cl.enqueue_copy(cl.CommandQueue(context), buffer, bytes(4))
        answered.set()
