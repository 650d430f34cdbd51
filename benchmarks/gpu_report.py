"""The GPU benchmark's results, as Markdown tables and as a chart."""

from __future__ import annotations

import fnmatch
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import networks

SUITES = {
    "classic": [f"{name}/*/float??" for name in networks.CLASSIC],
    "varied": [f"{name}/*/float16" for name in networks.VARIED],
    "held-out": [f"{name}/*/float16" for name in networks.HELD_OUT],
    "further": [f"{name}/*/float16" for name in networks.FURTHER],
}
"""The patterns of the cases that are averaged together."""
_COMPARISONS = (("ours", "compiled"), ("ours", "cudnn"), ("portable", "tinygrad"))
_HEAVY_KERNELS = 3

Results = dict[str, Any]


def tables(results: Results) -> str:
    cases = results["cases"]
    parts = [_device(results["device"]), _times(cases), _means(cases), _costs(cases)]
    return "\n\n".join([*parts, _rooflines(results)])


def draw(results: Results, path: Path) -> None:
    """Our speed in each case, as a multiple of torch.compile's."""
    from matplotlib.figure import Figure

    series: dict[tuple[str, str], dict[str, float]] = {}
    for name, case in results["cases"].items():
        network, batch, precision = name.split("/")
        if precision in ("float16", "float32") and (ratio := _ratio(case, "ours", "compiled")):
            size = "batch 1" if batch == "1" else "large batch"
            series.setdefault((precision, size), {})[network] = ratio
    figure = Figure(figsize=(12, 4.2), layout="constrained")
    panels = {
        p: [*dict.fromkeys(n for k, x in series.items() if k[0] == p for n in x)] for p, _ in series
    }
    panels = dict(sorted(panels.items()))
    widths = [len(names) for names in panels.values()]
    plots = figure.subplots(1, len(panels), width_ratios=widths, sharey=True, squeeze=False)[0]
    for axes, (precision, names) in zip(plots, panels.items(), strict=True):
        for size, shift, colour in (("batch 1", -0.2, "#1565c0"), ("large batch", 0.2, "#8fb8e6")):
            ratios = series.get((precision, size), {})
            places = [names.index(name) + shift for name in ratios]
            bars = axes.bar(places, list(ratios.values()), 0.38, label=size, color=colour)
            axes.bar_label(bars, fmt="%.1f", fontsize=7)
        axes.axhline(1, color="#6b7480", linewidth=1)
        titles = [networks.NETWORKS[name].title for name in names]
        axes.set_xticks(range(len(names)), titles, fontsize=8, rotation=30, ha="right")
        axes.set_title(precision, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
    plots[0].set_ylabel("speed, as a multiple of torch.compile's")
    plots[0].legend(frameon=False, ncols=2, loc="upper left", title=results["device"]["card"])
    figure.savefig(path, dpi=120)


def _ratio(case: Results, engine: str, peer: str) -> float | None:
    """How many times faster than the peer the engine is, if both ran."""
    own, other = (case.get(name, {}).get("ms") for name in (engine, peer))
    return other[1] / own[1] if own and other else None


def _device(device: Results) -> str:
    return (
        f"{device['card']}, PyTorch {device['torch']}. Ceilings: {device['bytes'] / 1e12:.1f} TB/s,"
        f" {device['float32'] / 1e12:.0f} TFLOP/s in float32, {device['float16'] / 1e12:.0f} in"
        " float16."
    )


def _times(cases: Results) -> str:
    def time(figures: Results | None) -> str:
        if not figures or "failure" in figures:
            return "failed" if figures else ""
        low, median, high = figures["ms"]
        return f"{median:.3g} ±{(high - low) / median / 2:.0%}"

    engines = ("ours", "compiled", "cudnn", "portable", "tinygrad")
    rows = (
        [name, *(time(case.get(engine)) for engine in engines)]
        + [f"{r:.2f}" if (r := _ratio(case, *pair)) else "" for pair in _COMPARISONS]
        for name, case in cases.items()
    )
    return _table(["ms", *engines, *(f"{peer} / {own}" for own, peer in _COMPARISONS)], rows)


def _means(cases: Results) -> str:
    rows = []
    for suite, patterns in SUITES.items():
        names = [name for pattern in patterns for name in fnmatch.filter(cases, pattern)]
        kinds = {name.rpartition("/")[2] for name in names}
        for kind in [*sorted(kinds), *(["float"] if len(kinds) > 1 else [])]:
            found = {n: _ratio(cases[n], "ours", "compiled") for n in names if f"/{kind}" in n}
            if ratios := {name: ratio for name, ratio in found.items() if ratio}:
                mean, worst = (
                    statistics.geometric_mean(ratios.values()),
                    min(ratios, key=ratios.get),
                )
                counted = f"{len(ratios)} of {len(found)}"
                rows.append([suite, kind, counted, f"{mean:.2f}", f"{ratios[worst]:.2f}, {worst}"])
    return _table(["compiled / ours", "type", "cases", "geometric mean", "lowest"], rows)


def _costs(cases: Results) -> str:
    rows = []
    for name, case in cases.items():
        if "ms" in (own := case.get("ours", {})):
            sizes = (case.get(engine, {}).get("bytes") for engine in ("ours", "compiled"))
            times = [f"{own['host_ms'][1]:.3g}", str(own["launches"]), f"{own['load_seconds']:.1f}"]
            megabytes = [f"{size / 1e6:.0f}" if size else "" for size in sizes]
            rows.append([name, f"{own['error']:.0e}", *times, *megabytes])
    header = ["ours", "error", "host to host, ms", "kernels", "load, s", "MB", "PyTorch's MB"]
    return _table(header, rows)


def _rooflines(results: Results) -> str:
    """A kernel's roofline is the longer of its times at the two ceilings."""
    device, rows = results["device"], []
    for name, case in results["cases"].items():
        precision = name.rpartition("/")[2]
        if precision not in device or not (kernels := case.get("ours", {}).get("kernels")):
            continue
        # The profile counts a float32 model's bytes as such, however they are stored.
        rate = device["bytes"] * (2 if precision == "float16" else 1)
        floors = [max(k["operations"] / device[precision], k["bytes"] / rate) for k in kernels]
        total = sum(kernel["us"] for kernel in kernels)
        ranked = sorted(zip(kernels, floors, strict=True), key=lambda pair: -pair[0]["us"])
        heavy = (
            f"`{kernel['layer']}` {kernel['us']:.0f} µs, {floor * 1e6 / kernel['us']:.0%}"
            for kernel, floor in ranked[:_HEAVY_KERNELS]
        )
        rows.append([name, f"{total:.0f}", f"{sum(floors) * 1e6 / total:.0%}", "; ".join(heavy)])
    return _table(["ours", "all kernels, µs", "of roofline", "the heaviest"], rows)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
