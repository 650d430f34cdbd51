"""Executes runs on background threads: those that are submitted, and those that may time out."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import threading
import time
import weakref
from collections.abc import Callable, Generator
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from typing import Any

from ...errors import Error, LimitError, RunTimeoutError
from ...graph.constant import Array
from ...registry.backend import BackendSet
from ..settings import RuntimeSettings
from .admission import Admission, Ticket

Outputs = dict[str, Array]

_EXIT_PATIENCE = 10.0
"""Seconds to wait for a model's runs at interpreter exit. Timed-out runs get a tenth of that."""
_threaded: weakref.WeakSet[Executor] = weakref.WeakSet()


class RunFuture(Future[Outputs]):
    """A `concurrent.futures.Future` that a coroutine can also await."""

    def __await__(self) -> Generator[Any, None, Outputs]:
        import asyncio  # Whoever awaits has paid for this import, and nobody else should.

        return asyncio.wrap_future(self).__await__()


@dataclass(eq=False)
class _QueuedRun:
    run: Ticket
    work: Callable[[], Outputs]
    timeout: float | None
    deadline: float | None
    series: object
    """An ordering key, such as the run's State: runs with the same key execute one at a time.

    They start in the order of submission. None means no ordering.
    """
    submitted: bool = False
    future: RunFuture = field(default_factory=RunFuture)


class Executor:
    """Runs submitted and time-limited runs on background threads, and enforces their deadlines.

    No thread outlives its work, so an idle model has none, and a hung one only delays an exit.
    """

    def __init__(self, admission: Admission, settings: RuntimeSettings, backends: BackendSet):
        self._admission, self._settings, self._backends = admission, settings, backends
        self._width = settings.max_working_memories or min(os.cpu_count() or 1, 4)
        self._queued: dict[_QueuedRun, None] = {}
        self._started: set[_QueuedRun] = set()
        self._watching = False

    def submit(
        self,
        run: Ticket,
        work: Callable[[], Outputs],
        timeout: float | None,
        series: object,
        block: bool,
    ) -> RunFuture:
        job = self._job(run, work, timeout, series)
        job.submitted = True
        try:
            self._admission.enter(run)
            with self._admission.changed:
                self._wait_for_room(job, block)
                self._queued[job] = None
                self._advance()
        except BaseException:
            self._admission.leave(run)
            raise
        return job.future

    def call(self, run: Ticket, work: Callable[[], Outputs], timeout: float | None) -> Outputs:
        """Run `work` on another thread and return its result. Raises RunTimeoutError at `timeout`.

        The thread is needed because a call into a driver cannot be interrupted.
        """
        job = self._job(run, work, timeout, None)
        try:
            self._admission.enter(run)
            with self._admission.changed:
                run.check()
                self._start(job)
                self._advance()
        except BaseException:
            self._admission.leave(run)
            raise
        try:
            return job.future.result()
        except KeyboardInterrupt:
            run.fail(Error("the run was interrupted"))
            raise

    def wind_down(self) -> None:
        """Cancel the runs that have not started, and give the others some time to end."""
        if self._admission.forked:
            return
        with self._admission.changed:
            for job in list(self._queued):
                job.future.cancel()
        self._admission.wait(lambda run: not run.failed, _EXIT_PATIENCE)
        self._admission.wait(lambda run: True, _EXIT_PATIENCE / 10)

    def _failed(self, job: _QueuedRun, error: Error) -> None:
        with self._admission.changed:
            if job in self._queued:
                del self._queued[job]
                self._admission.leave(job.run)
                job.future.set_running_or_notify_cancel()
            elif job not in self._started:
                return  # Its caller is still submitting it, and checks the ticket.
            self._started.discard(job)
        with contextlib.suppress(InvalidStateError):
            job.future.set_exception(error)
        with self._admission.changed:
            self._advance()

    def _job(
        self, run: Ticket, work: Callable[[], Outputs], timeout: float | None, series: object
    ) -> _QueuedRun:
        run.thread = None
        job = _QueuedRun(
            run, work, timeout, None if timeout is None else time.monotonic() + timeout, series
        )
        # As the first callback, this lets the user's own callbacks close the model. It forgets the
        # job, so that a future which is kept does not keep the model.
        held = [job]
        run.on_failure = functools.partial(self._failed, job)
        job.future.add_done_callback(lambda _: self._done(held.pop()))
        return job

    def _wait_for_room(self, job: _QueuedRun, block: bool) -> None:
        limit = self._settings.max_queued
        while len(self._queued) >= limit:
            if not block:
                raise LimitError(f"{limit} runs are waiting already, and max_queued={limit}")
            left = None if job.deadline is None else job.deadline - time.monotonic()
            if left is not None and left <= 0:
                raise RunTimeoutError(f"the queue had no room within {job.timeout:g} s")
            self._admission.changed.wait(left)
            job.run.check()
        job.run.check()

    def _advance(self) -> None:
        """Start the queued runs that may start, and the watchdog. The caller holds the lock."""
        busy = {job.series for job in self._started}
        for job in list(self._queued):
            if (
                sum(other.submitted for other in self._started) >= self._width
                or self._admission.lost
            ):
                break
            if job.series is None or job.series not in busy:
                del self._queued[job]
                busy.add(job.series)
                self._start(job)
        if not self._watching and self._next_check() is not None:
            self._watching = True
            threading.Thread(target=self._watch, name="backend-core watchdog", daemon=True).start()
        self._admission.changed.notify_all()

    def _start(self, job: _QueuedRun) -> None:
        if job.future.set_running_or_notify_cancel():
            self._started.add(job)
            _wait_for_at_exit(self)
            thread = threading.Thread(target=self._work, args=[job], daemon=True)
            thread.name = "backend-core run"
            thread.start()
        else:
            self._admission.leave(job.run)

    def _work(self, job: _QueuedRun) -> None:
        run, outputs, error = job.run, {}, None
        run.thread = threading.get_ident()
        try:
            outputs = job.work()
        except BaseException as raised:
            error = raised
        run.thread = None
        if not run.claim():  # Whoever failed it has told the caller.
            self._admission.leave(run)
            return
        with self._admission.changed:
            self._started.remove(job)
            self._advance()
        if error is None:
            job.future.set_result(outputs)
        else:
            job.future.set_exception(error)

    def _done(self, job: _QueuedRun) -> None:
        job.run.on_failure = None
        with self._admission.changed:
            if job in self._queued:  # It was cancelled.
                del self._queued[job]
                job.future.set_running_or_notify_cancel()
                self._admission.leave(job.run)
                self._advance()
            elif job.run.claimed:
                self._admission.leave(job.run)

    def _next_check(self) -> float | None:
        """Return the monotonic time of the next deadline or hang check, if there is one."""
        times = [
            job.deadline for job in (*self._started, *self._queued) if job.deadline is not None
        ]
        if (limit := self._settings.hang_timeout) is not None:
            now = time.monotonic()
            times += [(run.since or now) + limit for run in list(self._admission.runs)]
        return min(times, default=None) if not self._admission.lost else None

    def _watch(self) -> None:
        while True:
            with self._admission.changed, self._admission.listening():
                if (due := self._next_check()) is None:
                    self._watching = False
                    return
                self._admission.changed.wait(max(due - time.monotonic(), 0.001))
            self._expire(time.monotonic())

    def _expire(self, now: float) -> None:
        with self._admission.changed:
            late = [j for j in (*self._started, *self._queued) if j.deadline and j.deadline <= now]
        for job in late:
            job.run.fail(RunTimeoutError(f"the run did not end within {job.timeout:g} s"))
        limit = self._settings.hang_timeout
        starts = [since for run in list(self._admission.runs) if (since := run.since)]
        if limit is not None and starts and now - min(starts) >= limit:
            for backend in self._backends:
                self._backends.retire(backend)
            self._admission.lose(
                f"the device hangs: a run has computed for over hang_timeout={limit:g} s"
            )


def _wait_for_at_exit(executor: Executor) -> None:
    """Have the interpreter wait for this executor's runs at exit.

    A thread that comes back from a driver while Python shuts down aborts the process.
    """
    if executor not in _threaded:
        _threaded.add(executor)
        # Registered anew, so that it runs before the exit handlers of the backends in use.
        atexit.unregister(_wind_down)
        atexit.register(_wind_down)


def _wind_down() -> None:
    for executor in list(_threaded):
        executor.wind_down()
