"""Runs on threads of their own: those that are submitted, and those that may time out."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from typing import Any

from ...errors import Error, LimitError, RunTimeoutError
from ...graph.constant import Array
from ..settings import RuntimeSettings
from .admission import Gate, Run

Outputs = dict[str, Array]


class RunFuture(Future[Outputs]):
    """A `concurrent.futures.Future` that a coroutine can also await."""

    def __await__(self) -> Generator[Any, None, Outputs]:
        import asyncio  # Whoever awaits has paid for this import, and nobody else should.

        return asyncio.wrap_future(self).__await__()


@dataclass(eq=False)
class _Job:
    run: Run
    work: Callable[[], Outputs]
    timeout: float | None
    deadline: float | None
    series: object
    """Jobs of one series run one at a time, in order. None is no series."""
    submitted: bool = False
    future: RunFuture = field(default_factory=RunFuture)


class Dispatcher:
    """No thread outlives its work, so an idle model has none, and a hung one blocks no exit."""

    def __init__(self, gate: Gate, settings: RuntimeSettings, on_hang: Callable[[str], object]):
        self._gate, self._settings, self._on_hang = gate, settings, on_hang
        self._width = settings.max_working_memories or min(os.cpu_count() or 1, 4)
        self._queued: dict[_Job, None] = {}
        self._started: set[_Job] = set()
        self._watching = False

    def submit(
        self,
        run: Run,
        work: Callable[[], Outputs],
        timeout: float | None,
        series: object,
        block: bool,
    ) -> RunFuture:
        job = self._job(run, work, timeout, series)
        job.submitted = True
        try:
            self._gate.enter(run)
            with self._gate.changed:
                self._wait_for_room(job, block)
                self._queued[job] = None
                self._advance()
        except BaseException:
            self._gate.leave(run)
            raise
        return job.future

    def call(self, run: Run, work: Callable[[], Outputs], timeout: float | None) -> Outputs:
        """Wait for `work` on another thread, since a driver's call cannot be interrupted."""
        job = self._job(run, work, timeout, None)
        try:
            self._gate.enter(run)
            with self._gate.changed:
                run.check()
                self._start(job)
                self._advance()
        except BaseException:
            self._gate.leave(run)
            raise
        try:
            return job.future.result()
        except KeyboardInterrupt:
            self.fail(run, Error("the run was interrupted"))
            raise

    def fail(self, run: Run, error: Error) -> None:
        """End a run for its caller now. If it is computing, its thread stops when it next can."""
        if run.owner is not None and run.owner._resources.dispatcher is not self:
            run.owner._resources.dispatcher.fail(run, error)  # It only borrows this model's memory.
            return
        if not run.fail(error):
            return
        with self._gate.changed:
            job = next((job for job in (*self._started, *self._queued) if job.run is run), None)
            if job in self._queued:
                del self._queued[job]
                self._gate.leave(run)
                job.future.set_running_or_notify_cancel()
            self._started.discard(job)
            self._gate.changed.notify_all()
        if job:
            with contextlib.suppress(InvalidStateError):
                job.future.set_exception(error)
            with self._gate.changed:
                self._advance()

    def _job(
        self, run: Run, work: Callable[[], Outputs], timeout: float | None, series: object
    ) -> _Job:
        run.thread = None
        job = _Job(
            run, work, timeout, None if timeout is None else time.monotonic() + timeout, series
        )
        # As the first callback, this lets the user's own callbacks close the model. It forgets the
        # job, so that a future which is kept does not keep the model.
        held = [job]
        job.future.add_done_callback(lambda _: self._done(held.pop()))
        return job

    def _wait_for_room(self, job: _Job, block: bool) -> None:
        limit = self._settings.max_queued
        while len(self._queued) >= limit:
            if not block:
                raise LimitError(f"{limit} runs are waiting already, and max_queued={limit}")
            left = None if job.deadline is None else job.deadline - time.monotonic()
            if left is not None and left <= 0:
                raise RunTimeoutError(f"the queue had no room within {job.timeout:g} s")
            self._gate.changed.wait(left)
            job.run.check()
        job.run.check()

    def _advance(self) -> None:
        """Start what can start. The caller holds the lock."""
        busy = {job.series for job in self._started}
        for job in list(self._queued):
            if sum(other.submitted for other in self._started) >= self._width or self._gate.lost:
                break
            if job.series is None or job.series not in busy:
                del self._queued[job]
                busy.add(job.series)
                self._start(job)
        if not self._watching and self._next_check() is not None:
            self._watching = True
            threading.Thread(target=self._watch, name="backend-core watchdog", daemon=True).start()
        self._gate.changed.notify_all()

    def _start(self, job: _Job) -> None:
        if job.future.set_running_or_notify_cancel():
            self._started.add(job)
            thread = threading.Thread(target=self._work, args=[job], daemon=True)
            thread.name = "backend-core run"
            thread.start()
        else:
            self._gate.leave(job.run)

    def _work(self, job: _Job) -> None:
        run, outputs, error = job.run, {}, None
        run.thread = threading.get_ident()
        try:
            outputs = job.work()
        except BaseException as raised:
            error = raised
        run.thread = None
        if not run.claim():  # Whoever failed it has told the caller.
            self._gate.leave(run)
            return
        with self._gate.changed:
            self._started.remove(job)
            self._advance()
        if error is None:
            job.future.set_result(outputs)
        else:
            job.future.set_exception(error)

    def _done(self, job: _Job) -> None:
        with self._gate.changed:
            if job in self._queued:  # It was cancelled.
                del self._queued[job]
                job.future.set_running_or_notify_cancel()
                self._gate.leave(job.run)
                self._advance()
            elif job.run.claimed:
                self._gate.leave(job.run)

    def _next_check(self) -> float | None:
        """When the watchdog must look next, if at all."""
        times = [
            job.deadline for job in (*self._started, *self._queued) if job.deadline is not None
        ]
        if (limit := self._settings.hang_timeout) is not None:
            now = time.monotonic()
            times += [(run.since or now) + limit for run in list(self._gate.runs)]
        return min(times, default=None) if not self._gate.lost else None

    def _watch(self) -> None:
        while True:
            with self._gate.changed, self._gate.listening():
                if (due := self._next_check()) is None:
                    self._watching = False
                    return
                self._gate.changed.wait(max(due - time.monotonic(), 0.001))
            self._expire(time.monotonic())

    def _expire(self, now: float) -> None:
        with self._gate.changed:
            late = [j for j in (*self._started, *self._queued) if j.deadline and j.deadline <= now]
        for job in late:
            self.fail(job.run, RunTimeoutError(f"the run did not end within {job.timeout:g} s"))
        limit = self._settings.hang_timeout
        starts = [since for run in list(self._gate.runs) if (since := run.since)]
        if limit is not None and starts and now - min(starts) >= limit:
            self._on_hang(f"the device hangs: a run has computed for over hang_timeout={limit:g} s")
