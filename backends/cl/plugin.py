"""The hooks of `cl`.

A subgraph is fused into groups (`fusion`), its tensors are given forms (`storage`), and each group
becomes one layer (`lowering`). A group's workload comes from the table in `implementations`, which
the modules in `workloads` fill, and is made of the templates in `kernels`.

Nothing here imports pyopencl before a device is wanted: a process may still fork until then.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from backend_core import BackendUnavailableError, Layer, SubgraphView
from backend_core.plugin import (
    BackendInfo,
    Capabilities,
    Instance,
    OptimizationViews,
    Option,
    ProgramCache,
    Stream,
    Support,
    TensorHandleFactory,
    Workload,
    hookimpl,
)

from .tuning import LEVELS

if TYPE_CHECKING:
    from .codegen.group import Fused
    from .runtime.device import Device, Target

OPTIONS = (
    Option("fp16", bool, False, "Store a float32 model's tensors in half precision."),
    Option("tf32", bool, False, "Let tensor cores multiply float32 with 10 bits of mantissa."),
    Option("fast_math", bool, False, "Trade accuracy, NaN and infinity for speed."),
    Option(
        "schedule",
        str,
        "auto",
        "The class of device that kernels are laid out for.",
        choices=("auto", "cpu", "gpu", "tensor_cores", "emulated_tensor_cores"),
    ),
    Option("max_work_group", int, 0, "A limit on work-group size; 0 for the device's own."),
    Option("threads", int, 0, "The most cores of a CPU device to use; 0 for all.", scope="backend"),
    Option(
        "share_host_memory",
        bool,
        True,
        "Use the host's memory in place where the device can. False treats it as a discrete GPU.",
        scope="backend",
    ),
    Option("context", object, None, "The caller's pyopencl context.", scope="backend"),
    Option("queue", object, None, "The caller's pyopencl queue, for all work.", scope="backend"),
    Option(
        "tuning",
        str,
        "none",
        "How widely to search for the fastest kernels. Earlier winners are used at any level.",
        choices=LEVELS,
    ),
    Option("tuning_file", str, "", "Where the winners are kept; by default, in the cache folder."),
)


@hookimpl
def backend_info() -> BackendInfo:
    return BackendInfo(
        "cl",
        (1, 0),
        description="OpenCL",
        priority=100,
        options=OPTIONS,
        capabilities=Capabilities(reads_constants_once=True),
    )


@hookimpl
def list_instances() -> list[Instance]:
    try:
        from .drivers.discovery import describe_driver, find_devices
    except ImportError as error:
        raise BackendUnavailableError(f"{error}. Reinstall pyopencl") from error
    return [Instance(d.name.strip(), d, describe_driver(d)) for d in find_devices()]


@hookimpl
def create_backend_context(instance: Instance, options: Mapping[str, Any]) -> Device:
    from .runtime.device import Device

    return Device(instance.device, options)


@hookimpl
def create_model_context(
    context: Device, options: Mapping[str, Any], cache: ProgramCache
) -> Target:
    from .compiler.dispatch import create_workload
    from .compiler.lookahead import Lookahead
    from .drivers.pocl import compiles_in_other_processes
    from .runtime.device import Target
    from .tuning.tuner import Tuner

    tuner = Tuner(context.handle, options["tuning"], options["tuning_file"])
    # A search runs its candidates, and so cannot be rehearsed.
    ahead = options["tuning"] == "none" and compiles_in_other_processes(context.handle)
    lookahead = Lookahead(context.programs, cache, create_workload) if ahead else None
    return replace(Target.of(context, options, cache), tuner=tuner, lookahead=lookahead)


@hookimpl
def tensor_handle_factory(context: Device) -> TensorHandleFactory:
    return context.memory


@hookimpl
def create_stream(context: Device, profiling: bool) -> Stream:
    return context.stream(profiling)


@hookimpl
def is_layer_supported(layer: Layer[Any], model_context: Target) -> Support:
    from .compiler.support import refuse

    reason = refuse(layer, model_context)
    return Support.yes() if reason is None else Support.no(reason)


@hookimpl
def optimize_subgraph_view(subgraph: SubgraphView, model_context: Target) -> OptimizationViews:
    from .compiler.lowering import lower

    return lower(subgraph, model_context)


@hookimpl
def create_workload(layer: Layer[Fused]) -> Workload:
    from .compiler.dispatch import create_workload

    return create_workload(layer.descriptor.job)
