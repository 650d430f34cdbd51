"""`backend-core compare`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.text import Text

from .. import testing
from ..errors import OptionError
from ..runtime.model import Model
from ..testing.comparison.samples import SamplesOfModel
from .command import CHECK_FAILED
from .inputs import InputFlags
from .loading import BackendFlags, LoadFlags, Many, ModelArgument, flag
from .output import Output, table

Paths = list[Path] | None


@dataclass(frozen=True, kw_only=True)
class SampleFlags(InputFlags):
    samples: Annotated[int, typer.Option(min=1, help="How many sets of random inputs.")] = 1
    each: Annotated[
        Paths, flag(metavar="FILE|FOLDER", help="One sample from each array file or image.")
    ] = None

    def sets(self, model: Model, out: Output) -> Iterator[Mapping[str, Any]]:
        """What `--input` gives is the same in every sample."""
        if self.each and self.samples > 1:
            raise OptionError("give --each or --samples, not both")
        variations = [[str(file)] for file in _files(self.each)] or [[]] * self.samples
        for index, more in enumerate(variations):
            own = replace(self, input=[*(self.input or ()), *more], seed=self.seed + index)
            yield own.arrays(model.inputs, out, model)


@dataclass(frozen=True, kw_only=True)
class ToleranceFlags:
    relative: Annotated[
        float | None, flag(metavar="X", help="Allow this share of an output's largest magnitude.")
    ] = None
    absolute: Annotated[
        float | None, flag(metavar="X", help="Allow this much error, or this many steps.")
    ] = None
    cosine: Annotated[float | None, flag(metavar="X", help="Require this similarity.")] = None

    def rule(self) -> testing.Tolerance | None:
        given = {name: value for name, value in vars(self).items() if value is not None}
        return testing.Tolerance(**given) if given else None


def compare(
    source: ModelArgument,
    loading: LoadFlags,
    given: SampleFlags,
    allowed: ToleranceFlags,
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
        Path, typer.Option(metavar="FOLDER", help="Where to write a test for each fault.")
    ] = Path("faults"),
    html: Annotated[
        Path | None, flag(metavar="FILE", help="Write the report as a page. Examines every layer.")
    ] = None,
) -> None:
    """Compare backends with the reference on a model, and name the first layer at fault."""
    if html and not html.parent.is_dir():
        raise OptionError(f"there is no folder {html.parent} to write {html.name} in")
    with loading.runtime() as runtime, out.working(f"Comparing {Path(source).name}"):
        keywords = loading.keywords(runtime)
        if together:
            keywords["backends"] = [loading.backends or runtime.select().ids]
        report = testing.compare(
            source,
            SamplesOfModel(lambda model: given.sets(model, out)),
            reference=reference,
            reference_options=BackendFlags(option=reference_option).options(runtime),
            expected=_files(expected) or None,
            tolerance=allowed.rule(),
            min_share=min_share,
            every_layer=every_layer or bool(html),
            seed=given.seed,
            reproducers=reproducers,
            **keywords,
        )
    if html:
        html.write_text(report.to_html(Path(source).name), encoding="utf-8")
    out.result({"model": source, **report.to_json()})
    _show(report, out)
    if not report.passed:
        raise typer.Exit(CHECK_FAILED)


def _files(paths: Paths) -> list[Path]:
    """A folder stands for its files, in the order of their names."""
    files: list[Path] = []
    for path in paths or ():
        found = sorted(filter(Path.is_file, path.glob("[!.]*"))) if path.is_dir() else [path]
        if not found:
            raise OptionError(f"the folder {path} holds no file")
        files += found
    return files


def _show(report: testing.ComparisonReport, out: Output) -> None:
    time = f", {report.reference_seconds * 1e3:.1f} ms" if report.reference_seconds else ""
    count = f"{report.samples} sample" + "s" * (report.samples > 1)
    out.print(f"Against {report.reference}{time}, on {count}.")
    for entry in report.comparisons:
        ran = ", ".join(f"{name} {share:.1%}" for name, share in entry.shares.items()) or "none"
        word, style = ("agrees", "green") if entry.passed else ("FAILS", "bold red")
        head = f": {entry.seconds * 1e3:.1f} ms. Share of the work: {ran}."
        rows = [
            (name, v.measure, f"{v.error:.3g}", f"{v.allowed:.3g}", v.detail or "ok")
            for name, v in entry.outputs.items()
        ]
        out.print("", Text.assemble((f"{entry.backend} {word}", style), head))
        out.print(table("output", "measure", ">error", ">allowed", "", rows=rows))
        out.print(*map(str, filter(None, [entry.fault])), *entry.problems, *entry.notes)
