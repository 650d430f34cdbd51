"""Finds the layers that cause a mismatch, by running each alone on the reference's values."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...errors import UnsupportedLayerError
from ...graph.constant import Array
from ...graph.dtypes import limits_of
from ...graph.graph import SubgraphView
from ...graph.layer import AnyLayer
from ...graph.tensor import Tensor
from ..agreement import Agreement, Tolerance, check_agreement, output_tolerance, severity
from ..allowance import Allowance
from ..declared import EXACT, Precisions, coarsest, is_coarse, representable
from .recording import RecordedStage, Recorder, Values

ExaminedPart = tuple[AnyLayer, ...]


@dataclass(frozen=True)
class Finding:
    """The result, pass or fail, of running one or more layers in isolation on one backend.

    It holds the layers (`part`), their input values, each output's tolerance (`rules`), and the
    verdict on the worst output.
    """

    backend: str
    part: SubgraphView
    inputs: Values
    rules: Mapping[Tensor, Tolerance]
    verdict: Agreement
    excess: float
    """The error divided by the allowed error, or by half a unit in the last place if that is 0."""
    tolerated: Agreement | None = None
    """The verdict under the user's tolerance, if the layers pass that but not the standard one."""
    accumulated: bool = False
    """Whether a group fails only because its layers' declared errors add up, which is no fault."""

    @property
    def is_fault(self) -> bool:
        return not self.verdict and not self.accumulated


class Localizer:
    """Finds faulty layers in one recorded network, by rerunning parts on the reference's values.

    Only layers that ran on the backends in `suspects` are examined.
    """

    def __init__(
        self,
        stage: RecordedStage,
        candidate: Recorder,
        reference: Recorder,
        suspects: Container[str],
        precisions: Precisions,
        tolerances: Sequence[Tolerance],
    ):
        self._candidate, self._reference = candidate, reference
        self._precisions, self._tolerances = precisions, tolerances
        self._graph = stage.optimized.graph
        self._partitions = [p for p in stage.optimized.partitions if p.backend.id in suspects]
        made = [tensor for layer in self._graph for tensor in layer.outputs]
        self._values = dict(stage.inputs)
        if made:
            self._values |= reference.evaluate(self._graph.layers, stage.inputs, made)
        self._findings: dict[ExaminedPart, Finding | None] = {}

    @property
    def findings(self) -> list[Finding]:
        """The findings for every set of layers that has been examined so far."""
        return [finding for finding in self._findings.values() if finding]

    def faults(self, among: Container[AnyLayer] | None = None) -> list[Finding]:
        """Return a finding for each layer that fails alone, then for each minimal failing group.

        Groups are sought among the layers not yet blamed. `among` limits the search to some layers.
        """
        found: list[Finding] = []
        blamed: set[AnyLayer] = set()
        for backend, group in self._groups():
            pending = [tuple(layer for layer in group if among is None or layer in among)]
            while pending:
                for is_blamed, run in itertools.groupby(pending.pop(), blamed.__contains__):
                    if not is_blamed and self._fails(backend, part := tuple(run)):
                        smallest = self._shrunk(backend, part)
                        found += filter(None, [self._try(backend, smallest)])
                        blamed.update(smallest)
                        pending.append(part)
        return found

    def _groups(self) -> Iterator[tuple[str, ExaminedPart]]:
        """Yield (backend id, layers) to test alone: each layer, fused group, then partition."""
        for partition in self._partitions:
            yield from ((partition.backend.id, (layer,)) for layer in partition.subgraph)
        for partition in self._partitions:
            for group in {id(task.originals): task.originals for task in partition.tasks}.values():
                yield partition.backend.id, self._graph.view(group).layers
        # Layers that are right alone may still disagree on how a tensor between them is stored.
        yield from ((p.backend.id, p.subgraph.layers) for p in self._partitions)

    def _shrunk(self, backend: str, part: ExaminedPart) -> ExaminedPart:
        """Return a minimal subset of the failing layers `part` that still fails on `backend`.

        It bisects to a prefix, then to a suffix of that, and then drops unneeded inner layers.
        """
        sizes = range(1, len(part))
        size = bisect.bisect_left(sizes, True, key=lambda n: self._fails(backend, part[:n])) + 1
        start, sizes = part[:size], range(1, size)
        size = bisect.bisect_left(sizes, True, key=lambda n: self._fails(backend, start[-n:])) + 1
        smallest = start[-size:]
        # What lies between the two ends may belong to another branch.
        for layer in smallest[1:-1]:
            if self._fails(backend, rest := tuple(x for x in smallest if x is not layer)):
                smallest = rest
        return smallest

    def _fails(self, backend: str, part: ExaminedPart) -> bool:
        finding = self._try(backend, part)
        return finding is not None and finding.is_fault

    def _try(self, backend: str, part: ExaminedPart) -> Finding | None:
        if part not in self._findings:
            self._findings[part] = self._examine(backend, self._graph.view(part))
        return self._findings[part]

    def _examine(self, backend: str, view: SubgraphView) -> Finding | None:
        # Rounding an input is inherited error, but overflowing on it is not.
        precision = coarsest(self._precisions.get(layer, EXACT) for layer in view)
        inputs = {x: self._values[x] for x in view.inputs}
        rounds = precision.floats != "float32" or precision.flushes_denormals
        if rounds:
            inputs = {x: representable(v, precision, clamp=False) for x, v in inputs.items()}
        try:
            actual = self._candidate.evaluate(view.layers, inputs, view.outputs, pin=backend)
        except UnsupportedLayerError:
            return None  # It takes these layers only beside their neighbours.
        expected: Values = self._values
        if rounds:
            expected = self._reference.evaluate(view.layers, inputs, view.outputs)
        allowance = Allowance(
            view.layers, inputs, view.outputs, self._precisions, self._reference.fold
        )
        rules, findings = dict[Tensor, Tolerance](), []
        for y in view.outputs:
            base = replace(output_tolerance(view.layers, y), top_class=False)
            verdict, rules[y] = allowance.judge(y, actual[y], expected[y], base)
            own = (replace(rule, top_class=False) for rule in self._tolerances if not verdict)
            by_user = (check_agreement(actual[y], expected[y], r, y.quantization) for r in own)
            excess, tolerated = _excess(verdict, expected[y], y), next(filter(None, by_user), None)
            findings.append(Finding(backend, view, inputs, rules, verdict, excess, tolerated))
        worst = max(findings, key=lambda f: (not f.verdict, not f.tolerated, f.excess))
        if not worst.verdict and len(view.layers) > 1 and is_coarse(precision):
            return replace(worst, accumulated=self._errors_accumulate(worst, actual))
        return worst

    def _errors_accumulate(self, group: Finding, actual: Values) -> bool:
        """Whether a failing group of layers is wrong only because their declared errors add up.

        The group runs again with every tensor as an output. Each layer must then be right on the
        inputs that the backend itself gave it, and the group's outputs must match `actual`, those
        of the failing run. A fault in fusion or in shared memory fails the second condition, as
        this run has neither.
        """
        layers, fold = group.part.layers, self._reference.fold
        made = [y for layer in layers for y in layer.outputs]
        try:
            values = {
                **group.inputs,
                **self._candidate.evaluate(layers, group.inputs, made, pin=group.backend),
            }
        except UnsupportedLayerError:
            return False
        whole = Allowance(layers, group.inputs, group.part.outputs, self._precisions, fold)
        for y in group.part.outputs:
            rule = whole.fixed_rule(y, replace(output_tolerance(layers, y), top_class=False))
            if not check_agreement(actual[y], values[y], rule, y.quantization):
                return False
        for layer in layers:
            inputs = {x: values[x] for x in layer.inputs if not x.constant}
            expected = self._reference.evaluate([layer], inputs, layer.outputs)
            own = Allowance([layer], inputs, layer.outputs, self._precisions, fold)
            for y in layer.outputs:
                if not own.judge(y, values[y], expected[y], output_tolerance([layer], y))[0]:
                    return False
        return True


def _excess(verdict: Agreement, expected: Array, tensor: Tensor) -> float:
    unit = 1.0
    if tensor.info.is_float and not verdict.allowed:
        sizes, limits = np.abs(expected.astype(np.float64)), limits_of(tensor.dtype)
        unit = float(limits.eps) * float(sizes[np.isfinite(sizes)].max(initial=limits.tiny))
    return verdict.error / (verdict.allowed or unit / 2)


def by_layer(findings: Sequence[Finding]) -> dict[str, Agreement]:
    """Map each layer's name to the verdict on the smallest examined group that contains it."""
    ordered = sorted(findings, key=lambda f: (-len(f.part), severity(f.verdict)))
    return {layer.name: f.tolerated or f.verdict for f in ordered for layer in f.part}
