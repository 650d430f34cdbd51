"""The subcommand `backend-core conform`, which runs the conformance cases on a backend."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.text import Text

from .. import testing
from ..errors import OptionError
from ..testing.declared import in_words
from .checking import CheckFlags, require_folders
from .command import CHECK_FAILED
from .folders import FolderFlags
from .loading import Many, RemoteFlag, flag, under_test
from .output import Output, table

_SHOWN_FAILURES = 10
_STYLES = {"passed": "green", "failed": "bold red", "known failure": "yellow", "refused": "dim"}


def conform(
    checking: CheckFlags,
    folders: FolderFlags,
    out: Output,
    backend: Annotated[
        str | None,
        typer.Argument(help="An installed backend's id, or FILE.py, FILE.py:NAME, MODULE:NAME."),
    ] = None,
    remote: RemoteFlag = None,
    option: Annotated[
        Many, flag("--option", "-o", metavar="NAME=VALUE", help="Set one of the backend's options.")
    ] = None,
    case: Annotated[
        Many, flag("--case", "-k", metavar="PATTERN", help="Only these cases, or this layer type.")
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Only a share that touches every layer.")
    ] = False,
    known_failures: Annotated[
        Path | None, flag(metavar="FILE", help="Cases that must fail, a name or pattern a line.")
    ] = None,
    junit: Annotated[Path | None, flag(metavar="FILE", help="Write JUnit XML.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the inputs.")] = 0,
    suite: Annotated[
        Literal["layers", "onnx"], typer.Option(help="Our own cases, or ONNX's node tests.")
    ] = "layers",
    matrix: Annotated[
        list[Path] | None, flag(metavar="FILE", help="Write a support matrix: .md or .html.")
    ] = None,
) -> None:
    """Run the conformance cases that a backend accepts, checking results, memory use and threads.

    With --export, write the cases as ONNX test folders instead. With --judge, check the outputs
    that your own runner has added to those folders.
    """
    require_folders(junit, *matrix or ())
    if other := [file for file in matrix or () if file.suffix.lower() not in (".md", ".html")]:
        raise OptionError(f"--matrix writes a .md or an .html file, not {other[0].name}")
    folders.require_one(backend, bool(option or remote) or suite != "layers")
    if folders.export:
        folders.write(case or (), quick, seed, out)
        return
    if backend is None:
        report = folders.judged(case or (), quick, known_failures, checking.precision)
    else:
        done, (subject, options) = itertools.count(1), under_test(backend, option, remote)
        with out.working(f"Testing {backend}"):
            report = testing.conform(
                subject,
                options=options,
                known_failures=known_failures or (),
                cases=case or (),
                quick=quick,
                seed=seed,
                timeout=checking.timeout,
                isolate=not checking.in_process,
                precision=checking.precision,
                suite=suite,
                progress=lambda result, total: out.progress(f"{next(done)}/{total} {result.name}"),
            )
    if junit:
        junit.write_text(report.to_junit(), encoding="utf-8")
    for file in matrix or ():
        text = report.to_markdown() if file.suffix.lower() == ".md" else report.to_html()
        file.write_text(text, encoding="utf-8")
    out.result(report.to_json())
    _show(report, out)
    if not report.passed:
        raise typer.Exit(CHECK_FAILED)


def _show(report: testing.ConformanceReport, out: Output) -> None:
    rows, unclaimed = [], []
    for layer, types in report.table.items():
        totals = sum(map(Counter, types.values()), Counter[str]())
        if totals.keys() == {"refused"}:
            unclaimed.append(layer)
        else:
            counts = (Text(str(totals[status] or ""), style) for status, style in _STYLES.items())
            rows.append((layer, *counts, _by_type(types)))
    if rows:
        out.print(table("layer", ">passed", ">failed", ">known", ">refused", "by type", rows=rows))
    if unclaimed:
        out.print("", f"Refused altogether: {', '.join(unclaimed)}.")
    shown = report.failures if out.verbose else report.failures[:_SHOWN_FAILURES]
    for failure in shown:
        out.print("", str(failure))
    if rest := report.failures[len(shown) :]:
        out.print("", "Also failed (--verbose says how): " + ", ".join(r.name for r in rest))
    if not rows:
        reasons = Counter(result.detail for result in report.results).most_common(_SHOWN_FAILURES)
        out.print("", table(">cases", "refused because", rows=[(n, why) for why, n in reasons]))
    out.print("", *report.problems, *in_words(report.precisions))
    out.print(Text(report.summary, "green" if report.passed else "bold red"))


def _by_type(types: Mapping[str, Mapping[str, int]]) -> Text:
    """Format a layer's conformance results as "float32 5/6, ...": cases passed / run, by data type.

    `types` holds the count of each status by data type. Types with only refusals are left out.
    """
    cells = []
    for name, counts in types.items():
        if ran := sum(counts.values()) - counts["refused"]:
            worst = next(
                status for status in ("failed", "known failure", "passed") if counts[status]
            )
            cells.append(Text(f"{name} {counts['passed']}/{ran}", _STYLES[worst]))
    return Text(", ").join(cells)
