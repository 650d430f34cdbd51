"""The subcommand `backend-core fuzz`, which tests a backend on random networks."""

import statistics
from typing import Annotated

import typer
from rich.text import Text

from .. import testing
from ..testing.declared import in_words
from .checking import CheckFlags
from .command import CHECK_FAILED
from .loading import Many, RemoteFlag, flag, under_test
from .output import Output


def fuzz(
    backend: Annotated[
        str,
        typer.Argument(help="An installed backend's id, or FILE.py, FILE.py:NAME, MODULE:NAME."),
    ],
    checking: CheckFlags,
    out: Output,
    option: Annotated[
        Many, flag("--option", "-o", metavar="NAME=VALUE", help="Set one of the backend's options.")
    ] = None,
    count: Annotated[int, typer.Option("--count", "-n", min=1, help="How many networks.")] = 100,
    seed: Annotated[int, typer.Option(min=0, help="The first network's seed.")] = 0,
    max_layers: Annotated[int, typer.Option(min=1, help="Where networks stop growing.")] = 24,
    max_failures: Annotated[int, typer.Option(min=1, help="Stop after so many.")] = 5,
    remote: RemoteFlag = None,
) -> None:
    """Compare a backend with the reference on random networks, and shrink those that fail."""
    report_seed = out.note if out.verbose else out.progress
    with out.working(f"Fuzzing {backend}"):
        report = testing.fuzz(
            *under_test(backend, option, remote),
            count=count,
            seed=seed,
            max_layers=max_layers,
            max_failures=max_failures,
            precision=checking.precision,
            isolate=not checking.in_process,
            timeout=checking.timeout,
            progress=lambda number: report_seed(f"seed {number} of {seed} to {seed + count - 1}"),
        )
    median = statistics.median(report.sizes)
    out.result(
        {
            "backend": report.backend,
            "passed": report.passed,
            "networks": len(report.sizes),
            "median_layers": median,
            "share": report.share,
            "layers": report.layers,
            "types": report.types,
            "failures": [
                {
                    "seed": failure.seed,
                    "optimized": failure.fault.optimized,
                    "detail": failure.fault.detail,
                    "crash": failure.fault.crash,
                    "smallest": repr(failure.smallest).splitlines(),
                }
                for failure in report.failures
            ],
            "precisions": report.precisions,
            "environment": report.environment,
        }
    )
    for failure in report.failures:
        again = f"--seed {failure.seed} --count 1 --max-layers {max_layers}"
        out.print(str(failure), f"To run it again, add {again}.", "")
    out.print(
        f"{len(report.sizes)} networks with a median of {median:g} layers held "
        f"{len(report.layers)} types of layer and {len(report.types)} types of data. "
        f"{report.backend} ran {report.share:.0%} of the layers."
    )
    out.print(*in_words(report.precisions))
    if report.passed:
        out.print(Text("All agree with ref.", "green"))
        return
    verdict = (
        f"{len(report.failures)} failed." if report.failures else "It ran nothing, so it fails."
    )
    out.print(Text(verdict, "bold red"))
    raise typer.Exit(CHECK_FAILED)
