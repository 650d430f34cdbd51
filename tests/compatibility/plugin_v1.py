"""A plugin as written against API version 1.0. It must go on working, so never edit it."""

import numpy as np

from backend_core import Constant, layers
from backend_core.plugin import (
    BackendInfo,
    Capabilities,
    Instance,
    OptimizationViews,
    Option,
    Stream,
    Support,
    TensorHandleFactory,
    Workload,
    hookimpl,
)


class Memory(TensorHandleFactory):
    name = "frozen"

    def allocate(self, nbytes):
        return np.zeros(nbytes, np.uint8)

    def upload(self, handle, data, stream):
        stream.pending.append(lambda: np.copyto(self.bytes(handle), data))

    def download(self, handle, data, stream):
        stream.pending.append(lambda: np.copyto(data, self.bytes(handle)))

    def view(self, handle):
        return self.bytes(handle).view(handle.info.dtype).reshape(handle.info.shape)

    def bytes(self, handle):
        return handle.block[handle.offset : handle.offset + handle.nbytes]


class Deferred(Stream):
    def __init__(self):
        self.pending = []

    def finish(self):
        while self.pending:
            self.pending.pop(0)()


@hookimpl
def backend_info():
    return BackendInfo(
        "frozen",
        (1, 0),
        description="Fully connected layers, with a fused ReLU",
        priority=1,
        options=[Option("fuse", bool, True, "Fuse ReLU.")],
        capabilities=Capabilities(max_partition_layers=8),
    )


@hookimpl
def list_instances():
    return [Instance("the only device", Memory(), "1")]


@hookimpl
def create_backend_context(instance):
    return instance.device


@hookimpl
def tensor_handle_factory(context):
    return context


@hookimpl
def create_stream():
    return Deferred()


@hookimpl
def is_layer_supported(layer, graph):
    descriptor = layer.descriptor
    if descriptor == layers.MatMul(transpose_b=True) and len(layer.inputs) == 2:
        return Support.yes() if layer.inputs[1].constant else Support.no("run-time weights")
    source = graph.producer(layer.inputs[0])
    if descriptor == layers.Activation("relu") and source and source.type == "MatMul":
        return Support.yes()
    return Support.no(f"no {layer.type}")


@hookimpl
def optimize_subgraph_view(subgraph, options):
    views = OptimizationViews(subgraph)
    for layer in subgraph:
        reader = subgraph.sole_consumer(layer.output)
        if options["fuse"] and layer.type == "MatMul" and reader and reader.type == "Activation":
            views.fuse([layer, reader], layers.Precompiled(0.0))
    return views


@hookimpl
def create_workload(layer):
    if layer.type == "Activation":
        raise NotImplementedError("a ReLU of its own")
    floor = layer.descriptor.payload if layer.type == "Precompiled" else -np.inf
    x, weights = layer.inputs

    def bind(buffers):
        sums = buffers.scratch[0].view(np.float32).reshape(layer.output.shape)

        def work():
            np.maximum(np.matmul(*buffers.inputs, out=sums), floor, out=buffers.outputs[0])

        return lambda: buffers.stream.pending.append(work)

    packed = Constant.derive(np.transpose, weights.constant)
    return Workload(bind, inputs=[x, packed], scratch=[layer.output.info.nbytes])
