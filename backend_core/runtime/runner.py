"""`Runner`, the base class that gives Model and LoadedNetwork their methods for running."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

from ..errors import OptionError
from ..graph.constant import Array
from ..graph.tensor import TensorSpec
from ..plugin.instruments import Instrument
from .caller import Caller
from .execution.context import RunContext
from .execution.debugging import Intermediate, debugger
from .execution.pool import WorkspacePool
from .execution.profile import Profile
from .execution.profiler import Profiler
from .hints import refusing_output_names
from .io.binding import Binding
from .io.inputs import checked_inputs
from .plan.plan import Plan, PlanLease
from .scheduling.executor import RunFuture
from .session import MemoryReport, Session
from .settings import require_count, require_seconds
from .state import State, Variables


class WorkingMemory:
    """Buffers and queues reserved for `run(..., memory=)`. Runs that share one execute in turn."""

    def __init__(self, session: Session, pool: WorkspacePool):
        self._session, self._pool = session, pool
        self._release = session.release_with(self, functools.partial(session.close_pool, pool))

    def close(self) -> None:
        """Wait for the runs that use this memory, and then free it."""
        self._session.retire_pool(self._pool)
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Runner(ABC):
    """The base class of Model and LoadedNetwork, with `run`, `submit`, `bind` and `profile`.

    Any thread may call any method.
    """

    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]

    def __init__(self, session: Session, initial: Variables):
        self._session, self._caller = session, Caller(session, initial)

    @property
    def state(self) -> State:
        """The state that runs use by default."""
        return self._caller.state

    @state.setter
    def state(self, state: State) -> None:
        self._caller.state = self._caller.checked_state(state)

    @refusing_output_names
    def run(
        self,
        inputs: Mapping[str, Any],
        *,
        state: State | None = None,
        memory: WorkingMemory | None = None,
        timeout: float | None = None,
        debug: Callable[[Intermediate], object] | None = None,
    ) -> dict[str, Array]:
        """Run on `inputs`, and return new arrays by output name, in the file's order.

        After `timeout` seconds it raises RunTimeoutError, and the state is as it was. `debug` is
        called with each tensor that a backend makes.
        """
        pool = None if memory is None else self._own(memory)
        run = RunContext(self._session.admission, self._caller, pool, debug and debugger(debug))
        return self._caller.call(self._compute, self._checked(inputs), state, run, timeout)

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
        return self._caller.submit(self._compute, values, state, timeout, block)

    def bind(
        self, inputs: Mapping[str, Any] | None = None, outputs: Mapping[str, Any] | None = None
    ) -> Binding:
        """Return a Binding, which runs repeatedly on these tensors, without copies if possible.

        Each is a numpy array, a DLPack producer on the host, a DeviceTensor, or a backend's native
        object, such as a pyopencl array. Those left out are allocated on their device.
        """
        given = ({} if inputs is None else inputs, {} if outputs is None else outputs)
        return Binding(
            self._caller, self._lease, self._compute, (self.inputs, self.outputs), *given
        )

    def profile(
        self, inputs: Mapping[str, Any], *, runs: int = 1, instruments: Sequence[Instrument] = ()
    ) -> Profile:
        """Time each layer over `runs` runs, after one to warm up.

        Each run starts from a new state, so the model's own is neither read nor changed.
        """
        require_count("runs", runs)
        values, profiler = self._checked(inputs), Profiler(instruments)
        pool = self._session.own_pool(profiling=True)
        with WorkingMemory(self._session, pool):
            for _ in range(runs + 1):
                run = self._caller.context(pool, profiler.observe)
                with profiler.timing_run():
                    self._caller.call(self._compute, values, self.new_state(), run)
        return Profile(tuple(profiler.runs[1:]))

    def working_memory(self) -> WorkingMemory:
        """Allocate private buffers for `run(memory=)`, not counted in `max_working_memories`."""
        memory = WorkingMemory(self._session, self._session.own_pool())
        with self._session.admitted(memory._pool, self._caller) as run:
            if plan := self._only_plan():
                self._session.warm(plan, run)
        return memory

    def release_memory(self) -> None:
        """Free the shared working memories that no run is using, and spare device memory for state.

        The next run acquires what it needs. Those of `working_memory()` and of bindings are kept.
        """
        with self._session.admitted(owner=self._caller):
            self._session.pool.trim()
            self._session.residents.trim()

    @property
    def memory_report(self) -> MemoryReport:
        return self._session.report()

    def new_state(self) -> State:
        """Return a new State with the initial values, for an independent stream of inputs."""
        return self._caller.new_state()

    @abstractmethod
    def close(self, timeout: float | None = None) -> None:
        """Wait for the runs in flight and those that are queued, and free this object's memory.

        A LoadedNetwork unloads only its plan, and leaves its backends and working memories open.
        After `timeout` seconds it fails those runs, and raises RunTimeoutError.
        """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abstractmethod
    def _compute(
        self, values: Mapping[str, Array], run: RunContext, resident: Collection[str] = ()
    ) -> dict[str, Array]:
        """Run on checked inputs and variables. The outputs in `resident` stay on their device."""

    @abstractmethod
    def _only_plan(self) -> Plan | None:
        """Return the plan if one serves all inputs, or else None."""

    @abstractmethod
    def _lease(self, values: Mapping[str, Array]) -> PlanLease:
        """Return a hold on the plan for inputs like `values`, which keeps that plan loaded.

        Its `plan` is None if no single plan can serve the run, as when data decides a shape.
        """

    def _checked(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        return checked_inputs(self.inputs, inputs)

    def _own(self, memory: WorkingMemory) -> WorkspacePool:
        if not isinstance(memory, WorkingMemory) or memory._session is not self._session:
            raise OptionError("memory must come from this model's working_memory()")
        return memory._pool
