"""A network that is ready to run."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any, Self

from ..errors import Error
from ..graph.constant import Array
from ..graph.tensor import TensorSpec
from ..optimizer.optimize import OptimizedNetwork
from .constants import ConstantStore
from .inputs import checked_inputs
from .plan import Plan
from .state import State
from .working_memory import Pool


class Resources:
    """What the loaded networks of one selection of backends share."""

    def __init__(self) -> None:
        self.constants = ConstantStore()
        self.pool = Pool()
        self.networks: set[LoadedNetwork] = set()

    def close(self) -> None:
        for network in list(self.networks):
            network.close()
        self.pool.close()
        self.constants.close()


class LoadedNetwork:
    """One static plan, from `Runtime.load`. `run` may be called from many threads at once."""

    def __init__(self, optimized: OptimizedNetwork, resources: Resources):
        self._resources = resources
        self._backends = list(optimized.backends)
        self._notify("before_load")
        self._plan: Plan | None = Plan(optimized, resources.constants)
        self._notify("after_workloads_created")
        self.placement = optimized.placement
        self.inputs = {name: TensorSpec.of(t.info) for name, t in optimized.inputs.items()}
        self.outputs = {name: TensorSpec.of(t.info) for name, t in optimized.outputs.items()}
        self._initial = {name: entry.initial for name, entry in optimized._variables.items()}
        self.state = self.new_state()
        """The state that `run` uses by default."""
        self._listeners = [b for b in self._plan.backends if b.plugin.implements("after_run")]
        self._idle = threading.Condition()
        self._running = 0
        memory = resources.pool.acquire()
        try:
            memory.bind(self._plan)
        finally:
            resources.pool.release(memory)
        resources.networks.add(self)
        self._notify("after_load")

    def run(self, inputs: Mapping[str, Any], *, state: State | None = None) -> dict[str, Array]:
        """Return new arrays, by output name."""
        return (state or self.state)._advance(self._run, checked_inputs(self.inputs, inputs))

    def new_state(self) -> State:
        """Fresh variables, for a further stream of inputs."""
        return State(self._initial)

    def close(self) -> None:
        """Wait for the runs in flight, and unload."""
        with self._idle:
            plan, self._plan = self._plan, None
            self._idle.wait_for(lambda: not self._running)
        if plan is not None:
            self._notify("before_unload")
            self._resources.pool.forget(plan)
            self._resources.networks.discard(self)
            plan.workloads.clear()
            self._notify("after_unload")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with self._idle:
            if (plan := self._plan) is None:
                raise Error("the model is closed")
            self._running += 1
        memory = self._resources.pool.acquire()
        try:
            outputs = memory.run(plan, inputs)
            for backend in self._listeners:
                backend.call("after_run")
            return outputs
        finally:
            self._resources.pool.release(memory)
            with self._idle:
                self._running -= 1
                self._idle.notify_all()

    def _notify(self, hook: str) -> None:
        for backend in self._backends:
            backend.call(hook)
