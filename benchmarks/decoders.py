"""A decoder's time for a prompt of 128 tokens, and for each of 128 tokens after it.

    python benchmarks/decoders.py cpu FOLDER    # needs onnxruntime-genai, gguf and llama-bench
    python benchmarks/decoders.py gpu [SHAPE...]    # needs PyTorch with CUDA

FOLDER is what `python -m onnxruntime_genai.models.builder -p int4 -e cpu` wrote for SmolLM2-135M.
The GPU's models have random weights. Outputs are checked against ONNX Runtime first. Every engine
is given the same tokens, and the time of a token includes bringing its logits to the host. On the
CPU each engine has a process of its own, whose peak memory is measured. The bandwidth is that of a
kernel that only reads, and the share is of reading each weight once a token.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import decoder_models
import numpy as np
from decoder_models import SHAPES

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Else ONNX Runtime sends usage data.

PROMPT = TOKENS = 128
IDS = np.random.default_rng(0).integers(1000, 30000, (1, PROMPT + TOKENS))
ROUNDS = 4
"""The first is left out."""

Step = Callable[[int, int], Any]
"""Feeds the tokens from `start` to `stop`, and returns logits. A start of 0 begins a new text."""


class Figures(NamedTuple):
    prompt: float
    token: float
    peak_bytes: int = 0
    logits: Any = None


def timed(step: Step) -> Figures:
    """The medians, in seconds, and the logits of the prompt's last token and of those after it."""
    prompts, tokens, logits = [], [], []
    for _ in range(ROUNDS):
        logits.clear()
        for start, stop in [(0, PROMPT), *((n, n + 1) for n in range(PROMPT, PROMPT + TOKENS))]:
            begun = time.perf_counter()
            result = step(start, stop)
            (tokens if start else prompts).append(time.perf_counter() - begun)
            logits += [np.array(result[0, -1], np.float32)] if stop < PROMPT + 8 else []
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    medians = statistics.median(prompts[1:]), statistics.median(tokens[TOKENS:])
    return Figures(*medians, peak, np.array(logits))


def feed(start: int, stop: int) -> dict[str, Any]:
    return {"input_ids": IDS[:, start:stop], "attention_mask": np.ones((1, stop), np.int64)}


def with_host_cache(run: Callable[[dict[str, Any]], dict[str, Any]], empty: dict[str, Any]) -> Step:
    cache: dict[str, Any] = {}

    def step(start: int, stop: int) -> Any:
        outputs = run(feed(start, stop) | (cache if start else empty))
        cache.update({name: outputs[name.replace("past_key_values", "present")] for name in empty})
        return outputs["logits"]

    return step


def ours_plain(path: Path) -> Figures:
    import backend_core as bc

    with bc.load(path, ["cl"]) as model:
        empty = {
            name: np.zeros((1, spec.shape[1], 0, 64), spec.dtype)
            for name, spec in model.inputs.items()
            if name.startswith("past")
        }
        figures = timed(with_host_cache(model.run, empty))
        share = model.memory_report.constants / path.with_suffix(".onnx.data").stat().st_size
        print(f"Constants take {share:.2f} of the file's weights.")
        return figures


def ours_carried(path: Path) -> Figures:
    import backend_core as bc

    with bc.load(path, ["cl"], carry={"present.*": "past_key_values.*"}) as model:

        def step(start: int, stop: int) -> Any:
            if not start:
                model.state.reset()
            return model.run(feed(start, stop))["logits"]

        return timed(step)


def onnxruntime_step(path: Path) -> Step:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [y.name for y in session.get_outputs()]
    empty = {
        x.name: np.zeros((1, x.shape[1], 0, 64), "f2" if "float16" in x.type else "f4")
        for x in session.get_inputs()
        if x.name.startswith("past")
    }
    return with_host_cache(lambda x: dict(zip(names, session.run(None, x), strict=True)), empty)


def onnxruntime_plain(path: Path) -> Figures:
    return timed(onnxruntime_step(path))


def genai(path: Path) -> Figures:
    import onnxruntime_genai

    config = onnxruntime_genai.Config(str(path.parent))
    threads = {"intra_op_num_threads": len(os.sched_getaffinity(0))}
    config.overlay(json.dumps({"model": {"decoder": {"session_options": threads}}}))
    model = onnxruntime_genai.Model(config)
    parameters = onnxruntime_genai.GeneratorParams(model)
    parameters.set_search_options(max_length=PROMPT + TOKENS + 1)
    generator = onnxruntime_genai.Generator(model, parameters)

    def step(start: int, stop: int) -> Any:
        if not start:
            generator.rewind_to(0)
        generator.append_tokens(IDS[0, start:stop].astype(np.int32))
        return generator.get_logits()

    return timed(step)


def llama_cpp(path: Path) -> Figures:
    """The same shape in its own format. It computes logits only for a prompt's last token."""
    with tempfile.TemporaryDirectory() as folder:
        decoder_models.write_gguf(file := Path(folder, "model.gguf"), SHAPES["smollm2-135m"])
        command = ["llama-bench", "-m", file, "-o", "json", "-t", len(os.sched_getaffinity(0))]

        def seconds(*flags: object) -> float:
            printed = subprocess.check_output(
                [*map(str, (*command, *flags))], stderr=subprocess.PIPE
            )
            return float(statistics.median(json.loads(printed)[0]["samples_ns"])) / 1e9

        tokens = seconds("-p", 0, "-n", TOKENS, "-d", PROMPT)
        return Figures(seconds("-p", PROMPT, "-n", 0), tokens / TOKENS)


def torch_token(name: str) -> float:
    import torch

    step = torch.compile(decoder_models.torch_step(SHAPES[name], PROMPT + TOKENS, "cuda"))
    token, position = (torch.zeros(1, dtype=torch.int64, device="cuda") for _ in range(2))
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        for _ in range(3):
            step(token, position)
        with torch.cuda.graph(graph):
            logits = step(token, position)
    times = []
    for place in range(PROMPT, PROMPT + TOKENS):
        begun = time.perf_counter()
        token.fill_(int(IDS[0, place]))
        position.fill_(place)
        graph.replay()
        logits.cpu()
        times.append(time.perf_counter() - begun)
    return statistics.median(times)


def bandwidth(on_gpu: bool) -> float:
    """The bytes that the device reads in a second, from a buffer too large for its caches."""
    import pyopencl as cl

    kind = cl.device_type.GPU if on_gpu else cl.device_type.CPU
    device = next(d for p in cl.get_platforms() for d in p.get_devices() if d.type & kind)
    context, nbytes, items = cl.Context([device]), 1 << 29, 1 << (20 if on_gpu else 6)
    place = "n * get_global_size(0) + item" if on_gpu else "item * count + n"
    source = f"""kernel void total(global const uint4 *x, global uint4 *y, int count) {{
        const size_t item = get_global_id(0);
        uint4 sum = 0;
        for (int n = 0; n < count; n++) sum += x[{place}];
        if (sum.x == 1) y[0] = sum;
    }}"""
    queue, kernel = (
        cl.CommandQueue(context),
        cl.Kernel(cl.Program(context, source).build(), "total"),
    )
    x, y = (cl.Buffer(context, cl.mem_flags.READ_WRITE, size) for size in (nbytes, 16))
    cl.enqueue_fill_buffer(queue, x, np.uint32(2), 0, nbytes)
    times = []
    for _ in range(10):
        begun = time.perf_counter()
        kernel(queue, [items], [256 if on_gpu else 1], x, y, np.int32(nbytes // 16 // items)).wait()
        times.append(time.perf_counter() - begun)
    return nbytes / min(times)


def apart(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def check(name: str, actual: Any, expected: Any) -> None:
    """Rounding the data to 8 bits, or to float16, leaves two right engines this far apart."""
    a, b = (x.ravel().astype(float) - x.mean() for x in (actual, expected))
    if not (cosine := a @ b / (np.linalg.norm(a) * np.linalg.norm(b))) > 0.995:
        raise SystemExit(f"{name}: the logits have a correlation of only {cosine:.4f}")


def show(name: str, figures: Figures, read: float) -> None:
    """`read` is the seconds that reading the weights once would take."""
    times = f"prompt {figures.prompt * 1e3:8.1f} ms   token {figures.token * 1e3:7.2f} ms"
    peak = f"   peak {figures.peak_bytes >> 20} MiB" if figures.peak_bytes else ""
    print(f"{name:<28}{times}   {read / figures.token:4.0%} of the bandwidth{peak}", flush=True)


def met(goal: str, ratio: float, most: float) -> bool:
    print(f"{goal}: {ratio:.2f} (goal: at most {most:.2f})")
    return ratio <= most


def on_cpu(folder: Path) -> list[bool]:
    path, rate = folder / "model.onnx", apart(bandwidth, False)
    print(f"The memory delivers {rate / 1e9:.1f} GB/s.")
    engines = (onnxruntime_plain, ours_plain, ours_carried, genai, llama_cpp)
    results = {engine: apart(engine, path) for engine in engines}
    for engine, figures in results.items():
        if figures.logits is not None:
            check(engine.__name__, figures.logits, results[onnxruntime_plain].logits)
        show(engine.__name__, figures, path.with_suffix(".onnx.data").stat().st_size / rate)
    plain, ours_uncarried, ours, *peers = results.values()
    return [
        met("A token, over the faster peer", ours.token / min(x.token for x in peers), 1.1),
        met("The prompt, over the faster peer", ours.prompt / min(x.prompt for x in peers), 1.2),
        met("A token of plain run, over ONNX Runtime", ours_uncarried.token / plain.token, 1.3),
        met("Peak memory, over ONNX Runtime", ours.peak_bytes / plain.peak_bytes, 1.3),
    ]


def on_gpu(names: list[str]) -> list[bool]:
    rate, goals = apart(bandwidth, True), []
    print(f"The memory delivers {rate / 1e9:.0f} GB/s.")
    for name in names or SHAPES:
        tokens = []
        for packed in (False, True):
            with tempfile.TemporaryDirectory() as folder:
                path, label = (
                    Path(folder, "model.onnx"),
                    f"{name}, {'4 bits' if packed else 'float16'}",
                )
                decoder_models.write_onnx(path, SHAPES[name], "float16", packed)
                figures = apart(ours_carried, path)
                step = onnxruntime_step(path)
                expected = [step(0, PROMPT)[0, -1], step(PROMPT, PROMPT + 1)[0, -1]]
                check(label, figures.logits[:2], np.array(expected, np.float32))
                show(label, figures, path.with_suffix(".onnx.data").stat().st_size / rate)
                tokens.append(figures.token)
        goals.append(met(f"{name}, over PyTorch", tokens[0] / apart(torch_token, name), 1 / 1.2))
        if name == "llama-3.2-1b":
            goals.append(met("4 bits, over float16", tokens[1] / tokens[0], 1 / 1.3))
    return goals


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    devices = parser.add_subparsers(dest="device", required=True)
    devices.add_parser("cpu").add_argument("folder", type=Path)
    devices.add_parser("gpu").add_argument("shapes", nargs="*", help=", ".join(SHAPES))
    arguments = parser.parse_args()
    goals = on_cpu(arguments.folder) if arguments.device == "cpu" else on_gpu(arguments.shapes)
    return 0 if all(goals) else 1


if __name__ == "__main__":
    sys.exit(main())
