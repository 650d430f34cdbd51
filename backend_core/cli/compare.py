"""The subcommand `backend-core compare`, which checks backends against a reference on a model."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.text import Text

from .. import testing
from ..errors import OptionError
from ..runtime.model import Model
from ..testing.comparison.samples import SamplesOfModel
from ..testing.isolation import TracedRuntime, WorkerLost, WorkerProcess, tell
from .checking import CheckFlags, require_folders
from .command import CHECK_FAILED
from .datasets import classes_of, files_of, labelled_files
from .inputs import InputFlags
from .loading import BackendFlags, LoadFlags, Many, ModelArgument, flag
from .output import Output, table

Paths = list[Path] | None


@dataclass(frozen=True, kw_only=True)
class SampleFlags(InputFlags):
    """The input flags of `compare`, which can describe several sets of inputs.

    The sets are random, or come one from each file, or from folders that are named for classes.
    """

    samples: Annotated[int, typer.Option(min=1, help="How many sets of random inputs.")] = 1
    each: Annotated[
        Paths, flag(metavar="FILE|FOLDER", help="One sample from each array file or image.")
    ] = None

    labelled: Annotated[
        Path | None,
        flag(metavar="FOLDER", help="Samples in a folder for each class. Shows the accuracy."),
    ] = None
    labels: Annotated[
        Path | None, flag(metavar="FILE", help="The classes' names, for those of --labelled.")
    ] = None

    def of_model(self, out: Output) -> SamplesOfModel:
        """Return a source of the samples that these flags describe, made once a model is loaded.

        `--input` applies to every sample.
        """
        if sum(map(bool, (self.each, self.labelled, self.samples > 1))) > 1:
            raise OptionError("give only one of --each, --labelled and --samples")
        if self.labels and not self.labelled:
            raise OptionError("--labels names the classes of --labelled, which is not given")
        files = labelled_files(self.labelled) if self.labelled else files_of(self.each)

        def sets(model: Model) -> Iterator[Mapping[str, Any]]:
            for index, more in enumerate([[str(file)] for file in files] or [[]] * self.samples):
                own = replace(self, input=[*(self.input or ()), *more], seed=self.seed + index)
                yield own.arrays(model.inputs, out, model)

        classes = functools.partial(classes_of, files, self.labels, out=out)
        return SamplesOfModel(sets, classes if self.labelled else None)


@dataclass(frozen=True, kw_only=True)
class ToleranceFlags:
    """The flags that replace the standard tolerance of `compare`."""

    relative: Annotated[
        float | None, flag(metavar="X", help="Allow this share of an output's largest magnitude.")
    ] = None
    absolute: Annotated[
        float | None, flag(metavar="X", help="Allow this much error, or this many steps.")
    ] = None
    l2: Annotated[float | None, flag(metavar="X", help="Allow this relative L2 error.")] = None
    cosine: Annotated[float | None, flag(metavar="X", help="Require this similarity.")] = None

    def rule(self) -> testing.Tolerance | None:
        given = {name: value for name, value in vars(self).items() if value is not None}
        return testing.Tolerance(**given) if given else None


def compare(
    source: ModelArgument,
    loading: LoadFlags,
    given: SampleFlags,
    allowed: ToleranceFlags,
    checking: CheckFlags,
    out: Output,
    together: Annotated[
        bool, typer.Option("--together", help="Test the backends as one order, not each alone.")
    ] = False,
    reference: Annotated[str, typer.Option(metavar="ID", help="The backend to judge by.")] = "ref",
    reference_option: Annotated[
        Many, flag(metavar="ID.NAME=VALUE", help="As --option, for the reference.")
    ] = None,
    expected: Annotated[
        Paths, flag(metavar="FILE|FOLDER", help="Saved outputs to judge by, a file a sample.")
    ] = None,
    min_share: Annotated[
        float, typer.Option(help="Fail a backend that ran less of the work, from 0 to 1.")
    ] = 0.0,
    every_layer: Annotated[
        bool, typer.Option("--every-layer", help="Examine the layers even if the outputs agree.")
    ] = False,
    reproducers: Annotated[
        Path, typer.Option(metavar="FOLDER", help="Where to write a test of the worst fault.")
    ] = Path("faults"),
    html: Annotated[
        Path | None, flag(metavar="FILE", help="Write the report as a page. Examines every layer.")
    ] = None,
) -> None:
    """Compare backends with the reference on a model, and rank the layers at fault."""
    require_folders(html)
    keywords = {
        "reference": reference,
        "expected": files_of(expected) or None,
        "tolerance": allowed.rule(),
        "precision": checking.precision,
        "min_share": min_share,
        "every_layer": every_layer or bool(html),
        "reproducers": reproducers,
    }
    request = _ComparisonRequest(source, loading, given, together, reference_option, html, keywords)
    try:
        with out.working(f"Comparing {Path(source).name}"):
            report = request.run(out) if checking.in_process else _isolated(request, checking, out)
    except WorkerLost as lost:
        out.result({"model": source, "passed": False, "comparisons": [], "crash": lost.crash})
        head = f"{lost.crash.backend or 'The comparison'} FAILS by a {lost.crash.kind}"
        out.print(Text(head, "bold red"), str(lost.crash))
        raise typer.Exit(CHECK_FAILED) from None
    out.result({"model": source, **report.to_json()})
    _show(report, out)
    if not report.passed:
        raise typer.Exit(CHECK_FAILED)


@dataclass(frozen=True)
class _ComparisonRequest:
    """The arguments of `compare`, picklable for a child process. `run` does the comparison."""

    source: str
    loading: LoadFlags
    given: SampleFlags
    together: bool
    reference_option: Many
    html: Path | None
    keywords: Mapping[str, Any]

    def run(self, out: Output) -> testing.ComparisonReport:
        with self.loading.runtime(TracedRuntime) as runtime:
            keywords = {**self.loading.keywords(runtime), **self.keywords}
            if self.together:
                keywords["backends"] = [self.loading.backends or runtime.select().ids]
            keywords["reference_options"] = BackendFlags(option=self.reference_option).options(
                runtime
            )
            samples = self.given.of_model(out)
            report = testing.compare(self.source, samples, seed=self.given.seed, **keywords)
        if self.html:
            self.html.write_text(report.to_html(Path(self.source).name), encoding="utf-8")
        return report


class _Relay(Output):
    """Runs a comparison in a child process, and sends its notes and warnings to the parent."""

    def __init__(self, verbose: bool):
        super().__init__(verbose=verbose)

    def run(self, request: _ComparisonRequest) -> testing.ComparisonReport:
        with self:
            return request.run(self)

    def note(self, message: str) -> None:
        tell(("note", message))

    def warn(self, message: str) -> None:
        tell(("warn", message))

    def progress(self, message: str) -> None:
        tell(("progress", message))

    def close(self) -> None:
        pass


def _isolated(
    request: _ComparisonRequest, checking: CheckFlags, out: Output
) -> testing.ComparisonReport:
    def show(message: tuple[str, str]) -> None:
        getattr(out, message[0])(message[1])

    worker = WorkerProcess(_Relay, out.verbose, timeout=checking.timeout, listener=show)
    with closing(worker):
        report: testing.ComparisonReport = worker.call("run", request)
    return report


def _show(report: testing.ComparisonReport, out: Output) -> None:
    time = f", {report.reference_seconds * 1e3:.1f} ms" if report.reference_seconds else ""
    count = f"{report.samples} sample" + "s" * (report.samples > 1)
    out.print(f"Against {report.reference}{time}, on {count}.")
    if report.reference_accuracy:
        out.print(f"It has {report.reference_accuracy}.")
    for entry in report.comparisons:
        word, style = ("agrees", "green") if entry.passed else ("FAILS", "bold red")
        head = f": {entry.seconds * 1e3:.1f} ms. Share of the work: {entry.work}."
        rows = [
            (name, v.measure, f"{v.error:.3g}", f"{v.allowed:.3g}", v.detail or "ok")
            for name, v in entry.outputs.items()
        ]
        out.print("", Text.assemble((f"{entry.backend} {word}", style), head))
        out.print(table("output", "measure", ">error", ">allowed", "", rows=rows))
        out.print(*entry.remarks)
