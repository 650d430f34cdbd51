"""The results of a comparison, as text and as JSON."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ...report import html
from ...runtime.selection import OptimizedNetwork
from ..agreement import Agreement
from ..declared import in_words
from .accuracy import Accuracy

_SHOWN_FAULTS = 5


@dataclass(frozen=True)
class Fault:
    """A layer that `compare` found to be wrong by itself, or several wrong only together."""

    backend: str
    nodes: tuple[str, ...]
    """The names of the original nodes, in the model file or in the network builder."""
    layers: tuple[str, ...]
    """The names of the layers after optimization, as the model's placement lists them."""
    types: tuple[str, ...]
    agreement: Agreement
    """The error of these layers alone, when fed the values that the reference computed."""
    sample: int
    reproducer: Path | None = None
    excess: float = math.inf
    """The error divided by the allowed error. Faults are ranked by this ratio."""

    @property
    def place(self) -> str:
        nodes = ", ".join(map(repr, self.nodes))
        together = ", wrong only together," if len(self.layers) > 1 else ""
        return f"{nodes} ({' + '.join(self.types)}){together} on {self.backend}"

    def __str__(self) -> str:
        lines = [
            f"first at fault: {self.place}",
            f"  on the reference's inputs, for sample {self.sample}: {self.agreement}",
        ]
        return "\n".join(
            lines + [f"  reproduce it: pytest {self.reproducer}"] * bool(self.reproducer)
        )


@dataclass(frozen=True)
class BackendComparison:
    """The result of `compare` for one backend, or for one list of them in order of preference."""

    backend: str
    outputs: Mapping[str, Agreement]
    """The worst verdict over all samples, for each output and inner tensor such as logits."""
    shares: Mapping[str, float]
    """The fraction of the arithmetic that each backend ran."""
    layer_counts: Mapping[str, int]
    """How many layers each backend ran."""
    seconds: float
    """The model's fastest run time on this backend, on the first set of inputs."""
    faults: tuple[Fault, ...]
    """The layers found to be wrong, worst first."""
    layers: Mapping[str, Agreement]
    """For each examined layer, its error when run in isolation on the reference's values."""
    precisions: Mapping[str, Sequence[str]]
    """Each declared precision that the backend was judged by, with the layer types that have it."""
    accuracy: Accuracy | None
    problems: tuple[str, ...]
    """Reasons to fail other than wrong results, as when the backend ran too little of the work."""
    notes: tuple[str, ...]
    _networks: Sequence[OptimizedNetwork] = field(repr=False, compare=False)
    _layer_seconds: Mapping[str, float] = field(repr=False, compare=False)

    @property
    def fault(self) -> Fault | None:
        """The worst fault, or None if there is none."""
        return self.faults[0] if self.faults else None

    @property
    def work(self) -> str:
        """Describe how the work was divided, as in "cl 98.0% in 50 layers, ref 2.0% in 1 layer"."""
        counts = sorted(self.layer_counts.items(), key=lambda item: -self.shares.get(item[0], 0))
        parts = (f"{b} {self.shares.get(b, 0):.1%} in {n} layer{'s' * (n != 1)}" for b, n in counts)
        return ", ".join(parts) or "none"

    @property
    def remarks(self) -> list[str]:
        """The report's lines on faults, problems, notes, declared precisions and accuracy."""
        others = self.faults[1:]
        lines = str(self.fault or "").splitlines()
        lines += [f"also at fault: {f.place}: {f.agreement}" for f in others[:_SHOWN_FAULTS]]
        lines += [f"and {len(others) - _SHOWN_FAULTS} lesser faults"] * (
            len(others) > _SHOWN_FAULTS
        )
        lines += [*self.problems, *self.notes, *in_words(self.precisions)]
        return lines + [str(self.accuracy)] * bool(self.accuracy)

    @property
    def passed(self) -> bool:
        return all(self.outputs.values()) and not self.fault and not self.problems

    def __str__(self) -> str:
        lines = [f"{name!r}: {'ok' if a else 'WRONG'}, {a}" for name, a in self.outputs.items()]
        lines += self.remarks
        verdict = "agrees" if self.passed else "FAILS"
        time = f"{self.seconds * 1e3:.3g} ms"
        head = f"{self.backend} {verdict} ({time}; share of the work: {self.work})"
        return "\n  ".join([head, *lines])


@dataclass(frozen=True)
class ComparisonReport:
    """The result of `compare`: each tested backend's errors, faulty layers and time.

    It also records the reference, the seed and the devices. It is true if every backend passed.
    """

    reference: str
    """What the backends were compared with: a backend's id, or the text "expected outputs"."""
    reference_seconds: float | None
    samples: int
    comparisons: tuple[BackendComparison, ...]
    environment: Mapping[str, Any]
    """The seed, the devices, the drivers and the versions."""
    reference_accuracy: Accuracy | None = None

    @property
    def passed(self) -> bool:
        return all(comparison.passed for comparison in self.comparisons)

    @property
    def fault(self) -> Fault | None:
        """The worst fault of the first backend that has one."""
        return next((entry.fault for entry in self.comparisons if entry.fault), None)

    def to_json(self) -> dict[str, Any]:
        """Return the report as plain data for `json.dumps`, with an infinite error as "inf"."""
        return {
            "passed": self.passed,
            "reference": self.reference,
            "reference_seconds": self.reference_seconds,
            "reference_accuracy": self.reference_accuracy and asdict(self.reference_accuracy),
            "samples": self.samples,
            "environment": dict(self.environment),
            "comparisons": [_comparison(entry) for entry in self.comparisons],
        }

    def to_html(self, title: str = "Comparison") -> str:
        """Return an HTML page of the graph and its errors on the first backend that failed.

        If none failed, the page shows the first backend.
        """
        shown = min(self.comparisons, key=lambda entry: entry.passed)
        verdict = "agrees with" if shown.passed else "FAILS against"
        summary = [f"{shown.backend} {verdict} {self.reference}"]
        summary += [f"{name}: {'ok' if a else 'WRONG'}, {a}" for name, a in shown.outputs.items()]
        summary += [*shown.remarks, f"share of the work: {shown.work}"]
        facts: dict[str, object] = {"Compared": f"{shown.backend} against {self.reference}"}
        facts["Seed"] = self.environment["seed"]
        for name, backend in self.environment["backends"].items():
            facts[f"Device of {name}"] = f"{backend['device']} {backend['driver']}"
        facts["Versions"] = ", ".join(map(" ".join, self.environment["versions"].items()))
        return html(
            shown._networks,
            title=title,
            times=shown._layer_seconds,
            errors={name: verdict.error for name, verdict in shown.layers.items()},
            faults=[name for fault in shown.faults for name in fault.layers],
            summary=summary,
            facts=facts,
        )

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the networks, which hold backends. A copy's HTML page has no graph."""
        bare = tuple(replace(entry, _networks=()) for entry in self.comparisons)
        return {**vars(self), "comparisons": bare}

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        time = f", {self.reference_seconds * 1e3:.3g} ms" if self.reference_seconds else ""
        seed = self.environment["seed"]
        head = f"Against {self.reference} (samples: {self.samples}, seed {seed}{time}):"
        head += f" {self.reference_accuracy}" * bool(self.reference_accuracy)
        return "\n".join([head, *map(str, self.comparisons)])

    def __repr__(self) -> str:
        verdicts = (f"{c.backend} {'agrees' if c.passed else 'fails'}" for c in self.comparisons)
        return f"<comparison with {self.reference}: {', '.join(verdicts)}>"


def _comparison(entry: BackendComparison) -> dict[str, Any]:
    faults = [_fault(fault) for fault in entry.faults]
    return {
        "backend": entry.backend,
        "passed": entry.passed,
        "outputs": {name: _agreement(verdict) for name, verdict in entry.outputs.items()},
        "shares": dict(entry.shares),
        "seconds": entry.seconds,
        "layer_counts": dict(entry.layer_counts),
        "fault": faults[0] if faults else None,
        "faults": faults,
        "precisions": dict(entry.precisions),
        "accuracy": entry.accuracy and asdict(entry.accuracy),
        "layers": {name: _agreement(verdict) for name, verdict in entry.layers.items()},
        "problems": list(entry.problems),
        "notes": list(entry.notes),
    }


def _fault(fault: Fault) -> dict[str, Any]:
    return asdict(fault) | {
        "agreement": _agreement(fault.agreement),
        "reproducer": fault.reproducer and str(fault.reproducer),
        "excess": _finite(fault.excess),
    }


def _agreement(verdict: Agreement) -> dict[str, Any]:
    return asdict(verdict) | {"error": _finite(verdict.error)}


def _finite(number: float) -> float | str:
    return number if math.isfinite(number) else "inf"
