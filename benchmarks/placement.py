"""`placement="fastest"` against every plain order of preference, in the same run.

    python benchmarks/placement.py [MODEL ...] [--backends cl,ref] [--plugin MODULE]

Without models it takes those in BACKEND_CORE_MODELS, and one built here in which a cheap layer
lies between layers that only the last backend may run. "fastest" may be at most 10% behind the
best order. The exit code says whether that held.
"""

from __future__ import annotations

import argparse
import importlib
import itertools
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

import backend_core as bc

BOUND = 1.1
SECONDS, LEAST_ROUNDS = 2.0, 7
OPEN_SIZES = {
    "silero_vad_f32.onnx": {"input": (1, 512)},
    "yunet_dynamic_f32.onnx": {"input": (1, 3, 320, 320)},
}
"""For models that cannot take a size of 1."""


def islands() -> bc.Network:
    """Heavy convolutions, and then tiny layers of which every other one is pinned."""
    random, net = np.random.default_rng(0), bc.Network()
    y = net.input("x", (1, 32, 48, 48))
    for _ in range(4):
        y = net.convolution(y, random.normal(0, 0.3, (32, 1, 3, 3)), padding=1, groups=32)
        y = net.relu(y)
    y = net.reduce(y, "mean", (2, 3))
    for _ in range(40):
        y = net.relu(net.unary(y, "cos", name="pinned"))
    net.output("y", y)
    return net


def sample(model: bc.Model, shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
    random = np.random.default_rng(0)
    return {
        name: random.uniform(0, 1, shapes.get(name, spec.sample().shape)).astype(spec.dtype)
        for name, spec in model.inputs.items()
    }


def medians(models: Sequence[bc.Model], inputs: dict[str, Any]) -> list[float]:
    """They take turns. Models that are placed alike run the same code, and share their times."""
    for model in models:
        model.run(inputs)
    keys = [tuple((row.layer, row.backend) for row in model.placement) for model in models]
    times: dict[object, list[float]] = {key: [] for key in keys}
    deadline = time.perf_counter() + SECONDS
    for done in itertools.count():
        if done >= LEAST_ROUNDS and time.perf_counter() > deadline:
            break
        for key, model in zip(keys, models, strict=True):
            model.run(inputs)
            start = time.perf_counter()
            model.run(inputs)
            times[key].append(time.perf_counter() - start)
    return [float(np.median(times[key])) for key in keys]


def compete(
    name: str, source: Path | bc.Network, backends: list[str], runtime: bc.Runtime, **options: Any
) -> float:
    """Print a row, and return the time of "fastest" over that of the best order."""
    orders = list(itertools.permutations(backends))
    with ExitStack() as cleanup:
        models = [
            cleanup.enter_context(bc.load(source, order, runtime=runtime, placement=how, **options))
            for order, how in [(backends, "fastest"), *((order, "preference") for order in orders)]
        ]
        fastest, *plain = medians(models, sample(models[0], OPEN_SIZES.get(name, {})))
        shares = Counter(row.backend for row in models[0].placement)
    best = int(np.argmin(plain))
    print(
        f"{name:36} {','.join(orders[best]):12} {plain[best] * 1e3:9.2f} {fastest * 1e3:9.2f} "
        f"{fastest / plain[best]:6.2f}  " + ", ".join(f"{n} on {b}" for b, n in shares.items()),
        flush=True,
    )
    return fastest / plain[best]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--backends", default="cl,ref", type=lambda text: text.split(","))
    parser.add_argument("--plugin", action="append", default=[], type=importlib.import_module)
    arguments = parser.parse_args()
    paths, backends = arguments.models, arguments.backends
    if not paths and (folder := os.environ.get("BACKEND_CORE_MODELS")):
        paths = sorted(p for p in Path(folder).iterdir() if p.suffix in (".onnx", ".tflite"))
    print(f"{'model':36} {'best order':12} {'its ms':>9} {'fastest':>9} {'ratio':>6}  layers")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["BACKEND_CORE_CACHE"] = cache  # So that the placements are measured now.
        with bc.Runtime(arguments.plugin) as runtime:
            ratios = [compete(path.name, path, backends, runtime) for path in paths]
            if not arguments.models:
                pin = {"pinned*": backends[-1]}
                ratios.append(
                    compete("islands (built here)", islands(), backends, runtime, pin=pin)
                )
    print(f"Ratios run from {min(ratios):.2f} to {max(ratios):.2f}, and the bound is {BOUND}.")
    return int(max(ratios) > BOUND)


if __name__ == "__main__":
    sys.exit(main())
