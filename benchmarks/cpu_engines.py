"""Each engine of the CPU benchmark, as a function from host arrays to host arrays.

Run as a script, it is a new process that gets one result from one engine and reports on itself:

    python benchmarks/cpu_engines.py ENGINE MODEL INPUTS.npz [OUTPUTS.npz]
"""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Else ONNX Runtime sends usage data.

Inputs = Mapping[str, Any]
Run = Callable[[Inputs], list[Any]]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ours(path: Path, backends: tuple[str, ...] = ("cl", "ref")) -> Run:
    import backend_core as bc

    model = bc.load(path, backends)
    return lambda inputs: list(model.run(inputs).values())


def ref(path: Path) -> Run:
    return ours(path, ("ref",))


def onnxruntime(path: Path, reference: bool = False) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = cores(), 3
    if reference:
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, dict(inputs))


def openvino(path: Path) -> Run:
    sys.modules.setdefault("openvino_telemetry", None)  # Else importing it sends usage data.
    import openvino

    # Left alone, it computes in bfloat16 on processors that have that.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": cores()}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda inputs: list(request.infer(dict(inputs), share_inputs=True).values())


def litert(path: Path, reference: bool = False) -> Run:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    interpreter = Interpreter(str(path), num_threads=cores(), experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    slots = {entry["name"]: entry["index"] for entry in interpreter.get_input_details()}
    outputs = [entry["index"] for entry in interpreter.get_output_details()]

    def run(inputs: Inputs) -> list[Any]:
        for name, array in inputs.items():
            interpreter.set_tensor(slots[name], array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return run


def tinygrad(path: Path) -> Run:
    import pyopencl

    from backends.cl.drivers import pocl

    # Without this, no engine can compile for a processor that is newer than PoCL.
    for device in pyopencl.get_platforms()[0].get_devices():
        if pocl.is_pocl(device):
            pocl.name_processor(device)
    os.environ["DEV"] = "CL"
    for loader in Path(pyopencl.__file__).parent.glob(".libs/libOpenCL*"):
        os.environ.setdefault("OPENCL_PATH", str(loader))
    from tinygrad import Tensor, TinyJit
    from tinygrad.nn.onnx import OnnxRunner

    runner = OnnxRunner(path)
    jitted = TinyJit(lambda **given: [y.realize() for y in runner(given).values()])
    return lambda inputs: [y.numpy() for y in jitted(**{k: Tensor(x) for k, x in inputs.items()})]


ENGINES = {f.__name__: f for f in (ours, ref, onnxruntime, openvino, litert, tinygrad)}


def milliseconds(run: Run, inputs: Inputs, seconds: float) -> list[float]:
    """The time of each run, for about that long."""
    times: list[float] = []
    while sum(times) < 1e3 * seconds or len(times) < 3:
        start = time.perf_counter()
        run(inputs)
        times.append(1e3 * (time.perf_counter() - start))
    return times


def main(engine: str, model: str, inputs_file: str, outputs_file: str = "") -> None:
    inputs = dict(np.load(inputs_file))
    run = ENGINES[engine](Path(model))
    run(inputs)
    figures = {"first_result_at": time.time()}
    # getrusage would count the parent's memory from before the exec.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    figures["peak_mib"] = int(status["VmHWM"].split()[0]) / 1024
    if outputs_file:
        milliseconds(run, inputs, 0)
        np.savez(outputs_file, *run(inputs))
        figures["ms"] = float(np.median(milliseconds(run, inputs, 2)))
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
