"""Starts one `backend-core worker` subprocess, and exchanges messages with it over pipes."""

from __future__ import annotations

import collections
import contextlib
import logging
import math
import os
import shlex
import signal
import socket
import subprocess
import threading
import time
from typing import IO

from backend_core import BackendError, BackendUnavailableError, LimitError, OptionError
from backend_core.worker import Channel, Message

log = logging.getLogger("backend_core")

_GRACE_SECONDS = 5.0
"""How long a worker is given to end by itself, or to say where it hangs, before it is killed."""
_WATCH_SECONDS = 0.25
_BUFFER_BYTES = 4 << 20
"""The send buffer size of the sockets to the worker: enough for an image, without blocking."""
_KEPT_LINES, _KEPT_FRAMES, _LINE_BYTES = 20, 4, 1000


class WorkerLink:
    """Starts `command` as a worker subprocess, and exchanges requests and replies with it.

    The calling thread does the reading and writing, which is quickest. A watchdog thread closes the
    link if a reply is overdue.
    """

    def __init__(self, command: str):
        self.command = command
        self.closed = False
        self._frames = 0
        self._output: collections.deque[str] = collections.deque(maxlen=_KEPT_LINES)
        self._deadline = math.inf
        self._process, self._source, self._sink = _start(command)
        self._channel = Channel(self._source, self._sink, self._keep)
        self._closing, self._owner = threading.RLock(), os.getpid()
        self._pump = threading.Thread(target=self._keep_output, name="remote output", daemon=True)
        self._pump.start()
        threading.Thread(target=self._watch, name="remote watchdog", daemon=True).start()

    @property
    def alive(self) -> bool:
        return not self.closed and self._process.poll() is None

    def exchange(self, request: Message, seconds: float) -> Message:
        """Send a request and return its reply, waiting for `seconds` plus a grace period.

        If no reply comes in time, or the worker exits or sends garbage, it closes the link and
        raises BackendError.
        """
        if self.closed:
            raise BackendError(f"the worker `{self.command}` is closed")
        started = time.monotonic()
        self._deadline = started + seconds + _GRACE_SECONDS
        try:
            # A command that has ended cannot be written to, but may have said why.
            with contextlib.suppress(ConnectionError):
                self._channel.send(request)
            return self._channel.receive()
        except LimitError:
            raise
        except (EOFError, OSError, ValueError, BackendError) as error:  # ValueError: it is closed.
            late = time.monotonic() - started >= seconds
            self.close(patient=isinstance(error, EOFError | ConnectionError))
            if late:
                raise self.failure(f"gave no answer in {seconds:g} s") from None
            broken = isinstance(error, BackendError)
            raise self.failure(f"broke the link: {error}" if broken else self.ending) from None
        except BaseException:
            # The reply may still come, and would be taken for that of the next request.
            self.close(patient=False)
            raise
        finally:
            self._deadline = math.inf

    @property
    def ending(self) -> str:
        """Wait for the worker to exit, and describe how it did: "ended: exit status 1", say."""
        status = self._process.wait()
        return f"ended: {signal.strsignal(-status) if status < 0 else f'exit status {status}'}"

    def failure(self, what: str) -> BackendError:
        """Return a BackendError that says "the worker <what>", with its last lines of output."""
        lines = [f"  {line}" for line in list(self._output)]
        heading = ["Its output ended with:"] if lines else []
        return BackendError("\n".join([f"the worker `{self.command}` {what}.", *heading, *lines]))

    def close(self, patient: bool = True) -> None:
        """Close the worker's input, and kill the process, after a grace period if `patient`.

        A worker ends when its input does, which also reaches one behind ssh or a shell.
        """
        self.closed = True
        if os.getpid() != self._owner:  # A forked child shares the sockets with its parent.
            return
        with self._closing:
            _shut_down(self._sink)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_GRACE_SECONDS if patient else 0)
            self._process.kill()
            self._process.wait()
            _shut_down(self._source)
        if threading.current_thread() is not self._pump:
            self._pump.join(1)

    def _watch(self) -> None:
        while not self.closed:
            time.sleep(_WATCH_SECONDS)
            if time.monotonic() > self._deadline:
                self.close(patient=False)

    def _keep_output(self) -> None:
        errors: IO[bytes] | None = self._process.stderr
        assert errors
        with errors:
            while line := errors.readline(_LINE_BYTES):
                self._keep(line)

    def _keep(self, data: bytes) -> None:
        line = data[-_LINE_BYTES:].decode(errors="replace").rstrip()
        if not line:
            return
        log.debug("worker: %s", line)
        # After a crash or a hang, Python prints each thread's stack from the innermost frame out,
        # and then its modules. All but the first frames would crowd out what matters.
        is_frame = line.startswith('  File "') and '", line ' in line and ", in " not in line
        self._frames = self._frames + 1 if is_frame else 0
        modules = line.startswith("Extension modules:") or "(total: " in line
        if self._frames <= _KEPT_FRAMES and not modules:
            self._output.append(line)


def _start(command: str) -> tuple[subprocess.Popen[bytes], IO[bytes], IO[bytes]]:
    """Start `command`. Return the process, a stream from its stdout, and a stream to its stdin."""
    try:
        program, *arguments = shlex.split(command)
    except ValueError as error:
        reason = error if command.strip() else "it is empty"
        raise OptionError(f"the command {command!r} cannot be read: {reason}") from None
    (its_input, sink), (source, its_output) = _pipe(), _pipe()
    try:
        with its_input, its_output:
            words = [os.path.expanduser(program), *arguments]
            process = subprocess.Popen(
                words, stdin=its_input, stdout=its_output, stderr=subprocess.PIPE
            )
    except (OSError, ValueError) as error:
        source.close()
        sink.close()
        raise BackendUnavailableError(f"cannot start the worker `{command}`: {error}") from None
    return process, source, sink


def _pipe() -> tuple[IO[bytes], IO[bytes]]:
    """Return a pipe's read and write ends. On POSIX it is a socket pair, three times as fast."""
    if os.name == "posix":
        ends = socket.socketpair()
        ends[1].setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        reading, writing = (end.detach() for end in ends)
    else:
        reading, writing = os.pipe()
    return os.fdopen(reading, "rb"), os.fdopen(writing, "wb")


def _shut_down(stream: IO[bytes]) -> None:
    """Close one end of a `_pipe`. On POSIX, that also wakes a thread that is blocked on it."""
    if os.name == "posix" and not stream.closed:
        with contextlib.suppress(OSError), socket.socket(fileno=os.dup(stream.fileno())) as end:
            end.shutdown(socket.SHUT_RDWR)
    with contextlib.suppress(OSError):
        stream.close()
