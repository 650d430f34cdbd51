"""The subcommand `backend-core tune`, which runs a backend's kernel autotuner on a model.

A backend takes part by declaring the option `tuning`, whose value is the effort level, and perhaps
`tuning_file`. It passes each TuningResult to the function in its option `on_tuned`.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import OptionError
from ..plugin import TuningResult
from ..runtime.load import load
from ..runtime.runtime import Runtime
from .inputs import InputFlags
from .loading import LoadFlags, ModelArgument, flag
from .output import Output, table

_FIELDS = {"layer", "implementation", "variant", "microseconds", "default_microseconds", "searched"}


def tune(
    source: ModelArgument,
    loading: LoadFlags,
    given: InputFlags,
    out: Output,
    level: Annotated[
        str, typer.Option(metavar="rapid|normal|exhaustive", help="How widely to search.")
    ] = "normal",
    file: Annotated[
        Path | None, flag("--file", metavar="FILE", help="Keep the winners here, not in the cache.")
    ] = None,
) -> None:
    """Find the fastest kernels for a model's layers on this device, for later loads to use."""
    start = time.perf_counter()
    problems: list[dict[str, Any]] = []
    with loading.runtime() as runtime, _logged_results(problems):
        keywords = loading.keywords(runtime)
        backend = _tunable(runtime, loading.backends)
        options = keywords["options"].setdefault(backend, {})
        options.update({"tuning": level} | ({"tuning_file": str(file)} if file else {}))
        if _has_option(runtime, backend, "on_tuned"):
            options["on_tuned"] = lambda result: problems.append(_as_json(result))
        with out.working(f"Tuning {Path(source).name}"), load(source, **keywords) as model:
            # Symbolic shapes are only planned, and so tuned, by a run.
            model.run(given.described(model.inputs, out, model)[0])
    seconds = time.perf_counter() - start
    files = sorted({str(problem["file"]) for problem in problems if problem.get("file")})
    out.result(
        {"model": source, "backend": backend, "level": level, "seconds": seconds}
        | {"files": files, "problems": problems}
    )
    if not problems:
        out.print(f"{backend} has nothing to choose between for this model at the level {level}.")
        return
    headers = ("layer", "winner", ">default µs", ">tuned µs")
    out.print(table(*headers, rows=map(_row, problems)))
    searched = sum(problem["searched"] for problem in problems)
    out.print(f"Searched {searched} of {len(problems)} problems in {seconds:.0f} s.")
    for name in files:
        out.print(f"The winners are in {name}.")


def _tunable(runtime: Runtime, wanted: list[str] | None) -> str:
    """The first backend, in the order of preference, that can be tuned."""
    for name in wanted or [status.id for status in runtime.backends() if status.available]:
        if _has_option(runtime, name, "tuning"):
            return name
    which = f"none of {', '.join(wanted)}" if wanted else "no available backend"
    raise OptionError(f"{which} has the option 'tuning'. See `backend-core backends`")


def _has_option(runtime: Runtime, backend: str, name: str) -> bool:
    (status,) = runtime.backends(backend.partition(":")[0])
    return bool(status.info and any(option.name == name for option in status.info.options))


def _as_json(result: TuningResult) -> dict[str, Any]:
    fields = asdict(result)
    details: dict[str, Any] = fields.pop("details")
    return details | fields


@contextmanager
def _logged_results(problems: list[dict[str, Any]]) -> Iterator[None]:
    """Collect into `problems` the tuning results that backends log during the `with` block.

    Backends of plugin API 1.0 report results that way, as they have no `on_tuned` option.
    """

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            tuned = getattr(record, "tuned", None)
            if isinstance(tuned, dict) and tuned.keys() >= _FIELDS:
                problems.append(tuned)

    log, collector = logging.getLogger("backend_core"), Collector()
    log.addHandler(collector)
    try:
        yield
    finally:
        log.removeHandler(collector)


def _row(problem: dict[str, Any]) -> tuple[str, ...]:
    sizes = (f"{name}={value}" for name, value in problem["variant"].items())
    times = (f"{problem[name]:.1f}" for name in ("default_microseconds", "microseconds"))
    return problem["layer"], " ".join([problem["implementation"], *sizes]), *times
