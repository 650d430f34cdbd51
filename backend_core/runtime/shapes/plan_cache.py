"""The bounded cache of a model's plans, and the check of their guards."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...frontend.imported import ImportedGraph
from ...frontend.shape_arithmetic import is_small
from ...frontend.specialization import Stage
from ...graph.constant import Array
from ...graph.instantiation import Instantiation, symbolic_sizes
from ...graph.tensor import Shape, Tensor
from ...sizes.guards import Guard
from ...sizes.values import SizeValues
from ..plan.plan import Plan
from .symbols import InputSymbols


@dataclass(frozen=True)
class StageInputs:
    """The part of a model's graph that a run has yet to execute, and that part's input values."""

    graph: ImportedGraph
    values: Mapping[str, Array]
    inherited: SizeValues
    """The values that the previous stage's symbolic sizes had in this run."""

    @property
    def shapes(self) -> list[Shape]:
        return [self.values[name].shape for name in self.graph.inputs]


class Specialization:
    """A graph specialized for some inputs: checks whether others fit, and holds its plans.

    It covers one stage, which is as much of the graph as can be planned before data decides a
    shape, a branch or a loop. It has one plan, unless a backend without `dynamic_shapes` has layers
    of symbolic size. Then it has a plan for each set of values of those sizes.
    """

    def __init__(self, given: StageInputs, symbols: InputSymbols, stage: Stage, plan: Plan):
        self.graph, self.symbols, self.stage = given.graph, symbols, stage
        self.computed = stage.computed
        self.data = frozenset(name for name, x in plan.outputs.items() if _is_data(x))
        """Names of the outputs that can stay on the device: not counts, conditions or shapes."""
        self.plans: dict[Hashable, CachedPlan] = {}
        self.is_static = not symbols.scope.variables
        self._static_values = {name: _bytes(given.values[name]) for name in stage.static_inputs}
        layers = [x for part in plan.partitioned.partitions if part.plain for x in part.subgraph]
        self._plain_sizes = list({id(size): size for size in symbolic_sizes(layers)}.values())

    def check(self, given: StageInputs, shapes: Sequence[Shape]) -> SizeValues | str:
        """Return the symbolic sizes' values if these inputs can use this object, or else a string.

        Their shapes must fit, the guards must hold, and inputs whose values were built into the
        plan must be unchanged. The string names the node behind the failed condition, or is "".
        """
        if (sizes := self.symbols.sizes_of(given.values, shapes, given.inherited)) is None:
            return ""
        for name, expected in self._static_values.items():
            if _bytes(given.values[name]) != expected:
                return self.stage.static_inputs[name]
        return sizes if (broken := sizes.broken_guard()) is None else broken

    def plan_key(self, sizes: SizeValues) -> Hashable:
        return sizes.shape(self._plain_sizes)

    def guards(self) -> list[Guard]:
        pairs = self.stage.static_inputs.items()
        values = [Guard(f"{name} keeps its value", node) for name, node in pairs]
        return [*self.symbols.describe(), *values]


@dataclass(eq=False)
class CachedPlan:
    """An entry of the PlanCache: a plan, which is not evicted while it has `users` or is pinned."""

    specialization: Specialization
    key: Hashable
    plan: Plan
    plain: Instantiation
    """Maps symbolic sizes to the integers that backends without `dynamic_shapes` were given."""
    users: int = 1
    pinned: bool = False
    last_inputs: tuple[Hashable, SizeValues, dict[str, Array]] | None = None
    """A cache of the inputs that the host computed from sizes for this plan's last run.

    It is (the symbols' values, the SizeValues for those, the computed inputs by name).
    """


class PlanCache:
    """A least-recently-used cache of plans. It never evicts one that is pinned or running."""

    def __init__(self, capacity: int, unload: Callable[[Plan], None]):
        self._capacity, self._unload = capacity, unload
        self._lock = threading.RLock()  # The garbage collector may give a lease back.
        self._plans: OrderedDict[CachedPlan, None] = OrderedDict()
        self._specializations: dict[ImportedGraph, tuple[Specialization, ...]] = {}

    def specializations(self, graph: ImportedGraph) -> Sequence[Specialization]:
        """Return the cached lowerings of `graph` to layers, in the order that a run tries them.

        Those with no symbolic size come first, being fastest. Within each kind the newest is first.
        """
        return self._specializations.get(graph, ())

    def holding(self, plan: Plan) -> CachedPlan | None:
        with self._lock:
            return next((entry for entry in self._plans if entry.plan is plan), None)

    def acquire(self, specialization: Specialization, key: Hashable) -> CachedPlan | None:
        """Return the specialization's cached plan for the sizes `key`, or None if there is none.

        The plan cannot be evicted until it is passed to `release`.
        """
        with self._lock:
            if entry := specialization.plans.get(key):
                self._plans.move_to_end(entry)
                entry.users += 1
            return entry

    def latest(self, specialization: Specialization) -> CachedPlan | None:
        with self._lock:
            own = (x for x in reversed(self._plans) if x.specialization is specialization)
            return next(own, None)

    def add(self, entry: CachedPlan) -> None:
        specialization = entry.specialization
        with self._lock:
            others = self.specializations(specialization.graph)
            if specialization not in others:
                ordered = sorted([specialization, *others], key=lambda x: not x.is_static)
                self._specializations[specialization.graph] = tuple(ordered)
            specialization.plans[entry.key] = entry
            self._plans[entry] = None
            evicted = self._evict()
        for old in evicted:
            self._unload(old.plan)

    def release(self, entry: CachedPlan) -> None:
        with self._lock:
            entry.users -= 1

    def clear(self) -> None:
        with self._lock:
            for entry in list(self._plans):
                self._forget(entry)

    def _evict(self) -> list[CachedPlan]:
        loose = [entry for entry in self._plans if not entry.pinned]
        idle = [entry for entry in loose if not entry.users]
        evicted = idle[: max(len(loose) - self._capacity, 0)]
        for entry in evicted:
            self._forget(entry)
        return evicted

    def _forget(self, entry: CachedPlan) -> None:
        specialization, graph = entry.specialization, entry.specialization.graph
        del self._plans[entry], specialization.plans[entry.key]
        if not specialization.plans:
            rest = tuple(x for x in self._specializations.pop(graph) if x is not specialization)
            self._specializations.update({graph: rest} if rest else {})


def _is_data(x: Tensor) -> bool:
    return x.info.is_float or bool(x.quantization) or not is_small(x)


def _bytes(value: Array) -> bytes:
    return np.asarray(value).tobytes()
