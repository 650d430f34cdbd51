"""`Session`, which owns one model's backends, memory, plans and threads."""

from __future__ import annotations

import functools
import logging
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from ..errors import BackendError, DeviceLostError, Error, RunTimeoutError
from ..graph.builder.network import Network
from ..graph.constant import Array
from ..memory.manager import MemoryManager
from ..optimizer.optimize import optimize_network
from ..optimizer.partition.partitioner import PartitionedGraph
from ..optimizer.settings import OptimizerSettings
from ..registry.backend import BackendSet
from ..registry.plugin import lost_backend
from ..sizes.values import NO_SIZES, SizeValues
from .execution.context import RunContext
from .execution.executable import Executable
from .execution.external import ExternalBuffers
from .execution.pool import WorkspacePool
from .execution.resident import ResidentPool
from .execution.timer import RunTimer, Trial, sample_input
from .execution.workspace import Workspace
from .plan.constants import ConstantStore
from .plan.plan import Plan, constant_bytes
from .plan.workloads import create_workloads
from .scheduling.admission import Admission, Closable, Ticket
from .scheduling.executor import Executor
from .settings import RuntimeSettings, require_seconds

log = logging.getLogger("backend_core")

_LAST_PATIENCE = 1.0
"""The seconds that closing gives to the threads of runs that have timed out or been failed."""


@dataclass(frozen=True)
class MemoryReport:
    """Figures on a model's memory use, summed over its devices, from `model.memory_report`.

    All are in bytes, except `working_memories` and `plans`, which are counts.
    """

    planned: int
    """The size of one working memory for the largest plan, with its spare room for larger sizes."""
    live: int
    """The peak bytes of the largest plan's buffers alive at once: a floor for `planned`."""
    constants: int
    allocated: int
    """The bytes that the model holds now: constants, working memories, state and DeviceTensors."""
    peak: int
    """The highest that `allocated` has been."""
    working_memories: int
    plans: int


class Session:
    """Owns one model's backends, memory and threads, and compiles and runs its plans.

    Its plans share the constants and the working memories. `peers` is the runtime's set of open
    sessions, which this one is in until it closes. They are told when a shared device is lost.
    """

    def __init__(self, backends: BackendSet, settings: RuntimeSettings, peers: dict[Session, None]):
        self.backends, self.settings, self._peers = backends, settings, peers
        self.manager = manager = MemoryManager(settings.allocators_of(backends))
        self.constants = ConstantStore(manager)
        self.residents = ResidentPool(manager)
        self.admission = Admission()
        self.executor = Executor(self.admission, settings, backends)
        cap = settings.max_working_memories
        self.pool = WorkspacePool(
            self.admission, cap, functools.partial(Workspace, manager, self.residents)
        )
        self.pools = {self.pool}
        self.released = threading.Event()
        self.plans: dict[Plan, None] = {}
        self._releases: set[Callable[[], object]] = set()
        self._closing = threading.RLock()
        self._abandoned = False
        peers[self] = None

    def optimize(
        self, network: Network, settings: OptimizerSettings, sizes: SizeValues = NO_SIZES
    ) -> PartitionedGraph:
        return optimize_network(network, self.backends, settings, RunTimer(self._trial), sizes)

    def compile(
        self,
        partitioned: PartitionedGraph,
        earlier: Plan | None = None,
        appends: Mapping[str, str] | None = None,
    ) -> Plan:
        """Compile a partitioned graph to a Plan. A layer that fails is moved to another backend.

        `earlier` is a plan of the same graph for other sizes, whose workloads are reused where
        possible. With it, no layer is moved, and a backend's failure is raised. `appends` maps the
        name of each output that only adds rows to an input, as a KV cache does, to that input's
        name.
        """
        limits = partitioned.settings.limits
        self._notify("before_load")
        limits.check("memory_bytes", constant_bytes(partitioned), "the model's constants")
        workloads, failures = create_workloads(
            partitioned, self.constants, earlier.workloads if earlier else {}
        )
        if failures and earlier:
            raise failures[0].error
        while failures:
            partitioned = partitioned.without(failures)
            workloads, failures = create_workloads(partitioned, self.constants, workloads)
        strategy = self.settings.strategy
        plan = Plan(partitioned, workloads, strategy, self.constants.nbytes, appends or {})
        self.plans[plan] = None
        with ExitStack() as on_error:
            on_error.callback(self.unload, plan)
            self._notify("after_workloads_created")
            self._notify("after_load")
            on_error.pop_all()
        return plan

    def unload(self, plan: Plan) -> None:
        """Remove a plan from the session and its working memories. No run may be using the plan.

        This takes no lock, since the garbage collector may call it.
        """
        if self.admission.forked or self.plans.pop(plan, True):
            return
        try:
            self._notify("before_unload")
        finally:
            for workspace in self._workspaces():
                workspace.forget(plan)
        self._notify("after_unload")

    def execute(
        self,
        plan: Plan,
        inputs: Mapping[str, Array],
        run: RunContext,
        sizes: SizeValues = NO_SIZES,
        resident: Collection[str] = (),
    ) -> dict[str, Array]:
        """Run one plan. The outputs named in `resident` stay on their device."""
        pool = run.pool or self.pool
        run.plans[plan.summary] = sizes
        if run.on_stage:
            run.on_stage(plan, sizes, inputs)
        workspace = pool.take(run)
        try:
            run.check()
            loan = workspace.loans.choose(plan, inputs, sizes) if plan.borrows else None
            if self.settings.hang_timeout is not None:
                workspace.bind(plan, sizes, loan)  # That may compile, which is slow but no hang.
                run.since = time.monotonic()
            outputs = workspace.run(plan, inputs, sizes, run.observer, resident, loan)
            if loan and loan.steady:
                run.plans[loan.summary] = run.plans.pop(plan.summary)
        finally:
            run.since = None
            pool.give(workspace)
        for backend in plan.listeners:
            backend.call("after_run")
        return outputs

    def warm(self, plan: Plan, run: RunContext, sizes: SizeValues = NO_SIZES) -> Executable:
        """Allocate a working memory for a plan and bind it, so that a first run need not."""
        pool = run.pool or self.pool
        workspace = pool.take(run)
        try:
            return workspace.bind(plan, sizes)
        finally:
            pool.give(workspace)

    def own_pool(
        self, external: ExternalBuffers | None = None, profiling: bool = False
    ) -> WorkspacePool:
        """Create a private pool of one workspace, which `max_working_memories` does not count."""
        pool = WorkspacePool(
            self.admission,
            1,
            functools.partial(Workspace, self.manager, self.residents, external, profiling),
        )
        self.pools.add(pool)
        return pool

    def retire_pool(self, pool: WorkspacePool) -> None:
        """Wait for the runs that use a workspace pool to end, and then free it."""

        def using(run: Ticket) -> bool:
            return _computes_in(pool, run) and not run.failed

        if not self.admission.forked:
            self.admission.require_outside(using)
            pool.closed = True
            self.admission.wait(using, None)
            self.close_pool(pool)

    def close_pool(self, pool: WorkspacePool) -> None:
        """Close a workspace pool with no wait or lock. It is freed only if no run is using it."""
        pool.closed = True
        if not self.admission.forked and not any(
            _computes_in(pool, run) for run in list(self.admission.runs)
        ):
            self.pools.discard(pool)
            pool.close()

    def release_with(self, holder: object, release: Callable[[], object]) -> Callable[[], object]:
        """Return a function that calls `release` at most once.

        It is also called when `holder` is garbage-collected or the model closes.
        """

        def once() -> None:
            self._releases.discard(finalizer)
            if not admission.forked:
                release()

        admission, finalizer = self.admission, weakref.finalize(holder, once)
        finalizer.atexit = False
        self._releases.add(finalizer)
        return finalizer

    @contextmanager
    def admitted(
        self, pool: WorkspacePool | None = None, owner: Closable | None = None
    ) -> Iterator[RunContext]:
        """Count the block as a run in flight, so that closing waits for it."""
        run = RunContext(self.admission, owner, pool)
        try:
            self.admission.enter(run)
            yield run
        except DeviceLostError as error:
            self.report_loss(error, run)
            raise
        finally:
            self.admission.leave(run)

    def report(self) -> MemoryReport:
        plans, workspaces = list(self.plans), self._workspaces()
        layouts = [plan.assignment for plan in plans if plan.assignment]
        layouts += [x for workspace in workspaces for x in list(workspace.assignments.values())]
        largest = max(layouts, key=lambda layout: layout.nbytes, default=None)
        return MemoryReport(
            planned=largest.nbytes if largest else 0,
            live=largest.live_bytes if largest else 0,
            constants=self.constants.nbytes,
            allocated=self.manager.held,
            peak=self.manager.peak,
            working_memories=sum(bool(workspace.nbytes) for workspace in workspaces),
            plans=len(plans),
        )

    def report_loss(self, error: DeviceLostError, finder: Ticket) -> None:
        """Handle a lost device: fail the runs of this session and of all others on that device.

        `finder` is the run that met `error`, and keeps its own error.
        """
        if self.admission.lost:
            return
        finder.claim()  # It keeps its own error, which has the backend's traceback.
        blamed = [backend for backend in self.backends if backend.id == lost_backend(error)]
        for backend in blamed or self.backends:
            self.backends.retire(backend)
        for peer in list(self._peers):
            if any(own.shares_device(lost) for own in peer.backends for lost in blamed):
                peer.admission.lose(str(error))
        self.admission.lose(str(error))

    def close(self, timeout: float | None = None) -> None:
        """Refuse new runs, wait for those in flight, and free everything.

        After `timeout` seconds, the remaining runs are failed and RunTimeoutError is raised. If one
        is stuck inside a backend, a background thread frees the memory when it returns.
        """
        require_seconds("timeout", timeout)
        if self.admission.forked or self._abandoned:
            return
        self.admission.require_outside(_any)
        self.admission.closed = True
        self.admission.wait(lambda run: not run.failed, timeout)
        late = any(not run.failed for run in list(self.admission.runs))
        if self.admission.wait(_any, 0 if late else _LAST_PATIENCE):
            self._release()
            return
        self._abandoned = True
        for run in list(self.admission.runs):
            run.fail(RunTimeoutError("the model was closed before the run ended"))
        for backend in self.backends:
            self.backends.retire(backend)
        name = "backend-core close"
        threading.Thread(target=self._release, name=name, daemon=True).start()
        if late:
            raise RunTimeoutError(f"runs were still in flight after {timeout:g} s, and were failed")

    @contextmanager
    def _trial(self, partitioned: PartitionedGraph) -> Iterator[Trial]:
        plan = self.compile(partitioned)
        inputs = {name: sample_input(tensor) for name, tensor in plan.inputs.items()}
        try:
            yield lambda observer: self.execute(
                plan, inputs, RunContext(self.admission, observer=observer)
            )
        finally:
            self.unload(plan)

    def _free(self) -> None:
        with ExitStack() as steps:
            steps.callback(self._peers.pop, self, None)
            steps.callback(self.backends.close)
            steps.callback(self.constants.close)
            steps.callback(self.residents.close, bool(self.admission.lost))
            for release in list(self._releases):
                steps.callback(release)
            for pool in list(self.pools):
                steps.callback(self.close_pool, pool)
            for plan in list(self.plans):
                steps.callback(self.unload, plan)

    def _release(self) -> None:
        self.admission.wait(_any, None)
        try:
            with self._closing:
                self._free()
        except Exception as error:
            if (
                self.admission.lost
            ):  # Nothing can be expected to work there, and the user has been told.
                log.debug("Closing a model on a lost device failed: %s", error)
            elif isinstance(error, Error):
                raise
            else:
                raise BackendError(f"closing failed: {type(error).__name__}: {error}") from error
        finally:
            self.released.set()

    def _workspaces(self) -> list[Workspace]:
        return [workspace for pool in list(self.pools) for workspace in list(pool.all)]

    def _notify(self, hook: str) -> None:
        for backend in self.backends:
            backend.call(hook)


def _computes_in(pool: WorkspacePool, run: Ticket) -> bool:
    return isinstance(run, RunContext) and run.pool is pool


def _any(run: Ticket) -> bool:
    return True
