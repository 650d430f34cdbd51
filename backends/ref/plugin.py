"""The plugin hooks of `ref`, the numpy reference backend.

Its workloads are imported on first use, as many models never fall back to `ref`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from backend_core import Layer
from backend_core.plugin import BackendInfo, Capabilities, Support, Workload, hookimpl


@hookimpl
def is_layer_supported(
    layer: Layer[Any], context: Any, model_context: Any, options: Mapping[str, Any]
) -> Support:
    from .workloads import table

    return table.is_layer_supported(layer, context, model_context, options)


@hookimpl
def create_workload(
    layer: Layer[Any], context: Any, model_context: Any, options: Mapping[str, Any]
) -> Workload:
    from .temporaries import temporary_bytes
    from .workloads import table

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
