"""`Caller`, through which every run of a model passes on its way to the session."""

from __future__ import annotations

import functools
import threading
from collections.abc import Mapping

from ..errors import DeviceLostError, OptionError
from ..graph.constant import Array
from ..sizes.values import SizeValues
from .execution.context import RunContext
from .execution.pool import WorkspacePool
from .execution.steps import Observer
from .plan.plan import PlanSummary, next_name
from .scheduling.executor import RunFuture
from .session import Session
from .settings import require_seconds
from .state import Compute, State, Variables


class Caller:
    """Starts each run of one model or network, and owns its default State.

    It registers the run as in flight with the session, adds the state's variables to the inputs,
    and moves the run to a background thread if it is submitted or may time out.
    """

    def __init__(self, session: Session, initial: Variables):
        self.session, self._initial = session, initial
        self.state = self.new_state()
        """The state that runs use by default."""
        self.next_names = frozenset(map(next_name, initial))
        """The names of the hidden outputs that hold the variables' next values."""
        self.closed = False
        self._thread = threading.local()

    @property
    def last_plans(self) -> Mapping[PlanSummary, SizeValues]:
        """The plans that this thread's last run used, each with the values of its sizes."""
        return dict(getattr(self._thread, "plans", {}))

    @last_plans.setter
    def last_plans(self, plans: Mapping[PlanSummary, SizeValues]) -> None:
        self._thread.plans = plans

    def variables(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        """Return the default state's variables by name, to plan a run on `inputs` with.

        A `carry=` tensor that has no value yet is zeros, with sizes taken from `inputs`.
        """
        return self.state._given(inputs)

    def new_state(self) -> State:
        return State(self._initial)

    def context(
        self, pool: WorkspacePool | None = None, observer: Observer | None = None
    ) -> RunContext:
        return RunContext(self.session.admission, self, pool, observer)

    def call(
        self,
        compute: Compute,
        values: Mapping[str, Array],
        state: State | None,
        run: RunContext,
        timeout: float | None = None,
    ) -> dict[str, Array]:
        session, state = self.session, self.state if state is None else self.checked_state(state)
        self._thread.plans = run.plans
        if timeout is not None or session.settings.hang_timeout is not None:
            require_seconds("timeout", timeout)
            work = functools.partial(self._perform, compute, values, state, run)
            return session.executor.call(run, work, timeout)
        try:
            session.admission.enter(run)
            return self._perform(compute, values, state, run)
        finally:
            session.admission.leave(run)

    def submit(
        self,
        compute: Compute,
        values: Mapping[str, Array],
        state: State | None,
        timeout: float | None,
        block: bool,
    ) -> RunFuture:
        run, state = self.context(), self.checked_state(state)
        work = functools.partial(self._perform, compute, values, state, run)
        series = state if self._initial else None
        return self.session.executor.submit(run, work, timeout, series, block)

    def checked_state(self, state: State | None) -> State:
        """Return `state`, or the default for None. Raises OptionError if it does not fit."""
        if state is None:
            return self.state
        if not isinstance(state, State) or not state._fits(self.state):
            raise OptionError("state must come from this model's new_state()")
        return state

    def _perform(
        self, compute: Compute, values: Mapping[str, Array], state: State, run: RunContext
    ) -> dict[str, Array]:
        try:
            outputs = (
                state._advance(compute, values, run) if self._initial else compute(values, run)
            )
        except DeviceLostError as error:
            self.session.report_loss(error, run)
            raise
        run.check()
        return outputs
