"""Examines a backend in a process of its own, where a crash or a hang costs only one case.

The two sides exchange pickles over the worker's standard input and output. Whatever the backend
prints goes to a log, the end of which explains a crash.
"""

from __future__ import annotations

import contextlib
import faulthandler
import io
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import IO, Any

from ...errors import BackendUnavailableError, Error, OptionError
from ..cases import Case, all_cases
from ..locating import execute
from .checks import Examiner
from .report import CaseResult, CheckName

_START = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    f"from {__name__} import serve; serve()"
)
_START_SECONDS = 120.0
_GRACE_SECONDS = 5.0
"""The worker ends itself on time and logs where it hung. It is killed if it cannot."""
_LOG_LINES = 12
_serving = False


class _Lost(Exception):
    """The worker is gone."""

    def __init__(self, how: CheckName, log: str):
        self.how, self.log = how, log


class Worker:
    """Acts as an `Examiner`. The process lasts from case to case, and is replaced if it dies."""

    def __init__(self, backend: object, options: Mapping[str, Any], seed: int, timeout: float):
        if _serving:
            raise OptionError("call conform under `if __name__ == '__main__':`")
        self._setup, self._timeout = _pack((backend, dict(options), seed)), timeout
        self._process: subprocess.Popen[bytes] | None = None
        self._start()

    def examine(self, case: Case, claim_only: bool = False) -> CaseResult:
        if self._process is None:
            self._start()
        started, during = time.perf_counter(), "builds"
        self._log.seek(0)
        self._log.truncate()
        self._send((case.name, claim_only, self._timeout))
        try:
            while not isinstance(answer := self._receive(self._timeout), CaseResult):
                during = answer
            return answer
        except _Lost as lost:
            detail = f"during the check {during!r}, {lost.log}"
            return CaseResult.of(case, "failed", lost.how, detail).taking(
                time.perf_counter() - started
            )

    def close(self) -> None:
        if (process := self._process) is None:
            return
        self._process = None
        assert process.stdin
        with contextlib.suppress(OSError):
            process.stdin.close()
        try:
            process.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        self._log.close()

    def _start(self) -> None:
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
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
        self._send(self._setup)
        try:
            answer = self._receive(max(self._timeout, _START_SECONDS))
        except _Lost as lost:
            raise BackendUnavailableError(f"while the backend was opened, {lost.log}") from None
        if isinstance(answer, Error):
            self.close()
            raise answer
        self.id, self.environment = answer

    def _send(self, message: object) -> None:
        assert self._process
        assert self._process.stdin
        with contextlib.suppress(OSError):  # If it has died, the answer says how.
            _write(self._process.stdin, message)

    def _receive(self, seconds: float) -> Any:
        process, silent = self._process, False
        assert process
        try:
            if (answer := self._answers.get(timeout=seconds + _GRACE_SECONDS)) is not None:
                return answer
            process.wait(_GRACE_SECONDS)
        except (queue.Empty, subprocess.TimeoutExpired):
            silent = True
        except BaseException:
            process.kill()
            raise
        process.kill()
        status = process.wait()
        self._log.seek(0)
        log = self._log.read().decode(errors="replace")
        self.close()
        if silent or "Timeout (" in log:
            raise _Lost("hang", f"it gave no answer in {seconds:g} s\n{_excerpt(log)}".rstrip())
        ending = (signal.strsignal(-status) if status < 0 else None) or f"exit status {status}"
        raise _Lost("crash", f"the process ended: {ending}\n{_excerpt(log)}".rstrip())


def serve() -> None:
    """The worker's side."""
    global _serving
    _serving = True
    requests, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    faulthandler.enable()
    try:
        examiner = Examiner(*_Unpacker(io.BytesIO(pickle.load(requests))).load())
    except Error as error:
        _write(answers, error)
        return
    _write(answers, (examiner.id, examiner.environment))
    cases = {case.name: case for case in all_cases()}
    with contextlib.suppress(EOFError), contextlib.closing(examiner):
        while True:
            name, claim_only, timeout = pickle.load(requests)
            faulthandler.dump_traceback_later(timeout, exit=True)
            result = examiner.examine(cases[name], claim_only, lambda now: _write(answers, now))
            faulthandler.cancel_dump_traceback_later()
            _write(answers, result)


def _write(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _listen(pipe: IO[bytes], answers: queue.SimpleQueue[Any]) -> None:
    with pipe, contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            answers.put(pickle.load(pipe))
    answers.put(None)


def _excerpt(log: str) -> str:
    """The end of the log, without the engine's own frames."""
    engine = f'File "{Path(__file__).parents[2]}{os.sep}'
    noise = (engine, 'File "<string>"', "Extension modules:", "Timeout (")
    lines = [line for line in log.splitlines() if line and not line.lstrip().startswith(noise)]
    return "\n".join(lines[-_LOG_LINES:])


class _Packer(pickle.Pickler):
    """Names modules, classes and functions with their files: a test module cannot be imported."""

    def persistent_id(self, value: object) -> tuple[str, str, str] | None:
        if isinstance(value, ModuleType):
            module, name = value, ""
        else:
            name = getattr(value, "__qualname__", "")
            found = sys.modules.get(getattr(value, "__module__", "")) if name else None
            if found is None or vars(found).get(name) is not value:
                return None
            module = found
        file = getattr(module, "__file__", None)
        if not file and module.__name__ == "__main__":
            raise pickle.PicklingError("it is not defined in a file")
        return (module.__name__, file, name) if file else None


class _Unpacker(pickle.Unpickler):
    def persistent_load(self, reference: tuple[str, str, str]) -> object:
        module_name, file, name = reference
        module_name = "_main" if module_name == "__main__" else module_name
        try:
            __import__(module_name)
        except ModuleNotFoundError as error:
            if not f"{module_name}.".startswith(f"{error.name}."):
                raise
            execute(module_name, Path(file))
        module = sys.modules[module_name]
        return getattr(module, name) if name else module


def _pack(setup: object) -> bytes:
    try:
        _Packer(buffer := io.BytesIO()).dump(setup)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise OptionError(
            f"the backend cannot be sent to a worker process: {error}. "
            "Define it at the top level of a file, or pass isolate=False."
        ) from error
    return buffer.getvalue()
