"""A loaded model: one plan if its shapes are static, else a plan for each shape that it meets."""

from __future__ import annotations

import functools
import logging
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from ..cache.programs import CacheReport, FilePath
from ..errors import InputError, ModelError, OptionError
from ..frontend.imported import NetworkTemplate
from ..frontend.specialization import Stage
from ..graph.builder.network import Network
from ..graph.constant import Array, Constant
from ..graph.tensor import TensorSpec
from ..optimizer.partition.placement import PlacementRow
from ..registry.backend import Selection
from .io.inputs import checked_inputs, placeholders
from .plan.plan import Copy, Plan, Summary
from .plan.weights import FileWeights
from .runner import Runner
from .runtime import Runtime
from .scheduling.admission import Run
from .shapes.plan_cache import Entry, Lease
from .shapes.specializer import Planner
from .state import next_name

log = logging.getLogger("backend_core")

_NO_TEMPLATE = NetworkTemplate({}, {}, ())


class Model(Runner):
    """What `load` returns. Its memory is freed when it is closed, or else when it is dropped."""

    def __init__(
        self, source: NetworkTemplate | Network, planner: Planner, owner: Runtime | Selection
    ):
        """Closing the model closes `owner`."""
        self._planner, self._owner = planner, owner
        self._static: Plan | None = None
        self._placement: tuple[PlacementRow, ...] = ()
        self._overridden: dict[frozenset[str], NetworkTemplate] = {}
        self.backends = tuple(planner.backends.ids)
        """The ids of the backends that it may use, in order of preference."""
        with planner.resources.admitted(Run(None)) as run:
            if isinstance(source, Network):
                initial = {name: entry.initial for name, entry in source.variables.items()}
                self._template = _NO_TEMPLATE
                self.inputs = {name: TensorSpec.of(t.info) for name, t in source.inputs.items()}
                self.outputs = {name: TensorSpec.of(t.info) for name, t in source.outputs.items()}
                self._plan_at_load(Stage(source), static=True)
            else:
                initial = _initial_values(source)
                self._template = _stateless(source)
                self.inputs, self.outputs = dict(source.inputs), dict(source.outputs)
                self._trace_at_load(initial)
            if self._static:
                planner.resources.warm(self._static, run)
        super().__init__(planner.resources, initial)
        self._finalizer = weakref.finalize(self, owner.close)
        self._finalizer.atexit = False

    @property
    def placement(self) -> tuple[PlacementRow, ...]:
        """Where each layer ran in this thread's last run, or else in the plan made at load.

        For symbolic shapes, that plan is for a size of 1, and is empty if the model needs more.
        """
        return (
            tuple(row for plan in self._last_plans() for row in plan.placement) or self._placement
        )

    @property
    def copies(self) -> tuple[Copy, ...]:
        """What this thread's last run copied, or else what the static plan will."""
        return tuple(copy for plan in self._last_plans() for copy in plan.copies)

    @property
    def cache_report(self) -> CacheReport:
        """How many programs were compiled for this model, and how many were found."""
        return self._planner.backends._programs.report()

    def prepare(self, shapes: Mapping[str, Sequence[int] | Array], *, pin: bool = True) -> None:
        """Plan for these input shapes now, and keep that plan. `pin=False` lets it be dropped.

        Give an array for an input whose value decides a shape or a branch. Static inputs may be
        left out. Stages that depend on computed data are still planned by a run.
        """
        values, guessed = placeholders(self._specs(shapes), shapes)
        with self._resources.admitted(Run(self)) as run:
            if self._static and values.keys() == self.inputs.keys():
                self._resources.warm(self._static, run)
                return
            entry = self._acquire({**values, **self.state._values})
            try:
                if deciding := [name for name in entry.stage.deciding if name in guessed]:
                    raise OptionError(f"the values of {deciding} decide the plan; give arrays")
                self._resources.warm(entry.plan, run)
                entry.pinned = pin
                self._thread.plans = [entry.plan.summary]
            finally:
                self._planner.cache.release(entry)

    def save_programs(self, path: FilePath) -> None:
        """Write what has been compiled so far to one file, for `load(..., programs=path)`."""
        with self._resources.admitted(Run(self)):
            self._planner.backends.save_programs(path)

    def close(self, timeout: float | None = None) -> None:
        self._owner.close(timeout)
        self._finalizer.detach()
        if self._resources.released.is_set():
            self._planner.cache.clear()
            self._static, self._template, self._overridden = None, _NO_TEMPLATE, {}

    def _last_plans(self) -> list[Summary]:
        """Those of this thread's last run, or else the static one."""
        used = list(getattr(self._thread, "plans", ()))
        return used or ([self._static.summary] if self._static else [])

    def _specs(self, given: object) -> Mapping[str, TensorSpec]:
        defaults = self._template.defaults
        if defaults and isinstance(given, Mapping):
            return self.inputs | {name: defaults[name] for name in given if name in defaults}
        return self.inputs

    def _checked(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        return checked_inputs(self._specs(inputs), inputs)

    def _compute(self, values: Mapping[str, Array], run: Run) -> dict[str, Array]:
        template = self._template_for(values)
        if self._static and template is self._template:
            return self._resources.execute(self._static, values, run)
        with self._blaming(values):
            return self._planner.run(template, values, run)

    def _only_plan(self) -> Plan | None:
        return self._static

    def _lease(self, values: Mapping[str, Array]) -> Lease:
        if self._static:
            return Lease(self._static)
        entry = self._acquire(values)
        give_back = functools.partial(self._planner.cache.release, entry)
        if entry.stage.rest is not None:
            give_back()
            raise OptionError("the model's shapes or loops depend on data, so it cannot be bound")
        return Lease(entry.plan, entry.stage.deciding, give_back)

    def _acquire(self, values: Mapping[str, Array]) -> Entry:
        with self._blaming(values):
            return self._planner.acquire(self._template_for(values), values)

    def _template_for(self, values: Mapping[str, Array]) -> NetworkTemplate:
        template = self._template
        if template.defaults and (names := frozenset(template.defaults.keys() & values.keys())):
            return self._overridden.setdefault(names, _with_inputs(template, names))
        return template

    @contextmanager
    def _blaming(self, values: Mapping[str, Array]) -> Iterator[None]:
        try:
            yield
        except ModelError as error:
            given = ", ".join(f"{name!r} {list(np.shape(values[name]))}" for name in self.inputs)
            raise InputError(f"the model cannot take {given}: {error}") from error

    def _trace_at_load(self, initial: Mapping[str, Constant]) -> None:
        template = self._template
        static = all(spec.is_static for spec in template.inputs.values())
        samples = {name: spec.sample() for name, spec in template.inputs.items()}
        try:
            stage = self._planner.trace(template, samples, {})
        except ModelError as error:
            if static:
                raise
            log.debug("No plan at load, as the model cannot take sizes of 1: %s", error)
            return
        for name, tensor in stage.network.outputs.items():
            if self.outputs.get(name) is UNDECLARED:
                self.outputs[name] = TensorSpec(None, tensor.dtype, tensor.quantization)
        static = static and stage.rest is None
        last = static and not template.defaults
        self._plan_at_load(stage, static, FileWeights(template, initial) if last else None)

    def _plan_at_load(self, stage: Stage, static: bool, weights: FileWeights | None = None) -> None:
        """Load the only plan that there will be, or else just place a sample."""
        optimized = self._planner.optimize(stage)
        if stage.rest is None:
            names = (operation.name for operation in self._template.operations)
            self._planner.settings.check_selectors([*stage.network, *optimized.graph], names)
        if static:
            if weights:
                weights.detach_kept(optimized)
            self._static = self._planner.resources.load(optimized)
            self.outputs = {n: TensorSpec.of(optimized.outputs[n].info) for n in self.outputs}
            if weights:
                weights.forget_others(optimized)
                self._template = _NO_TEMPLATE
        self._placement = optimized.placement


UNDECLARED = TensorSpec(None, np.dtype(np.float32))
"""Stands for an extra output, whose type is not known before the model is traced."""


def _initial_values(template: NetworkTemplate) -> dict[str, Constant]:
    starts = {name: start.constant for name, (start, _) in template.variables.items()}
    return {name: constant for name, constant in starts.items() if constant}


def _stateless(template: NetworkTemplate) -> NetworkTemplate:
    """The template with each variable as one more input and output."""
    specs = {name: TensorSpec.of(start.info) for name, (start, _) in template.variables.items()}
    updates = {next_name(name): update for name, (_, update) in template.variables.items()}
    return replace(
        template,
        inputs={**template.inputs, **specs},
        outputs={**template.outputs, **{next_name(name): spec for name, spec in specs.items()}},
        results={**template.results, **updates},
        variables={},
    )


def _with_inputs(template: NetworkTemplate, names: frozenset[str]) -> NetworkTemplate:
    overriding = {name: template.defaults[name] for name in sorted(names)}
    return replace(template, inputs={**template.inputs, **overriding})
