"""Each engine of the GPU benchmark, on one case: it is set up, checked, and then timed.

An engine calls `await_turn` when it has done what it can beside other processes. From then on it
has the GPU to itself.
"""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import networks
import numpy as np
from numpy.typing import NDArray

Figures = dict[str, Any]
Turn = Callable[[], object]

_SECONDS, _FEWEST_RUNS = 0.3, 15
_BOUNDS = {"tf32": (0.045, 0.1), "float16": (0.045, 0.1), "int8": (0.14, 0.3)}
"""On each sample's relative L2 error, and on one element's as a share of the largest."""
_LARGEST_FLOAT32_ERROR = 1e-4


class Case(NamedTuple):
    network: str
    batch: int
    precision: str

    def __str__(self) -> str:
        return f"{self.network}/{self.batch}/{self.precision}"

    def inputs(self) -> dict[str, NDArray[Any]]:
        return networks.example_inputs(self.network, self.batch)

    def model_file(self, folder: Path) -> Path:
        plain = networks.model_file(self.network, folder, self.batch)
        return plain.with_suffix(".int8.onnx") if self.precision == "int8" else plain

    def reference_file(self, folder: Path) -> Path:
        return folder / f"{self.network}_{self.batch}.npy"


def prepare(case: Case, folder: Path) -> None:
    """Export the network, and save what it gives in PyTorch, unfolded, in float32."""
    plain = networks.model_file(case.network, folder, case.batch)
    if not (plain.exists() and case.reference_file(folder).exists()):
        network = networks.build(case.network)
        networks.export(case.network, folder, case.batch, network)
        torch = _torch(tf32=False)
        output = network.cuda()(*(torch.from_numpy(x).cuda() for x in case.inputs().values()))
        np.save(case.reference_file(folder), output.cpu().numpy())
    if not case.model_file(folder).exists():
        _quantize(case, plain, case.model_file(folder))


def ours(case: Case, folder: Path, await_turn: Turn, schedule: str = "auto") -> Figures:
    import backend_core as bc

    inputs, path = case.inputs(), case.model_file(folder)
    options = {"fp16": case.precision == "float16", "tf32": case.precision == "tf32"}
    start = time.perf_counter()
    with bc.load(path, ["cl"], {"cl": {**options, "schedule": schedule}}) as model:
        load_seconds = time.perf_counter() - start
        model.run(inputs)
        peak = model.memory_report.peak  # A binding would add a second working memory.
        with model.bind() as binding:
            await_turn()
            for name, values in inputs.items():
                with binding.inputs[name].map() as mapped:
                    mapped[...] = values
            binding.run()
            figures = _checked(case, folder, binding.outputs["output"].numpy())
            figures |= {"ms": _milliseconds(binding.run), "bytes": peak}
        figures["host_ms"] = _milliseconds(lambda: model.run(inputs))
        profile = model.profile(inputs, runs=5)
    layers = [event for event in profile.runs[0].walk() if event.kind == "layer"]
    return figures | {
        "load_seconds": load_seconds,
        "launches": sum(len(event.children) for event in layers),
        "kernels": [
            {"layer": row.layer, "type": row.type, "us": row.device_seconds * 1e6}
            | {"operations": row.operations, "bytes": row.nbytes}
            for row in profile.rows
            if row.device_seconds and row.origins
        ],
    }


def portable(case: Case, folder: Path, await_turn: Turn) -> Figures:
    return ours(case, folder, await_turn, "gpu")


def cudnn(case: Case, folder: Path, await_turn: Turn) -> Figures:
    def unchanged(network: Any) -> Any:
        await_turn()
        return network

    return _replayed(case, folder, unchanged)


def compiled(case: Case, folder: Path, await_turn: Turn) -> Figures:
    import torch
    from torch._inductor import config
    from torch._inductor.compile_fx import compile_fx

    def inductor(graph: Any, examples: Any) -> Any:
        # The first call tunes kernels, which needs a quiet GPU. Compiling does not.
        function = compile_fx(graph, examples)
        await_turn()
        return function

    config.freezing, config.compile_threads = True, 1
    return _replayed(case, folder, lambda network: torch.compile(network, backend=inductor))


def tinygrad(case: Case, folder: Path, await_turn: Turn) -> Figures:
    import pyopencl

    pyopencl.get_platforms()
    os.environ["DEV"] = "CL"
    for loader in Path(pyopencl.__file__).parent.glob(".libs/libOpenCL*"):
        os.environ.setdefault("OPENCL_PATH", str(loader))
    from tinygrad import Device, Tensor, TinyJit
    from tinygrad.nn.onnx import OnnxRunner

    runner = OnnxRunner(case.model_file(folder))
    inputs = {name: Tensor(x).realize() for name, x in case.inputs().items()}
    jitted = TinyJit(lambda **given: runner(given)["output"].realize())

    def run() -> Any:
        output = jitted(**inputs)
        Device["CL"].synchronize()
        return output

    for _ in range(3):
        run()
    await_turn()
    return _checked(case, folder, run().numpy()) | {"ms": _milliseconds(run)}


ENGINES = {engine.__name__: engine for engine in (ours, portable, cudnn, compiled, tinygrad)}


def ceilings() -> Figures:
    """The card's name, and what PyTorch gets from it in a large copy and in large products."""
    torch = _torch(tf32=False)

    def seconds(function: Callable[..., object], *arguments: Any) -> float:
        return _milliseconds(lambda: (function(*arguments), torch.cuda.synchronize()))[1] / 1e3

    data = torch.randn(2**28, device="cuda")
    figures = {"card": torch.cuda.get_device_name(), "torch": torch.__version__}
    figures["bytes"] = 2 * data.nbytes / seconds(torch.empty_like(data).copy_, data)
    for precision in ("float32", "float16"):
        matrix = data[: 8192**2].reshape(8192, 8192).to(getattr(torch, precision))
        figures[precision] = 2 * 8192**3 / seconds(torch.mm, matrix, matrix)
    return figures


def _torch(tf32: bool) -> Any:
    import torch

    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
    torch.set_grad_enabled(False)
    return torch


def _replayed(case: Case, folder: Path, transform: Callable[[Any], Any]) -> Figures:
    """The network in PyTorch, with batch normalization folded, as a CUDA graph."""
    torch = _torch(case.precision == "tf32")
    network = networks.build(case.network)
    for module in list(network.modules()):
        for (first, conv), (second, norm) in itertools.pairwise(list(module.named_children())):
            if isinstance(conv, torch.nn.Conv2d) and isinstance(norm, torch.nn.BatchNorm2d):
                setattr(module, first, torch.nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(module, second, torch.nn.Identity())
    dtype = torch.float16 if case.precision == "float16" else torch.float32
    layout = torch.contiguous_format if case.precision == "float32" else torch.channels_last
    network = transform(network.to("cuda", dtype, memory_format=layout))
    inputs = [torch.from_numpy(x).cuda() for x in case.inputs().values()]
    inputs = [x.to(dtype) if x.is_floating_point() else x for x in inputs]
    inputs = [x.contiguous(memory_format=layout) if x.dim() == 4 else x for x in inputs]
    torch.backends.cudnn.benchmark = True
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            network(*inputs)
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()  # Leaves out the room that cuDNN took to try algorithms.
    with torch.cuda.graph(graph, stream=stream):
        output = network(*inputs)
    peak = torch.cuda.max_memory_allocated()

    def run() -> None:
        graph.replay()
        torch.cuda.synchronize()

    run()
    figures = _checked(case, folder, output.float().cpu().numpy())
    return figures | {"ms": _milliseconds(run), "bytes": peak}


def _quantize(case: Case, source: Path, target: Path) -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Else ONNX Runtime sends usage data.
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        left = iter([networks.example_inputs(case.network, case.batch, seed=2)])

        def get_next(self) -> Any:
            return next(self.left, None)

    quantization.quantize_static(source, target, Samples(), per_channel=True)


def _checked(case: Case, folder: Path, output: NDArray[Any]) -> Figures:
    expected = np.load(case.reference_file(folder)).astype(np.float64)
    if expected.std(-1).min() < 0.1:
        raise ValueError("the reference's values do not spread, so matching them proves nothing")
    error = float(np.abs(output - expected).max() / np.abs(expected).max())
    got, wanted = (x.reshape(case.batch, -1).astype(np.float64) for x in (output, expected))
    l2 = float((np.linalg.norm(got - wanted, axis=-1) / np.linalg.norm(wanted, axis=-1)).max())
    most_l2, most = _BOUNDS.get(case.precision, (np.inf, _LARGEST_FLOAT32_ERROR))
    if not (l2 <= most_l2 and error <= most):
        raise ValueError(f"wrong output: error {error:.2g} of the largest, L2 error {l2:.2g}")
    return {"error": error, "l2": l2}


def _milliseconds(run: Callable[[], object]) -> list[float]:
    """The lower quartile, the median and the upper quartile, by the host's clock."""
    for _ in range(5):
        run()
    times: list[float] = []
    end = time.perf_counter() + _SECONDS
    while len(times) < _FEWEST_RUNS or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append((time.perf_counter() - start) * 1e3)
    return [float(value) for value in np.percentile(times, [25, 50, 75])]
