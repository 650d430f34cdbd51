"""The main loop of `backend-core worker`, which serves requests over stdin and stdout."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import select
import sys
import threading
import time
from collections.abc import Callable
from typing import IO

from ..errors import LimitError, OptionError
from ..runtime.runtime import Runtime
from .channel import Channel
from .server import Server, failure_reply

_GRACE_SECONDS = 3.0
"""How long the worker has to exit cleanly after its client hangs up, before it is forced to."""
_LONGEST_WAIT = 1e6


def serve(open_runtime: Callable[[], Runtime]) -> None:
    """Answer requests on standard input until it ends. All printing goes to standard error."""
    if os.isatty(0) or os.isatty(1):
        raise OptionError(
            "the worker talks to the backend `remote` through pipes, not through a terminal. "
            "Start it with --remote, and give ssh, adb or docker no -t."
        )
    source, sink = _take_standard_streams()
    faulthandler.enable()
    if hasattr(select, "poll"):
        threading.Thread(target=_exit_after_hangup, args=(source.fileno(),), daemon=True).start()
    with open_runtime() as runtime, contextlib.suppress(EOFError, ConnectionError):
        channel, server = Channel(source, sink, lambda stray: None), Server(runtime)
        while True:
            _answer_next(channel, server)


def _take_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Return private copies of stdin and stdout, and point the originals at null and stderr.

    Backends, their libraries and their child processes then cannot disturb the link.
    """
    source, sink = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return source, sink


def _answer_next(channel: Channel, server: Server) -> None:
    request = channel.receive()
    # This needs no interpreter lock, so it also ends a backend that hangs while holding it.
    if isinstance(seconds := request.fields.get("seconds"), int | float) and seconds > 0:
        faulthandler.dump_traceback_later(min(seconds, _LONGEST_WAIT), exit=True)
    try:
        channel.send(server.answer(request))
    except LimitError as error:
        channel.send(failure_reply(error))
    faulthandler.cancel_dump_traceback_later()


def _exit_after_hangup(descriptor: int) -> None:
    """Wait for the client to close `descriptor`, and end this process after a grace period.

    A worker that is busy reads nothing, and so would not notice that the link has dropped.
    """
    poller = select.poll()
    poller.register(descriptor, select.POLLHUP | getattr(select, "POLLRDHUP", 0))
    poller.poll()
    time.sleep(_GRACE_SECONDS)
    os._exit(1)
