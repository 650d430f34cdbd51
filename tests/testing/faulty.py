"""Backends that are wrong on purpose, each in one way. What they get right, they leave to `ref`."""

import ctypes
import os
import threading
import time
from dataclasses import replace

import numpy as np

from backend_core import layers
from backend_core.memory.handles import HostMemory
from backend_core.plugin import (
    BackendInfo,
    Buffers,
    OptimizationViews,
    Option,
    Storage,
    Stream,
    Support,
    TensorHandleFactory,
    Workload,
    digest,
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


class OffByOnePadding(Correct):
    def compute(self, layer, *arrays):
        if isinstance(layer.descriptor, layers.Convolution):
            shifted = [(a - 1, b + 1) if a else (a, b) for a, b in layer.descriptor.padding]
            layer = changed(layer, padding=tuple(shifted))
        return reference(layer, *arrays)


class SwappedOperands(Correct):
    takes = layers.Binary

    def compute(self, layer, a, b):
        return reference(replace(layer, inputs=layer.inputs[::-1]), b, a)


class IgnoredDilation(Correct):
    takes = layers.Convolution

    def compute(self, layer, x, weights, *bias):
        descriptor, window = layer.descriptor, weights.shape[2:]
        gaps = [
            (0, span - size) for span, size in zip(descriptor.spans(window), window, strict=True)
        ]
        dense = changed(layer, dilations=(1,) * len(window))
        return reference(dense, x, np.pad(weights, [(0, 0), (0, 0), *gaps]), *bias)


class WrongRounding(Correct):
    def compute(self, layer, *arrays):
        return reference(changed(layer, rounding="half_even"), *arrays)


class IgnoredBias(Correct):
    takes = layers.MatMul

    def compute(self, layer, a, b, *bias):
        return reference(layer, a, b)


class LostNan(Correct):
    def compute(self, layer, *arrays):
        return np.nan_to_num(reference(layer, *arrays), posinf=np.inf, neginf=-np.inf)


class StaleOutput(Correct):
    def workload(self, layer, options):
        first = []

        def remembered(*arrays):
            first[:] = first or [reference(layer, *arrays)]
            return first[0]

        return Workload.of_function(remembered)


class ModifiedInput(Correct):
    def compute(self, layer, *arrays):
        result = reference(layer, *arrays)
        arrays[0][...] = 0
        return result


class UnclearedScratch(Correct):
    """It counts on its scratch being zero, which fresh memory often is."""

    def workload(self, layer, options):
        def bind(buffers):
            zeros = buffers.scratch[0].view(layer.output.dtype).reshape(layer.output.shape)
            return lambda: np.add(zeros, reference(layer, *buffers.inputs), out=buffers.outputs[0])

        return Workload(bind, scratch=[layer.output.info.nbytes])


class UnwrittenTail(Correct):
    def workload(self, layer, options):
        def bind(buffers):
            def step():
                result = reference(layer, *buffers.inputs).ravel()
                buffers.outputs[0].reshape(-1)[:-1] = result[:-1]

            return step

        return Workload(bind)


class SharedScratch(Correct):
    """Its temporary belongs to the workload, which all threads share."""

    def workload(self, layer, options):
        temporary = np.empty(layer.output.shape, layer.output.dtype)
        return Workload(
            lambda buffers: [
                lambda: np.copyto(temporary, reference(layer, *buffers.inputs)),
                lambda: np.copyto(buffers.outputs[0], temporary),
            ]
        )


class ForgottenStream(Correct):
    """It works in the background, but gives the engine no stream to wait on."""

    def workload(self, layer, options):
        inner = super().workload(layer, options)
        return Workload(lambda buffers: lambda: threading.Timer(0.2, inner.bind(buffers)).start())


class KeptBuffers(Correct):
    def __init__(self):
        self.kept = []

    def workload(self, layer, options):
        inner = super().workload(layer, options)
        return Workload(lambda buffers: self.kept.append(buffers) or inner.bind(buffers))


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


class FunctionsOfAddresses(OnDevice):
    """Its workloads take arrays, and its memory gives none."""

    @hookimpl
    def create_backend_context(self):
        pool = Pool()
        pool.view = lambda handle: handle.offset
        return pool


class HostAtTheEdges(OnDevice):
    @hookimpl
    def edge_handle_factories(self):
        return [HostMemory()]


class DeviceLeak(OnDevice):
    @hookimpl
    def after_load(self, context):
        context.allocate(16)


class ModifiedWeights(OnDevice):
    takes = layers.MatMul

    def compute(self, layer, *arrays):
        result = reference(layer, *arrays)
        np.abs(arrays[1], out=arrays[1])
        return result


class NativeLeak(Correct):
    """What it keeps is in a library of its own, which only the backend can count."""

    held = 0

    @hookimpl
    def after_load(self):
        self.held += 64

    @hookimpl
    def allocated_bytes(self):
        return self.held


class Overrun(Correct):
    """It stores whole vectors, past the end of its output."""

    def workload(self, layer, options):
        inner = super().workload(layer, options)

        def bind(buffers):
            (y,) = buffers.outputs
            return [lambda: ctypes.memset(y.ctypes.data + y.nbytes, 0, 12), inner.bind(buffers)]

        return Workload(bind)


class NarrowAccumulator(Correct):
    """Its integer sums wrap at 24 bits."""

    takes = layers.MatMul

    def compute(self, layer, a, b, *bias):
        if not (layer.output.quantization and layer.descriptor.transpose_b and b.ndim == 2):
            return reference(layer, a, b, *bias)
        zeros = [x.quantization.arrays(x.rank)[1] for x in layer.inputs[:2]]
        sums = (a - zeros[0]) @ (b - zeros[1]).T
        # The difference that wrapping makes goes in through the bias, a row at a time.
        lost = (sums + 2**23) % 2**24 - 2**23 - sums + (bias[0] if bias else 0)
        rows = lost.reshape(-1, lost.shape[-1])
        results = [reference(layer, a, b, row).reshape(rows.shape)[i] for i, row in enumerate(rows)]
        return np.reshape(results, sums.shape).astype(layer.output.dtype)


class SizeOfFirstPlan(Correct):
    """It keeps the number of elements in the model's context."""

    takes = layers.Activation

    @hookimpl
    def create_model_context(self):
        return {}

    @hookimpl
    def create_workload(self, layer, model_context):
        count = model_context.setdefault(layer.name, layer.output.info.size)

        def run(x):
            y = reference(layer, x)
            y.reshape(-1)[count:] = 0
            return y

        return Workload.of_function(run)


class KeyWithoutBias(Correct):
    """It caches a layer's constants under a key that covers the weights, but not the bias."""

    takes = layers.MatMul

    @hookimpl
    def create_model_context(self, cache):
        return cache

    @hookimpl
    def create_workload(self, layer, model_context):
        _, weights, bias = layer.inputs
        key = digest(repr(layer.descriptor), weights.value.tobytes())
        if (data := model_context.get(key)) is None:
            model_context.put(key, data := bias.value.tobytes())
        cached = np.frombuffer(data, bias.dtype)
        return Workload.of_function(lambda a, b, _: reference(layer, a, b, cached))


class ReluDropsNan(Correct):
    """It takes nothing but ReLU."""

    @hookimpl
    def is_layer_supported(self, layer):
        return Support(getattr(layer.descriptor, "function", "") == "relu", "only relu")

    def compute(self, layer, x):
        return np.fmax(x, 0)


class FlushesDenormals(Correct):
    def compute(self, layer, *arrays):
        y = reference(layer, *arrays)
        return np.where(np.abs(y) < np.finfo(y.dtype).smallest_normal, 0, y)


class FailsToBuild(Correct):
    def workload(self, layer, options):
        raise RuntimeError("no kernel for this size")


class ClaimsNothing(Correct):
    takes = ()


class Crashes(Correct):
    def compute(self, layer, *arrays):
        if layer.output.dtype == np.float16:
            ctypes.string_at(0)
        return reference(layer, *arrays)


class Exits(Correct):
    def compute(self, layer, *arrays):
        print("a line on stdout")
        if layer.output.dtype == np.float16:
            print("the driver gives up \x1b[0m")
            os._exit(3)
        return reference(layer, *arrays)


class Hangs(Correct):
    def compute(self, layer, *arrays):
        while layer.output.dtype == np.float16:
            time.sleep(1)
        return reference(layer, *arrays)


class Planted(Correct):
    """Right, but for one channel of the node that its option names."""

    takes = layers.Descriptor

    def workload(self, layer, options):
        if options["node"] not in layer.origins:
            return reference_workload(layer, None, None, {})
        return Workload.of_function(lambda *arrays: spoiled(reference(layer, *arrays)))


def spoiled(y):
    if y.dtype.kind != "f":
        return y // 2
    y[:, 0] += np.abs(y).max() / 20
    return y


class Precompiling(Correct):
    """It runs each subgraph as one opaque layer, with the same planted fault."""

    takes = layers.Descriptor

    @hookimpl
    def optimize_subgraph_view(self, subgraph):
        views = OptimizationViews(subgraph)
        views.fuse(subgraph, layers.Precompiled(subgraph), constants=False)
        return views

    def workload(self, layer, options):
        graph = layer.descriptor.payload

        def run(*arrays):
            values = dict(zip(layer.inputs, arrays, strict=True))
            for inner in graph:
                operands = [t.value if t.constant else values[t] for t in inner.inputs]
                y = self.inner(graph, inner, operands)
                values[inner.output] = spoiled(y) if options["node"] in inner.origins else y
            return tuple(values[tensor] for tensor in layer.outputs)

        return Workload.of_function(run)

    def inner(self, graph, layer, operands):
        return reference(layer, *operands)


class BadFusion(Precompiling):
    """Each layer is right alone, but an activation is dropped after a convolution."""

    takes = Correct.takes

    def inner(self, graph, layer, operands):
        before = graph.producer(layer.inputs[0])
        if layer.type == "Activation" and before and before.type == "Convolution":
            return operands[0]
        return reference(layer, *operands)


class SwappedInFusion(Precompiling):
    takes = Correct.takes

    def inner(self, graph, layer, operands):
        swap = layer.type == "Binary" and graph.consumers(layer.output)
        return reference(layer, *(operands[::-1] if swap else operands))


class OperandsAsInputs(Precompiling):
    """It takes the fused layer's inputs for the operands, though those may be one tensor twice."""

    takes = Correct.takes

    @hookimpl
    def optimize_subgraph_view(self, subgraph):
        views = OptimizationViews(subgraph)
        for layer in subgraph:
            if layer.type == "Binary" and (after := subgraph.sole_consumer(layer.output)):
                views.fuse([layer, after], layers.Precompiled((layer, after)))
        return views

    def workload(self, layer, options):
        first, second = layer.descriptor.payload
        return Workload.of_function(lambda a, b: reference(second, reference(first, a, b)))


class WrongAlias(Correct):
    """It lays a result over an input that a later layer still reads."""

    @hookimpl
    def optimize_subgraph_view(self, subgraph):
        views = OptimizationViews(subgraph)
        for layer in subgraph:
            if layer.type == "Activation" and subgraph.producer(x := layer.inputs[0]):
                views.storage[layer.output] = Storage(nbytes=x.info.nbytes, alias=x)
        return views


class Halving(Correct):
    """With `fp16`, it rounds every operand and result to half precision. That is no fault."""

    def workload(self, layer, options):
        def half(x):
            with np.errstate(over="ignore"):
                return x.astype(np.float16).astype(x.dtype) if options["fp16"] else x

        return Workload.of_function(lambda *arrays: half(reference(layer, *map(half, arrays))))


class CrashesAtNode(Correct):
    """Without a `node`, it does so at every layer."""

    def workload(self, layer, options):
        if options["node"] in ("", *layer.origins):
            return Workload(lambda buffers: self.give_up)
        return super().workload(layer, options)

    def give_up(self):
        ctypes.string_at(0)


class HangsAtNode(CrashesAtNode):
    def give_up(self):
        time.sleep(1000)


class Queue(Stream):
    def __init__(self):
        self.pending = []

    def finish(self):
        while self.pending:
            self.pending.pop(0)()


class CrashesLater(CrashesAtNode):
    """Its steps are queued, and run only when the engine waits for them."""

    takes = layers.Descriptor

    @hookimpl
    def create_stream(self):
        return Queue()

    def workload(self, layer, options):
        inner = super().workload(layer, options)
        return Workload(lambda b: lambda: b.stream.pending.append(inner.bind(b)))
