"""Helpers for driver workarounds that change the host process: opt-outs, logging and undoing.

docs/host.md lists each one. Nothing here imports pyopencl or the engine.
"""

import contextlib
import ctypes
import logging
import os
import signal
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from typing import Literal

log = logging.getLogger("backend_core.cl")

SWITCH = "BACKEND_CORE_NO_WORKAROUNDS"
Workaround = Literal["pocl_cache", "pocl_signals", "pocl_specialization", "pocl_target", "pytools"]

HOST_USES_OPENCL = "pyopencl" in sys.modules
"""Whether the application had imported pyopencl before this backend first needed it."""

_SIGACTION_BYTES = 256
"""A buffer size that is ample for C's `struct sigaction`, which is saved and restored unread."""
_lock = threading.Lock()
_holders = Counter[str]()


def allowed(name: Workaround) -> bool:
    """Whether a driver workaround may be applied: BACKEND_CORE_NO_WORKAROUNDS does not ban it."""
    return not {name, "all"} & {word.strip() for word in os.environ.get(SWITCH, "").split(",")}


def announce(name: Workaround, change: str) -> None:
    log.info("%s. To prevent that, set %s=%s", change, SWITCH, name)


@contextlib.contextmanager
def default_variable(name: str, value: str) -> Iterator[None]:
    """Set an environment variable for the `with` block, unless the user has set it already.

    Blocks may overlap, and the variable is removed when the last of them ends.
    """
    with _lock:
        if ours := bool(_holders[name]) or name not in os.environ:
            _holders[name] += 1
            os.environ.setdefault(name, value)
    try:
        yield
    finally:
        with _lock:
            _holders[name] -= ours
            if ours and not _holders[name] and os.environ.get(name) == value:
                del os.environ[name]


@contextlib.contextmanager
def variable_removed_after(name: str) -> Iterator[None]:
    """Remove an environment variable after the block, unless it was set before."""
    absent = name not in os.environ
    try:
        yield
    finally:
        if absent:
            os.environ.pop(name, None)


@contextlib.contextmanager
def signal_handlers_kept(*exceptions: int) -> Iterator[None]:
    """After the `with` block, restore the signal handlers that native code replaced inside it.

    PoCL has LLVM take over a dozen signals, so a program's own handlers would never be called. The
    signals in `exceptions` are not restored. It does nothing outside Linux, or if the user has
    turned this workaround off.
    """
    if sys.platform != "linux" or not allowed("pocl_signals"):
        yield
        return
    sigaction = ctypes.CDLL(None).sigaction
    numbers = set(range(1, signal.SIGSYS + 1)) - {signal.SIGKILL, signal.SIGSTOP, *exceptions}
    saved = {number: ctypes.create_string_buffer(_SIGACTION_BYTES) for number in numbers}
    in_python = {number: signal.getsignal(number) for number in numbers}
    for number, action in saved.items():
        sigaction(number, None, action)
    try:
        yield
    finally:
        for number, action in saved.items():
            if signal.getsignal(number) == in_python[number]:  # Another thread may have set one.
                sigaction(number, action, None)
