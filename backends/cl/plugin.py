"""The plugin hooks of `cl`, the OpenCL backend.

A subgraph is fused into groups, its tensors are given strided layouts, and each group becomes one
layer (`compiler`). The modules in `workloads` register implementations (`selection`), which
describe launches of the templates in `kernels` (`codegen`). `runtime` builds and runs those.

Nothing here imports pyopencl before a device is wanted: a process may still fork until then.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from backend_core import BackendUnavailableError, Layer, SubgraphView
from backend_core.plugin import (
    BackendInfo,
    Capabilities,
    Instance,
    OptimizationViews,
    Option,
    Precision,
    ProgramCache,
    Stream,
    Support,
    TensorHandleFactory,
    Workload,
    hookimpl,
)

from .tuning import LEVELS

if TYPE_CHECKING:
    from .codegen.fused_op import FusedDescriptor
    from .compiler.dispatch import Dispatcher
    from .runtime.device import CLDevice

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
    Option("merge_launches", bool, True, "Run many layers in one launch, on PoCL and on Hopper."),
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
    Option("on_tuned", object, None, "A function to call with each TuningResult of a search."),
)


@hookimpl
def backend_info() -> BackendInfo:
    return BackendInfo(
        "cl",
        (1, 1),
        description="OpenCL",
        priority=100,
        options=OPTIONS,
        capabilities=Capabilities(reads_constants_once=True, dynamic_shapes=True),
    )


@hookimpl
def list_instances() -> list[Instance]:
    from .drivers import host

    # Importing pyopencl sets this for the loader in its wheel, which reads it on the first listing.
    with host.variable_removed_after("PYOPENCL_HOME"):
        try:
            from .drivers.discovery import describe_driver, find_devices, is_gpu
        except ImportError as error:
            raise BackendUnavailableError(f"{error}. Reinstall pyopencl") from error
        devices = find_devices()
    return [Instance(d.name.strip(), d, describe_driver(d), is_gpu=is_gpu(d)) for d in devices]


@hookimpl
def create_backend_context(instance: Instance, options: Mapping[str, Any]) -> CLDevice:
    from .runtime.device import CLDevice

    return CLDevice(instance.device, options)


@hookimpl
def close_backend_context(context: CLDevice) -> None:
    context.close()


@hookimpl
def create_model_context(
    context: CLDevice, options: Mapping[str, Any], cache: ProgramCache
) -> Dispatcher:
    from .compiler.dispatch import Dispatcher
    from .tuning.tuner import Tuner

    tuner = Tuner(context.handle, options["tuning"], options["tuning_file"], options["on_tuned"])
    return Dispatcher(context, context.target(options, cache), cache, tuner)


@hookimpl
def tensor_handle_factory(context: CLDevice) -> TensorHandleFactory:
    return context.memory


@hookimpl
def create_stream(context: CLDevice, profiling: bool) -> Stream:
    return context.stream(profiling)


@hookimpl
def is_layer_supported(layer: Layer[Any], model_context: Dispatcher) -> Support:
    from .compiler.support import refuse

    reason = refuse(layer, model_context.target)
    return Support.yes() if reason is None else Support.no(reason)


@hookimpl
def layer_precision(layer: Layer[Any], context: CLDevice, model_context: Dispatcher) -> Precision:
    from pyopencl import device_fp_config

    from .compiler.precision import precision_of

    has_denormals = bool(context.handle.single_fp_config & device_fp_config.DENORM)
    return precision_of(layer, model_context.target, has_denormals)


@hookimpl
def optimize_subgraph_view(subgraph: SubgraphView, model_context: Dispatcher) -> OptimizationViews:
    from .compiler.lowering import lower
    from .compiler.merging import target_for

    substitutions, ops = lower(subgraph, target_for(subgraph, model_context.target))
    model_context.add(ops)
    return substitutions


@hookimpl
def create_workload(layer: Layer[FusedDescriptor], model_context: Dispatcher) -> Workload:
    from .compiler.workload import ALIAS, workload_of

    op = layer.descriptor.op
    return workload_of(op, model_context.merger.add(model_context.build(op))) if op else ALIAS


@hookimpl
def before_load(model_context: Dispatcher) -> None:
    model_context.merger.begin_plan()


@hookimpl
def after_workloads_created(model_context: Dispatcher) -> None:
    model_context.merger.end_plan()
