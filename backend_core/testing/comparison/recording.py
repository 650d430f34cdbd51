"""Runs a model as its user would, and records each static network that the run executes.

This reduces a model with symbolic shapes, state, branches or loops to plain layers to examine.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...graph.builder.network import Network
from ...graph.constant import Array
from ...graph.graph import Graph
from ...graph.layer import AnyLayer
from ...graph.tensor import Tensor
from ...graph.work import count_operations
from ...registry.backend import Backend
from ...runtime.inspection import Inspector, constant_folder
from ...runtime.loaded_network import LoadedNetwork
from ...runtime.runtime import Runtime
from ...runtime.selection import OptimizedNetwork
from ..declared import EXACT, Precisions

Values = Mapping[Tensor, Array]

_KEPT_TRIPS = 8
"""How many iterations of a loop's body have their inputs recorded, to be searched for faults."""


@dataclass(frozen=True)
class RecordedStage:
    """One execution of a stage (a static network) in a recorded run, with the values of its inputs.

    State variables count as inputs.
    """

    optimized: OptimizedNetwork
    inputs: Values


@dataclass
class RecordedRun:
    """The record of one `Model.run` call: its outputs, its time, and the networks it executed.

    `trips` counts how often each network ran, as a loop's body does many times. `stages` keeps the
    first eight executions of each, with their input values.
    """

    outputs: Mapping[str, Array] = field(default_factory=dict)
    seconds: float = 0.0
    stages: list[RecordedStage] = field(default_factory=list)
    trips: Counter[OptimizedNetwork] = field(default_factory=Counter)

    def note(self, optimized: OptimizedNetwork, inputs: Values) -> None:
        self.trips[optimized] += 1
        if self.trips[optimized] <= _KEPT_TRIPS:
            self.stages.append(RecordedStage(optimized, inputs))


class Recorder:
    """Loads a model on some backends, records its runs, and can rerun parts of it in isolation."""

    def __init__(self, runtime: Runtime, source: Any, backends: Sequence[object], **keywords: Any):
        self._exposed: dict[tuple[object, ...], LoadedNetwork] = {}
        self._inspector = Inspector.load(source, backends, runtime=runtime, **keywords)
        self.model = self._inspector.model
        self.backends: list[Backend] = list(self._inspector.selection)
        self.fold = constant_folder(self._inspector.selection)

    def precisions(self, graph: Graph) -> Precisions:
        """Return the precision that the first backend declares for each layer of `graph`.

        Layers that it does not support, or runs at the default precision, are left out.
        """
        backend = self.backends[0]
        asked = (x for x in graph if backend.call("is_layer_supported", layer=x, graph=graph))
        return {x: precision for x in asked if (precision := backend.precision(x)) != EXACT}

    def run(self, inputs: Mapping[str, Any]) -> RecordedRun:
        """Run the model and record the run. State carries over from one call to the next."""
        run, started = RecordedRun(), time.perf_counter()
        run.outputs = self._inspector.run(inputs, run.note)
        run.seconds = time.perf_counter() - started
        return run

    def time(self, inputs: Mapping[str, Any]) -> float:
        """Run the model once on a fresh state, and return the seconds that it took."""
        state, started = self.model.new_state(), time.perf_counter()
        self.model.run(inputs, state=state)
        return time.perf_counter() - started

    def layer_times(self, inputs: Mapping[str, Any]) -> dict[str, float]:
        """Profile one run; return the seconds of each layer or fused group, other than copies."""
        times: dict[str, float] = {}
        for row in self.model.profile(inputs, runs=1).rows:
            if row.type != "Copy":
                times[row.layer] = times.get(row.layer, 0) + row.seconds
        return times

    def evaluate(
        self, part: Sequence[AnyLayer], inputs: Values, outputs: Sequence[Tensor], pin: str = ""
    ) -> dict[Tensor, Array]:
        """Run the layers `part` unoptimized, and return the values of `outputs`.

        They are placed as the model's layers are, or all on the backend `pin` if that is given.
        """
        with self._load_part(part, inputs, outputs, pin) as loaded:
            return _run_part(loaded, inputs, outputs)

    def expose(self, stage: RecordedStage, outputs: Sequence[Tensor]) -> dict[Tensor, Array]:
        """Rerun a recorded network and return the values of `outputs`, which may be internal.

        The network stays loaded for the next sample.
        """
        key = (stage.optimized, *outputs)
        if key not in self._exposed:
            while self._exposed:
                self._exposed.popitem()[1].close()
            self._exposed[key] = self._load_part(
                stage.optimized.graph.layers, stage.inputs, outputs
            )
        return _run_part(self._exposed[key], stage.inputs, outputs)

    def close(self) -> None:
        self.model.close()

    def _load_part(
        self, part: Sequence[AnyLayer], inputs: Values, outputs: Sequence[Tensor], pin: str = ""
    ) -> LoadedNetwork:
        sources = {f"x{index}": tensor for index, tensor in enumerate(inputs)}
        results = {f"y{index}": tensor for index, tensor in enumerate(outputs)}
        return self._inspector.load_part(Network.of(sources, part, results), pin)


def _run_part(
    loaded: LoadedNetwork, inputs: Values, outputs: Sequence[Tensor]
) -> dict[Tensor, Array]:
    arrays = loaded.run(dict(zip(loaded.inputs, inputs.values(), strict=True)))
    return dict(zip(outputs, arrays.values(), strict=True))


def shares(runs: Sequence[RecordedRun]) -> dict[str, float]:
    """Return each backend's fraction of the work in `runs`, by backend id, largest first.

    A layer's work is its arithmetic operations, or its output elements if it has none.
    """
    work: Counter[str] = Counter()
    for run in runs:
        for optimized, trips in run.trips.items():
            for partition in optimized.partitions:
                work[partition.backend.id] += trips * sum(map(_work, partition.subgraph))
    return {name: amount / work.total() for name, amount in work.most_common() if amount}


def _work(layer: AnyLayer) -> int:
    return count_operations(layer) or sum(tensor.info.size for tensor in layer.outputs)
