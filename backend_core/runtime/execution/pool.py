"""A pool of workspaces (buffers and streams), so that concurrent runs each have their own."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import ExitStack

from ...errors import Error
from ..scheduling.admission import Admission, Ticket
from .workspace import Workspace


class WorkspacePool:
    """Lends workspaces to runs, and creates more on demand up to a cap.

    Waiting runs are served in order. While none waits no lock is taken, since a list's `pop` and
    `append` are atomic.
    """

    def __init__(self, admission: Admission, cap: int | None, make: Callable[[], Workspace]):
        self._admission, self._cap, self._make = admission, cap, make
        self.all: list[Workspace] = []
        self.closed = False
        self._idle: list[Workspace] = []
        self._waiting: deque[Ticket] = deque()

    def take(self, run: Ticket) -> Workspace:
        if not self._waiting and not self.closed:
            try:
                return self._idle.pop()
            except IndexError:
                pass
        with self._admission.changed:
            self._waiting.append(run)
            try:
                while (workspace := self._offer(run)) is None:
                    self._admission.changed.wait()
                return workspace
            finally:
                self._waiting.remove(run)
                self._admission.changed.notify_all()

    def give(self, workspace: Workspace) -> None:
        self._idle.append(workspace)
        if self._waiting:
            self._admission.notify()

    def trim(self) -> None:
        """Free the memory of the idle workspaces."""
        with ExitStack() as steps:
            while workspace := self._pop():
                steps.callback(self.give, workspace)
                steps.callback(workspace.release)

    def close(self) -> None:
        """Release all workspaces. No run may be using one."""
        self.closed = True
        self._idle.clear()
        with ExitStack() as steps:
            while self.all:
                steps.callback(self.all.pop().release)

    def _offer(self, run: Ticket) -> Workspace | None:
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
