"""The entry point of `ref`."""

from backend_core.plugin import BackendInfo, Capabilities, hookimpl

from .workloads import table

is_layer_supported = table.is_layer_supported
create_workload = table.create_workload


@hookimpl
def backend_info() -> BackendInfo:
    return BackendInfo(
        "ref",
        (1, 1),
        description="The reference: numpy on the host",
        priority=-1_000_000,
        capabilities=Capabilities(dynamic_shapes=True),
    )
