"""What the plans of one selection of backends share, from the first load to the close."""

from __future__ import annotations

import functools
import logging
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from ..collector import no_full_collections
from ..errors import BackendError, DeviceLostError, Error, RunTimeoutError
from ..graph.constant import Array
from ..memory.manager import MemoryManager
from ..optimizer.optimize import OptimizedNetwork
from ..registry.backend import Backend, Selection
from ..registry.plugin import lost_backend
from .execution.executable import BoundPlan
from .execution.linker import Outside
from .execution.pool import Pool
from .execution.working_memory import Workspace
from .plan.constants import ConstantStore
from .plan.plan import Plan
from .scheduling.admission import Gate, Run
from .scheduling.executor import Dispatcher
from .settings import RuntimeSettings, require_seconds

log = logging.getLogger("backend_core")

_LAST_PATIENCE = 1.0
"""The seconds that closing gives to the threads of runs that have timed out or been failed."""

OnLoss = Callable[[Sequence[Backend], str | None], None]
"""Hears of backends whose contexts must not be used again, and why, if a backend said so."""


@dataclass(frozen=True)
class MemoryReport:
    """A model's memory in bytes, on all its devices together."""

    planned: int
    """One working memory, for the largest plan."""
    live: int
    """The largest sum of that plan's buffers that are alive at once. No layout can be smaller."""
    constants: int
    allocated: int
    """All that it holds now: the constants, and every working memory."""
    peak: int
    """The most that it has held."""
    working_memories: int
    plans: int


class Resources:
    def __init__(self, selection: Selection, settings: RuntimeSettings, on_loss: OnLoss):
        self.backends, self.settings, self._on_loss = list(selection), settings, on_loss
        self.manager = MemoryManager(settings.allocators_of(selection))
        self.constants = ConstantStore(self.manager)
        self.gate = Gate()
        self.dispatcher = Dispatcher(self.gate, settings, self._hung)
        self.pool = Pool(self.gate, settings.max_working_memories, lambda: Workspace(self.manager))
        self.pools = {self.pool}
        self.on_execute: Callable[[OptimizedNetwork, Mapping[str, Array]], object] | None = None
        """Hears of each plan that is about to run, with its inputs and variables."""
        self.released = threading.Event()
        self._plans: dict[Plan, None] = {}
        self._releases: set[Callable[[], object]] = set()
        self._closing = threading.RLock()
        self._abandoned = False

    @no_full_collections()
    def load(self, optimized: OptimizedNetwork) -> Plan:
        self._notify("before_load")
        plan = Plan(optimized, self.constants, self.settings.strategy)
        self._plans[plan] = None
        with ExitStack() as on_error:
            on_error.callback(self.unload, plan)
            self._notify("after_workloads_created")
            self._notify("after_load")
            on_error.pop_all()
        return plan

    def unload(self, plan: Plan) -> None:
        """No run may be using it. It takes no lock, since the garbage collector may call."""
        if self.gate.forked or self._plans.pop(plan, True):
            return
        try:
            self._notify("before_unload")
        finally:
            for workspace in self._workspaces():
                workspace.forget(plan)
            plan.workloads.clear()
        self._notify("after_unload")

    def execute(self, plan: Plan, inputs: Mapping[str, Array], run: Run) -> dict[str, Array]:
        pool = run.pool or self.pool
        run.plans[plan.summary] = None
        if self.on_execute:
            self.on_execute(plan.optimized, inputs)
        workspace = pool.take(run)
        try:
            run.check()
            if self.settings.hang_timeout is not None:
                workspace.bind(plan)  # That may compile, which is slow but no hang.
                run.since = time.monotonic()
            outputs = workspace.run(plan, inputs, run.observer)
        finally:
            run.since = None
            pool.give(workspace)
        for backend in plan.listeners:
            backend.call("after_run")
        return outputs

    def warm(self, plan: Plan, run: Run) -> BoundPlan:
        """Allocate a working memory for a plan and bind it, so that a first run need not."""
        pool = run.pool or self.pool
        workspace = pool.take(run)
        try:
            return workspace.bind(plan)
        finally:
            pool.give(workspace)

    def own_pool(self, outside: Outside | None = None, profiling: bool = False) -> Pool:
        """One working memory outside the cap, whose users take turns."""
        pool = Pool(self.gate, 1, functools.partial(Workspace, self.manager, outside, profiling))
        self.pools.add(pool)
        return pool

    def retire_pool(self, pool: Pool) -> None:
        """Close a pool once the runs on it have ended."""

        def using(run: Run) -> bool:
            return run.pool is pool and not run.failed

        if not self.gate.forked:
            self.gate.require_outside(using)
            pool.closed = True
            self.gate.wait(using, None)
            self.close_pool(pool)

    def close_pool(self, pool: Pool) -> None:
        """Free a pool, unless a run that timed out still computes in it. This takes no lock."""
        pool.closed = True
        if not self.gate.forked and not any(run.pool is pool for run in list(self.gate.runs)):
            self.pools.discard(pool)
            pool.close()

    def release_with(self, holder: object, release: Callable[[], object]) -> Callable[[], object]:
        """Call `release` when `holder` is dropped, the model closes, or the result is called."""

        def once() -> None:
            self._releases.discard(finalizer)
            if not gate.forked:
                release()

        gate, finalizer = self.gate, weakref.finalize(holder, once)
        finalizer.atexit = False
        self._releases.add(finalizer)
        return finalizer

    @contextmanager
    def admitted(self, run: Run) -> Iterator[Run]:
        """Count something as a run in flight, so that closing waits for it."""
        try:
            self.gate.enter(run)
            yield run
        except DeviceLostError as error:
            self.report_loss(error, run)
            raise
        finally:
            self.gate.leave(run)

    def report(self) -> MemoryReport:
        layouts = [plan.layout for plan in list(self._plans)]
        largest = max(layouts, key=lambda layout: layout.nbytes, default=None)
        return MemoryReport(
            planned=largest.nbytes if largest else 0,
            live=largest.live_bytes if largest else 0,
            constants=self.constants.nbytes,
            allocated=self.manager.held,
            peak=self.manager.peak,
            working_memories=sum(bool(workspace.nbytes) for workspace in self._workspaces()),
            plans=len(layouts),
        )

    def report_loss(self, error: DeviceLostError, finder: Run) -> None:
        if not self.gate.lost:
            finder.claim()  # It keeps its own error, which has the backend's traceback.
            blamed = [b for b in self.backends if b.id == lost_backend(error)]
            self._on_loss(blamed or self.backends, str(error) if blamed else None)
            self.lose(str(error))

    def lose(self, reason: str) -> None:
        """Fail the runs in flight, and all later ones."""
        self.gate.lost = self.gate.lost or reason.rstrip(".")
        for run in list(self.gate.runs):
            self.dispatcher.fail(run, DeviceLostError(f"{self.gate.lost}. Load the model again."))
        self.gate.notify()

    def when_idle(self, release: Callable[[], None], timeout: float | None) -> None:
        """Refuse new runs, and call `release` once those in flight have ended.

        After `timeout` they are failed. While a failed run's thread is still in a backend, nothing
        can be freed: another thread then does that, if it ever returns.
        """
        require_seconds("timeout", timeout)
        if self.gate.forked or self._abandoned:
            return
        self.gate.require_outside(_any)
        self.gate.closed = True
        self.gate.wait(lambda run: not run.failed, timeout)
        late = any(not run.failed for run in list(self.gate.runs))
        if self.gate.wait(_any, 0 if late else _LAST_PATIENCE):
            self._release(release)
            return
        self._abandoned = True
        for run in list(self.gate.runs):
            self.dispatcher.fail(run, RunTimeoutError("the model was closed before the run ended"))
        self._on_loss(self.backends, None)
        name = "backend-core close"
        threading.Thread(target=self._release, args=[release], name=name, daemon=True).start()
        if late:
            raise RunTimeoutError(f"runs were still in flight after {timeout:g} s, and were failed")

    def close(self) -> None:
        with ExitStack() as steps:
            steps.callback(self.constants.close)
            for release in list(self._releases):
                steps.callback(release)
            for pool in list(self.pools):
                steps.callback(self.close_pool, pool)
            for plan in list(self._plans):
                steps.callback(self.unload, plan)

    def _release(self, release: Callable[[], None]) -> None:
        self.gate.wait(_any, None)
        try:
            with self._closing:
                release()
        except Exception as error:
            if self.gate.lost:  # Nothing can be expected to work there, and the user has been told.
                log.debug("Closing a model on a lost device failed: %s", error)
            elif isinstance(error, Error):
                raise
            else:
                raise BackendError(f"closing failed: {type(error).__name__}: {error}") from error
        finally:
            self.released.set()

    def _hung(self, reason: str) -> None:
        self._on_loss(self.backends, None)
        self.lose(reason)

    def _workspaces(self) -> list[Workspace]:
        return [workspace for pool in list(self.pools) for workspace in list(pool.all)]

    def _notify(self, hook: str) -> None:
        for backend in self.backends:
            backend.call(hook)


def _any(run: Run) -> bool:
    return True
