"""Finds a cached plan that fits a run's inputs, and compiles a new one when none does."""

from __future__ import annotations

import logging
import threading
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from ...errors import BackendError, DeviceLostError
from ...frontend.imported import ImportedGraph
from ...frontend.specialization import PlainSizesNeeded, Stage, specialize
from ...graph.instantiation import Instantiation
from ...graph.layer import Layer
from ...graph.tensor import TensorInfo
from ...optimizer.passes.folding import Folding
from ...optimizer.settings import OptimizerSettings
from ...sizes.guards import caused_by
from ...sizes.values import SizeValues, planned_values
from ..plan.plan import Plan
from ..session import Session
from .appends import with_appends
from .plan_cache import CachedPlan, PlanCache, Specialization, StageInputs
from .symbols import InputSymbols, SizeHistory

log = logging.getLogger("backend_core")

_REPLANS_BEFORE_WARNING = 5
"""How often one node may cause a new plan before the user is told."""


class Specializer:
    """Finds a cached plan that fits a run's input shapes, or specializes and compiles a new one.

    There is one for each model. Compiling does not block runs of existing plans.
    """

    def __init__(self, session: Session, settings: OptimizerSettings, max_plans: int):
        self.session, self.settings = session, settings
        self.cache = PlanCache(max_plans, session.unload)
        self.history = SizeHistory(session.backends.programs.size_history)
        self._folding = Folding(session.backends, settings.limits)
        self._planning = threading.Lock()
        self._replans: Counter[str] | None = Counter()

    def specialize(self, graph: ImportedGraph, inputs: Mapping[str, TensorInfo]) -> Stage:
        """Lower the graph to layers for these input types and shapes, without compiling it.

        The result stops where data decides a shape, a branch or a loop, and its `rest` holds what
        is left.
        """
        folds = (self._folding.fold_keeping_quantized, self._folding.fold)
        return specialize(graph, inputs, {}, *folds, self.settings.limits)

    def acquire(self, given: StageInputs, *, static: bool = False) -> tuple[CachedPlan, SizeValues]:
        """Return (a plan that fits the inputs, its symbolic sizes' values), compiling if needed.

        Call `cache.release` on the plan afterwards. With `static`, the plan has no symbolic sizes.
        """
        if found := self._find(given, static, planning=False):
            return found
        with self._planning:
            return self._find(given, static, planning=True) or self._make(given, static)

    def _find(
        self, given: StageInputs, static: bool, planning: bool
    ) -> tuple[CachedPlan, SizeValues] | None:
        shapes, causes = given.shapes, []
        for specialization in self.cache.specializations(given.graph):
            if static and not specialization.is_static:
                break
            sizes = specialization.check(given, shapes)
            found = sizes if isinstance(sizes, str) else self._plan(specialization, sizes, planning)
            if not isinstance(found, str):
                return found, sizes  # type: ignore[return-value]
            causes.append(found)
        if planning and not static:
            self._count_replan(next(filter(None, causes), ""))
        return None

    def _plan(
        self, specialization: Specialization, sizes: SizeValues, planning: bool
    ) -> CachedPlan | str:
        """Return the specialization's plan for `sizes`. With `planning`, compile it if missing.

        If there is no plan, return a string: the name of the node that its backend no longer
        accepts at these sizes, or "" for any other cause.
        """
        key = specialization.plan_key(sizes)
        entry = self.cache.acquire(specialization, key)
        earlier = entry or self.cache.latest(specialization)
        if earlier is None or not (entry or planning):
            return ""
        partitioned = earlier.plan.partitioned
        support = partitioned.partitioner.placer.support
        if entry and not support.depend_on_sizes:
            return entry
        plain = Instantiation(sizes.of, earlier.plain)
        if refused := support.changed_answer(plain, sizes.symbols):
            if entry:
                self.cache.release(entry)
            return (refused.origins or [refused.name])[0]
        if entry:
            return entry
        if isinstance(resized := partitioned.resized(plain), Layer):
            return (resized.origins or [resized.name])[0]
        try:
            plan = self.session.compile(resized, earlier.plan, earlier.plan.appends)
        except DeviceLostError:
            raise
        except BackendError:  # Planning afresh meets it again, and places the layer elsewhere.
            return ""
        self.cache.add(entry := CachedPlan(specialization, key, plan, plain))
        return entry

    def _make(self, given: StageInputs, static: bool) -> tuple[CachedPlan, SizeValues]:
        """Make and cache a new plan, with symbols for the sizes that vary.

        If some code needs a plain integer, the symbols involved are fixed and planning restarts. An
        error in the model itself recurs with plain integers, and is raised then.
        """
        history, plain = None if static else self.history, dict(self.history.plain)
        while True:
            symbols = InputSymbols(given.graph, given.values, given.inherited, history, plain)
            try:
                stage, plan = self._compile(given, symbols)
                break
            except PlainSizesNeeded as error:
                log.debug("Node %r needs plain sizes", error.node, exc_info=error.__cause__)
                if plain.keys() >= error.sources:
                    raise error.__cause__ or error from None
                plain |= dict.fromkeys(error.sources, error.node)
        self.history.plain = plain
        specialization = Specialization(given, symbols, stage, plan)
        sizes = planned_values(symbols.scope)
        shown = plan.partitioned.partitioner.placer.plain
        self.cache.add(
            entry := CachedPlan(specialization, specialization.plan_key(sizes), plan, shown)
        )
        return entry, sizes

    def _compile(self, given: StageInputs, symbols: InputSymbols) -> tuple[Stage, Plan]:
        scope, folds = symbols.scope, (self._folding.fold_keeping_quantized, self._folding.fold)
        try:
            stage = specialize(
                symbols.graph,
                symbols.infos,
                given.values,
                *folds,
                self.settings.limits,
                symbols.as_sizes,
            )
            network, appends = with_appends(stage.network)
            stage = replace(stage, network=network)
            partitioned = self.session.optimize(network, self.settings, planned_values(scope))
            for layer in partitioned.graph if scope.variables else ():
                with caused_by(layer):  # Whether a tensor is empty decides what runs.
                    [bool(size) for x in layer.inputs + layer.outputs for size in x.shape]
            plan = self.session.compile(partitioned, appends=appends)
        except (PlainSizesNeeded, DeviceLostError):
            raise
        except Exception as error:
            if free := scope.free_symbols():
                raise PlainSizesNeeded(f"the optimizer ({error})", frozenset(free)) from error
            raise
        scope.freeze()
        return stage, plan

    def _count_replan(self, node: str) -> None:
        if not node or self._replans is None:
            return
        self._replans[node] += 1
        if self._replans[node] >= _REPLANS_BEFORE_WARNING:
            self._replans = None
            log.warning(
                "The model keeps being planned again, which is slow, because node %r holds each "
                "plan to particular sizes or values. `backend-core explain` shows the guards.",
                node,
            )
