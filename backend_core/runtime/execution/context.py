"""The per-run context that is passed through the runtime."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ...graph.constant import Array
from ...sizes.values import SizeValues
from ..plan.plan import Plan, PlanSummary
from ..scheduling.admission import Admission, Closable, Ticket
from .pool import WorkspacePool
from .steps import Observer


class RunContext(Ticket):
    """The state of one run, which the runtime's functions pass to each other.

    As a Ticket, it tracks whether the run has completed or failed. It also holds the pool to take a
    working memory from (None for the shared one), an optional profiler or debugger callback, and
    the plans that the run has used so far.
    """

    __slots__ = ("observer", "on_stage", "plans", "pool")

    def __init__(
        self,
        admission: Admission,
        owner: Closable | None = None,
        pool: WorkspacePool | None = None,
        observer: Observer | None = None,
    ):
        super().__init__(admission, owner)
        self.pool, self.observer = pool, observer
        self.on_stage: Callable[[Plan, SizeValues, Mapping[str, Array]], object] | None = None
        """Called before each plan runs, with the plan, its sizes, and its inputs and variables."""
        self.plans: dict[PlanSummary, SizeValues] = {}
        """The plans that the run has used, with the sizes that each last ran at."""
