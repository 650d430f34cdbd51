"""Fits the costs by which `cl` picks a GPU's tiles, on this machine's GPU. See docs/gpu.md.

    python benchmarks/gpu_costs.py                     measure, fit, and rewrite cl's costs.json
    python benchmarks/gpu_costs.py --times t.json      keep the times there, or reuse them

The tables of kernels that the device cannot run stay as they are. It needs scipy.
"""

from __future__ import annotations

import argparse
import json
import os
from dataclasses import astuple
from pathlib import Path
from typing import Any

import gpu_tiles
import numpy as np
from gpu_tiles import Sample
from numpy.typing import NDArray
from scipy.optimize import nnls

from backends.cl.workloads.gpu import costs
from backends.cl.workloads.gpu.tiles import AnyTile, GemmShape, TensorTile

_EVENT_OVERHEAD = 2.5
"""The microseconds by which a kernel timed alone exceeds its share of a run."""
_TOGETHER = (1, 2, 3, 4, 6, 8, 12, 16)
_NEGLIGIBLE = 1.0002
"""A tile is left out if the mean time rises by less without it. Each costs users a compile."""
_FEWEST_SAMPLES = 10


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--times", type=Path, help="a file for the measurements")
    parser.add_argument("--output", type=Path, default=costs.FILE)
    parser.add_argument("--processes", type=int, default=min(os.cpu_count() or 1, 16))
    arguments = parser.parse_args()
    if arguments.times and arguments.times.exists():
        measured = json.loads(arguments.times.read_text())
    else:
        measured = gpu_tiles.measure(arguments.processes)
        if arguments.times:
            arguments.times.write_text(json.dumps(measured))
    samples = [Sample(*row) for row in measured["samples"]]
    tables = json.loads(costs.FILE.read_text())["tables"]
    for name in gpu_tiles.CANDIDATES:
        if own := [sample for sample in samples if sample.table == name]:
            tables[name] = _table(name, own, measured["compute_units"])
    lines = (
        f'    "{name}": [\n' + ",\n".join(f"      {json.dumps(row)}" for row in rows) + "\n    ]"
        for name, rows in tables.items()
    )
    facts = "".join(f'  "{key}": {json.dumps(measured[key])},\n' for key in ("device", "megahertz"))
    arguments.output.write_text(
        "{\n" + facts + '  "tables": {\n' + ",\n".join(lines) + "\n  }\n}\n"
    )


def _table(name: str, samples: list[Sample], units: int) -> list[dict[str, Any]]:
    """Fit each tile, and drop those that the others make up for."""
    tiles, problems = gpu_tiles.CANDIDATES[name], sorted({sample.problem for sample in samples})
    # For each tile, each way to launch it, and each problem.
    actual, estimated = (np.full((len(tiles), 2, len(problems)), np.inf) for _ in range(2))
    rows: dict[int, dict[str, Any]] = {}
    for index, tile in enumerate(tiles):
        row: dict[str, Any] = {"tile": astuple(tile)}
        for way, (mode, overhead) in enumerate([("alone", _EVENT_OVERHEAD), ("merged", 0)]):
            own = [x for x in samples if tuple(x.tile) == astuple(tile) and _is_valid(x, mode)]
            row[mode] = None
            if len(own) >= _FEWEST_SAMPLES:
                times = np.array([getattr(x, mode) - overhead for x in own]).clip(min=1)
                places = [problems.index(x.problem) for x in own]
                importance = _importance(own, samples, mode)
                row[mode], estimated[index, way, places] = _fit(tile, own, times, importance, units)
                actual[index, way, places] = times
        if row["alone"]:
            rows[index] = row

    def loss(kept: list[int]) -> float:
        """The mean of the chosen tile's time over the best, with and without merging."""
        ratios = []
        for way in (0, 1):
            guesses, times = estimated[kept, way], actual[kept, way]
            chosen = np.take_along_axis(times, guesses.argmin(0)[None], 0)[0]
            best = actual[:, way].min(0)
            ratios += list((chosen[best < np.inf] / best[best < np.inf]).clip(max=2))
        return float(np.exp(np.mean(np.log(ratios))))

    kept = list(rows)
    while spare := [index for index in kept if not _is_needed(name, tiles[index])]:
        rest = min(([other for other in kept if other != index] for index in spare), key=loss)
        if loss(rest) > _NEGLIGIBLE * loss(kept):
            break
        kept = rest
    print(f"{name}: {len(kept)} tiles, whose choice takes {loss(kept):.3f} times the best time")
    return [rows[index] for index in kept]


def _is_valid(sample: Sample, mode: str) -> bool:
    """A merged time is a difference of two, which another process's turn on the GPU can spoil."""
    if mode == "alone" or sample.merged is None:
        return mode == "alone"
    return max(1.4, 0.5 * (sample.alone - _EVENT_OVERHEAD)) <= sample.merged <= 3 * sample.alone


def _importance(own: list[Sample], samples: list[Sample], mode: str) -> NDArray[Any]:
    """The weights of one tile's samples. Its model matters most where it is nearly the fastest.

    Only the portable tiles are weighted. Those for tensor cores are also ranked against other
    tables' tiles, and so must be right everywhere.
    """
    if own[0].table != "portable":
        return np.ones(len(own))
    best: dict[int, float] = {}
    for sample in (x for x in samples if _is_valid(x, mode)):
        best[sample.problem] = min(best.get(sample.problem, np.inf), getattr(sample, mode))
    return np.array([max((best[x.problem] / getattr(x, mode)) ** 2, 0.02) for x in own])


def _is_needed(table: str, tile: AnyTile) -> bool:
    """For devices with small work-groups, and for data that must be gathered."""
    gathers = isinstance(tile, TensorTile) and tile.can_gather and tile.split_k == 1
    return table in ("portable", "tensor") and (gathers or tile.items <= 64)


def _fit(
    tile: AnyTile, samples: list[Sample], times: NDArray[Any], importance: NDArray[Any], units: int
) -> tuple[list[float], NDArray[Any]]:
    """The fields of the TileCostModel with the least relative error, and its estimates."""
    fits = []
    for together in _TOGETHER:
        shapes = (GemmShape(*sample.sizes) for sample in samples)
        terms = np.array([costs.cost_terms(tile, shape, units, together) for shape in shapes])
        weights = importance**0.5
        for _ in range(8):  # Reweighting minimizes absolute errors, which outliers hardly move.
            prices, _ = nnls(terms * (weights / times)[:, None], weights)
            errors = np.abs(terms @ prices / times - 1)
            weights = (importance / errors.clip(min=0.03)) ** 0.5
        error = errors @ importance
        fits.append((error, [*(float(f"{x:.3g}") for x in prices), together], terms @ prices))
    return min(fits, key=lambda fit: fit[0])[1:]


if __name__ == "__main__":
    main()
