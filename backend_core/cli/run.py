"""The subcommand `backend-core run`, which runs a model once and summarizes its outputs."""

import time
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from ..errors import OptionError
from ..graph.constant import Array
from ..graph.tensor import TensorSpec
from ..optimizer.partition.placement import PlacementRow
from .inputs import InputFlags
from .labels import Labels, fitted, read_labels
from .loading import LoadFlags, ModelArgument, flag
from .output import Output, table

_SHOWN_VALUES = 16


def run(
    source: ModelArgument,
    loading: LoadFlags,
    given: InputFlags,
    out: Output,
    labels: Annotated[Path | None, flag(metavar="FILE", help="The names of the classes.")] = None,
    top: Annotated[int, typer.Option(min=1, help="How many classes to show.")] = 5,
    save: Annotated[
        Path | None, flag(metavar="FILE", help="Save the outputs as .npz, or the only one as .npy.")
    ] = None,
    save_programs: Annotated[
        Path | None, flag(metavar="FILE", help="Save the compiled programs, for --programs.")
    ] = None,
    layers: Annotated[
        bool, typer.Option("--layers", help="Show the placement of every layer.")
    ] = False,
) -> None:
    """Run a model once, and show where its layers ran and what came out."""
    names = read_labels(labels) if labels else None
    with loading.load(source, out) as model:
        if save and save.suffix == ".npy" and len(model.outputs) > 1:
            raise OptionError(f"a .npy file holds one array; save {list(model.outputs)} as .npz")
        inputs, sources = given.described(model.inputs, out, model)
        with out.working("Running"):
            start = time.perf_counter()
            outputs = model.run(inputs)
            seconds = time.perf_counter() - start
        placement, programs = model.placement, model.cache_report
        if save_programs:
            model.save_programs(save_programs)
    summaries = {
        name: _summary(array, model.outputs[name], names, top) for name, array in outputs.items()
    }
    if names and not any("label" in e for s in summaries.values() for e in s.get("top", ())):
        out.warn(f"the {max(names) + 1} labels of {labels} fit no output's number of classes")
    if save:
        _save(save, outputs)
    out.result(
        {
            "model": source,
            "backends": model.backends,
            "inputs": {n: _described(x) | {"source": sources[n]} for n, x in inputs.items()},
            "placement": placement,
            "outputs": summaries,
            "programs": programs,
            "first_run_ms": seconds * 1e3,
            "saved": save,
        }
    )
    _show_placement(placement, layers, out)
    for name, summary in summaries.items():
        _show_output(name, summary, out)
    out.print(f"\nThe first run took {seconds * 1e3:.1f} ms.")
    if found := [f"{n} {how.replace('_', ' ')}" for how, n in vars(programs).items() if n]:
        out.print(f"Programs: {', '.join(found)}.")
    if save:
        out.print(f"Saved the outputs to {save}.")


def _described(array: Array) -> dict[str, Any]:
    return {"dtype": str(array.dtype), "shape": list(array.shape)}


def _summary(array: Array, spec: TensorSpec, labels: Labels | None, top: int) -> dict[str, Any]:
    """Summarize an output: its dequantized range, and its top classes if it looks like scores."""
    summary = _described(array)
    real = array.astype(np.float64) if array.dtype.kind in "fV" else array
    if spec.quantization:
        scale, zero_point = spec.quantization.arrays(array.ndim)
        real = (array - zero_point) * scale
    if array.size <= _SHOWN_VALUES:
        summary["values"] = real
    if array.size:
        with np.errstate(all="ignore"):
            summary |= {"min": real.min(), "max": real.max(), "mean": real.mean()}
    scores = np.squeeze(real[0] if real.ndim > 1 and len(real) else real)
    if scores.ndim == 1 and scores.size > 1 and (labels or scores.dtype.kind == "f"):
        own = fitted(labels, scores.size) if labels else None
        summary["top"] = [
            {"index": i, "score": scores[i]} | ({"label": own.get(i, "")} if own else {})
            for i in np.argsort(-scores.astype(np.float64), kind="stable")[:top].tolist()
        ]
    return summary


def _show_placement(rows: Sequence[PlacementRow], every: bool, out: Output) -> None:
    counts: dict[str, Counter[str]] = {}
    for row in rows:
        counts.setdefault(row.backend, Counter())[row.type] += 1
    totals = [
        (backend, kinds.total(), ", ".join(f"{n} {kind}" for kind, n in kinds.most_common()))
        for backend, kinds in counts.items()
    ]
    out.print(table("backend", ">layers", "types", rows=totals))
    if every:
        listed = [(row.layer, row.type, row.backend, _reasons(row)) for row in rows]
        out.print("", table("layer", "type", "backend", "refused by", rows=listed))
    elif refused := Counter(_reasons(row) for row in rows if row.refusals):
        reasons = [(count, reason) for reason, count in refused.most_common()]
        out.print("", table(">layers", "refused by", rows=reasons))


def _reasons(row: PlacementRow) -> str:
    return "; ".join(f"{backend}: {reason}" for backend, reason in row.refusals)


def _show_output(name: str, summary: Mapping[str, Any], out: Output) -> None:
    line = f"\n{name}: {summary['dtype']}{summary['shape']}"
    if "min" in summary:
        line += ", " + ", ".join(
            f"{key} {float(summary[key]):.6g}" for key in ("min", "max", "mean")
        )
    out.print(line)
    if "top" in summary:
        rows = [(e["index"], f"{e['score']:.4f}", e.get("label", "")) for e in summary["top"]]
        out.print(table(">index", ">score", "", rows=rows))
    elif "values" in summary:
        out.print(np.array2string(np.asarray(summary["values"]), precision=6))


def _save(path: Path, outputs: Mapping[str, Array]) -> None:
    # `np.savez` takes names as keywords, and so cannot save an output that is called "file".
    arrays = {n: x.astype(np.float32) if x.dtype.kind == "V" else x for n, x in outputs.items()}
    with path.open("wb") as file:
        if path.suffix == ".npy":
            np.save(file, next(iter(arrays.values())))
            return
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
