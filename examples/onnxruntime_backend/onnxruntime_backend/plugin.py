"""The hooks. Each partition becomes one precompiled layer, which is one ONNX Runtime session."""

import functools
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnxruntime

from backend_core import Layer, SubgraphView, __version__, layers, onnx_support, to_onnx
from backend_core.plugin import (
    BackendInfo,
    Buffers,
    Instance,
    OptimizationViews,
    Option,
    ProgramCache,
    Step,
    Support,
    Workload,
    digest,
    hookimpl,
)

_PROVIDERS = ["CPUExecutionProvider"]
_COMPILER = f"ONNX Runtime {onnxruntime.__version__}, backend-core {__version__}"
"""Part of every cache key."""


@hookimpl
def backend_info() -> BackendInfo:
    return BackendInfo(
        "onnxruntime",
        (1, 1),
        description="Whole subgraphs on ONNX Runtime",
        priority=50,
        options=[
            Option("threads", int, 0, "Threads for each subgraph; 0 for one on each core."),
            Option("strict_nan", bool, True, "Keep NaN and infinity, at some cost."),
        ],
    )


@hookimpl
def list_instances() -> list[Instance]:
    return [Instance("CPU", driver=f"ONNX Runtime {onnxruntime.__version__}")]


@hookimpl
def create_model_context(cache: ProgramCache) -> ProgramCache:
    return cache


@hookimpl
def is_layer_supported(layer: Layer[Any], options: Mapping[str, Any]) -> Support:
    for tensor in layer.inputs + layer.outputs:
        if tensor.dtype != "float32" or not tensor.info.size:
            return Support.no(f"it takes float32 tensors that are not empty, not {tensor.info}")
    return onnx_support(layer, strict_nan=options["strict_nan"])


@hookimpl
def optimize_subgraph_view(subgraph: SubgraphView) -> OptimizationViews:
    views = OptimizationViews(subgraph)
    # The weights go into the session, so the engine need not keep a copy for us.
    views.fuse(subgraph, layers.Precompiled(subgraph), constants=False)
    return views


@hookimpl
def create_workload(
    layer: Layer[layers.Precompiled], model_context: ProgramCache, options: Mapping[str, Any]
) -> Workload:
    key = digest(layer.descriptor.payload, _COMPILER, options["strict_nan"])
    if (model := model_context.get(key)) is None:
        model_context.put(key, model := _compile(layer, options["strict_nan"]))
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options["threads"]
    # Threads that spin after a subgraph would take the cores from the backend that runs next.
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(model, settings, _PROVIDERS)
    return Workload(functools.partial(_bind, session))


def _compile(layer: Layer[layers.Precompiled], strict_nan: bool) -> bytes:
    """The exported model, after those of ONNX Runtime's rewrites that suit any processor."""
    model = to_onnx(layer.descriptor.payload, strict_nan=strict_nan)
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    settings.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        settings.optimized_model_filepath = str(path := Path(folder, "model.onnx"))
        onnxruntime.InferenceSession(model.SerializeToString(), settings, _PROVIDERS)
        return path.read_bytes()


def _bind(session: onnxruntime.InferenceSession, buffers: Buffers) -> Step:
    """The session is shared by all threads. It reads and writes the engine's memory in place."""
    binding = session.io_binding()
    for bind, values, arrays in (
        (binding.bind_input, session.get_inputs(), buffers.inputs),
        (binding.bind_output, session.get_outputs(), buffers.outputs),
    ):
        for value, array in zip(values, arrays, strict=True):
            bind(value.name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    return functools.partial(session.run_with_iobinding, binding)
