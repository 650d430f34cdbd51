"""Speed, start-up and memory on the CPU, against ONNX Runtime, OpenVINO, LiteRT and tinygrad.

    pip install -e ".[test]" tinygrad torch torchvision transformers onnxscript
    python benchmarks/cpu.py [--models FOLDER] [--only steady models cores startup memory tinygrad]

Outputs are checked first. Engines then take turns on the same cores, from host array to host
array, with default settings and a thread for each core. A pause after each turn lets a spinning
thread pool fall asleep. Start-up and memory are those of whole new processes, on Linux.
"""

from __future__ import annotations

import argparse
import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cpu_engines
import networks
import numpy as np
from cpu_engines import ENGINES, Inputs

import backend_core as bc
from backend_core.testing import Tolerance, check_agreement
from backends import cl, ref

PARTS = ("steady", "models", "cores", "startup", "memory", "tinygrad")
_TURNS, _TURN_SECONDS, _PAUSE_SECONDS = 5, 0.4, 0.25
_ENVIRONMENT = dict(os.environ)
"""As it was before `cl` set anything in it, which a peer must not inherit."""


def check(name: str, actual: list[Any], expected: list[Any], exact: bool) -> None:
    """Enough to show that the same work was done. The tests hold models to the strict rules."""
    a, b = (np.concatenate([np.ravel(y).astype(float) for y in ys]) for ys in (actual, expected))
    rule = Tolerance(l2=1.4e-4, relative=1e-3) if exact else Tolerance(l2=0.2, relative=0.5)
    if not (verdict := check_agreement(a, b, rule)) or not b.std():
        raise SystemExit(f"{name}: the outputs are constant, or differ: {verdict}")


def race(
    path: Path, inputs: Inputs, engine: str = "ours", exact: bool = False, also: Sequence[str] = ()
) -> dict[str, Any]:
    """Time one of ours in turns with its peers: the format's own runtime, and those in `also`.

    The ratio is of our median to the fastest peer's.
    """
    own = "litert" if path.suffix == ".tflite" else "onnxruntime"
    runs = {name: ENGINES[name](path) for name in (engine, own, *also)}
    # LiteRT's fast kernels round otherwise than its reference ones, and can pick other detections.
    # ONNX Runtime's int8 kernels for AVX2 saturate. Both are timed as they come, all the same.
    oracle = ENGINES[own](path, reference=True)
    for name in (engine, *also):
        check(f"{path.name} on {name}", runs[name](inputs), oracle(inputs), exact)
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(_TURNS):
        for name, run in runs.items():
            time.sleep(_PAUSE_SECONDS)
            times[name] += cpu_engines.milliseconds(run, inputs, _TURN_SECONDS)
    low, mine, high = statistics.quantiles(times.pop(engine), n=4)
    peers = {name: statistics.median(each) for name, each in times.items()}
    for peer, theirs in peers.items():
        note = f"quartiles {low:.2f}-{high:.2f}"
        report(f"{path.name} on {engine}", mine, theirs, "ms", peer, note)
    return {"ms": mine, "peers_ms": peers, "ratio": mine / min(peers.values())}


def summarize(results: dict[str, Any]) -> dict[str, Any]:
    ratios = [result["ratio"] for result in results.values()]
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, worst {max(ratios):.2f}x")
    return results


def report(case: str, mine: float, theirs: float, unit: str, peer: str, note: str = "") -> None:
    line = f"{case:<48}{mine:9.2f} {unit:<4}{peer:<13}{theirs:9.2f}  {mine / theirs:6.2f}x  {note}"
    print(line, flush=True)


def in_new_process(
    engine: str, path: Path, inputs: Inputs, caches: Path, steady: bool = False
) -> dict[str, Any]:
    """Every cache that any engine or driver keeps is under `caches`."""
    folders = ("XDG_CACHE_HOME", "BACKEND_CORE_CACHE", "CUDA_CACHE_PATH")
    environment = _ENVIRONMENT | {name: str(caches / name) for name in folders}
    environment.pop("POCL_CACHE_DIR", None)
    environment["POCL_MAX_PTHREAD_COUNT"] = str(cpu_engines.cores())  # It ignores the affinity.
    with tempfile.TemporaryDirectory() as folder:
        given, returned = Path(folder, "inputs.npz"), Path(folder, "outputs.npz")
        np.savez(given, **inputs)
        command = [sys.executable, cpu_engines.__file__, engine, path, given]
        start = time.time()
        printed = subprocess.check_output([*command, *[returned] * steady], env=environment)
        figures = json.loads(printed.splitlines()[-1])
        if steady:
            figures["outputs"] = list(np.load(returned).values())
    return figures | {"seconds": figures["first_result_at"] - start}


def sample_inputs(path: Path, folder: Path) -> Inputs:
    """Inputs as the manifest describes them: the folder's photo for an image, and else noise."""
    from PIL import Image

    manifest = json.loads((folder / "manifest.json").read_text())
    declared = next(entry["inputs"] for entry in manifest if entry["file"] == path.name)
    random, inputs = np.random.default_rng(0), {}
    for name, entry in declared.items():
        shape, dtype = entry["shape"], np.dtype(entry["dtype"])
        pixels = random.integers(0, 256, shape)
        if len(shape) == 4 and 3 in (shape[1], shape[3]):
            first = shape[1] == 3
            size = shape[:1:-1] if first else shape[2:0:-1]
            photo = np.asarray(Image.open(folder / "chelsea.png").convert("RGB").resize(size), int)
            pixels = (photo.transpose(2, 0, 1) if first else photo)[None]
        values = pixels / 127.5 - 1 if dtype.kind == "f" else pixels - 128 * (dtype.kind == "i")
        inputs[name] = np.array(16000 if not shape else values, dtype)  # A scalar is a sample rate.
    return inputs


def heavy_models(folder: Path) -> dict[str, Any]:
    """The models that take their own runtime half a millisecond or more."""
    results = {}
    for path in sorted([*folder.glob("*.onnx"), *folder.glob("*.tflite")]):
        inputs = sample_inputs(path, folder)
        try:
            peer = ENGINES["litert" if path.suffix == ".tflite" else "onnxruntime"](path)
        except (ValueError, RuntimeError) as error:
            print(f"{path.name}: left out, as its own runtime refuses it: {str(error)[:60]}")
            continue
        if statistics.median(cpu_engines.milliseconds(peer, inputs, 0.3)) >= 0.5:
            results[path.name] = race(path, inputs)
    return summarize(results)


def by_cores(path: Path, inputs: Inputs) -> dict[int, Any]:
    """Steady times on 1, 2, 4 and more of the cores, each in a new process that is held to them."""
    everywhere, results = sorted(os.sched_getaffinity(0)), {}
    with tempfile.TemporaryDirectory() as caches:
        for count in (1 << n for n in range(len(everywhere).bit_length())):
            os.sched_setaffinity(0, everywhere[:count])
            try:
                mine, theirs = (
                    in_new_process(name, path, inputs, Path(caches), steady=True)
                    for name in ("ours", "onnxruntime")
                )
            finally:
                os.sched_setaffinity(0, everywhere)
            check(path.name, mine["outputs"], theirs["outputs"], exact=True)
            report(f"{path.name} on {count} cores", mine["ms"], theirs["ms"], "ms", "onnxruntime")
            results[count] = {"ms": mine["ms"], "ratio": mine["ms"] / theirs["ms"]}
    return results


def cold(engine: str, path: Path, inputs: Inputs) -> float:
    """The median of the seconds to a first result, over new processes whose caches are empty."""
    seconds = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as caches:
            seconds.append(in_new_process(engine, path, inputs, Path(caches))["seconds"])
    return statistics.median(seconds)


def warm(engines: list[str], path: Path, inputs: Inputs, figure: str) -> dict[str, float]:
    """The median of a figure over new processes, after a first one has filled the caches."""
    with tempfile.TemporaryDirectory() as caches:
        rounds = [
            {name: in_new_process(name, path, inputs, Path(caches))[figure] for name in engines}
            for _ in range(6)
        ]
    return {name: statistics.median(each[name] for each in rounds[1:]) for name in engines}


def against_tinygrad(path: Path, inputs: Inputs) -> dict[str, Any]:
    """Each in a process of its own with empty caches, one after the other."""
    figures = {}
    for engine in ("ours", "tinygrad"):
        with tempfile.TemporaryDirectory() as caches:
            figures[engine] = in_new_process(engine, path, inputs, Path(caches), steady=True)
    mine, theirs = figures.values()
    check(path.name, mine.pop("outputs"), theirs.pop("outputs"), exact=True)
    report(f"{path.name} first result, cold", mine["seconds"], theirs["seconds"], "s", "tinygrad")
    report(f"{path.name} steady", mine["ms"], theirs["ms"], "ms", "tinygrad")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--networks", type=Path, default=Path(tempfile.gettempdir(), "networks"))
    parser.add_argument("--models", type=Path, default=os.environ.get("BACKEND_CORE_MODELS"))
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    arguments = parser.parse_args()

    # pip has done this for every peer, and does it for any install of ours but an editable one.
    for folder in (*bc.__path__, *cl.__path__, *ref.__path__):
        compileall.compile_dir(folder, quiet=2)
    with bc.Runtime() as runtime:
        device = next(s for s in runtime.backends() if s.id == "cl").instances["cl"]
    print(f"{device.description}, {cpu_engines.cores()} cores; {device.driver}")
    cases = {
        name: (networks.export(name, arguments.networks), networks.example_inputs(name, 1))
        for name in ("resnet50", "minilm", "mobilenet_v2")
    }
    results: dict[str, Any] = {}
    if "steady" in arguments.only:
        results["steady"] = summarize(
            {name: race(*case, exact=True, also=["openvino"]) for name, case in cases.items()}
        )
        results["ref"] = race(*cases["resnet50"], engine="ref", exact=True)
    if "models" in arguments.only and arguments.models:
        results["models"] = heavy_models(arguments.models)
    if "cores" in arguments.only:
        results["cores"] = {name: by_cores(*case) for name, case in cases.items()}
    if "startup" in arguments.only:
        engines, case = ["ours", "onnxruntime"], cases["mobilenet_v2"]
        results["startup"] = {
            "warm": warm(engines, *case, "seconds"),
            "cold": {engine: cold(engine, *case) for engine in engines},
        }
        for caches, seconds in results["startup"].items():
            report(f"mobilenet_v2 first result, {caches}", *seconds.values(), "s", "onnxruntime")
    if "memory" in arguments.only:
        peak = results["memory"] = warm(["ours", "onnxruntime"], *cases["resnet50"], "peak_mib")
        report("resnet50 peak memory", peak["ours"], peak["onnxruntime"], "MiB", "onnxruntime")
    if "tinygrad" in arguments.only:
        results["tinygrad"] = against_tinygrad(*cases["mobilenet_v2"])
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
