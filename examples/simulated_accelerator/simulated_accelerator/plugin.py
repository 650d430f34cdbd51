"""The hooks, and the two adapters between the engine and a driver. A vendor keeps this file."""

import functools
from collections.abc import Mapping
from typing import Any

from backend_core import Layer, OptionError, SubgraphView, layers
from backend_core.plugin import (
    BackendInfo,
    Buffers,
    Instance,
    OptimizationViews,
    Option,
    Step,
    Stream,
    Support,
    TensorHandle,
    TensorHandleFactory,
    Workload,
    hookimpl,
)

from .compiler import compile_graph, refusal
from .device import Array, Device, Queue
from .heap import ALIGNMENT


class DeviceStream(Stream):
    """Steps only queue work. The engine calls `finish` before anyone else needs the results."""

    def __init__(self, device: Device):
        self.queue = Queue(device)

    def finish(self) -> None:
        self.queue.wait()

    def close(self) -> None:
        self.queue.close()


class DeviceMemory(TensorHandleFactory):
    """A block is an address. With no export flags the host cannot map it, so the engine copies."""

    name = "simulated device"
    alignment = ALIGNMENT

    def __init__(self, device: Device):
        self._device = device
        self.max_allocation = device.capacity

    def allocate(self, nbytes: int) -> int:
        return self._device.allocate(nbytes)

    def free(self, block: int) -> None:
        self._device.free(block)

    def upload(self, handle: TensorHandle, data: Array, stream: DeviceStream) -> None:
        stream.queue.upload(self.view(handle), data)

    def download(self, handle: TensorHandle, data: Array, stream: DeviceStream) -> None:
        stream.queue.download(self.view(handle), data)

    def view(self, handle: TensorHandle) -> int:
        return handle.block + handle.offset


@hookimpl
def backend_info() -> BackendInfo:
    return BackendInfo(
        "simulated",
        (1, 0),
        description="A SIMULATED int8 accelerator: a template, not a fast backend",
        priority=-100,
        options=[
            Option("memory_mib", int, 32, "The size of the device's memory.", scope="backend")
        ],
    )


@hookimpl
def list_instances() -> list[Instance]:
    """Real hardware lists its cards here, or raises BackendUnavailableError with the fix."""
    return [Instance("Simulated accelerator", driver="simulation in numpy")]


@hookimpl
def create_backend_context(options: Mapping[str, Any]) -> Device:
    if options["memory_mib"] < 1:
        raise OptionError(f"memory_mib must be at least 1, not {options['memory_mib']}")
    return Device(options["memory_mib"] << 20)


@hookimpl
def tensor_handle_factory(context: Device) -> DeviceMemory:
    return DeviceMemory(context)


@hookimpl
def create_stream(context: Device) -> DeviceStream:
    return DeviceStream(context)


@hookimpl
def preferred_layout() -> layers.Layout:
    return "channels_last"


@hookimpl
def is_layer_supported(layer: Layer[Any]) -> Support:
    reason = refusal(layer)
    return Support.no(reason) if reason else Support.yes()


@hookimpl
def optimize_subgraph_view(subgraph: SubgraphView, context: Device) -> OptimizationViews:
    """The weights stay inputs of the fused layer, so the engine uploads them once, at load."""
    constants = dict.fromkeys(t for layer in subgraph for t in layer.inputs if t.constant)
    inputs, outputs = (*subgraph.inputs, *constants), subgraph.outputs
    program = compile_graph(subgraph, inputs, outputs)
    needed = program.scratch_bytes + sum(tensor.info.nbytes for tensor in inputs + outputs)
    views = OptimizationViews(subgraph)
    if needed > context.capacity:
        views.fail(subgraph, f"it needs {needed:,} bytes, and the device has {context.capacity:,}")
    else:
        views.fuse(subgraph, layers.Precompiled((program, inputs)))
    return views


@hookimpl
def create_workload(layer: Layer[layers.Precompiled]) -> Workload:
    program, inputs = layer.descriptor.payload

    def bind(buffers: Buffers) -> Step:
        addresses = [*buffers.inputs, *buffers.outputs, *buffers.scratch]
        return functools.partial(buffers.stream.queue.launch, program.instructions, addresses)

    return Workload(bind, inputs, scratch=[program.scratch_bytes])
