"""Runs conformance cases on a backend, in this process or in a child process."""

from __future__ import annotations

import functools
import time
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from ...errors import Error
from ...plugin.precision import Precision
from ..cases import all_cases
from ..declared import coarsest
from ..isolation import WorkerLost, WorkerProcess
from ..subject import Subject
from .checks import BrokenContract, CaseTrial
from .report import CaseResult, Listed

SuiteName = Literal["layers", "onnx"]


class Examiner:
    """Runs the cases of one suite on one backend, in this process."""

    def __init__(
        self,
        backend: object,
        options: Mapping[str, Any],
        seed: int,
        precision: Precision | None,
        suite: SuiteName,
    ):
        self._subject = Subject(backend, options, seed, precision)
        self._cases, self._node_tests = {case.name: case for case in all_cases()}, None
        if suite == "onnx":
            from .onnx_suite import NodeTests

            self._node_tests = NodeTests(self._subject)

    def identity(self) -> tuple[str, Mapping[str, Any]]:
        """Return the backend's id, and the seed, versions and device that a report records."""
        return self._subject.id, self._subject.environment

    def node_tests(self) -> Sequence[Listed]:
        assert self._node_tests
        return self._node_tests.listing()

    def examine(self, case: Listed, claim_only: bool = False) -> CaseResult:
        """Run one case and return its result.

        With `claim_only`, nothing is run: the case passes if the backend accepts its layers.
        """
        started = time.perf_counter()
        if self._node_tests:
            try:
                result = self._node_tests.examine(case)
            except (Exception, SystemExit) as error:
                result = CaseResult.of(case, "failed", "builds", _explain(error))
        else:
            result = self._try(case, claim_only)
        return result.taking(time.perf_counter() - started)

    def close(self) -> None:
        self._subject.close()

    def _try(self, case: Listed, claim_only: bool) -> CaseResult:
        trial = CaseTrial(self._subject, self._cases[case.name])
        outcome = functools.partial(CaseResult.of, case)
        try:
            refusal = trial.run(claim_only)
            result = outcome("refused", detail=refusal) if refusal else outcome("passed")
        except BrokenContract as broken:
            result = outcome("failed", broken.check, broken.detail)
        except (Exception, SystemExit) as error:
            result = outcome("failed", trial.check, _explain(error))
        descriptors = (layer.descriptor for layer in trial.network if layer.type == case.layer)
        function = next((getattr(descriptor, "function", "") for descriptor in descriptors), "")
        precision = str(coarsest(trial.precisions.values())) if trial.precisions else ""
        return replace(result, function=function, precision=precision)


class IsolatedExaminer:
    """Runs conformance cases in a child process, so that a crash or hang fails only one case."""

    def __init__(self, *arguments: object, timeout: float):
        self._worker = WorkerProcess(Examiner, *arguments, timeout=timeout)

    def identity(self) -> tuple[str, Mapping[str, Any]]:
        name, environment = self._worker.call("identity")
        return name, environment

    def node_tests(self) -> Sequence[Listed]:
        return list(self._worker.call("node_tests"))

    def examine(self, case: Listed, claim_only: bool = False) -> CaseResult:
        started = time.perf_counter()
        try:
            result: CaseResult = self._worker.call("examine", case, claim_only)
        except WorkerLost as lost:
            result = CaseResult.of(case, "failed", lost.crash.kind, str(lost.crash))
            return result.taking(time.perf_counter() - started)
        return result

    def close(self) -> None:
        self._worker.close()


def _explain(error: BaseException) -> str:
    """Format an error with the last three frames of its root cause, which are the backend's."""
    message = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    while error.__cause__:
        error = error.__cause__
    frames: Sequence[str] = traceback.format_tb(error.__traceback__, limit=-3)
    return "\n".join([message, "".join(frames).rstrip()]).rstrip()
