"""`conform --export` and `--judge`, which exchange files to test a device that has no Python."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from .. import testing
from ..errors import OptionError
from .loading import flag
from .output import Output


@dataclass(frozen=True, kw_only=True)
class FolderFlags:
    """The flags `--export` and `--judge` of `conform`, with the methods that carry them out.

    The first writes the cases as ONNX test folders. The second checks the outputs that the user's
    own runner has added to them.
    """

    export: Annotated[
        Path | None, flag(metavar="FOLDER", help="Write the cases as ONNX test folders.")
    ] = None
    opset: Annotated[int, typer.Option(help="The opset for --export.")] = 21
    judge: Annotated[
        Path | None, flag(metavar="FOLDER", help="Judge the outputs added to an exported folder.")
    ] = None

    def require_one(self, backend: str | None, about_a_backend: bool) -> None:
        if sum(x is not None for x in (backend, self.export, self.judge)) != 1:
            raise OptionError("give one of a backend, --export FOLDER and --judge FOLDER")
        if backend is None and about_a_backend:
            raise OptionError("--option, --remote and --suite need a backend")

    def write(self, cases: Iterable[str], quick: bool, seed: int, out: Output) -> None:
        from ..testing.conformance.folders import export_cases

        assert self.export
        with out.working("Exporting"):
            index = export_cases(
                self.export,
                cases=cases,
                quick=quick,
                seed=seed,
                opset=self.opset,
                progress=out.progress,
            )
        written, left_out = [case["name"] for case in index["cases"]], index["left_out"]
        out.result({"folder": self.export, "cases": written, "left_out": left_out})
        out.print(f"Wrote {len(written)} cases to {self.export}.")
        if left_out:
            out.print(f"ONNX cannot express {len(left_out)} more; cases.json says why.")

    def judged(
        self, cases: Iterable[str], quick: bool, known_failures: Path | None, precision: str | None
    ) -> testing.ConformanceReport:
        from ..testing.conformance.folders import judge_outputs

        assert self.judge
        return judge_outputs(
            self.judge,
            cases=cases,
            quick=quick,
            known_failures=known_failures or (),
            precision=precision,
        )
