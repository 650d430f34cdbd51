"""What a local worker adds to a run, against the same backend in this process.

    python benchmarks/remote.py MODEL... [--backend cl] [--command "backend-core worker"]

The two take turns, so that both meet the same noise. Times are medians. It exits with 1 if
the first model takes more than 1.2 times as long through the worker.
"""

import argparse
import shlex
import statistics
import sys
import time
from pathlib import Path

import backend_core as bc
from backend_core.testing.default_inputs import default_inputs

ROUNDS, RUNS, GOAL = 15, 20, 1.2


def measure(path: Path, backend: str, command: str) -> tuple[float, float]:
    """The seconds of one run in this process, and through the worker."""
    options = {"remote": {"command": command, "backend": backend}}
    with bc.load(path, [backend, "ref"]) as near, bc.load(path, ["remote", "ref"], options) as far:
        inputs = default_inputs({n: bc.TensorSpec.of(x.sample()) for n, x in near.inputs.items()})
        times: dict[bc.Model, list[float]] = {near: [], far: []}
        for model in [near, far] * ROUNDS:
            model.run(inputs)
            for _ in range(RUNS):
                start = time.perf_counter()
                model.run(inputs)
                times[model].append(time.perf_counter() - start)
    return statistics.median(times[near]), statistics.median(times[far])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--backend", default="cl")
    local = shlex.join([sys.executable, "-m", "backend_core", "worker"])
    parser.add_argument("--command", default=local)
    arguments = parser.parse_args()
    print("| model | in process, ms | through the worker, ms | ratio |\n|---|---|---|---|")
    ratios = []
    for path in arguments.models:
        near, far = measure(path, arguments.backend, arguments.command)
        ratios.append(far / near)
        print(
            f"| {path.name} | {near * 1e3:.2f} | {far * 1e3:.2f} | {far / near:.2f} |", flush=True
        )
    return int(ratios[0] > GOAL)


if __name__ == "__main__":
    sys.exit(main())
