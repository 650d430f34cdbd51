"""Tracks a model's runs in flight, and refuses new ones after a close, device loss or fork."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from ...errors import DeviceLostError, Error


class Closable(Protocol):
    """A protocol for any object with a `closed` flag. A run holds one to stand for its model.

    Several networks can share a session. This flag lets one refuse new runs while the others go on.
    """

    closed: bool


class Ticket:
    """Tracks one run in flight, and settles the race between its completion and its failure.

    The run calls `claim` before it commits its results. A timeout, a close or a lost device calls
    `fail`. Whichever comes first wins.
    """

    __slots__ = ("_verdicts", "admission", "on_failure", "owner", "since", "thread")

    def __init__(self, admission: Admission, owner: Closable | None = None):
        self.admission = admission
        """The register of runs in flight that this run belongs to: that of its own session."""
        self.owner = owner
        """Stands for the model or network that was called, if any. A closed one refuses the run."""
        self.thread: int | None = threading.get_ident()
        self.since: float | None = None
        """The `time.monotonic()` at which the run's current plan started, or None between plans.

        The watchdog compares it with `hang_timeout`.
        """
        self.on_failure: Callable[[Error], None] | None = None
        """Called with the error when the call is failed, to wake a caller on another thread."""
        self._verdicts: list[Error | None] = []

    def fail(self, error: Error) -> None:
        """Fail the run with `error`, unless it has already completed or failed.

        Whoever waits for the run is told at once, and its thread stops at its next `check`.
        """
        self._verdicts.append(error)
        if self._verdicts[0] is error:
            if tell := self.on_failure:
                tell(error)
            self.admission.notify()

    def claim(self) -> bool:
        """Mark the run as complete, so `fail` has no effect. Returns False if it already failed."""
        self._verdicts.append(None)
        return self._verdicts[0] is None

    @property
    def claimed(self) -> bool:
        return bool(self._verdicts) and self._verdicts[0] is None

    @property
    def failed(self) -> bool:
        return bool(self._verdicts) and self._verdicts[0] is not None

    def check(self) -> None:
        if self._verdicts and (error := self._verdicts[0]):
            raise error


class Admission:
    """Registers one session's runs in flight, and refuses new ones once it is closed or lost.

    Entering takes no lock. A run adds itself and then reads the flags, while closing sets the flag
    and then reads the runs, so one of the two always sees the other.
    """

    def __init__(self) -> None:
        self.changed = threading.Condition()
        """Notified when a working memory or a queue slot may be free, or a run has ended."""
        self.runs: set[Ticket] = set()
        self.closed = False
        self.lost: str | None = None
        self._process = os.getpid()
        self._waiters: list[None] = []

    @property
    def forked(self) -> bool:
        return os.getpid() != self._process

    def enter(self, run: Ticket) -> None:
        """Register a run as in flight. Call `leave` afterwards, even if this raises.

        Raises if the model is closed, its device is lost, or the process has forked.
        """
        self.runs.add(run)
        if os.getpid() != self._process:
            raise forked("model")
        if self.closed or (run.owner is not None and run.owner.closed):
            raise Error("the model is closed")
        if self.lost:
            raise DeviceLostError(f"{self.lost}. Load the model again.")

    def lend(self, run: Ticket) -> None:
        """Keep this model open while another model's run uses its memory. Call `leave` after."""
        self.runs.add(run)
        if self.closed or self.forked:
            raise Error("a bound DeviceTensor belongs to a model that is closed")

    def leave(self, run: Ticket) -> None:
        self.runs.discard(run)
        if self._waiters:
            self.notify()

    def lose(self, reason: str) -> None:
        """Fail the runs in flight, and all later ones, because the device is gone."""
        self.lost = self.lost or reason.rstrip(".")
        for run in list(self.runs):
            run.fail(DeviceLostError(f"{self.lost}. Load the model again."))
        self.notify()

    def notify(self) -> None:
        if not self.forked:
            with self.changed:
                self.changed.notify_all()

    def wait(self, chosen: Callable[[Ticket], bool], timeout: float | None) -> bool:
        """Wait until no run in flight satisfies `chosen`. Return False if `timeout` passes."""
        with self.changed, self.listening():
            return self.changed.wait_for(lambda: not any(map(chosen, list(self.runs))), timeout)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Inside this context, the condition `changed` is notified whenever a run ends."""
        self._waiters.append(None)
        try:
            yield
        finally:
            self._waiters.pop()

    def require_outside(self, chosen: Callable[[Ticket], bool]) -> None:
        if any(chosen(run) and run.thread == threading.get_ident() for run in list(self.runs)):
            raise Error("a model cannot be closed from inside one of its own runs")


def forked(what: str) -> Error:
    return Error(
        f"the {what} was opened before this process was forked, and devices do not survive that. "
        "Open it in the child, or start processes with the 'spawn' method."
    )
