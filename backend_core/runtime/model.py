"""`Model`, which runs a loaded file: by one static plan, or by plans compiled as shapes vary."""

from __future__ import annotations

import functools
import logging
import weakref
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from ..cache.programs import CacheReport, FilePath
from ..errors import InputError, ModelError, OptionError
from ..frontend.imported import ImportedGraph
from ..frontend.metadata import FileMetadata
from ..frontend.specialization import Stage
from ..graph.builder.network import Network
from ..graph.constant import Array, Constant
from ..graph.tensor import TensorSpec
from ..optimizer.partition.placement import PlacementRow
from ..sizes.values import NO_SIZES, SizeValues
from .carry import CarriedTensor, require_agreement, with_carry
from .execution.context import RunContext
from .io.inputs import checked_inputs, disagreement, placeholders
from .plan.plan import Copy, Plan, PlanLease, PlanSummary, next_name
from .plan.weights import FileWeights
from .runner import Runner
from .runtime import Runtime
from .selection import Selection
from .shapes.plan_cache import CachedPlan, StageInputs
from .shapes.specializer import Specializer
from .shapes.stages import StagedRun

log = logging.getLogger("backend_core")

_NO_GRAPH = ImportedGraph({}, {}, ())


class Model(Runner):
    """A model that is ready to run, from `load`. Closing or dropping it frees its memory."""

    def __init__(
        self,
        source: ImportedGraph | Network,
        specializer: Specializer,
        owner: Runtime | Selection,
        keep_weights: bool,
        carry: Mapping[str, str] | None = None,
    ):
        """Make a model from a file's graph or a Network, and compile it now if it is static.

        `owner` is the runtime or selection that closes with the model. A static model may free the
        file's weights after their upload, unless `keep_weights` is set. `carry` is as in `load`.
        """
        self._carried: dict[str, CarriedTensor] = {}
        self._specializer, self._owner, self._keep_weights = specializer, owner, keep_weights
        self._static: Plan | None = None
        self._placement: tuple[PlacementRow, ...] = ()
        self._overridden: dict[frozenset[str], ImportedGraph] = {}
        self.backends = tuple(specializer.session.backends.ids)
        """The ids of the backends that the model may use, in order of preference."""
        self._file = FileMetadata() if isinstance(source, Network) else source.metadata
        self.metadata: Mapping[str, str | bytes] = MappingProxyType(self._file.entries)
        """The file's metadata by name: text from an ONNX file, and bytes from a TFLite one."""
        with specializer.session.admitted() as run:
            if isinstance(source, Network):
                initial = {name: entry.initial for name, entry in source.variables.items()}
                self._imported = _NO_GRAPH
                self.inputs = {name: TensorSpec.of(t.info) for name, t in source.inputs.items()}
                self.outputs = {name: TensorSpec.of(t.info) for name, t in source.outputs.items()}
                self._plan_at_load(Stage(source), static=True)
            else:
                initial = _initial_values(source)
                if carry is not None:
                    source, self._carried = with_carry(source, carry)
                self._imported, state = _stateless(source), self._carried
                self.inputs = {n: x for n, x in source.inputs.items() if n not in state}
                updates = set(map(next_name, state))
                self.outputs = {n: x for n, x in source.outputs.items() if n not in updates}
                self._specialize_at_load(initial)
            if self._static:
                specializer.session.warm(self._static, run)
        super().__init__(specializer.session, {**initial, **self._carried})
        self._finalizer = weakref.finalize(self, owner.close)
        self._finalizer.atexit = False

    @property
    def placement(self) -> tuple[PlacementRow, ...]:
        """Each layer's backend in this thread's last run, or else in the plan made at load.

        With symbolic shapes, the plan at load takes each as 1. The result is empty before the first
        run if the model cannot work at that size.
        """
        return (
            tuple(row for plan in self._last_plans() for row in plan.placement) or self._placement
        )

    @property
    def copies(self) -> tuple[Copy, ...]:
        """The copies that this thread's last run made, or else those of the static plan."""
        used = self._last_plans().items()
        return tuple(copy for plan, sizes in used for copy in plan.copies_at(sizes))

    @property
    def cache_report(self) -> CacheReport:
        """How many programs were compiled for this model, and how many were found in a cache."""
        return self._session.backends.programs.report()

    def prepare(self, shapes: Mapping[str, Sequence[int] | Array], *, pin: bool = True) -> None:
        """Compile a plan for exactly these input shapes now, so that a later run need not.

        It stays in the plan cache until a call with `pin=False`. Give an array for an input whose
        value decides a shape or a branch. Inputs of fixed shape may be left out. Parts of the model
        that depend on computed data are still compiled by a run.
        """
        values, guessed = placeholders(self._specs(shapes), shapes)
        with self._session.admitted(owner=self._caller) as run:
            if self._static and values.keys() == self.inputs.keys():
                self._session.warm(self._static, run)
                return
            entry = self._acquire({**values, **self._caller.variables(values)})
            try:
                if static_inputs := [
                    name for name in entry.specialization.stage.static_inputs if name in guessed
                ]:
                    raise OptionError(f"the values of {static_inputs} decide the plan; give arrays")
                if not entry.plan.appends:  # Such a plan is bound to the memory of a state.
                    self._session.warm(entry.plan, run)
                entry.pinned = pin
                self._caller.last_plans = {entry.plan.summary: NO_SIZES}
            finally:
                self._specializer.cache.release(entry)

    def save_programs(self, path: FilePath) -> None:
        """Write what has been compiled so far to one file, for `load(..., programs=path)`.

        The file serves every input size that the plans made so far accept.
        """
        with self._session.admitted(owner=self._caller):
            self._session.backends.programs.save(path, self._specializer.history.saved())

    def close(self, timeout: float | None = None) -> None:
        self._owner.close(timeout)
        self._finalizer.detach()
        if self._session.released.is_set():
            self._specializer.cache.clear()
            self._static, self._imported, self._overridden = None, _NO_GRAPH, {}

    def _last_plans(self) -> Mapping[PlanSummary, SizeValues]:
        """Return the plans of this thread's last run with their sizes, or else the static plan."""
        return self._caller.last_plans or ({self._static.summary: NO_SIZES} if self._static else {})

    def _specs(self, given: object) -> Mapping[str, TensorSpec]:
        defaults = self._imported.defaults
        if defaults and isinstance(given, Mapping):
            return self.inputs | {name: defaults[name] for name in given if name in defaults}
        return self.inputs

    def _checked(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        specs = self._specs(inputs) if self._imported.defaults else self.inputs
        return checked_inputs(specs, inputs)

    def _compute(
        self, values: Mapping[str, Array], run: RunContext, resident: Collection[str] = ()
    ) -> dict[str, Array]:
        imported, kept = self._imported, self._caller.next_names
        imported = self._graph_for(values) if imported.defaults else imported
        kept = kept.union(resident) if resident else kept
        if self._static and imported is self._imported:
            return self._session.execute(self._static, values, run, NO_SIZES, kept)
        try:
            return StagedRun(self._specializer, run).run(imported, values, kept)
        except ModelError as error:
            raise self._misfit(values, error) from error

    def _only_plan(self) -> Plan | None:
        return self._static

    def _lease(self, values: Mapping[str, Array]) -> PlanLease:
        if self._static:
            return PlanLease(self._static)
        if self._carried:
            return PlanLease(None)
        entry = self._acquire(values)
        give_back = functools.partial(self._specializer.cache.release, entry)
        stage = entry.specialization.stage
        if stage.rest is not None or stage.computed:
            give_back()
            return PlanLease(None)
        return PlanLease(entry.plan, tuple(stage.static_inputs), give_back)

    def _acquire(self, values: Mapping[str, Array]) -> CachedPlan:
        """Get or make the first stage's static plan for `values`. The caller must release it."""
        given = StageInputs(self._graph_for(values), values, NO_SIZES)
        try:
            return self._specializer.acquire(given, static=True)[0]
        except ModelError as error:
            raise self._misfit(values, error) from error

    def _graph_for(self, values: Mapping[str, Array]) -> ImportedGraph:
        imported = self._imported
        if imported.defaults and (names := frozenset(imported.defaults.keys() & values.keys())):
            return self._overridden.setdefault(names, _with_inputs(imported, names))
        return imported

    def _misfit(self, values: Mapping[str, Array], error: ModelError) -> InputError:
        shapes = {name: values[name].shape for name in self.inputs}
        given = ", ".join(f"{name!r} {list(shape)}" for name, shape in shapes.items())
        if x := next(iter(self._carried.values()), None):
            held = np.take(values[x.stored_name].shape, np.argsort(x.order)).tolist()
            given += f" while its state holds {x.input!r} {held}"
        return InputError(
            f"the model cannot take {given}: {error}{disagreement(self.inputs, shapes)}"
        )

    def _specialize_at_load(self, initial: Mapping[str, Constant]) -> None:
        imported = self._imported
        static = all(spec.is_static for spec in imported.inputs.values())
        samples = {name: spec.sample() for name, spec in imported.inputs.items()}
        try:
            stage = self._specializer.specialize(imported, samples)
        except ModelError as error:
            if static:
                raise
            log.debug("No plan at load, as the model cannot take sizes of 1: %s", error)
            return
        for name, tensor in stage.network.outputs.items():
            if self.outputs.get(name) is UNDECLARED:
                self.outputs[name] = TensorSpec(None, tensor.dtype, tensor.quantization)
        for name, x in self._carried.items():
            if static and (made := stage.network.outputs.get(next_name(name))):
                require_agreement(x, imported.inputs[name], TensorSpec.of(made.info))
        static = static and stage.rest is None and not stage.computed
        last = static and not imported.defaults and not self._keep_weights
        self._plan_at_load(stage, static, FileWeights(imported, initial) if last else None)

    def _plan_at_load(self, stage: Stage, static: bool, weights: FileWeights | None = None) -> None:
        """Optimize `stage` and record its placement. If `static`, compile it as the only plan."""
        partitioned = self._specializer.session.optimize(stage.network, self._specializer.settings)
        if stage.rest is None:
            names = (operation.name for operation in self._imported.operations)
            self._specializer.settings.check_selectors([*stage.network, *partitioned.graph], names)
        if static:
            if weights:
                weights.detach_kept(partitioned)
            self._static = self._specializer.session.compile(partitioned)
            self.outputs = {
                n: TensorSpec.of(partitioned.signature.outputs[n].info) for n in self.outputs
            }
            if weights:
                weights.forget_others(self._static.partitioned)
                self._imported = _NO_GRAPH
        self._placement = (self._static.partitioned if self._static else partitioned).placement


UNDECLARED = TensorSpec(None, np.dtype(np.float32))
"""The placeholder spec of an extra output, whose type is unknown until specialization."""


def _initial_values(imported: ImportedGraph) -> dict[str, Constant]:
    starts = {name: start.constant for name, (start, _) in imported.variables.items()}
    return {name: constant for name, constant in starts.items() if constant}


def _stateless(imported: ImportedGraph) -> ImportedGraph:
    """Return the graph with each state variable made an input, and its next value an output."""
    specs = {name: TensorSpec.of(start.info) for name, (start, _) in imported.variables.items()}
    updates = {next_name(name): update for name, (_, update) in imported.variables.items()}
    return replace(
        imported,
        inputs={**imported.inputs, **specs},
        outputs={**imported.outputs, **{next_name(name): spec for name, spec in specs.items()}},
        results={**imported.results, **updates},
        variables={},
    )


def _with_inputs(imported: ImportedGraph, names: frozenset[str]) -> ImportedGraph:
    overriding = {name: imported.defaults[name] for name in sorted(names)}
    return replace(imported, inputs={**imported.inputs, **overriding})
