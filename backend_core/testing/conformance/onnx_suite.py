"""ONNX's own node tests as a conformance suite, at their own tolerances."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner

from ...errors import UnsupportedLayerError
from ...registry.backend import REFERENCE
from ...runtime.inspection import Inspector
from ...runtime.load import load
from ...runtime.selection import OptimizedNetwork
from ..comparison import compare
from ..declared import coarsest, declared, representable
from ..isolation import begin
from ..subject import Subject
from .report import CaseResult, Listed


class NodeTests:
    """Runs ONNX's node tests on the backend under test.

    A test counts as refused unless the backend runs some of it, and `ref` alone passes it.
    """

    def __init__(self, subject: Subject):
        self._subject = subject
        with warnings.catch_warnings(action="ignore"):
            self._tests: dict[str, Any] = {test.name: test for test in collect_testcases(None)}

    def listing(self) -> Sequence[Listed]:
        return [_listed(name, test.model) for name, test in self._tests.items()]

    def examine(self, case: Listed) -> CaseResult:
        test, subject = self._tests[case.name], self._subject
        source, stages = test.model.SerializeToString(), list[OptimizedNetwork]()
        keywords: dict[str, Any] = {"runtime": subject.runtime, "late_failure": "error"}
        begin("the check 'results'")
        try:
            with load(source, [REFERENCE], **keywords) as reference:
                samples = [_named(reference.inputs, inputs) for inputs, _ in test.data_sets]
                disputed = _difference(test, [reference.run(sample) for sample in samples])
        except UnsupportedLayerError as error:
            return CaseResult.of(case, "refused", detail=f"the engine does not read it: {error}")
        if disputed:
            return CaseResult.of(case, "refused", detail="ref too differs from its expected values")
        with load(source, subject.order, subject.options, **keywords) as model:
            inspector = Inspector(model)
            runs = [inspector.run(x, lambda stage, _: stages.append(stage)) for x in samples]
            imposed = {subject.id: subject.precision}
            precisions = [p for stage in stages for p in declared(stage, imposed).values()]
        rows = [row for stage in stages for row in stage.placement]
        if all(row.backend != subject.id for row in rows):
            reasons = (reason for row in rows for _, reason in row.refusals)
            return CaseResult.of(case, "refused", detail=next(reasons, "it has no layer to run"))
        precision, wrong = coarsest(precisions), _difference(test, runs)
        if wrong and precisions:
            # ONNX's tolerances are for its own types, so the declared arithmetic is held to ours.
            report = compare(
                source,
                [
                    {n: representable(x, precision, clamp=True) for n, x in s.items()}
                    for s in samples
                ],
                [subject.id],
                options=subject.options,
                precision=subject.precision,
                repeats=0,
                runtime=subject.runtime,
            )
            wrong = "" if report.passed else str(report)
        result = (
            CaseResult.of(case, "failed", "results", wrong)
            if wrong
            else CaseResult.of(case, "passed")
        )
        return replace(result, precision=str(precision) if precisions else "")


def _listed(name: str, model: onnx.ModelProto) -> Listed:
    nodes = model.graph.node
    number = next((x.type.tensor_type.elem_type for x in model.graph.input), 0)
    kind = onnx.helper.tensor_dtype_to_np_dtype(number).name if number else "other"
    return Listed(name, nodes[0].op_type if len(nodes) == 1 else "chain", kind, len(nodes) == 1)


def _array(value: Any) -> Any:
    is_message = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_message else np.asarray(value)


def _named(names: Mapping[str, object], values: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(names, map(_array, values), strict=True))


def _difference(test: Any, runs: Sequence[Mapping[str, Any]]) -> str:
    try:
        for (_, expected), outputs in zip(test.data_sets, runs, strict=True):
            wanted = list(map(_array, expected))
            Runner.assert_similar_outputs(wanted, list(outputs.values()), test.rtol, test.atol)
    except AssertionError as error:
        return str(error).strip()
    return ""
