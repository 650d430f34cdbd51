"""Compares `bench`'s latencies with those of an earlier run."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import OptionError

_FIGURES = ("min", "p50", "p90")


@dataclass(frozen=True)
class Change:
    """The comparison of one `bench` column's median latency with that of an earlier run.

    `ratio` is new / old, and `allowed` is the largest ratio that passes as no slowdown.
    """

    backends: Sequence[str]
    ratio: float
    allowed: float
    regressed: bool

    def __str__(self) -> str:
        verdict = "is SLOWER than" if self.regressed else "is within"
        figures = f"{self.ratio:.2f} times its median, where {self.allowed:.2f} is allowed"
        return f"{','.join(self.backends)} {verdict} the baseline: {figures}."


class Baseline:
    """Reads an earlier `bench --json` output, and checks new results against it for slowdowns."""

    def __init__(self, path: Path, model: str, threads: int):
        self._path = path
        try:
            document = json.loads(path.read_bytes())
            self._latencies = {
                tuple(column["backends"]): {n: float(column["latency_ms"][n]) for n in _FIGURES}
                for column in document["results"]
                if "error" not in column
            }
            before = Path(document["model"]).name, document["threads"]
        except (ValueError, KeyError, TypeError) as error:
            raise OptionError(f"{path} is not what `bench --json` prints: {error!r}") from None
        if before != (Path(model).name, threads):
            raise OptionError(
                f"the baseline {path} is of {before[0]} with --threads {before[1]}, "
                f"not of {Path(model).name} with --threads {threads}"
            )

    def require(self, columns: Sequence[Sequence[str]]) -> None:
        for column in columns:
            if tuple(column) not in self._latencies:
                known = "; ".join(map(",".join, self._latencies)) or "none"
                raise OptionError(f"{self._path} has no column {','.join(column)}, only: {known}")

    def change(self, result: Mapping[str, Any], threshold: float) -> Change:
        """Compare one of `bench`'s results with the baseline's for the same backends.

        It has regressed if its median grew by more than the fraction `threshold` plus the
        baseline's own spread (p90 / p50 - 1), and its fastest run also grew by more than
        `threshold`. Other work on the machine slows some runs, but seldom all.
        """
        old, new = self._latencies[tuple(result["backends"])], result["latency_ms"]
        ratio, allowed = new["p50"] / old["p50"], threshold + old["p90"] / old["p50"]
        regressed = ratio > allowed and new["min"] > old["min"] * (1 + threshold)
        return Change(result["backends"], float(ratio), allowed, bool(regressed))
