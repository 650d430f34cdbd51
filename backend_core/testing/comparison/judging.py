"""Judges one candidate on every sample, and on a mismatch looks for the layer at fault."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...errors import UnsupportedLayerError
from ...graph.layer import origins_of
from ...graph.tensor import Tensor, TensorInfo
from ..agreement import Agreement, Tolerance, check_agreement
from . import rules
from .localizing import Finding, Localizer, by_layer, severity
from .recording import RecordedRun, RecordedStage, Recorder, shares
from .report import BackendComparison, Fault
from .reproducer import write_test


@dataclass(frozen=True)
class Terms:
    """What all candidates are held to."""

    inputs: Sequence[Mapping[str, Any]]
    expected: Sequence[Mapping[str, Any]]
    saved: bool
    """Whether `expected` is the user's, and not what the reference computed."""
    reference: Recorder
    tolerances: Mapping[str, Tolerance]
    min_share: float
    every_layer: bool
    repeats: int
    reproducers: Path | None


class Judge:
    def __init__(self, candidate: Recorder, suspects: Sequence[str], terms: Terms):
        self._candidate, self._suspects, self._terms = candidate, suspects, terms
        self._half = rules.computes_in_half([*candidate.backends, *terms.reference.backends])
        self._outputs: dict[str, Agreement] = {}
        self._findings: list[Finding] = []
        self._notes: dict[str, None] = {}
        self._shown: Sequence[RecordedStage] = ()

    def judge(self) -> BackendComparison:
        terms, fault, runs = self._terms, None, []
        for sample, (inputs, expected) in enumerate(zip(terms.inputs, terms.expected, strict=True)):
            run = self._candidate.run(inputs)
            agrees = self._check(run, expected)
            if fault is None and (terms.every_layer or not agrees):
                fault = self._localize(run, sample)
            self._shown = self._shown or run.stages
            runs.append(RecordedRun(seconds=run.seconds, trips=run.trips))
        if fault is None and not all(self._outputs.values()):
            self._explain_no_fault()
        times = [self._candidate.time(terms.inputs[0]) for _ in range(terms.repeats)]
        ran = shares(runs)
        return BackendComparison(
            "+".join(self._suspects),
            self._outputs,
            ran,
            min([runs[0].seconds, *times]),
            fault,
            by_layer(self._findings),
            tuple(self._share_problems(ran)),
            tuple(self._notes),
            list(dict.fromkeys(stage.optimized for stage in self._shown)),
            self._candidate.layer_times(terms.inputs[0]) if times and terms.every_layer else {},
        )

    def _check(self, run: RecordedRun, expected: Mapping[str, Any]) -> bool:
        verdicts = {}
        for name, wanted in expected.items():
            quantization = self._candidate.model.outputs[name].quantization
            rule = self._terms.tolerances.get(name) or self._rule(run, name)
            verdicts[name] = check_agreement(run.outputs[name], wanted, rule, quantization)
        if len(run.stages) == 1 and not self._terms.saved:
            self._look_behind(run.stages[0], verdicts)
        for name, verdict in verdicts.items():
            self._outputs[name] = max(self._outputs.get(name, verdict), verdict, key=severity)
        return all(verdicts.values())

    def _rule(self, run: RecordedRun, name: str) -> Tolerance:
        optimized, array = run.stages[0].optimized, run.outputs[name]
        if len(run.stages) == 1 and name in optimized.outputs:
            return rules.whole_rule(optimized.graph, optimized.outputs[name], self._half)
        quantization = self._candidate.model.outputs[name].quantization
        info = TensorInfo(array.shape, array.dtype, quantization)
        return rules.staged_rule(run.stages, info, self._half)

    def _look_behind(self, stage: RecordedStage, verdicts: dict[str, Agreement]) -> None:
        """Judge logits too, and judge a choice that differs by what it chose from."""
        graph, after_choice = stage.optimized.graph, rules.after_choice(stage.optimized.graph)
        outputs = stage.optimized.outputs.items()
        ruled = {n: t for n, t in outputs if n in verdicts and n not in self._terms.tolerances}
        chosen = [
            n for n, tensor in ruled.items() if after_choice.producer(tensor) and not verdicts[n]
        ]
        probes: dict[str, Tensor] = {}
        for name, tensor in ruled.items():
            if not after_choice.producer(tensor) and (source := rules.logits(graph, tensor)):
                probes[f"logits of {name}"] = source
        if chosen:
            probes |= {f"{t.name}, which a choice reads": t for t in after_choice.inputs}
        if not probes:
            return
        tensors = list(dict.fromkeys([*probes.values(), *graph.outputs]))
        actual = self._candidate.expose(stage, tensors)
        expected = self._terms.reference.expose(stage, tensors)
        for label, tensor in probes.items():
            rule = rules.behind_rule(graph, tensor, self._half)
            verdicts[label] = check_agreement(
                actual[tensor], expected[tensor], rule, tensor.quantization
            )
        sound = chosen and all(verdicts[label] for label in probes)
        if sound and not self._localizer(stage).first_fault(among=after_choice):
            for name in chosen:
                del verdicts[name]
                note = f"{name!r} differs, but follows a choice that is right on what it is given"
                self._notes[note] = None

    def _localizer(self, stage: RecordedStage) -> Localizer:
        return Localizer(stage, self._candidate, self._terms.reference, self._suspects, self._half)

    def _localize(self, run: RecordedRun, sample: int) -> Fault | None:
        for stage in run.stages:
            try:
                localizer = self._localizer(stage)
            except UnsupportedLayerError as error:
                self._notes[f"layers were not examined, as the reference lacks some: {error}"] = (
                    None
                )
                return None
            finding = localizer.first_fault()
            self._findings += [replace(found, inputs={}) for found in localizer.findings]
            if finding:
                self._shown = run.stages
                return self._fault(finding, sample)
        return None

    def _fault(self, finding: Finding, sample: int) -> Fault:
        path, part = None, finding.part.layers
        if self._terms.reproducers:
            (backend,) = (b for b in self._candidate.backends if b.id == finding.backend)
            reference = self._terms.reference.backends[0]
            path = write_test(self._terms.reproducers, finding, backend, reference)
        names, types = tuple(layer.name for layer in part), tuple(layer.type for layer in part)
        return Fault(finding.backend, origins_of(part), names, types, finding.verdict, sample, path)

    def _explain_no_fault(self) -> None:
        if not self._findings:
            return
        note = "no layer is wrong by itself: errors add up, or it goes wrong only on a later run"
        if self._terms.saved:
            note += ", or the reference differs from the expected outputs too"
        errors = by_layer(self._findings)
        worst = max(errors, key=lambda name: severity(errors[name]))
        if errors[worst].error:
            note += f". Nearest to its limit is {worst!r}, with {errors[worst]}"
        self._notes[note] = None

    def _share_problems(self, ran: Mapping[str, float]) -> Iterator[str]:
        for name in self._suspects:
            if name not in ran:
                rows = self._candidate.model.placement
                reasons = dict.fromkeys(why for r in rows for by, why in r.refusals if by == name)
                because = f": {'; '.join(list(reasons)[:3])}" if reasons else ""
                yield f"{name} ran none of the work, so nothing of it was compared{because}"
        share, least = sum(ran.get(name, 0) for name in self._suspects), self._terms.min_share
        if share and round(share, 12) < least:
            yield f"{'+'.join(self._suspects)} ran {share:.2%} of the work, under {least:.2%}"
