"""A backend with memory and a queue of its own, which counts what it does and injects faults."""

import functools
import threading
from collections import Counter

import numpy as np
import onnx

import backend_core as bc
from backend_core import layers, plugin
from backend_core.plugin import hookimpl

PATIENCE = 60
"""Seconds after which a wait in a test is a hang. No passing test waits for it."""


class Queue(plugin.Stream):
    """Nothing happens until `finish`, so a missing wait gives a wrong result."""

    def __init__(self, backend):
        self.backend, self.pending = backend, []

    def finish(self):
        pending, self.pending = self.pending, []
        if pending:
            self.backend.happen("finish")
        for work in pending:
            work()

    def time(self, step):
        super().time(step)
        return [plugin.DeviceTime("kernel", 1000, 1250)]

    def close(self):
        assert not self.pending
        self.backend.counts["close_stream"] += 1


class Memory(plugin.TensorHandleFactory):
    name = "fake"

    def __init__(self, backend):
        self.backend, self.blocks = backend, {}

    def allocate(self, nbytes):
        self.backend.happen("allocate")
        self.blocks[block := object()] = np.full(nbytes, 0xFF, np.uint8)
        return block

    def free(self, block):
        del self.blocks[block]

    def bytes(self, handle):
        return self.blocks[handle.block][handle.offset : handle.offset + handle.nbytes]

    def upload(self, handle, data, stream):
        self.backend.happen("upload")
        stream.pending.append(lambda: np.copyto(self.bytes(handle), data))

    def download(self, handle, data, stream):
        self.backend.happen("download")
        stream.pending.append(lambda: np.copyto(data, self.bytes(handle)))

    def view(self, handle):
        return self.bytes(handle).view(handle.info.dtype).reshape(handle.info.shape)


class Fake:
    """Runs add, multiply and reshape. `faults[event]` is called whenever that event happens."""

    def __init__(self, name="fake", **info):
        self.info = plugin.BackendInfo(name, (1, 0), **info)
        self.counts, self.faults = Counter(), {}
        self.memory = Memory(self)

    def happen(self, event):
        self.counts[event] += 1
        if fault := self.faults.get(event):
            fault()

    def fail_once(self, event, error):
        def fault():
            del self.faults[event]
            raise error

        self.faults[event] = fault

    def hold(self):
        """Make the device stand still in each `finish`, until the result is opened."""
        self.faults["finish"] = brake = Brake()
        return brake

    @hookimpl
    def backend_info(self):
        return self.info

    @hookimpl
    def create_backend_context(self):
        self.happen("open")
        return object()

    @hookimpl
    def close_backend_context(self):
        self.happen("close")

    @hookimpl
    def close_model_context(self):
        self.happen("close_model")

    @hookimpl
    def tensor_handle_factory(self):
        return self.memory

    @hookimpl
    def create_stream(self, profiling):
        self.happen("profiling_stream" if profiling else "stream")
        return Queue(self)

    @hookimpl
    def is_layer_supported(self, layer):
        known = getattr(layer.descriptor, "function", "") in ("add", "multiply")
        if known or isinstance(layer.descriptor, layers.Reshape):
            return plugin.Support.yes()
        return plugin.Support.no("only add, multiply and reshape")

    @hookimpl
    def optimize_subgraph_view(self, subgraph):
        views = plugin.OptimizationViews(subgraph)
        for layer in subgraph:
            if isinstance(layer.descriptor, layers.Reshape):
                views.delete(layer)
        return views

    @hookimpl
    def create_workload(self, layer):
        self.happen("create")
        function = getattr(np, layer.descriptor.function)

        def bind(buffers):
            work = functools.partial(function, *buffers.inputs, out=buffers.outputs[0])

            def step():
                self.happen("step")
                buffers.stream.pending.append(work)

            return step

        return plugin.Workload(bind)


class Brake:
    def __init__(self):
        self._open, self._arrivals = threading.Event(), threading.Semaphore(0)

    def __call__(self):
        self._arrivals.release()
        assert self._open.wait(PATIENCE)

    def await_runs(self, count=1):
        for _ in range(count):
            assert self._arrivals.acquire(timeout=PATIENCE)

    def open(self):
        self._open.set()


def affine(size=4):
    """y = (x + 1) * x"""
    net = bc.Network()
    x = net.input("x", [size])
    net.output("y", net.multiply(net.add(x, np.ones(size, np.float32), name="add"), x, name="mul"))
    return net


def sandwich(size=4):
    """y = relu(x + x) * x, where a Fake leaves the relu to another backend."""
    net = bc.Network()
    x = net.input("x", [size])
    net.output("y", net.multiply(net.relu(net.add(x, x, name="add"), name="relu"), x, name="mul"))
    return net


def accumulator(size=4):
    """total = total * 2 + x, which depends on the order of the runs."""
    net = bc.Network()
    total = net.variable("total", np.zeros(size, np.float32))
    update = net.add(net.add(total, total), net.input("x", [size]))
    net.assign(total, update)
    net.output("y", update)
    return net


def onnx_model(text, **weights):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    return model.SerializeToString()


WEIGHTS = np.arange(256, dtype=np.float32)


def batched():
    """y = x * WEIGHTS + x, for any batch."""
    text = "m (float[N, 256] x) => (float[N, 256] y) { product = Mul(x, w) y = Add(product, x) }"
    return onnx_model(text, w=WEIGHTS)


def eventually(condition):
    """Wait for what another thread is about to do."""
    for _ in range(PATIENCE * 100):
        if condition():
            return True
        threading.Event().wait(0.01)
    return False
