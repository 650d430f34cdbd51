"""What one call carries through the runtime."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ...graph.constant import Array
from ..plan.plan import Plan, PlanSummary
from ..scheduling.admission import Admission, Closable, Ticket
from .executable import Observer
from .pool import WorkspacePool


class RunContext(Ticket):
    """One run, through all its stages: where it computes, who watches it, and what it used."""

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
        self.on_stage: Callable[[Plan, Mapping[str, Array]], object] | None = None
        """Is shown each plan that is about to run, with its inputs and variables."""
        self.plans: dict[PlanSummary, None] = {}
