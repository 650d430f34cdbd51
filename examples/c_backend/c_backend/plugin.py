"""The hooks, and memory that comes from the C library."""

import ctypes
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from backend_core import SubgraphView, layers
from backend_core.plugin import (
    BackendInfo,
    OptimizationViews,
    Option,
    Stream,
    TensorHandle,
    TensorHandleFactory,
    hookimpl,
)

from . import library
from .workloads import clamp_of, table

is_layer_supported = table.is_layer_supported
create_workload = table.create_workload


class NativeMemory(TensorHandleFactory):
    """Blocks are addresses, and so are the views that workloads get."""

    name = "c"

    def __init__(self, kernels: ctypes.CDLL):
        self.kernels = kernels

    def allocate(self, nbytes: int) -> int:
        if not (address := self.kernels.allocate(nbytes)):
            raise MemoryError
        return int(address)

    def free(self, block: int) -> None:
        self.kernels.release(block)

    def upload(self, handle: TensorHandle, data: NDArray[Any], stream: Stream) -> None:
        ctypes.memmove(self.view(handle), data.ctypes.data, handle.nbytes)

    def download(self, handle: TensorHandle, data: NDArray[Any], stream: Stream) -> None:
        ctypes.memmove(data.ctypes.data, self.view(handle), handle.nbytes)

    def view(self, handle: TensorHandle) -> ctypes.c_void_p:
        return ctypes.c_void_p(handle.block + handle.offset)


@hookimpl
def backend_info() -> BackendInfo:
    option = Option("library", str, "", "A build of kernels.c to use.", scope="backend")
    return BackendInfo("c", (1, 1), description="Plain loops in C", options=[option])


@hookimpl
def create_backend_context(options: Mapping[str, Any]) -> NativeMemory:
    return NativeMemory(library.load(options["library"]))


@hookimpl
def tensor_handle_factory(context: NativeMemory) -> NativeMemory:
    return context


@hookimpl
def allocated_bytes(context: NativeMemory) -> int:
    return int(context.kernels.allocated_bytes())


@hookimpl
def optimize_subgraph_view(
    subgraph: SubgraphView, context: NativeMemory, options: Mapping[str, Any]
) -> OptimizationViews:
    """A clamp after a convolution or a product goes into its kernel, if it keeps the scale."""
    views = table.optimize_subgraph_view(subgraph, context, None, options)
    for layer in subgraph:
        if not isinstance(layer.descriptor, layers.Convolution | layers.MatMul):
            continue
        after = subgraph.sole_consumer(layer.output)
        if after and clamp_of(after) and after.output.info == layer.output.info:
            views.fuse([layer, after], layers.Precompiled((layer, clamp_of(after))))
    return views
