"""The plugin hooks of `ref`, the numpy reference backend."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from backend_core import Layer
from backend_core.plugin import BackendInfo, Capabilities, Workload, hookimpl

from .temporaries import temporary_bytes
from .workloads import table

is_layer_supported = table.is_layer_supported


@hookimpl
def create_workload(
    layer: Layer[Any], context: Any, model_context: Any, options: Mapping[str, Any]
) -> Workload:
    workload = table.create_workload(layer, context, model_context, options)
    return replace(workload, temporary_bytes=temporary_bytes(layer))


@hookimpl
def backend_info() -> BackendInfo:
    return BackendInfo(
        "ref",
        (1, 1),
        description="The reference: numpy on the host",
        priority=-1_000_000,
        capabilities=Capabilities(dynamic_shapes=True),
    )
