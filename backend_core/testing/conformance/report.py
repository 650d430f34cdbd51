"""The results of a conformance run, as text, JSON and JUnit XML."""

from __future__ import annotations

import re
import textwrap
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, NamedTuple, get_args
from xml.etree import ElementTree

from ..declared import in_words
from .matrix import SupportMatrix

Status = Literal["passed", "failed", "known failure", "refused"]
CheckName = Literal[
    "builds", "results", "inputs unchanged", "outputs written", "second run", "concurrent runs",
    "stays in bounds", "other weights", "several sizes", "frees memory", "crash", "hang",
    "known failures",
]  # fmt: skip


class Listed(NamedTuple):
    """A test case's name, layer type and data type, and whether it is in the quick subset.

    It stands for one of our conformance cases or of ONNX's node tests, without its network or data.
    """

    name: str
    layer: str
    type: str
    quick: bool


@dataclass(frozen=True)
class CaseResult:
    """The result of one conformance case: passed, failed, known failure or refused."""

    name: str
    layer: str
    type: str
    status: Status
    check: CheckName | None = None
    """The first check that failed."""
    detail: str = ""
    """What was wrong, or the backend's reason for refusing."""
    seconds: float = 0.0
    function: str = ""
    """The layer's `function` attribute, such as "relu" for an Activation. Empty if it has none."""
    precision: str = ""
    """The declared precision that the case was judged by. Empty if that is the default."""

    @classmethod
    def of(
        cls, case: Listed, status: Status, check: CheckName | None = None, detail: str = ""
    ) -> CaseResult:
        return cls(case.name, case.layer, case.type, status, check, detail)

    def taking(self, seconds: float) -> CaseResult:
        return replace(self, seconds=seconds)

    def __str__(self) -> str:
        head = f"{self.name}: {self.status}" + (f" [{self.check}]" if self.check else "")
        return f"{head}\n{textwrap.indent(self.detail, '    ')}" if self.detail else head


@dataclass(frozen=True)
class ConformanceReport:
    """The result of `conform`: each case's outcome, any problems with the run, and its environment.

    It is true if there is no such problem, and no case failed other than the known failures.
    """

    backend: str
    results: tuple[CaseResult, ...]
    problems: tuple[str, ...]
    """Messages on what is wrong with the run as a whole, as when the backend accepts no case."""
    environment: Mapping[str, Any]
    """The seed, the device, the driver and the versions."""

    @property
    def passed(self) -> bool:
        return not self.problems and not self.failures

    @property
    def failures(self) -> tuple[CaseResult, ...]:
        return tuple(result for result in self.results if result.status == "failed")

    @property
    def counts(self) -> dict[str, int]:
        """The number of cases of each status."""
        found = Counter(result.status for result in self.results)
        return {status: found[status] for status in get_args(Status)}

    @property
    def table(self) -> dict[str, dict[str, dict[str, int]]]:
        """The number of cases of each status, by layer and then by data type."""
        table: dict[str, dict[str, dict[str, int]]] = {}
        for result in self.results:
            row = table.setdefault(result.layer, {})
            row.setdefault(result.type, dict.fromkeys(get_args(Status), 0))[result.status] += 1
        return table

    @property
    def precisions(self) -> dict[str, list[str]]:
        """Maps each non-default precision, as text, to the layer types it was declared for."""
        texts = sorted({result.precision for result in self.results} - {""})
        return {t: sorted({r.layer for r in self.results if r.precision == t}) for t in texts}

    @property
    def summary(self) -> str:
        counts = ", ".join(f"{count} {status}" for status, count in self.counts.items() if count)
        return f"{self.backend} {'conforms' if self.passed else 'does not conform'}: {counts}"

    def to_json(self) -> dict[str, Any]:
        """Return the report as plain data, for `json.dumps`."""
        return {
            "backend": self.backend,
            "passed": self.passed,
            "counts": self.counts,
            "problems": list(self.problems),
            "precisions": self.precisions,
            "environment": dict(self.environment),
            "layers": self.table,
            "cases": [asdict(result) for result in self.results],
        }

    def to_junit(self) -> str:
        """Return the results as JUnit XML, with refusals and known failures as skipped tests.

        Each of `problems`, which concern the whole run, is one more failed test.
        """
        counts = self.counts
        root = ElementTree.Element("testsuites")
        suite = _element(
            root,
            "testsuite",
            name=f"conformance.{self.backend}",
            tests=len(self.results) + len(self.problems),
            failures=counts["failed"] + len(self.problems),
            errors=0,
            skipped=counts["refused"] + counts["known failure"],
            time=f"{sum(result.seconds for result in self.results):.3f}",
        )
        properties = _element(suite, "properties")
        for name, value in {**self.environment, "precisions": self.precisions}.items():
            _element(properties, "property", name=name, value=value)
        for result in self.results:
            group, time = f"{self.backend}.{result.layer}", f"{result.seconds:.3f}"
            test = _element(suite, "testcase", classname=group, name=result.name, time=time)
            if result.status != "passed":
                tag = "failure" if result.status == "failed" else "skipped"
                kind = result.check if result.status == "failed" else result.status
                outcome = _element(test, tag, type=kind, message=result.detail.partition("\n")[0])
                outcome.text = _legal(result.detail)
        for index, problem in enumerate(self.problems):
            test = _element(suite, "testcase", classname=self.backend, name=f"whole-run-{index}")
            _element(test, "failure", message=problem)
        return ElementTree.tostring(root, encoding="unicode", xml_declaration=False)

    def to_markdown(self) -> str:
        """Return a Markdown table of the cases passed, failed or refused, by layer and data type.

        A layer with several functions, such as Activation, has a row for each.
        """
        return self._matrix().markdown()

    def to_html(self) -> str:
        """Return the table of `to_markdown`, results by layer and data type, as an HTML page."""
        return self._matrix().html()

    def _matrix(self) -> SupportMatrix:
        device = self.environment["backends"][self.backend]
        versions = ", ".join(map(" ".join, self.environment["versions"].items()))
        notes = [self.summary, *self.problems, *in_words(self.precisions)]
        notes += [f"Device: {device['device']} {device['driver']}", f"Versions: {versions}"]
        notes += [f"Options: {device['options']}"] * bool(device["options"])
        entries = [(f"{r.layer} {r.function}".strip(), r.type, r.status) for r in self.results]
        return SupportMatrix(f"What {self.backend} supports", notes, entries)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return "\n".join(
            [*map(str, self.failures), *self.problems, *in_words(self.precisions), self.summary]
        )

    def __repr__(self) -> str:
        return f"<{self.summary}>"


def _element(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {k: _legal(str(v)) for k, v in attributes.items()})


def _legal(text: str) -> str:
    """Replace the characters that XML cannot hold, such as control characters in a crash log."""
    return re.sub("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)
