"""Checks one backend's outputs on every sample, and on a mismatch finds the faulty layers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...errors import UnsupportedLayerError
from ...graph.constant import Array
from ...graph.layer import origins_of
from ...graph.tensor import Tensor, TensorInfo
from ...plugin.precision import Precision
from ...runtime.selection import OptimizedNetwork
from ..agreement import Agreement, Tolerance, check_agreement, severity
from ..allowance import Allowance
from ..declared import Precisions, coarsest, declared, is_coarse, summarized
from . import rules
from .accuracy import accuracy
from .localizing import Finding, Localizer, by_layer
from .recording import RecordedRun, RecordedStage, Recorder, shares
from .report import BackendComparison, Fault
from .reproducer import write_test


@dataclass(frozen=True)
class Terms:
    """The inputs, expected outputs and settings that `compare` applies to each backend it tests."""

    inputs: Sequence[Mapping[str, Any]]
    expected: Sequence[Mapping[str, Any]]
    saved: bool
    """Whether the expected outputs were given by the user, and not computed by the reference."""
    reference: Recorder
    tolerances: Mapping[str, Tolerance]
    precision: Precision | None
    """The precision to judge the backends under test by, in place of what they declare."""
    classes: Sequence[int] | None
    min_share: float
    every_layer: bool
    repeats: int
    reproducers: Path | None


class Judge:
    """Runs one backend on every sample, checks its outputs, and finds the layers at fault."""

    def __init__(self, candidate: Recorder, suspects: Sequence[str], terms: Terms):
        self._candidate, self._suspects, self._terms = candidate, suspects, terms
        self._precisions: dict[OptimizedNetwork, Precisions] = {}
        self._outputs: dict[str, Agreement] = {}
        self._findings: list[Finding] = []
        self._faults: list[Fault] = []
        self._notes: dict[str, None] = {}
        self._shown: Sequence[RecordedStage] = ()

    def judge(self) -> BackendComparison:
        terms, runs = self._terms, []
        for sample, (inputs, expected) in enumerate(zip(terms.inputs, terms.expected, strict=True)):
            run = self._candidate.run(inputs)
            self._shown = self._shown or run.stages
            for name, verdict in self._judge_sample(run, expected, sample).items():
                self._outputs[name] = max(self._outputs.get(name, verdict), verdict, key=severity)
            kept = run.outputs if terms.classes else {}
            runs.append(RecordedRun(kept, run.seconds, trips=run.trips))
        if not self._faults and not all(self._outputs.values()):
            self._explain_no_fault()
        times = [self._candidate.time(terms.inputs[0]) for _ in range(terms.repeats)]
        ran, shown = shares(runs), list(dict.fromkeys(stage.optimized for stage in self._shown))
        found = [(x.type, p) for each in self._precisions.values() for x, p in each.items()]
        return BackendComparison(
            backend="+".join(self._suspects),
            outputs=self._outputs,
            shares=ran,
            layer_counts=dict(Counter(row.backend for each in shown for row in each.placement)),
            seconds=min([runs[0].seconds, *times]),
            faults=tuple(self._faults),
            layers=by_layer(self._findings),
            precisions=summarized(found),
            accuracy=accuracy([run.outputs for run in runs], terms.classes)
            if terms.classes
            else None,
            problems=tuple(self._share_problems(ran)),
            notes=tuple(self._notes),
            _networks=shown,
            _layer_seconds=self._candidate.layer_times(terms.inputs[0])
            if times and terms.every_layer
            else {},
        )

    def _judge_sample(
        self, run: RecordedRun, expected: Mapping[str, Any], sample: int
    ) -> Mapping[str, Agreement]:
        """Return a verdict for each output of one sample, and look for faulty layers if need be.

        If outputs disagree but no layer is faulty, they are checked again with tolerances that
        allow for permitted errors growing from layer to layer.
        """
        terms = self._terms
        verdicts = self._check(run, expected, emulate=bool(self._findings) and not self._faults)
        agrees = all(verdicts.values())
        # The rule for a whole model in coarse arithmetic would let one wrong layer through.
        loose = is_coarse(self._coarsest(run)) and terms.tolerances.keys() != expected.keys()
        if not self._faults and (terms.every_layer or not agrees or (loose and not sample)):
            self._localize(run, sample, agrees)
            if not agrees and not self._faults and self._findings:
                verdicts = self._check(run, expected, emulate=True)
        return verdicts

    def _declared(self, stage: RecordedStage) -> Precisions:
        """Return each layer's precision: the lower of the tested backend's and the reference's.

        Layers for which both declare the default are left out.
        """
        optimized = stage.optimized
        if optimized not in self._precisions:
            own = declared(optimized, dict.fromkeys(self._suspects, self._terms.precision))
            other = self._terms.reference.precisions(optimized.graph)
            self._precisions[optimized] = {
                layer: coarsest(side[layer] for side in (own, other) if layer in side)
                for layer in {**own, **other}
            }
        return self._precisions[optimized]

    def _coarsest(self, run: RecordedRun) -> Precision:
        return coarsest(p for stage in run.stages for p in self._declared(stage).values())

    def _check(
        self, run: RecordedRun, expected: Mapping[str, Any], emulate: bool
    ) -> dict[str, Agreement]:
        verdicts, only = {}, run.stages[0] if len(run.stages) == 1 else None
        for name, wanted in expected.items():
            quantization, got = self._candidate.model.outputs[name].quantization, run.outputs[name]
            if rule := self._terms.tolerances.get(name):
                verdicts[name] = check_agreement(got, wanted, rule, quantization)
            elif only and (tensor := only.optimized.outputs.get(name)):
                verdicts[name] = self._verdict(only, tensor, got, wanted, emulate)
            else:
                info = TensorInfo(got.shape, got.dtype, quantization)
                rule = rules.staged_rule(run.stages, info, self._coarsest(run))
                verdicts[name] = check_agreement(got, wanted, rule, quantization)
        if only and not self._terms.saved:
            self._look_behind(only, verdicts, emulate)
        return verdicts

    def _verdict(
        self,
        stage: RecordedStage,
        tensor: Tensor,
        actual: Array,
        expected: Array,
        emulate: bool,
        is_output: bool = True,
    ) -> Agreement:
        graph, precisions = stage.optimized.graph, self._declared(stage)
        base = rules.whole_rule(graph, tensor, precisions)
        base = base if is_output else replace(base, top_class=False)
        fold = self._terms.reference.fold
        allowance = Allowance(graph.layers, stage.inputs, [tensor], precisions, fold)
        # What follows a choice may change entirely, and is judged by what the choice read.
        if emulate and not rules.after_choice(graph, precisions).producer(tensor):
            return allowance.judge(tensor, actual, expected, base)[0]
        rule = allowance.fixed_rule(tensor, base)
        return check_agreement(actual, expected, rule, tensor.quantization)

    def _look_behind(
        self, stage: RecordedStage, verdicts: dict[str, Agreement], emulate: bool
    ) -> None:
        """Add checks of some intermediate tensors to `verdicts`, and remove excusable failures.

        The logits of a final softmax or sigmoid are checked. An output that differs after a
        discrete choice, such as ArgMax, is excused if that layer's inputs agree and no layer from
        there on is faulty.
        """
        graph = stage.optimized.graph
        after_choice = rules.after_choice(graph, self._declared(stage))
        outputs = stage.optimized.outputs.items()
        ruled = {n: t for n, t in outputs if n in verdicts and n not in self._terms.tolerances}
        chosen = [n for n, t in ruled.items() if after_choice.producer(t) and not verdicts[n]]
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
        for label, x in probes.items():
            verdicts[label] = self._verdict(stage, x, actual[x], expected[x], emulate, False)
        sound = chosen and all(verdicts[label] for label in probes)
        if sound and not self._localizer(stage).faults(among=after_choice):
            for name in chosen:
                del verdicts[name]
                note = f"{name!r} differs, but follows a choice that is right on what it is given"
                self._notes[note] = None

    def _localizer(self, stage: RecordedStage) -> Localizer:
        sides = (self._candidate, self._terms.reference)
        tolerances = list(dict.fromkeys(self._terms.tolerances.values()))
        return Localizer(stage, *sides, self._suspects, self._declared(stage), tolerances)

    def _localize(self, run: RecordedRun, sample: int, outputs_agree: bool) -> None:
        failing: list[Finding] = []
        for stage in run.stages:
            try:
                localizer = self._localizer(stage)
            except UnsupportedLayerError as error:
                note = f"layers were not examined, as the reference lacks some: {error}"
                self._notes[note] = None
                break
            failing += localizer.faults()
            self._findings += [replace(found, inputs={}) for found in localizer.findings]
        # An error within the user's tolerance is a fault only if nothing else explains the outputs.
        beyond = [finding for finding in failing if not finding.tolerated]
        ranked = _ranked(beyond if beyond or outputs_agree else failing)
        self._faults = [self._fault(x, sample, not index) for index, x in enumerate(ranked)]
        self._shown = run.stages if ranked else self._shown

    def _fault(self, finding: Finding, sample: int, is_worst: bool) -> Fault:
        path, part, terms = None, finding.part.layers, self._terms
        if terms.reproducers and is_worst:
            (backend,) = (b for b in self._candidate.backends if b.id == finding.backend)
            reference = terms.reference.backends[0]
            try:
                path = write_test(terms.reproducers, finding, backend, reference, terms.precision)
            except UnsupportedLayerError as error:
                self._notes[f"No reproducer was written: {error}."] = None
        names, types = tuple(layer.name for layer in part), tuple(layer.type for layer in part)
        described = (finding.backend, origins_of(part), names, types)
        return Fault(*described, finding.verdict, sample, path, finding.excess)

    def _explain_no_fault(self) -> None:
        if not self._findings:
            return
        if any(finding.accumulated for finding in self._findings):
            note = (
                "no layer is wrong: each is within its declared precision, on the backend's own "
                "inputs too. But the errors add up, so that arithmetic is too coarse for this "
                "model, or errs mostly in one direction"
            )
            self._notes[note] = None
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


def _ranked(failing: Sequence[Finding]) -> list[Finding]:
    """Sort failures by error over allowed error, worst first, with one for each set of layers.

    Those with at least half the worst ratio count as tied, and stay in running order.
    """
    ceiling = max((finding.excess for finding in failing), default=0) / 2
    ranked: dict[tuple[str, ...], Finding] = {}
    for finding in sorted(failing, key=lambda finding: -min(finding.excess, ceiling)):
        ranked.setdefault(tuple(layer.name for layer in finding.part), finding)
    return list(ranked.values())
