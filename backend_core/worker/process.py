"""The worker as a process: its streams, its loop, and the ways in which it ends."""

from __future__ import annotations

import faulthandler
import os
import queue
import sys
import threading
import time
from collections.abc import Callable

from ..errors import BackendError, LimitError, OptionError
from ..runtime.runtime import Runtime
from .channel import Channel, Message
from .server import Server, failure_reply

_GRACE_SECONDS = 3.0
"""How long the worker may take to end by itself once the other side has gone."""
_LONGEST_WAIT = 1e6


def serve(open_runtime: Callable[[], Runtime]) -> None:
    """Answer requests on standard input until it ends. All printing goes to standard error."""
    if os.isatty(0) or os.isatty(1):
        raise OptionError(
            "the worker talks to the backend `remote` through pipes, not through a terminal. "
            "Start it with --remote, and give ssh, adb or docker no -t."
        )
    channel = _take_standard_streams()
    faulthandler.enable()
    requests: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
    with open_runtime() as runtime:
        server = Server(runtime)
        threading.Thread(target=_listen, args=(channel, requests), daemon=True).start()
        while request := requests.get():
            # This needs no interpreter lock, so it also ends a backend that hangs while holding it.
            if isinstance(seconds := request.fields.get("seconds"), int | float) and seconds > 0:
                faulthandler.dump_traceback_later(min(seconds, _LONGEST_WAIT), exit=True)
            reply = server.answer(request)
            faulthandler.cancel_dump_traceback_later()
            try:
                channel.send(reply)
            except LimitError as error:
                channel.send(failure_reply(error))


def _take_standard_streams() -> Channel:
    """Move the link out of the reach of backends, their libraries and their child processes."""
    source, sink = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return Channel(source, sink, lambda stray: None)


def _listen(channel: Channel, requests: queue.SimpleQueue[Message | None]) -> None:
    """Reading goes on during a request, so that a worker which is busy notices a dropped link."""
    try:
        while True:
            requests.put(channel.receive())
    except EOFError:
        pass
    except (BackendError, OSError, MemoryError) as error:
        print(f"backend-core worker: {type(error).__name__}: {error}", file=sys.stderr)
    requests.put(None)
    time.sleep(_GRACE_SECONDS)
    os._exit(1)
