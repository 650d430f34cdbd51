"""A loaded model: one plan if its shapes are static, else a plan for each shape that it meets."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self

from ..cache.programs import CacheReport, FilePath
from ..errors import Error, InputError, ModelError
from ..graph.constant import Array, Constant
from ..graph.network import Network
from ..graph.template import NetworkTemplate
from ..graph.tensor import TensorSpec
from ..graph.tracing import Stage
from ..optimizer.placement import PlacementRow
from .inputs import checked_inputs
from .loaded import LoadedNetwork
from .planner import Planner
from .state import State, next_name

log = logging.getLogger("backend_core")


class Model:
    """What `load` returns. Close it, or use it in a `with` block, to free its memory at once."""

    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]

    def __init__(self, source: NetworkTemplate | Network, planner: Planner, cleanup: ExitStack):
        self._planner, self._cleanup = planner, cleanup
        self._static: LoadedNetwork | None = None
        self._placement: tuple[PlacementRow, ...] = ()
        self._overridden: dict[frozenset[str], NetworkTemplate] = {}
        self._closed = False
        self.backends = tuple(planner.backends.ids)
        """The ids of the backends that it may use, in order of preference."""
        if isinstance(source, Network):
            self._initial = {name: entry.initial for name, entry in source.variables.items()}
            self._template = NetworkTemplate({}, {}, ())
            self.inputs = {name: TensorSpec.of(t.info) for name, t in source.inputs.items()}
            self.outputs = {name: TensorSpec.of(t.info) for name, t in source.outputs.items()}
            self._plan_at_load(Stage(source), static=True)
        else:
            self._initial = _initial_values(source)
            self._template = _stateless(source)
            self.inputs, self.outputs = dict(source.inputs), dict(source.outputs)
            self._trace_at_load()
        self.state = self.new_state()
        """The state that `run` uses by default."""

    @property
    def placement(self) -> tuple[PlacementRow, ...]:
        """Where each layer ran in this thread's last run, or else in the plan made at load.

        For symbolic shapes, that plan is for a size of 1, and is empty if the model needs more.
        """
        return self._planner.last_placement() or self._placement

    def run(self, inputs: Mapping[str, Any], *, state: State | None = None) -> dict[str, Array]:
        """Return new arrays, by output name, in the file's order. Any thread may call it."""
        if self._closed:
            raise Error("the model is closed")
        specs, defaults = self.inputs, self._template.defaults
        if defaults and isinstance(inputs, Mapping):
            specs = specs | {name: defaults[name] for name in inputs if name in defaults}
        return (state or self.state)._advance(self._run, checked_inputs(specs, inputs))

    def new_state(self) -> State:
        """Fresh variables, for a further stream of inputs."""
        return State(self._initial)

    @property
    def cache_report(self) -> CacheReport:
        """How many programs were compiled for this model, and how many were found."""
        return self._planner.backends._programs.report()

    def save_programs(self, path: FilePath) -> None:
        """Write what has been compiled so far to one file, for `load(..., programs=path)`."""
        self._planner.backends.save_programs(path)

    def close(self) -> None:
        """Wait for the runs in flight, and free everything."""
        self._closed = True
        self._cleanup.close()
        self._planner.cache.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run(self, values: Mapping[str, Array]) -> dict[str, Array]:
        template = self._template
        if template.defaults and (names := frozenset(template.defaults.keys() & values.keys())):
            template = self._overridden.setdefault(names, _with_inputs(template, names))
        elif self._static:
            return self._static._run(values)
        try:
            return self._planner.run(template, values)
        except ModelError as error:
            given = ", ".join(f"{name!r} {list(values[name].shape)}" for name in self.inputs)
            raise InputError(f"the model cannot take {given}: {error}") from error

    def _trace_at_load(self) -> None:
        template = self._template
        static = all(spec.is_static for spec in template.inputs.values())
        samples = {name: spec.sample() for name, spec in template.inputs.items()}
        try:
            stage = self._planner.trace(template, samples, {})
        except ModelError as error:
            if static:
                raise
            log.debug("No plan at load, as the model cannot take sizes of 1: %s", error)
        else:
            self._plan_at_load(stage, static and stage.rest is None)

    def _plan_at_load(self, stage: Stage, static: bool) -> None:
        """Load the only plan that there will be, or else just place a sample."""
        optimized = self._planner.optimize(stage)
        if stage.rest is None:
            names = (operation.name for operation in self._template.operations)
            self._planner.settings.check_selectors([*stage.network, *optimized.graph], names)
        if static:
            self._static = self._planner.runtime.load(optimized)
            self.outputs = {name: self._static.outputs[name] for name in self.outputs}
        self._placement = optimized.placement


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
