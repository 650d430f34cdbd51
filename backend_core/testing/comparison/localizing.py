"""Finds the first layers that go wrong by themselves, when fed what the reference computed."""

from __future__ import annotations

import bisect
import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...errors import UnsupportedLayerError
from ...graph.constant import Array
from ...graph.graph import SubgraphView
from ...graph.layer import AnyLayer
from ...graph.tensor import Tensor
from ..agreement import Agreement, Tolerance, check_agreement
from .recording import RecordedStage, Recorder, Values
from .rules import part_rule

FusedLayers = tuple[AnyLayer, ...]


@dataclass(frozen=True)
class Finding:
    """How some layers did on one backend, judged by their worst output."""

    backend: str
    part: SubgraphView
    inputs: Values
    rules: Mapping[Tensor, Tolerance]
    tensor: Tensor
    verdict: Agreement


def severity(verdict: Agreement) -> tuple[bool, float]:
    """Orders verdicts from best to worst."""
    excess = verdict.error / verdict.allowed if verdict.allowed else verdict.error and math.inf
    return not verdict, excess


class Localizer:
    """Examines the layers of one stage that `suspects` ran."""

    def __init__(
        self,
        stage: RecordedStage,
        candidate: Recorder,
        reference: Recorder,
        suspects: Container[str],
        half: bool,
    ):
        self._candidate, self._reference, self._half = candidate, reference, half
        self._graph = stage.optimized.graph
        self._partitions = [p for p in stage.optimized.partitions if p.backend.id in suspects]
        made = [tensor for layer in self._graph for tensor in layer.outputs]
        self._values = dict(stage.inputs)
        if made:
            self._values |= reference.evaluate(self._graph.layers, stage.inputs, made)
        self._findings: dict[FusedLayers, Finding | None] = {}

    @property
    def findings(self) -> list[Finding]:
        """Of every part that has been tried."""
        return [finding for finding in self._findings.values() if finding]

    def first_fault(self, among: Container[AnyLayer] | None = None) -> Finding | None:
        """The smallest failing part of the first fused group, or else partition, that fails."""
        for backend, part in self._parts():
            part = tuple(layer for layer in part if among is None or layer in among)
            if part and self._fails(backend, part):
                return self._try(backend, self._shrunk(backend, part))
        return None

    def _parts(self) -> Iterator[tuple[str, FusedLayers]]:
        for partition in self._partitions:
            groups = {id(task.originals): task.originals for task in partition.tasks}
            for group in groups.values():
                ordered = self._graph.view(group).layers
                yield partition.backend.id, ordered
                # The rule for many layers is loose enough to let one of them through.
                yield from ((partition.backend.id, (layer,)) for layer in ordered)
        # Layers that are right alone may still disagree on how a tensor between them is stored.
        yield from ((p.backend.id, p.subgraph.layers) for p in self._partitions)

    def _shrunk(self, backend: str, part: FusedLayers) -> FusedLayers:
        """Bisect to the shortest failing start, then to its shortest failing end."""
        sizes = range(1, len(part))
        size = bisect.bisect_left(sizes, True, key=lambda n: self._fails(backend, part[:n])) + 1
        start, sizes = part[:size], range(1, size)
        size = bisect.bisect_left(sizes, True, key=lambda n: self._fails(backend, start[-n:])) + 1
        smallest = start[-size:]
        for layer in start:
            if self._fails(backend, (layer,)):
                return (layer,)
        # What lies between the two ends may belong to another branch.
        for layer in smallest[1:-1]:
            if self._fails(backend, rest := tuple(x for x in smallest if x is not layer)):
                smallest = rest
        return smallest

    def _fails(self, backend: str, part: FusedLayers) -> bool:
        finding = self._try(backend, part)
        return finding is not None and not finding.verdict

    def _try(self, backend: str, part: FusedLayers) -> Finding | None:
        if part not in self._findings:
            self._findings[part] = self._examine(backend, self._graph.view(part))
        return self._findings[part]

    def _examine(self, backend: str, view: SubgraphView) -> Finding | None:
        inputs = {tensor: self._fed(self._values[tensor]) for tensor in view.inputs}
        try:
            actual = self._candidate.evaluate(view.layers, inputs, view.outputs, pin=backend)
        except UnsupportedLayerError:
            return None  # It takes these layers only beside their neighbours.
        expected: Values = self._values
        if self._half:
            expected = self._reference.evaluate(view.layers, inputs, view.outputs)
        rules = {tensor: part_rule(view.layers, tensor, self._half) for tensor in view.outputs}
        verdicts = {
            tensor: check_agreement(actual[tensor], expected[tensor], rule, tensor.quantization)
            for tensor, rule in rules.items()
        }
        worst = max(verdicts, key=lambda tensor: severity(verdicts[tensor]))
        return Finding(backend, view, inputs, rules, worst, verdicts[worst])

    def _fed(self, value: Array) -> Array:
        """In half precision, rounding an input is inherited error, but overflowing on it is not."""
        if not self._half or value.dtype != np.float32:
            return value
        with np.errstate(over="ignore"):
            rounded = value.astype(np.float16)
        return np.where(np.isfinite(rounded), rounded, value)


def by_layer(findings: Sequence[Finding]) -> dict[str, Agreement]:
    """For each layer, the verdict on the smallest part that holds it."""
    ordered = sorted(findings, key=lambda f: (-len(f.part), severity(f.verdict)))
    return {layer.name: finding.verdict for finding in ordered for layer in finding.part}
