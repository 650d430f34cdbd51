"""The ways to run, which a Model and a LoadedNetwork have in common."""

from __future__ import annotations

import functools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from ..errors import DeviceLostError, OptionError
from ..graph.constant import Array, Constant
from ..graph.tensor import TensorSpec
from ..plugin.instruments import Instrument
from .execution.debugging import Intermediate, debugger
from .execution.pool import Pool
from .execution.profile import Profile
from .execution.profiler import Profiler
from .io.binding import Binding
from .io.inputs import checked_inputs
from .plan.plan import Plan
from .scheduling.admission import Run
from .scheduling.executor import RunFuture
from .session import MemoryReport, Resources
from .settings import require_count, require_seconds
from .shapes.plan_cache import Lease
from .state import State


class WorkingMemory:
    """Buffers and queues of the caller's own, for `run(..., memory=)`. Its runs take turns."""

    def __init__(self, resources: Resources, pool: Pool):
        self._resources, self._pool = resources, pool
        self._release = resources.release_with(self, functools.partial(resources.close_pool, pool))

    def close(self) -> None:
        """Wait for its runs, and free it."""
        self._resources.retire_pool(self._pool)
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Runner(ABC):
    """Any thread may call any method."""

    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]

    def __init__(self, resources: Resources, initial: Mapping[str, Constant]):
        self._resources, self._initial = resources, initial
        self._thread = threading.local()
        self._closed = False
        self.state = self.new_state()
        """The state that runs use by default."""

    def run(
        self,
        inputs: Mapping[str, Any],
        *,
        state: State | None = None,
        memory: WorkingMemory | None = None,
        timeout: float | None = None,
        debug: Callable[[Intermediate], object] | None = None,
    ) -> dict[str, Array]:
        """Return new arrays, by output name, in the file's order.

        After `timeout` seconds it raises RunTimeoutError, and the state is as it was. `debug` is
        called with each tensor that a backend makes.
        """
        run = Run(self, None if memory is None else self._own(memory), debug and debugger(debug))
        return self._call(self._compute, self._checked(inputs), state, run, timeout)

    def submit(
        self,
        inputs: Mapping[str, Any],
        *,
        state: State | None = None,
        timeout: float | None = None,
        block: bool = True,
    ) -> RunFuture:
        """Queue a run on a copy of the inputs, and return a Future that can also be awaited.

        Runs on one state go in the order that they were submitted. When the queue is full it
        waits, or raises LimitError if `block` is false.
        """
        require_seconds("timeout", timeout)
        values = {name: array.copy() for name, array in self._checked(inputs).items()}
        run, state = Run(self), self._state(state)
        work = functools.partial(self._perform, self._compute, values, state, run)
        series = state if self._initial else None
        return self._resources.dispatcher.submit(run, work, timeout, series, block)

    def bind(
        self, inputs: Mapping[str, Any] | None = None, outputs: Mapping[str, Any] | None = None
    ) -> Binding:
        """Tie inputs and outputs to memory once, to run many times with no copy where that can be.

        Each is a numpy array, a DLPack producer on the host, a DeviceTensor, or an object of a
        backend's own, such as a pyopencl array. Those left out are allocated on their device.
        """
        return Binding(self, {} if inputs is None else inputs, {} if outputs is None else outputs)

    def profile(
        self, inputs: Mapping[str, Any], *, runs: int = 1, instruments: Sequence[Instrument] = ()
    ) -> Profile:
        """Measure each layer in that many runs, after one to warm up. The state is left alone."""
        require_count("runs", runs)
        values, profiler = self._checked(inputs), Profiler(instruments)
        pool = self._resources.own_pool(profiling=True)
        with WorkingMemory(self._resources, pool):
            for _ in range(runs + 1):
                run = Run(self, pool, profiler.observe)
                with profiler.timing_run():
                    self._call(self._compute, values, self.new_state(), run, None)
        return Profile(tuple(profiler.runs[1:]))

    def working_memory(self) -> WorkingMemory:
        """Acquire a working memory for the caller alone. It does not count towards the cap."""
        memory = WorkingMemory(self._resources, self._resources.own_pool())
        with self._resources.admitted(Run(self, memory._pool)) as run:
            if plan := self._only_plan():
                self._resources.warm(plan, run)
        return memory

    def release_memory(self) -> None:
        """Free the working memories that no run is using. The next run acquires one again."""
        with self._resources.admitted(Run(self)):
            self._resources.pool.trim()

    @property
    def memory_report(self) -> MemoryReport:
        return self._resources.report()

    def new_state(self) -> State:
        """Fresh variables, for a further stream of inputs."""
        return State(self._initial)

    @abstractmethod
    def close(self, timeout: float | None = None) -> None:
        """Wait for the runs in flight and those that are queued, and free everything.

        After `timeout` seconds it fails those runs, and raises RunTimeoutError.
        """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abstractmethod
    def _compute(self, values: Mapping[str, Array], run: Run) -> dict[str, Array]:
        """Run on checked inputs and variables."""

    @abstractmethod
    def _only_plan(self) -> Plan | None:
        """The plan, if it is the same for all inputs."""

    @abstractmethod
    def _lease(self, values: Mapping[str, Array]) -> Lease:
        """The plan for inputs like these, which stays loaded until the lease is given back."""

    def _checked(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        return checked_inputs(self.inputs, inputs)

    def _own(self, memory: WorkingMemory) -> Pool:
        if not isinstance(memory, WorkingMemory) or memory._resources is not self._resources:
            raise OptionError("memory must come from this model's working_memory()")
        return memory._pool

    def _state(self, state: State | None) -> State:
        if state is None:
            return self.state
        if not isinstance(state, State) or not state._fits(self.state):
            raise OptionError("state must come from this model's new_state()")
        return state

    def _call(
        self,
        compute: Callable[[Mapping[str, Array], Run], dict[str, Array]],
        values: Mapping[str, Array],
        state: State | None,
        run: Run,
        timeout: float | None,
    ) -> dict[str, Array]:
        resources, state = self._resources, self._state(state)
        self._thread.plans = run.plans
        if timeout is not None or resources.settings.hang_timeout is not None:
            require_seconds("timeout", timeout)
            work = functools.partial(self._perform, compute, values, state, run)
            return resources.dispatcher.call(run, work, timeout)
        try:
            resources.gate.enter(run)
            return self._perform(compute, values, state, run)
        finally:
            resources.gate.leave(run)

    def _perform(
        self,
        compute: Callable[[Mapping[str, Array], Run], dict[str, Array]],
        values: Mapping[str, Array],
        state: State,
        run: Run,
    ) -> dict[str, Array]:
        try:
            outputs = state._advance(compute, values, run)
        except DeviceLostError as error:
            self._resources.report_loss(error, run)
            raise
        run.check()
        return outputs
