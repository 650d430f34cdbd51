"""Backends with no fault, which the others build on. They leave the arithmetic to `ref`."""

from dataclasses import replace

import numpy as np

from backend_core import layers
from backend_core.memory.handles import HostMemory
from backend_core.plugin import (
    BackendInfo,
    Buffers,
    Option,
    Stream,
    Support,
    TensorHandleFactory,
    Workload,
    hookimpl,
)
from backends.ref.plugin import create_workload as reference_workload


def reference(layer, *arrays):
    """The right first output of a layer."""
    return reference_outputs(layer, *arrays)[0]


def reference_outputs(layer, *arrays):
    outputs = [np.empty(tensor.shape, tensor.dtype) for tensor in layer.outputs]
    reference_workload(layer, None, None, {}).bind(Buffers(arrays, outputs, [], Stream()))()
    return outputs


def changed(layer, **attributes):
    return replace(layer, descriptor=layer.descriptor.changed(**attributes))


class Correct:
    takes = (layers.Convolution, layers.MatMul, layers.Activation, layers.Binary)

    @hookimpl
    def backend_info(self):
        options = [
            Option("node", str, "", "The node to get wrong."),
            Option("fp16", bool, False, ""),
        ]
        return BackendInfo(type(self).__name__.lower(), (1, 0), options=options)

    @hookimpl
    def is_layer_supported(self, layer):
        return Support.yes() if isinstance(layer.descriptor, self.takes) else Support.no("not mine")

    @hookimpl
    def create_workload(self, layer, options):
        return self.workload(layer, options)

    def workload(self, layer, options):
        return Workload.of_function(lambda *arrays: self.compute(layer, *arrays))

    def compute(self, layer, *arrays):
        return reference(layer, *arrays)


class Pool(TensorHandleFactory):
    def __init__(self):
        self.count = 0
        self.blocks = {}

    def allocate(self, nbytes):
        self.count += 1
        self.blocks[self.count] = np.empty(nbytes, np.uint8)
        return self.count

    def free(self, block):
        del self.blocks[block]

    def upload(self, handle, data, stream):
        self.bytes(handle)[:] = data

    def download(self, handle, data, stream):
        data[:] = self.bytes(handle)

    def view(self, handle):
        return self.bytes(handle).view(handle.info.dtype).reshape(handle.info.shape)

    def bytes(self, handle):
        return self.blocks[handle.block][handle.offset : handle.offset + handle.nbytes]


class OnDevice(Correct):
    @hookimpl
    def create_backend_context(self):
        return Pool()

    @hookimpl
    def tensor_handle_factory(self, context):
        return context


class HostAtTheEdges(OnDevice):
    @hookimpl
    def edge_handle_factories(self):
        return [HostMemory()]


class Halving(Correct):
    """With `fp16`, it rounds every operand and result to half precision. That is no fault."""

    def workload(self, layer, options):
        def half(x):
            with np.errstate(over="ignore"):
                return x.astype(np.float16).astype(x.dtype) if options["fp16"] else x

        return Workload.of_function(lambda *arrays: half(reference(layer, *map(half, arrays))))


class ClaimsNothing(Correct):
    takes = ()
