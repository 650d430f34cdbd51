"""The results of a comparison, as text and as JSON."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ...report import html
from ...runtime.selection import OptimizedNetwork
from ..agreement import Agreement


@dataclass(frozen=True)
class Fault:
    """The first layers that are wrong by themselves. There are several if only together."""

    backend: str
    nodes: tuple[str, ...]
    """Their names in the file, or in the builder."""
    layers: tuple[str, ...]
    """Their names in the placement."""
    types: tuple[str, ...]
    agreement: Agreement
    """Their own error, on the reference's inputs."""
    sample: int
    reproducer: Path | None = None

    def __str__(self) -> str:
        nodes = ", ".join(map(repr, self.nodes))
        together = ", wrong only together," if len(self.layers) > 1 else ""
        lines = [
            f"first at fault: {nodes} ({' + '.join(self.types)}){together} on {self.backend}",
            f"  on the reference's inputs, for sample {self.sample}: {self.agreement}",
        ]
        return "\n".join(
            lines + [f"  reproduce it: pytest {self.reproducer}"] * bool(self.reproducer)
        )


@dataclass(frozen=True)
class BackendComparison:
    """How one backend did, or one order of preference."""

    backend: str
    outputs: Mapping[str, Agreement]
    """The worst over all samples, for each output, and for tensors such as logits behind them."""
    shares: Mapping[str, float]
    """The part of the arithmetic that each backend ran."""
    seconds: float
    """The best time for the first sample."""
    fault: Fault | None
    layers: Mapping[str, Agreement]
    """The own error of each layer that was examined."""
    problems: tuple[str, ...]
    """Other reasons for not passing, such as too small a share."""
    notes: tuple[str, ...]
    _networks: Sequence[OptimizedNetwork] = field(repr=False, compare=False)
    _layer_seconds: Mapping[str, float] = field(repr=False, compare=False)

    @property
    def passed(self) -> bool:
        return all(self.outputs.values()) and not self.fault and not self.problems

    def __str__(self) -> str:
        ran = ", ".join(f"{name} {share:.1%}" for name, share in self.shares.items()) or "nothing"
        lines = [f"{name!r}: {'ok' if a else 'WRONG'}, {a}" for name, a in self.outputs.items()]
        lines += [*str(self.fault or "").splitlines(), *self.problems, *self.notes]
        verdict = "agrees" if self.passed else "FAILS"
        head = f"{self.backend} {verdict} ({self.seconds * 1e3:.3g} ms; share of the work: {ran})"
        return "\n  ".join([head, *lines])


@dataclass(frozen=True)
class ComparisonReport:
    """What `compare` returns. It is true if every backend passed."""

    reference: str
    """The reference's id, or "expected outputs"."""
    reference_seconds: float | None
    samples: int
    comparisons: tuple[BackendComparison, ...]
    environment: Mapping[str, Any]
    """The seed, the devices, the drivers and the versions."""

    @property
    def passed(self) -> bool:
        return all(comparison.passed for comparison in self.comparisons)

    @property
    def fault(self) -> Fault | None:
        """The fault of the first backend that has one."""
        return next((entry.fault for entry in self.comparisons if entry.fault), None)

    def to_json(self) -> dict[str, Any]:
        """Plain data, for `json.dumps`. An infinite error is the string "inf"."""
        return {
            "passed": self.passed,
            "reference": self.reference,
            "reference_seconds": self.reference_seconds,
            "samples": self.samples,
            "environment": dict(self.environment),
            "comparisons": [_comparison(entry) for entry in self.comparisons],
        }

    def to_html(self, title: str = "Comparison") -> str:
        """A page that draws the first backend to fail, or else the first, with its errors."""
        shown = min(self.comparisons, key=lambda entry: entry.passed)
        facts: dict[str, object] = {"Compared": f"{shown.backend} against {self.reference}"}
        facts["Verdict"] = "; ".join(["agrees" if shown.passed else "fails", *shown.problems])
        facts |= {"Fault": shown.fault} if shown.fault else {}
        facts |= {f"Output {name}": verdict for name, verdict in shown.outputs.items()}
        facts["Seed"] = self.environment["seed"]
        for name, backend in self.environment["backends"].items():
            facts[f"Device of {name}"] = f"{backend['device']} {backend['driver']}"
        facts["Versions"] = ", ".join(map(" ".join, self.environment["versions"].items()))
        return html(
            shown._networks,
            title=title,
            times=shown._layer_seconds,
            errors={name: verdict.error for name, verdict in shown.layers.items()},
            faults=shown.fault.layers if shown.fault else (),
            facts=facts,
        )

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        time = f", {self.reference_seconds * 1e3:.3g} ms" if self.reference_seconds else ""
        seed = self.environment["seed"]
        head = f"Against {self.reference} (samples: {self.samples}, seed {seed}{time}):"
        return "\n".join([head, *map(str, self.comparisons)])

    def __repr__(self) -> str:
        verdicts = (f"{c.backend} {'agrees' if c.passed else 'fails'}" for c in self.comparisons)
        return f"<comparison with {self.reference}: {', '.join(verdicts)}>"


def _comparison(entry: BackendComparison) -> dict[str, Any]:
    described = None
    if fault := entry.fault:
        path = fault.reproducer and str(fault.reproducer)
        described = asdict(fault) | {"agreement": _agreement(fault.agreement), "reproducer": path}
    return {
        "backend": entry.backend,
        "passed": entry.passed,
        "outputs": {name: _agreement(verdict) for name, verdict in entry.outputs.items()},
        "shares": dict(entry.shares),
        "seconds": entry.seconds,
        "fault": described,
        "layers": {name: _agreement(verdict) for name, verdict in entry.layers.items()},
        "problems": list(entry.problems),
        "notes": list(entry.notes),
    }


def _agreement(verdict: Agreement) -> dict[str, Any]:
    return asdict(verdict) | {"error": verdict.error if math.isfinite(verdict.error) else "inf"}
