"""A network that is ready to run."""

from __future__ import annotations

import weakref
from collections.abc import Mapping

from ..errors import RunTimeoutError
from ..graph.constant import Array
from ..graph.tensor import TensorSpec
from ..optimizer.optimize import OptimizedNetwork
from .plan.plan import Plan
from .runner import Runner
from .scheduling.admission import Run
from .session import Resources
from .settings import require_seconds
from .shapes.plan_cache import Lease


class LoadedNetwork(Runner):
    """One static plan, from `Runtime.load`. It is unloaded when it is closed or dropped."""

    def __init__(self, optimized: OptimizedNetwork, resources: Resources):
        super().__init__(resources, {n: entry.initial for n, entry in optimized._variables.items()})
        with resources.admitted(Run(None)) as run:
            self._plan = resources.load(optimized)
            self._unload = weakref.finalize(self, resources.unload, self._plan)
            self._unload.atexit = False
            resources.warm(self._plan, run)
        self.placement = optimized.placement
        self.copies = tuple(self._plan.summary.copies)
        """What each run copies: its inputs and outputs, and tensors between backends."""
        self.inputs = {name: TensorSpec.of(t.info) for name, t in optimized.inputs.items()}
        self.outputs = {name: TensorSpec.of(t.info) for name, t in optimized.outputs.items()}

    def close(self, timeout: float | None = None) -> None:
        def mine(run: Run) -> bool:
            return run.owner is self

        require_seconds("timeout", timeout)
        gate = self._resources.gate
        if gate.forked:
            return
        gate.require_outside(mine)
        self._closed = True
        if not gate.wait(lambda run: mine(run) and not run.failed, timeout):
            for run in filter(mine, list(gate.runs)):
                self._resources.dispatcher.fail(run, RunTimeoutError("the network was closed"))
            raise RunTimeoutError(f"runs were still in flight after {timeout:g} s, and were failed")
        if gate.wait(mine, 0):  # Or else a failed run still holds this, and unloads it by ending.
            self._unload()

    def _compute(self, values: Mapping[str, Array], run: Run) -> dict[str, Array]:
        return self._resources.execute(self._plan, values, run)

    def _only_plan(self) -> Plan:
        return self._plan

    def _lease(self, values: Mapping[str, Array]) -> Lease:
        return Lease(self._plan)
