"""Checks `InferenceSession.run` results against the backend `ref`, for `patched(check=True)`."""

from __future__ import annotations

import secrets
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..graph.constant import Array
from ..registry.backend import REFERENCE
from ..runtime.load import load
from ..testing import Agreement, Tolerance, check_agreement, compare
from .redirection import Redirection

_FOR_BOTH_SIDES = ("runtime", "limits", "passes", "max_plans")


class SessionCheck:
    """Checks the outputs of each `InferenceSession.run` against the reference backend.

    The full `testing.compare` derives the tolerances and finds the layer at fault, but reloads the
    model. So it runs only for the first call, and for a call whose outputs are outside the
    tolerances that it last derived.
    """

    def __init__(
        self,
        source: Path | bytes,
        backends: Sequence[object],
        loading: Mapping[str, Any],
        redirection: Redirection,
    ):
        self._source, self._backends, self._loading = source, backends, loading
        self._mismatches = redirection.mismatches
        self._reproducers = redirection.reproducers or Path(
            tempfile.gettempdir(), f"backend-core-fault-{secrets.token_hex(6)}"
        )
        common = {key: loading[key] for key in _FOR_BOTH_SIDES if key in loading}
        self._reference = load(source, [REFERENCE], **common)
        self._tolerances: dict[str, Tolerance] | None = None
        self._calls = 0
        self._lock = threading.Lock()

    def verify(self, inputs: Mapping[str, Any], outputs: Mapping[str, Array]) -> None:
        """Raise AssertionError if these are not the right outputs for these inputs."""
        __tracebackhide__ = True
        with self._lock:
            self._calls += 1
            if problem := self._problem(inputs, outputs):
                model = self._source if isinstance(self._source, Path) else "a model given as bytes"
                head = f"call {self._calls} of {model} differs from the reference."
                self._mismatches.append(mismatch := AssertionError(f"{head}\n{problem}"))
                raise mismatch

    def _problem(self, inputs: Mapping[str, Any], outputs: Mapping[str, Array]) -> str | None:
        expected = self._reference.run(inputs)
        if self._tolerances is not None and not _differences(outputs, expected, self._tolerances):
            return None
        # A model that draws random numbers differs even from itself. Its layers can be judged.
        is_random = bool(_differences(self._reference.run(inputs), expected, {}))
        report = compare(
            self._source,
            inputs,
            [list(self._backends)],
            every_layer=is_random,
            repeats=0,
            reproducers=self._reproducers,
            **self._loading,
        )
        verdicts = report.comparisons[0].outputs
        if report.fault or not (is_random or all(verdicts.values())):
            return str(report)
        if is_random:
            return None
        self._tolerances = {name: _tolerance(verdict) for name, verdict in verdicts.items()}
        judged = {name: array for name, array in expected.items() if name in verdicts}
        if wrong := _differences(outputs, judged, self._tolerances):
            return f"{wrong}\nThe same inputs are right on a fresh load, so earlier calls matter."
        return None


def _differences(
    actual: Mapping[str, Array], expected: Mapping[str, Array], rules: Mapping[str, Tolerance]
) -> str:
    """Return a line for each output outside its tolerance in `rules`, or "" if all agree.

    An output with no tolerance must be identical.
    """
    verdicts = {
        name: check_agreement(actual[name], array, rules.get(name, Tolerance()))
        for name, array in expected.items()
    }
    return "\n".join(f"{name!r}: {verdict}" for name, verdict in verdicts.items() if not verdict)


def _tolerance(verdict: Agreement) -> Tolerance:
    """Rebuild a Tolerance from the metric and the allowed error that `verdict` records."""
    if verdict.measure == "cosine distance":
        return Tolerance(cosine=1 - verdict.allowed)
    if verdict.measure == "relative L2":
        return Tolerance(l2=verdict.allowed)
    if verdict.measure == "relative":
        return Tolerance(relative=verdict.allowed)
    return Tolerance(absolute=verdict.allowed)
