"""The GPU benchmark's results, as Markdown tables and as a chart."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

HEADLINE = {"resnet50": "ResNet-50", "mobilenet_v2": "MobileNetV2", "minilm": "MiniLM-L6"}
"""The networks of the twelve cases."""
_COMPARISONS = (("ours", "cudnn"), ("ours", "compiled"), ("portable", "tinygrad"))
_HEAVY_KERNELS = 3

Results = dict[str, Any]


def tables(results: Results) -> str:
    cases = results["cases"]
    parts = [_device(results["device"]), _times(cases), _means(cases), _costs(cases)]
    return "\n\n".join([*parts, _rooflines(results)])


def draw(results: Results, path: Path) -> None:
    """Each engine's speed in the twelve cases, as a multiple of cuDNN's."""
    from matplotlib.figure import Figure

    cases = {n: c for n, c in _headline(results["cases"]).items() if _ratio(c, "ours", "cudnn")}
    figure = Figure(figsize=(11, 4), layout="constrained")
    axes = figure.subplots()
    series = (
        ("cudnn", "cuDNN, CUDA graph", "#b8bec6"),
        ("compiled", "torch.compile, CUDA graph", "#6b7480"),
        ("ours", "backend-core, OpenCL", "#1565c0"),
    )
    for place, (engine, label, colour) in enumerate(series):
        speeds = [_ratio(case, engine, "cudnn") or 0 for case in cases.values()]
        positions = [index + (place - 1) * 0.28 for index in range(len(cases))]
        bars = axes.bar(positions, speeds, 0.27, label=label, color=colour)
        if engine != "cudnn":
            axes.bar_label(bars, fmt="%.1f", fontsize=8)
    names = (name.split("/") for name in cases)
    labels = [f"{HEADLINE[network]}\nbatch {batch}\n{kind}" for network, batch, kind in names]
    axes.set_xticks(range(len(cases)), labels, fontsize=8)
    axes.set_ylabel("speed, as a multiple of cuDNN's")
    axes.set_title(results["device"]["card"], loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.01, y=0.15)
    axes.legend(frameon=False, ncols=3, loc="upper right")
    figure.savefig(path, dpi=130)


def _headline(cases: Results) -> Results:
    return {n: case for n, case in cases.items() if n.split("/")[0] in HEADLINE and "float" in n}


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

    engines = ("ours", "cudnn", "compiled", "portable", "tinygrad")
    rows = (
        [name, *(time(case.get(engine)) for engine in engines)]
        + [f"{r:.2f}" if (r := _ratio(case, *pair)) else "" for pair in _COMPARISONS]
        for name, case in cases.items()
    )
    return _table(["ms", *engines, *(f"{peer} / {own}" for own, peer in _COMPARISONS)], rows)


def _means(cases: Results) -> str:
    rows = []
    for own, peer in _COMPARISONS:
        if ratios := [r for case in _headline(cases).values() if (r := _ratio(case, own, peer))]:
            mean = statistics.geometric_mean(ratios)
            rows.append([f"{peer} / {own}", str(len(ratios)), f"{mean:.2f}", f"{min(ratios):.2f}"])
    return _table(["headline", "cases", "geometric mean", "lowest"], rows)


def _costs(cases: Results) -> str:
    rows = []
    for name, case in cases.items():
        if "ms" in (own := case.get("ours", {})):
            sizes = (case.get(engine, {}).get("bytes") for engine in ("ours", "cudnn"))
            times = [f"{own['host_ms'][1]:.3g}", str(own["launches"]), f"{own['load_seconds']:.1f}"]
            megabytes = [f"{size / 1e6:.0f}" if size else "" for size in sizes]
            rows.append([name, f"{own['error']:.0e}", *times, *megabytes])
    header = ["ours", "error", "host to host, ms", "launches", "load, s", "MB", "PyTorch's MB"]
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
