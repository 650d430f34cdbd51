"""Makes the plans of one model from its templates, and runs them stage by stage."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ...frontend.imported import ImportedGraph
from ...frontend.specialization import Stage, specialize
from ...graph.constant import Array
from ...graph.tensor import TensorInfo
from ...optimizer.partition.partitioner import PartitionedGraph
from ...optimizer.passes.folding import Folding
from ...optimizer.settings import OptimizerSettings
from ..execution.context import RunContext
from ..session import Session
from .plan_cache import CachedPlan, PlanCache


class Specializer:
    def __init__(self, session: Session, settings: OptimizerSettings, max_plans: int):
        self.session, self.settings = session, settings
        self.cache = PlanCache(max_plans, session.unload)
        self._folding = Folding(session.backends, settings.limits)

    def specialize(
        self,
        imported: ImportedGraph,
        inputs: Mapping[str, TensorInfo],
        values: Mapping[str, Array],
    ) -> Stage:
        folding, limits = self._folding, self.settings.limits
        return specialize(
            imported, inputs, values, folding.fold_keeping_quantized, folding.fold, limits
        )

    def optimize(self, stage: Stage) -> PartitionedGraph:
        return self.session.optimize(stage.network, self.settings)

    def acquire(self, imported: ImportedGraph, values: Mapping[str, Array]) -> CachedPlan:
        """The first stage's plan for these inputs. Release it to the cache afterwards."""
        return self.cache.acquire(imported, values, self._make)

    def run(
        self, imported: ImportedGraph, values: Mapping[str, Array], run: RunContext
    ) -> dict[str, Array]:
        def run_body(body: ImportedGraph, inputs: Mapping[str, Array]) -> dict[str, Array]:
            return self.run(body, {k: np.asarray(v, order="C") for k, v in inputs.items()}, run)

        while True:
            entry = self.acquire(imported, values)
            try:
                outputs = self.session.execute(entry.plan, values, run)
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
            imported = stage.rest

    def _make(self, imported: ImportedGraph, values: Mapping[str, Array]) -> CachedPlan:
        infos = {
            name: TensorInfo(values[name].shape, values[name].dtype, spec.quantization)
            for name, spec in imported.inputs.items()
        }
        stage = self.specialize(imported, infos, values)
        return CachedPlan(stage, self.session.compile(self.optimize(stage)))
