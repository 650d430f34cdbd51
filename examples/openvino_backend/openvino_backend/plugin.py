"""Each partition is written as ONNX, and compiled by OpenVINO for the CPU."""

from typing import Any

import openvino

import backend_core as bc
from backend_core import plugin

_core = openvino.Core()
_SETTINGS = {"INFERENCE_PRECISION_HINT": "f32", "SNIPPETS_MODE": "DISABLE"}  # The README says why.


@plugin.hookimpl
def backend_info() -> plugin.BackendInfo:
    options = [plugin.Option("strict_nan", bool, True, "Keep NaN and infinity, at some cost.")]
    return plugin.BackendInfo("openvino", (1, 1), priority=50, options=options)


@plugin.hookimpl
def is_layer_supported(layer: bc.Layer[Any], options: Any) -> plugin.Support:
    for tensor in layer.inputs + layer.outputs:
        if tensor.dtype != "float32" or not tensor.info.size:
            return plugin.Support.no(f"it takes float32 that is not empty, not {tensor.info}")
    support = bc.onnx_support(layer, strict_nan=options["strict_nan"])
    if misread := support.operators & {"DFT", "LRN", "Mod", "NonMaxSuppression"}:
        return plugin.Support.no(f"OpenVINO computes {min(misread)} otherwise than ONNX defines it")
    return support


@plugin.hookimpl
def optimize_subgraph_view(subgraph: bc.SubgraphView) -> plugin.OptimizationViews:
    views = plugin.OptimizationViews(subgraph)
    views.fuse(subgraph, bc.layers.Precompiled(subgraph), constants=False)
    return views


@plugin.hookimpl
def create_workload(layer: bc.Layer[bc.layers.Precompiled], options: Any) -> plugin.Workload:
    exported = bc.to_onnx(layer.descriptor.payload, strict_nan=options["strict_nan"])
    model = _core.read_model(exported.SerializeToString())
    compiled = _core.compile_model(model, "CPU", _SETTINGS)

    def bind(buffers: plugin.Buffers) -> plugin.Step:
        request = compiled.create_infer_request()

        def step() -> None:
            results = request.infer(list(buffers.inputs), share_inputs=True, share_outputs=True)
            for output, result in zip(buffers.outputs, results.to_tuple(), strict=True):
                output[...] = result

        return step

    return plugin.Workload(bind)
