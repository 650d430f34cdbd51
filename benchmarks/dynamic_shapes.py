"""Our total time over ONNX Runtime's, on work in which nearly every call has a new size.

    python benchmarks/dynamic_shapes.py MODELS [--only NAME ...] [--rounds 3]
    python benchmarks/dynamic_shapes.py MODELS --memory

docs/performance.md says how to fill the folder MODELS. In each round, each engine gets a new
process and the same calls. The first eight are left out, and all planning after them counts. Our
outputs are checked against ONNX Runtime's. It exits with 1 if a target is missed.
"""

import argparse
import itertools
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from dynamic_workloads import WORK, Arrays, tokens

import backend_core as bc

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Else ONNX Runtime sends usage data.

LEFT_OUT = 8
TOLERANCE = 1e-3
"""Of an output's largest value or else of 1, as some are probabilities that are all near 0."""
LEVEL = 1.05
"""How far the second thousand sizes may raise the process's memory."""


@dataclass
class Round:
    """What one engine did with one workload."""

    seconds: list[float] = field(default_factory=list)
    samples: list[Any] = field(default_factory=list)
    """The first output of every eighth call."""
    late_plans: int = 0
    late_programs: int = 0
    """Those that were made, or fetched from the cache, after the calls that are left out."""


def onnxruntime_runner(path: Path) -> tuple[Callable[[Arrays], Arrays], dict[str, Any]]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = len(os.sched_getaffinity(0)), 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    declared = {x.name: tuple(x.shape) for x in session.get_inputs()}
    return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True)), declared


def counts(model: bc.Model | None) -> tuple[int, int]:
    if model is None:
        return 0, 0
    return model.memory_report.plans, model.cache_report.compiled + model.cache_report.from_disk


def measure(name: str, path: Path, ours: bool) -> Round:
    model = bc.load(path, ["cl", "ref"]) if ours else None
    run: Callable[[Arrays], Arrays]
    if model:
        run, declared = model.run, {key: spec.shape for key, spec in model.inputs.items()}
    else:
        run, declared = onnxruntime_runner(path)
    result, calls, early = Round(), WORK[name].calls(declared), (0, 0)
    outputs: Any = None
    for index in itertools.count():
        try:
            feeds = calls.send(outputs)
        except StopIteration:
            break
        start = time.perf_counter()
        outputs = run(feeds)
        result.seconds.append(time.perf_counter() - start)
        if index % 8 == 0:
            result.samples.append(next(iter(outputs.values())))
        early = counts(model) if index < LEFT_OUT else early
    result.late_plans, result.late_programs = np.subtract(counts(model), early).tolist()
    return result


def apart(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def check(name: str, ours: Round, theirs: Round) -> None:
    for actual, expected in zip(ours.samples, theirs.samples, strict=True):
        if WORK[name].is_random:
            assert np.isfinite(actual).all(), name
            assert 0.5 < actual.std() / expected.std() < 2, name
        else:
            bound = TOLERANCE * max(np.abs(expected).max(), 1)
            np.testing.assert_allclose(actual, expected, 0, bound, err_msg=name, strict=True)


def compare(folder: Path, names: list[str], rounds: int) -> bool:
    print("| work | calls | ours, ms | ONNX Runtime, ms | ratio | target | late plans, programs |")
    print("|---|---|---|---|---|---|---|")
    met = True
    for name in names:
        if (path := WORK[name].path(folder)) is None:
            sys.exit(f"{folder} has no {WORK[name].file}")
        means = []
        for _ in range(rounds):
            ours, theirs = (apart(measure, name, path, own) for own in (True, False))
            check(name, ours, theirs)
            means.append([statistics.mean(x.seconds[LEFT_OUT:]) * 1e3 for x in (ours, theirs)])
        own, other = np.median(means, 0)
        met &= own / other <= WORK[name].target
        cells = [name, len(ours.seconds) - LEFT_OUT, f"{own:.1f}", f"{other:.1f}"]
        cells += [f"{own / other:.2f}", WORK[name].target]
        cells.append(f"{ours.late_plans}, {ours.late_programs}")
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    return met


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def memory_levels_off(folder: Path) -> bool:
    """MiniLM at 2,000 shapes in random order, of at most 512 tokens in all."""
    shapes = [(b, n) for b in range(1, 129) for n in range(2, 512 // b + 1)]
    sizes = []
    with bc.load(WORK["minilm"].path(folder), ["cl", "ref"]) as model:
        for shape in np.random.default_rng(0).permutation(shapes)[:2000]:
            ids = np.full(shape, 1000)
            model.run({"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0})
            sizes.append(resident_bytes() / 1e6)
        plans = model.memory_report.plans
    first, second = max(sizes[:1000]), max(sizes[1000:])
    print(f"MiniLM, {len(sizes)} sizes: {plans} plans, {first:.0f} MB and then {second:.0f} MB")
    return second <= LEVEL * first


def few_plans(folder: Path) -> bool:
    with bc.load(WORK["smollm2"].path(folder), ["cl", "ref"], max_plans=1000) as model:
        calls = tokens({name: spec.shape for name, spec in model.inputs.items()}, 1000)
        outputs: Any = None
        for _ in range(1001):
            outputs = model.run(calls.send(outputs))
        print(f"SmolLM2, 1,000 tokens: {model.memory_report.plans} plans")
        return model.memory_report.plans <= 5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", type=Path)
    parser.add_argument("--only", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--memory", action="store_true", help="count memory and plans instead")
    arguments = parser.parse_args()
    if arguments.memory:
        met = [apart(goal, arguments.models) for goal in (memory_levels_off, few_plans)]
        return not all(met)
    return not compare(arguments.models, arguments.only, arguments.rounds)


if __name__ == "__main__":
    sys.exit(main())
