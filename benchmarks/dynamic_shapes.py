"""What it costs one loaded MiniLM to serve many batch sizes and lengths.

    python benchmarks/dynamic_shapes.py [-b cl -b ref] [--shapes 200]

Time: the extra that the first run at a new shape takes, over one run at 128 tokens. Memory: the
process's resident size, over an allowance of its own baseline, 2.5 times the file, and the largest
plan's working memory. It needs Linux and huggingface_hub, and exits with 1 if a goal is missed.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import backend_core as bc

WARM_SHAPES = 10
"""How many shapes may pay for the programs that all the later ones share."""
TIME_GOAL, FILE_COPIES = 10, 2.5
LEVEL = 1.05
"""How far the second half of the shapes may raise the memory, working memory aside."""


def resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def baseline(runtime: bc.Runtime, backends: list[str]) -> int:
    """The process's size with its libraries, its drivers and their compilers at work."""
    import onnx  # noqa: F401

    net = bc.Network()
    net.output("y", net.softmax(net.matmul(net.input("x", (64, 64)), np.ones((64, 64)))))
    with bc.load(net, backends, runtime=runtime) as model:
        model.run({"x": np.ones((64, 64), np.float32)})
        return resident()


def seconds(model: bc.Model, batch: int, length: int) -> float:
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, length))
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    start = time.perf_counter()
    model.run(inputs)
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-b", "--backend", action="append", help="by default, cl")
    parser.add_argument("--shapes", type=int, default=200)
    arguments = parser.parse_args()
    backends = arguments.backend or ["cl"]
    everything = [(batch, length) for batch in range(1, 5) for length in range(4, 128)]
    if not 2 * WARM_SHAPES <= arguments.shapes <= len(everything):
        parser.error(f"--shapes must be from {2 * WARM_SHAPES} to {len(everything)}")
    shapes = np.random.default_rng(0).permutation(everything)[: arguments.shapes].tolist()
    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))

    extras, sizes, working = [], [], []
    with bc.Runtime() as runtime:
        own = baseline(runtime, backends)
        with bc.load(path, backends, runtime=runtime) as model:
            one_run = statistics.median([seconds(model, 1, 128) for _ in range(8)][1:])
            for shape in shapes:
                extras.append(seconds(model, *shape) - seconds(model, *shape))
                sizes.append(resident())
                working.append(max([*working[-1:], model.memory_report.planned]))

    median, high = np.percentile(extras[WARM_SHAPES:], [50, 95]) / one_run
    file, half = path.stat().st_size, len(shapes) // 2
    allowance = own + FILE_COPIES * file + working[-1]
    rest = np.subtract(sizes, working)
    growth = rest[half:].max() / rest[:half].max()
    print(f"{len(shapes)} shapes on {', '.join(backends)}")
    print(f"one run at 128 tokens    {one_run * 1e3:.1f} ms")
    print(f"a new shape, median      {median:.1f} runs (goal: under {TIME_GOAL})")
    print(f"  and 95th percentile    {high:.1f} runs")
    print(f"baseline, file, working  {own / 1e6:.0f}, {file / 1e6:.0f}, {working[-1] / 1e6:.0f} MB")
    print(f"most resident            {max(sizes) / 1e6:.0f} MB (goal: under {allowance / 1e6:.0f})")
    print(f"second half over first   {growth:.3f} (goal: under {LEVEL})")
    return int(median >= TIME_GOAL or max(sizes) >= allowance or growth >= LEVEL)


if __name__ == "__main__":
    # With empty caches, the baseline holds the compiler exactly when the model needs it too.
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(BACKEND_CORE_CACHE=cache, POCL_CACHE_DIR=cache)
        sys.exit(main())
