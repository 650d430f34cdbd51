"""How tight the working memory is, whether memory stays flat, and what a loaded model keeps.

    python benchmarks/memory.py MODEL... [-b cl -b ref] [--runs 10000] [--loads 200]

Each model's planned working memory is set against the largest sum of its tensors that are alive at
once, and its resident size against ONNX Runtime's or LiteRT's, each in a fresh process. The first
model is then run and loaded many times. It needs Linux, and exits with 1 if a goal is missed.
"""

import argparse
import gc
import multiprocessing
import os
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import backend_core as bc

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Else ONNX Runtime sends usage data.

TIGHT = 1.1
FLAT = 1.05
"""How far the last four fifths of the repeats may raise the resident size."""
MIB = 2**20
TOKENS = 128


def resident() -> int:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def inputs_of(model: bc.Model) -> dict[str, np.ndarray]:
    """A batch of one. Any other open size is that of a sentence."""
    inputs = {}
    for name, spec in model.inputs.items():
        sizes = enumerate(spec.shape or ())
        shape = [size if isinstance(size, int) else TOKENS if axis else 1 for axis, size in sizes]
        inputs[name] = np.ones(shape, spec.dtype)
    return inputs


def footprint(path: Path, backends: list[str] | None, inputs: dict) -> tuple[int, int]:
    """The process's resident size after a run, and its peak. No backends means the peer."""
    if backends:
        shapes = {name: array.shape for name, array in inputs.items()}
        engine = bc.load(path, backends, shapes=shapes)
        engine.run(inputs)
    elif path.suffix == ".onnx":
        import onnxruntime

        engine = onnxruntime.InferenceSession(path)
        engine.run(None, inputs)
    else:
        from ai_edge_litert.interpreter import Interpreter

        engine = Interpreter(str(path))
        engine.allocate_tensors()
        engine.invoke()
    return resident(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def in_fresh_process(*arguments: object) -> tuple[int, int]:
    # A child's peak starts at its parent's size, so it comes from a server that is still small.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(footprint, *arguments).result()


def stays_flat(what: str, action: Callable[[], object], times: int) -> bool:
    levels = []
    for count in (times // 5, times - times // 5):
        for _ in range(count):
            action()
        levels.append(resident())
    print(f"{times} {what}: {levels[0] / MIB:.1f} MiB after a fifth, {levels[1] / MIB:.1f} at last")
    return levels[1] <= FLAT * levels[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("-b", "--backend", action="append")
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--loads", type=int, default=200)
    arguments = parser.parse_args()
    backends, met = arguments.backend or ["cl", "ref"], []

    with bc.Runtime() as runtime:
        for path in arguments.models:
            with bc.load(path, backends, runtime=runtime) as model:
                model.run(inputs := inputs_of(model))
                report = model.memory_report
            met.append(report.planned <= TIGHT * report.live)
            ours, peer = (in_fresh_process(path, chosen, inputs) for chosen in (backends, None))
            print(
                f"{path.name}: planned {report.planned / MIB:.2f} MiB, "
                f"{report.planned / report.live:.3f} of what is alive at once; "
                f"resident {ours[0] / MIB:.0f} MiB, {ours[0] / peer[0]:.2f} of the peer's; "
                f"peak {ours[1] / MIB:.0f} MiB, {ours[1] / peer[1]:.2f} of the peer's"
            )

        def load_and_run() -> None:
            with bc.load(arguments.models[0], backends, runtime=runtime) as model:
                model.run(inputs)
            met.append(model.memory_report.allocated == 0)

        with bc.load(arguments.models[0], backends, runtime=runtime) as model:
            model.run(inputs := inputs_of(model))
            before = model.memory_report
            met.append(stays_flat("runs", lambda: model.run(inputs), arguments.runs))
            met.append(model.memory_report == before)
        met.append(stays_flat("loads", load_and_run, arguments.loads))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
