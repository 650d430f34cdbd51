"""The subcommand `backend-core profile`, which times each layer of a model."""

import json
import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from .. import report
from ..runtime.execution.profile import Profile, ProfileRow
from .inputs import InputFlags
from .loading import LoadFlags, ModelArgument, flag
from .output import Output, table


def profile(
    source: ModelArgument,
    loading: LoadFlags,
    given: InputFlags,
    out: Output,
    runs: Annotated[int, typer.Option(min=1, help="Times are medians of so many runs.")] = 10,
    top: Annotated[
        int | None, typer.Option(min=1, help="Show only the slowest layers, slowest first.")
    ] = None,
    trace: Annotated[
        Path | None, flag(metavar="FILE", help="Write a Chrome trace, for Perfetto.")
    ] = None,
    html: Annotated[Path | None, flag(metavar="FILE", help="Write the report as a page.")] = None,
    kernels: Annotated[
        bool, typer.Option("--kernels", help="Also show each kernel, as inside a fused partition.")
    ] = False,
) -> None:
    """Show each layer's time, GFLOP/s and GB/s."""
    with loading.load(source, out) as model:
        inputs = given.arrays(model.inputs, out, model)
        with out.working("Profiling"):
            measured = model.profile(inputs, runs=runs)
        rows = measured.rows
        if html:
            times: Counter[str] = Counter()
            for row in rows:
                times.update({row.layer: row.seconds} if row.type != "Copy" else {})
            page = report.html(model, title=Path(source).name, times=times)
            html.write_text(page, encoding="utf-8")
    if trace:
        trace.write_text(json.dumps(measured.chrome_trace()), encoding="utf-8")
    total = sum(row.seconds for row in rows)
    out.result(
        {
            "model": source,
            "backends": model.backends,
            "runs": runs,
            "seconds": total,
            "layers": [_document(row) for row in rows],
            "trace": trace,
            "html": html,
        }
    )
    _show(sorted(rows, key=lambda row: -row.seconds)[:top] if top else rows, total, out)
    out.print(f"\n{total * 1e3:.3f} ms in {len(rows)} layers and copies, each timed alone.")
    if kernels:
        out.print("", table("kernel", "backend", ">ms", rows=_kernel_rows(measured, top)))


def _kernel_rows(measured: Profile, top: int | None) -> list[tuple[str, str, str]]:
    """Return (kernel, backend, median ms) rows, slowest first. Launches in one run add up."""
    runs: list[Counter[tuple[str, str]]] = [Counter() for _ in measured.runs]
    for totals, run in zip(runs, measured.runs, strict=True):
        for event in run.walk():
            if event.kind == "kernel":
                totals[event.name, event.backend] += event.duration
    medians = {key: statistics.median(totals[key] for totals in runs) for key in runs[0]}
    slowest = sorted(medians, key=medians.__getitem__, reverse=True)[:top]
    return [(*key, f"{medians[key] / 1e6:.3f}") for key in slowest]


def _document(row: ProfileRow) -> dict[str, Any]:
    return vars(row) | {"seconds": row.seconds, "gflops": row.gflops, "gbps": row.gbps}


def _show(rows: Sequence[ProfileRow], total: float, out: Output) -> None:
    extra = list(dict.fromkeys(name for row in rows for name in row.measurements))
    headers = ["layer", "type", "backend", ">calls", ">ms", ">%", ">GFLOP/s", ">GB/s", "clock"]
    cells = [
        [
            row.layer,
            row.type,
            row.backend,
            row.calls,
            f"{row.seconds * 1e3:.3f}",
            f"{row.seconds / (total or 1):.1%}",
            f"{row.gflops:.1f}" if row.operations else "",
            f"{row.gbps:.1f}",
            "wall" if row.device_seconds is None else "device",
            *(
                f"{row.measurements[name]:.4g}" if name in row.measurements else ""
                for name in extra
            ),
        ]
        for row in rows
    ]
    out.print(table(*headers, *(f">{name}" for name in extra), rows=cells))
