"""Hands out working memories, one to each run."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import ExitStack

from ...errors import Error
from ..scheduling.admission import Gate, Run
from .working_memory import Workspace


class Pool:
    """As many working memories as have been in use at once, up to a cap. Waiters are served in
    order. While nobody waits no lock is taken, since a list's `pop` and `append` are atomic."""

    def __init__(self, gate: Gate, cap: int | None, make: Callable[[], Workspace]):
        self._gate, self._cap, self._make = gate, cap, make
        self.all: list[Workspace] = []
        self.closed = False
        self._idle: list[Workspace] = []
        self._waiting: deque[Run] = deque()

    def take(self, run: Run) -> Workspace:
        if not self._waiting and not self.closed:
            try:
                return self._idle.pop()
            except IndexError:
                pass
        with self._gate.changed:
            self._waiting.append(run)
            try:
                while (workspace := self._offer(run)) is None:
                    self._gate.changed.wait()
                return workspace
            finally:
                self._waiting.remove(run)
                self._gate.changed.notify_all()

    def give(self, workspace: Workspace) -> None:
        self._idle.append(workspace)
        if self._waiting:
            self._gate.notify()

    def trim(self) -> None:
        """Free the memory of those that no run is using."""
        with ExitStack() as steps:
            while workspace := self._pop():
                steps.callback(self.give, workspace)
                steps.callback(workspace.release)

    def close(self) -> None:
        """No run may be using it."""
        self.closed = True
        self._idle.clear()
        with ExitStack() as steps:
            while self.all:
                steps.callback(self.all.pop().release)

    def _offer(self, run: Run) -> Workspace | None:
        run.check()
        if self.closed:
            raise Error("the working memory is closed")
        if self._waiting[0] is not run:
            return None
        if (workspace := self._pop()) is None and (self._cap is None or len(self.all) < self._cap):
            self.all.append(workspace := self._make())
        return workspace

    def _pop(self) -> Workspace | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None
