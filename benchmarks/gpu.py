"""Times `cl` against torch.compile, and other peers, on an NVIDIA GPU. See docs/gpu.md.

    python benchmarks/gpu.py                              the twelve cases and the eight networks
    python benchmarks/gpu.py held-out                     one suite; also classic, varied, further
    python benchmarks/gpu.py 'vit_b_16/*/float??'         these cases, merged into the results
    python benchmarks/gpu.py --report --chart gpu.png     only show the results

It needs torch with CUDA, torchvision, transformers, onnxscript and matplotlib; onnxruntime for
int8, and tinygrad for that engine.
"""

from __future__ import annotations

import argparse
import fnmatch
import functools
import json
import multiprocessing
import os
import sys
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path

import gpu_engines
import gpu_report
import networks
from gpu_engines import ENGINES, Case, Figures

_PRECISIONS = {
    "ours": ("float32", "float16", "tf32", "int8"),
    "portable": ("float32",),
    "cudnn": ("float32", "float16", "tf32"),
    "compiled": ("float32", "float16"),
    "tinygrad": ("float32",),
}
_CASES = [
    Case(name, batch, precision)
    for name, network in networks.NETWORKS.items()
    for batch in (1, network.large_batch)
    for precision in _PRECISIONS["ours"]
]
_SPAWN = multiprocessing.get_context("spawn")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", nargs="*", help="suites, or NETWORK/BATCH/PRECISION patterns")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=["ours", "compiled"])
    parser.add_argument("--results", type=Path, default=Path("gpu.json"))
    parser.add_argument("--models", type=Path, default=Path(tempfile.gettempdir(), "networks"))
    parser.add_argument("--processes", type=int, default=os.cpu_count(), help="to set up at once")
    parser.add_argument("--report", action="store_true", help="measure nothing")
    parser.add_argument("--chart", type=Path, help="an image to draw")
    arguments = parser.parse_args()
    wanted = arguments.cases or ["classic", "varied"]
    patterns = [pattern for name in wanted for pattern in gpu_report.SUITES.get(name, [name])]
    for pattern in patterns:
        if not fnmatch.filter(map(str, _CASES), pattern):
            parser.error(f"no case matches {pattern!r}; they are like {_CASES[0]}")
    path, failed = arguments.results, False
    if arguments.report and not path.exists():
        parser.error(f"there are no results in {path}")
    results = json.loads(path.read_text()) if path.exists() else {"cases": {}}
    if not arguments.report:
        cases = [case for case in _CASES if any(fnmatch.fnmatch(str(case), p) for p in patterns)]
        device = _prepare(cases, arguments.models, arguments.processes)
        if (card := results.setdefault("device", device)["card"]) != device["card"]:
            parser.error(f"{path} is from another card, {card}; name another with --results")
        # A ratio is only of times from one run.
        results["cases"] |= {str(case): {} for case in cases}
        for engine, case, figures in _measure(cases, arguments):
            results["cases"][str(case)][engine] = figures
            path.write_text(json.dumps(results))
            failed |= "failure" in figures
            print(engine, case, figures.get("failure") or figures["ms"][1], file=sys.stderr)
    print(gpu_report.tables(results))
    if arguments.chart:
        gpu_report.draw(results, arguments.chart)
    return int(failed)


def _prepare(cases: Sequence[Case], folder: Path, processes: int) -> Figures:
    """Make the models and their expected outputs, and measure the card."""
    prepare = functools.partial(gpu_engines.prepare, folder=folder)
    exports = {(case.network, case.batch): case._replace(precision="float32") for case in cases}
    with ProcessPoolExecutor(min(len(exports), processes), _SPAWN) as pool:
        for stage in (exports.values(), [case for case in cases if case.precision == "int8"]):
            for case, future in [(case, pool.submit(prepare, case)) for case in stage]:
                if error := future.exception():  # Its engines then fail, and the others still run.
                    print(f"{case} could not be prepared: {error}", file=sys.stderr)
        return pool.submit(gpu_engines.ceilings).result()


def _measure(
    cases: Sequence[Case], arguments: argparse.Namespace
) -> Iterator[tuple[str, Case, Figures]]:
    """Processes set up side by side. Once all of them are idle, each in turn is timed."""
    pairs = [
        (engine, case)
        for case in cases
        for engine in arguments.engines
        if case.precision in _PRECISIONS[engine]
    ]
    for start in range(0, len(pairs), arguments.processes):
        workers = []
        for engine, case in pairs[start : start + arguments.processes]:
            near, far = _SPAWN.Pipe()
            process = _SPAWN.Process(target=_work, args=(engine, case, arguments.models, far))
            process.start()
            far.close()
            workers.append((engine, case, near, process))
        early = [_receive(pipe) for _, _, pipe, _ in workers]
        for (engine, case, pipe, _), figures in zip(workers, early, strict=True):
            if figures is None:
                pipe.send(None)
            yield engine, case, figures or _receive(pipe) or {}
        for _, _, pipe, _ in workers:
            pipe.close()
        for *_, process in workers:
            process.join()


def _work(engine: str, case: Case, folder: Path, pipe: Connection) -> None:
    @functools.cache
    def await_turn() -> None:
        pipe.send(None)
        pipe.recv()

    try:
        pipe.send(ENGINES[engine](case, folder, await_turn))
    except Exception as error:
        traceback.print_exc()
        pipe.send({"failure": f"{type(error).__name__}: {error}"})
    pipe.poll(None)  # Closing the GPU now would disturb whoever is timed next.


def _receive(pipe: Connection) -> Figures | None:
    try:
        return pipe.recv()
    except EOFError:
        return {"failure": "its process died"}


if __name__ == "__main__":
    sys.exit(main())
