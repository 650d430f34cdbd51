"""`LoadedNetwork`: an optimized network that `Runtime.load` has compiled, ready to run."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Mapping

from ..errors import RunTimeoutError
from ..graph.constant import Array
from ..graph.tensor import TensorSpec
from ..optimizer.partition.partitioner import PartitionedGraph
from ..sizes.values import NO_SIZES
from .execution.context import RunContext
from .plan.plan import Plan, PlanLease
from .runner import Runner
from .scheduling.admission import Ticket
from .session import Session
from .settings import require_seconds


class LoadedNetwork(Runner):
    """A network compiled to one static plan by `Runtime.load`. Close or drop it to unload it."""

    def __init__(self, partitioned: PartitionedGraph, session: Session):
        signature = partitioned.signature
        super().__init__(session, {n: entry.initial for n, entry in signature.variables.items()})
        with session.admitted() as run:
            self._plan = session.compile(partitioned)
            self._unload = weakref.finalize(self, session.unload, self._plan)
            self._unload.atexit = False
            session.warm(self._plan, run)
        self.placement = self._plan.summary.placement
        self.copies = tuple(self._plan.summary.copies)
        """What each run copies: its inputs and outputs, and tensors between backends."""
        self.inputs = {name: TensorSpec.of(t.info) for name, t in signature.inputs.items()}
        self.outputs = {name: TensorSpec.of(t.info) for name, t in signature.outputs.items()}

    def close(self, timeout: float | None = None) -> None:
        def mine(run: Ticket) -> bool:
            return run.owner is self._caller

        require_seconds("timeout", timeout)
        admission = self._session.admission
        if admission.forked:
            return
        admission.require_outside(mine)
        self._caller.closed = True
        if not admission.wait(lambda run: mine(run) and not run.failed, timeout):
            for run in filter(mine, list(admission.runs)):
                run.fail(RunTimeoutError("the network was closed"))
            raise RunTimeoutError(f"runs were still in flight after {timeout:g} s, and were failed")
        if admission.wait(
            mine, 0
        ):  # Or else a failed run still holds this, and unloads it by ending.
            self._unload()
            vars(self).pop("_plan", None)  # Its constants go with it.

    def _compute(
        self, values: Mapping[str, Array], run: RunContext, resident: Collection[str] = ()
    ) -> dict[str, Array]:
        return self._session.execute(self._plan, values, run, NO_SIZES, self._caller.next_names)

    def _only_plan(self) -> Plan:
        return self._plan

    def _lease(self, values: Mapping[str, Array]) -> PlanLease:
        return PlanLease(self._plan)
