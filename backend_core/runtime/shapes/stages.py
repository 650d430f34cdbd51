"""Runs a model in stages, split where computed data decides a shape, a branch or a loop."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np

from ...frontend.imported import ImportedGraph
from ...graph.constant import Array
from ...graph.instantiation import Instantiation
from ...memory.handles import HOST
from ...sizes.values import NO_SIZES, SizeValues
from ..execution.context import RunContext
from ..execution.resident import ResidentArray
from ..plan.plan import Plan
from .plan_cache import CachedPlan, StageInputs
from .specializer import Specializer


class StagedRun:
    """Executes one run of a model that has no single static plan, one stage after another.

    A stage is as much of the graph as can be planned before more data is known. Loops are driven
    from the host between stages, and data stays on the devices.
    """

    def __init__(self, specializer: Specializer, run: RunContext):
        self._specializer, self._session, self._run = specializer, specializer.session, run
        self._invariants: dict[int, tuple[Array, Array | None]] = {}
        """Loop-invariant host arrays by `id`, each with its device copy once there is one."""

    def run(
        self, graph: ImportedGraph, values: Mapping[str, Array], resident: Collection[str] | None
    ) -> dict[str, Array]:
        """Run the graph's stages in order, and return its outputs by name.

        The outputs named in `resident` stay on their device. With None, all do except small integer
        and boolean tensors, which may decide shapes or branches.
        """
        sizes = NO_SIZES
        while True:
            entry, sizes = self._specializer.acquire(StageInputs(graph, values, sizes))
            stage, plan = entry.specialization.stage, entry.plan
            try:
                sizes, computed = _computed_inputs(entry, sizes)
                inputs = {**values, **computed}
                if self._invariants:
                    self._upload_invariants(plan, inputs)
                kept = (
                    resident
                    if stage.rest is None and resident is not None
                    else entry.specialization.data
                )
                outputs = self._session.execute(plan, inputs, self._run, sizes, kept)
            finally:
                self._specializer.cache.release(entry)
            if stage.rest is None:
                return outputs
            values = known = {**values, **outputs}
            for operation, control in stage.controls:
                arguments = [
                    stage.constants[name].value if name in stage.constants else known.get(name)
                    for name in operation.inputs
                ]
                on_host = (
                    x for x in arguments if type(x) is np.ndarray and id(x) not in self._invariants
                )
                added = {id(x): (x, None) for x in on_host}
                self._invariants.update(added)
                results = control.drive(arguments, self._run_body)
                for key in added:
                    del self._invariants[key]
                pairs = zip(operation.outputs, results, strict=False)
                known.update({name: _dense(result) for name, result in pairs if name})
            graph = stage.rest

    def _run_body(self, body: ImportedGraph, inputs: Mapping[str, Array]) -> dict[str, Array]:
        return self.run(body, {name: _dense(x) for name, x in inputs.items()}, None)

    def _upload_invariants(self, plan: Plan, inputs: dict[str, Array]) -> None:
        """Replace loop-invariant `inputs` with device copies, which are uploaded only once."""
        for name, tensor in plan.inputs.items():
            backend, value = plan.buffers.homes.get(tensor), inputs[name]
            if backend and id(value) in self._invariants and value.size:
                memory = plan.buffers.home(tensor)
                if HOST not in memory.export_flags:
                    if (copy := self._invariants[id(value)][1]) is None:
                        copy = self._session.residents.upload(backend, memory, value)
                        self._invariants[id(value)] = (value, copy)
                    inputs[name] = copy


def _computed_inputs(entry: CachedPlan, sizes: SizeValues) -> tuple[SizeValues, dict[str, Array]]:
    """Return `sizes`, and the plan's extra inputs that the host makes, by name.

    They are tensors computed from symbolic sizes, and random ones. If the sizes are as in the
    plan's last run, only the random ones are made again.
    """
    symbols, last = sizes.symbols, entry.last_inputs
    sizes, known = last[1:] if last and last[0] == symbols else (sizes, {})
    plain = Instantiation(sizes.of)
    computed = {
        name: known[name] if name in known and not tensor.is_random else plain(tensor).compute()
        for name, tensor in entry.specialization.computed.items()
    }
    entry.last_inputs = (symbols, sizes, computed)
    return sizes, computed


def _dense(value: Array) -> Array:
    return value if isinstance(value, ResidentArray) else np.asarray(value, order="C")
