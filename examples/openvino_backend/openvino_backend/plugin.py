"""Each partition is written as ONNX, and compiled by OpenVINO for the CPU."""

from typing import Any

import openvino

import backend_core as bc
from backend_core import plugin


@plugin.hookimpl
def backend_info() -> plugin.BackendInfo:
    return plugin.BackendInfo("openvino", (1, 1), description="OpenVINO on the CPU", priority=50)


@plugin.hookimpl
def is_layer_supported(layer: bc.Layer[Any]) -> plugin.Support:
    for tensor in layer.inputs + layer.outputs:
        if tensor.dtype != "float32" or not tensor.info.size:
            return plugin.Support.no(f"it takes float32 that is not empty, not {tensor.info}")
    support = bc.onnx_support(layer)
    if misread := support.operators & {"DFT", "LRN"}:
        return plugin.Support.no(f"OpenVINO reads {min(misread)} otherwise than ONNX defines it")
    return support


@plugin.hookimpl
def optimize_subgraph_view(subgraph: bc.SubgraphView) -> plugin.OptimizationViews:
    views = plugin.OptimizationViews(subgraph)
    views.fuse(subgraph, bc.layers.Precompiled(subgraph), constants=False)
    return views


@plugin.hookimpl
def create_workload(layer: bc.Layer[bc.layers.Precompiled]) -> plugin.Workload:
    core = openvino.Core()
    model = core.read_model(bc.to_onnx(layer.descriptor.payload).SerializeToString())
    compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

    def bind(buffers: plugin.Buffers) -> plugin.Step:
        request = compiled.create_infer_request()

        def step() -> None:
            results = request.infer(list(buffers.inputs), share_inputs=True, share_outputs=True)
            for output, result in zip(buffers.outputs, results.to_tuple(), strict=True):
                output[...] = result

        return step

    return plugin.Workload(bind)
