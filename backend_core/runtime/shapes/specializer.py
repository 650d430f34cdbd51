"""Makes the plans of one model from its templates, and runs them stage by stage."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ...frontend.imported import NetworkTemplate
from ...frontend.specialization import Stage, trace
from ...graph.constant import Array
from ...graph.tensor import TensorInfo
from ...optimizer.optimize import OptimizedNetwork
from ...optimizer.passes.folding import Folding
from ...optimizer.settings import Settings
from ...registry.backend import Selection
from ..runtime import Runtime
from ..scheduling.admission import Run
from .plan_cache import Entry, PlanCache


class Planner:
    def __init__(self, runtime: Runtime, backends: Selection, settings: Settings, max_plans: int):
        self.runtime, self.backends, self.settings = runtime, backends, settings
        self.resources = runtime._resources_of(backends)
        self.cache = PlanCache(max_plans, self.resources.unload)
        self._folding = Folding(backends, settings.limits)

    def trace(
        self,
        template: NetworkTemplate,
        inputs: Mapping[str, TensorInfo],
        values: Mapping[str, Array],
    ) -> Stage:
        folding, limits = self._folding, self.settings.limits
        return trace(template, inputs, values, folding.fold_keeping_quantized, folding.fold, limits)

    def optimize(self, stage: Stage) -> OptimizedNetwork:
        return OptimizedNetwork(stage.network, self.backends, self.settings)

    def acquire(self, template: NetworkTemplate, values: Mapping[str, Array]) -> Entry:
        """The first stage's plan for these inputs. Release it to the cache afterwards."""
        return self.cache.acquire(template, values, self._make)

    def run(
        self, template: NetworkTemplate, values: Mapping[str, Array], run: Run
    ) -> dict[str, Array]:
        def run_body(body: NetworkTemplate, inputs: Mapping[str, Array]) -> dict[str, Array]:
            return self.run(body, {k: np.asarray(v, order="C") for k, v in inputs.items()}, run)

        while True:
            entry = self.acquire(template, values)
            try:
                outputs = self.resources.execute(entry.plan, values, run)
            finally:
                self.cache.release(entry)
            stage = entry.stage
            if stage.rest is None:
                return outputs
            values = known = {**values, **outputs}
            for operation, control in stage.controls:
                arguments = [
                    stage.constants[name].value if name in stage.constants else known.get(name)
                    for name in operation.inputs
                ]
                results = control.drive(arguments, run_body)
                for name, result in zip(operation.outputs, results, strict=False):
                    if name:
                        known[name] = np.asarray(result, order="C")
            template = stage.rest

    def _make(self, template: NetworkTemplate, values: Mapping[str, Array]) -> Entry:
        infos = {
            name: TensorInfo(values[name].shape, values[name].dtype, spec.quantization)
            for name, spec in template.inputs.items()
        }
        stage = self.trace(template, infos, values)
        return Entry(stage, self.resources.load(self.optimize(stage)))
