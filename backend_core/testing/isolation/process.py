"""Runs an object in a child process (the worker), and lets the parent call its methods.

The two sides exchange pickles over the worker's standard input and output. Whatever the backend
prints goes to a log, the end of which explains a crash.
"""

from __future__ import annotations

import contextlib
import faulthandler
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

from ...errors import BackendUnavailableError, Error, OptionError
from .activity import QUEUED, Board, begin, publish_on
from .pickling import pack, unpack

_START = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    f"from {__name__} import serve; serve()"
)
_START_SECONDS = 120.0
_GRACE_SECONDS = 5.0
_POLL_SECONDS = 0.2
_LOG_LINES = 12
_answers: IO[bytes] | None = None
"""In a child process, the pipe on which it replies to its parent. None in any other process."""
_sending = threading.Lock()


@dataclass(frozen=True)
class Crash:
    """Describes a child process's crash or hang. A field that is not known is an empty string."""

    kind: Literal["crash", "hang"]
    ending: str
    phase: str
    """What the child process last said that it was doing, such as "the check 'results'"."""
    backend: str
    call: str
    """A description of the backend hook or workload step that began last before the failure."""
    layer: str
    stack: str
    """The last lines of the worker's output, with the Python stack."""

    def __str__(self) -> str:
        places = [f"during {self.phase}"] * bool(self.phase) + [f"in {self.call}"] * bool(self.call)
        return f"{', '.join([*places, self.ending])}\n{self.stack}".rstrip()


class WorkerLost(Exception):
    def __init__(self, crash: Crash):
        self.crash = crash


class WorkerProcess:
    """Builds `factory(*arguments)` in a child process, and calls that object's methods.

    The object must have a `close` method. A process that crashes or hangs is replaced at the next
    call. It counts as hung if it starts no backend hook or workload step for `timeout` seconds.
    """

    def __init__(
        self,
        factory: Callable[..., object],
        *arguments: object,
        timeout: float,
        listener: Callable[[Any], object] = lambda message: None,
    ):
        if _answers:
            raise OptionError(
                "the child process imports the file that defines the plugin, and that started "
                "another child. Put the call under `if __name__ == '__main__':`"
            )
        require_timeout(timeout)
        self._setup, self._timeout = pack((factory, arguments)), timeout
        self._synchronous, self._listener = False, listener
        self._process: subprocess.Popen[bytes] | None = None
        self._start()

    def call(self, method: str, *arguments: object) -> Any:
        """Call a method in the child process, and return its result or re-raise its engine error.

        Raises WorkerLost if the process crashes or hangs.
        """
        try:
            return self._call(method, arguments)
        except WorkerLost as lost:
            if lost.crash.call.startswith(QUEUED):
                self._call_synchronously(method, arguments)
            raise

    def _call_synchronously(self, method: str, arguments: object) -> None:
        """Repeat a call that crashed or hung, in a child that waits for each layer to finish.

        When steps are queued asynchronously, any of them may have been at fault. If the failure
        recurs, the WorkerLost that is raised names the right layer.
        """
        self._synchronous = True
        try:
            self._call(method, arguments)
        finally:
            self._synchronous = False
            self.close()

    def _call(self, method: str, arguments: object) -> Any:
        if self._process is None:
            self._start()
        self._log.seek(0)
        self._log.truncate()
        self._send((method, arguments))
        return self._receive(self._timeout)

    def close(self) -> None:
        if (process := self._process) is None:
            return
        self._process = None
        assert process.stdin
        with contextlib.suppress(OSError):
            process.stdin.close()
        _wait_or_kill(process)
        self._files.close()

    def _start(self) -> None:
        self._files = files = contextlib.ExitStack()
        folder = Path(files.enter_context(tempfile.TemporaryDirectory(prefix="backend-core-")))
        self._log = files.enter_context((folder / "log").open("a+b"))
        with (folder / "board").open("w+b") as file:
            self._board = files.enter_context(contextlib.closing(Board(file)))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", _START],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )
        self._answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        arguments = (self._process.stdout, self._answers)
        threading.Thread(target=_listen, args=arguments, daemon=True).start()
        self._send(sys.path)
        self._send((folder / "board", self._synchronous, self._setup))
        try:
            self._receive(max(self._timeout, _START_SECONDS))
        except WorkerLost as lost:
            raise BackendUnavailableError(f"while the backend was opened, {lost.crash}") from None
        except BaseException:
            self.close()
            raise

    def _send(self, message: object) -> None:
        assert self._process
        assert self._process.stdin
        with contextlib.suppress(OSError):  # If it has died, the answer says how.
            _write(self._process.stdin, message)

    def _receive(self, seconds: float) -> Any:
        assert self._process
        try:
            while (answer := self._next(seconds)) and answer[0] == "message":
                self._listener(answer[1])
        except BaseException:
            self._process.kill()
            raise
        match answer:
            case ("result", result):
                return result
            case ("error", error):
                raise error
        raise WorkerLost(self._lose(seconds if answer == () else None))

    def _next(self, seconds: float) -> Any:
        """Wait for the child's next message: None if it exited, () if it stalled for `seconds`."""
        seen, since = self._board.changes, time.monotonic()
        while time.monotonic() - since < seconds:
            with contextlib.suppress(queue.Empty):
                return self._answers.get(timeout=_POLL_SECONDS)
            if self._board.changes != seen:
                seen, since = self._board.changes, time.monotonic()
        return ()

    def _lose(self, stalled_for: float | None) -> Crash:
        assert self._process
        if stalled_for and os.name == "posix":
            self._process.send_signal(signal.SIGUSR1)  # It logs its stacks, and ends.
        status = _wait_or_kill(self._process)
        cause = (signal.strsignal(-status) if status < 0 else None) or f"exit status {status}"
        self._log.seek(0)
        call = self._board.call
        crash = Crash(
            "hang" if stalled_for else "crash",
            f"it gave no answer in {stalled_for:g} s"
            if stalled_for
            else f"the process ended: {cause}",
            self._board.phase,
            call.backend if call else "",
            str(call or ""),
            call.layer if call else "",
            _excerpt(self._log.read().decode(errors="replace")),
        )
        self.close()
        return crash


def require_timeout(timeout: float) -> None:
    if not timeout > 0:
        raise OptionError(f"timeout must be a positive number of seconds, not {timeout!r}")


def tell(message: object) -> None:
    """From a child process, send `message` to the `listener` of the parent's WorkerProcess."""
    _answer("message", message)


def serve() -> None:
    """Run the child process's main loop: build the object, then answer calls until EOF."""
    global _answers
    requests, _answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    faulthandler.enable()
    if os.name == "posix":
        faulthandler.register(signal.SIGUSR1, chain=True)
    path, synchronous, setup = pickle.load(requests)
    with path.open("r+b") as file:
        publish_on(Board(file), synchronous)
    try:
        factory, arguments = unpack(setup)
        served = factory(*arguments)
    except Error as error:
        _answer("error", error)
        return
    _answer("result", None)
    with contextlib.closing(served):
        for method, arguments in _messages(requests):
            begin("")
            try:
                result = getattr(served, method)(*arguments)
            except (Error, OSError, MemoryError) as error:
                _answer("error", error)
            else:
                _answer("result", result)


def _answer(kind: str, value: object) -> None:
    assert _answers
    with _sending:
        _write(_answers, (kind, value))


def _write(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _messages(pipe: IO[bytes]) -> Iterator[Any]:
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(pipe)


def _listen(pipe: IO[bytes], answers: queue.SimpleQueue[Any]) -> None:
    with pipe:
        for message in _messages(pipe):
            answers.put(message)
    answers.put(None)


def _wait_or_kill(process: subprocess.Popen[bytes]) -> int:
    try:
        return process.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        return process.wait()


def _excerpt(log: str) -> str:
    """The last lines of a child process's log, without the engine's own stack frames."""
    engine = f'File "{Path(__file__).parents[2]}{os.sep}'
    noise = (engine, 'File "<string>"', "Extension modules:")
    lines = [line for line in log.splitlines() if line and not line.lstrip().startswith(noise)]
    return "\n".join(lines[-_LOG_LINES:])
