"""The subcommand `backend-core bench`, which measures a model's speed and memory."""

import importlib
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from ..errors import BackendError, BackendUnavailableError, OptionError, UnsupportedLayerError
from ..graph.constant import Array
from ..registry.backend import REFERENCE
from ..report.text import format_bytes
from ..runtime.inspection import Inspector
from ..runtime.load import load
from ..runtime.model import Model
from ..runtime.runtime import Runtime
from .baseline import Baseline
from .command import CANNOT_RUN, CHECK_FAILED
from .inputs import InputFlags
from .loading import LoadFlags, ModelArgument, flag
from .output import Output, table

_PERCENTILES = (50, 90, 99)
_WARM_UP_RUNS = 3


@dataclass(frozen=True, kw_only=True)
class Effort:
    """The flags that say how long `bench` measures, and on how many threads."""

    runs: Annotated[
        int | None, typer.Option(min=1, help="Time exactly so many runs on each thread.")
    ] = None
    seconds: Annotated[float, typer.Option(min=0, help="Or else time runs for so long.")] = 2.0
    threads: Annotated[int, typer.Option(min=1, help="How many threads call at once.")] = 1


def bench(
    source: ModelArgument,
    loading: LoadFlags,
    given: InputFlags,
    effort: Effort,
    out: Output,
    baseline: Annotated[
        Path | None, flag(metavar="FILE", help="Fail if slower than this output of --json.")
    ] = None,
    threshold: Annotated[
        float, typer.Option(min=0, help="The share by which it may be slower, beyond noise.")
    ] = 0.1,
) -> None:
    """Show load time, latency, throughput and memory, side by side.

    Each --backend is one column, such as `-b cl -b cl,ref -b ref`. By default there is one for each
    available backend, with ref running the layers that it refuses.
    """
    for reader in ("onnx", "tflite"):  # Or the first column would pay for the import.
        importlib.import_module(f"..formats.{reader}", __package__)
    earlier = Baseline(baseline, source, effort.threads) if baseline else None
    results: list[dict[str, Any]] = []
    inputs: dict[str, Array] = {}
    with loading.runtime() as runtime:
        keywords = loading.keywords(runtime)
        columns = _columns(loading, runtime, out)
        for named in (*keywords["pin"].values(), *keywords["exclude"]):
            if not any(named in column for column in columns):
                raise OptionError(f"{named!r} is in none of the columns {columns}")
        if earlier:
            earlier.require(columns)
        for column in columns:
            try:
                with out.working(f"Measuring {','.join(column)}"):
                    start = time.perf_counter()
                    with load(source, **_narrowed(keywords, column)) as model:
                        loaded = time.perf_counter() - start
                        inputs = inputs or _inputs(source, keywords, model, given, out)
                        figures = {"load_ms": loaded * 1e3, **_measure(model, inputs, effort)}
            except (BackendError, BackendUnavailableError, UnsupportedLayerError) as error:
                out.warn(f"{','.join(column)} failed: {error}")
                figures = {"error": str(error)}
            results.append({"backends": column, **figures})
    timed = [result for result in results if "error" not in result]
    changes = [earlier.change(result, threshold) for result in timed] if earlier else []
    out.result(
        {"model": source, "threads": effort.threads, "results": results, "baseline": changes}
    )
    _show(results, out)
    out.print(*map(str, changes))
    if any("error" in result for result in results):
        raise typer.Exit(CANNOT_RUN)
    if any(change.regressed for change in changes):
        raise typer.Exit(CHECK_FAILED)


def _inputs(
    source: str, keywords: Mapping[str, Any], model: Model, given: InputFlags, out: Output
) -> dict[str, Array]:
    """Return the input arrays to time `model` on, without making `model` compile anything.

    Choosing values for symbolic shapes builds a plan, which would shorten the first timed run. So
    it is done on a second copy of the model, loaded on `ref`.
    """
    if not all(spec.is_static for spec in model.inputs.values()):
        with (
            suppress(UnsupportedLayerError),
            load(source, **_narrowed(keywords, [REFERENCE])) as other,
        ):
            return given.arrays(model.inputs, out, other)
        return given.arrays(model.inputs, out)
    return given.arrays(model.inputs, out, model)


def _columns(loading: LoadFlags, runtime: Runtime, out: Output) -> list[list[str]]:
    if loading.backend:
        return [[loading.id_of(name.strip()) for name in ids.split(",")] for ids in loading.backend]
    if order := loading.backends:
        return [order]
    statuses = runtime.backends()
    for status in statuses:
        needs_options = status.info and any(option.required for option in status.info.options)
        if not status.available and not needs_options:
            out.warn(f"Going on without it: {status.problem}")
    return [list(dict.fromkeys([name, REFERENCE])) for s in statuses for name in s.instances]


def _narrowed(keywords: Mapping[str, Any], column: Sequence[str]) -> dict[str, Any]:
    """Return `load`'s keywords for the backends in `column`, without pins to any others.

    Exclusions and per-device options for other backends are dropped too.
    """
    return {
        **keywords,
        "backends": column,
        "pin": {layers: name for layers, name in keywords["pin"].items() if name in column},
        "exclude": {name: layers for name, layers in keywords["exclude"].items() if name in column},
        "options": {
            n: o for n, o in keywords["options"].items() if n in column or n.isidentifier()
        },
    }


def _measure(model: Model, inputs: Mapping[str, Array], effort: Effort) -> dict[str, Any]:
    def latencies(runs: int | None, seconds: float) -> list[float]:
        state, times, deadline = model.new_state(), [], time.perf_counter() + seconds
        while not stopped:
            start = time.perf_counter()
            model.run(inputs, state=state)
            times.append((end := time.perf_counter()) - start)
            if len(times) == runs or (runs is None and end > deadline):
                break
        return times

    stopped = False
    (first,) = latencies(1, 0)
    placement = model.placement
    with ThreadPoolExecutor(effort.threads) as pool:

        def on_each_thread(runs: int | None) -> list[float]:
            futures = [pool.submit(latencies, runs, effort.seconds) for _ in range(effort.threads)]
            return [seconds for future in futures for seconds in future.result()]

        try:
            on_each_thread(_WARM_UP_RUNS)
            start = time.perf_counter()
            times = np.array(on_each_thread(effort.runs)) * 1e3
            elapsed = time.perf_counter() - start
        finally:
            stopped = True
    return {
        "first_run_ms": first * 1e3,
        "runs": times.size,
        "latency_ms": {"min": times.min(), "mean": times.mean(), "max": times.max()}
        | {f"p{rank}": np.percentile(times, rank) for rank in _PERCENTILES},
        "runs_per_second": times.size / elapsed,
        "memory": model.memory_report,
        "allocated_bytes": {
            backend.id: count
            for backend in Inspector(model).selection
            if (count := backend.call("allocated_bytes", int)) is not None
        },
        "programs": model.cache_report,
        "layers": {name: sum(row.backend == name for row in placement) for name in model.backends},
    }


def _show(results: Sequence[Mapping[str, Any]], out: Output) -> None:
    def cells(result: Mapping[str, Any]) -> dict[str, object]:
        if "error" in result:
            return {"layers": "failed"}
        latency, memory = result["latency_ms"], result["memory"]
        return {
            "layers": " + ".join(map(str, result["layers"].values())),
            "load, ms": f"{result['load_ms']:.1f}",
            "programs compiled": result["programs"].compiled,
            "first run, ms": f"{result['first_run_ms']:.2f}",
            **{f"p{rank}, ms": f"{latency[f'p{rank}']:.3f}" for rank in _PERCENTILES},
            "runs a second": f"{result['runs_per_second']:.1f}",
            "runs timed": result["runs"],
            "constants": format_bytes(memory.constants),
            "working memory": format_bytes(memory.planned),
            "peak memory": format_bytes(memory.peak),
            **{f"held by {name}": format_bytes(n) for name, n in result["allocated_bytes"].items()},
        }

    columns = [cells(result) for result in results]
    labels = dict.fromkeys(label for column in columns for label in column)
    rows = [[label, *(column.get(label, "") for column in columns)] for label in labels]
    out.print(table("", *(f">{','.join(result['backends'])}" for result in results), rows=rows))
