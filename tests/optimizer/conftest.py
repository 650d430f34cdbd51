"""Small backends for tests of the optimizer. They compute with `ref`'s workloads."""

import numpy as np
import pytest

import backend_core as bc
from backend_core import plugin
from backend_core.memory.handles import typed
from backend_core.plugin import hookimpl
from backends.ref.workloads import table


class Device(plugin.TensorHandleFactory):
    """Memory that the host cannot address."""

    def __init__(self):
        self.uploads = 0

    def allocate(self, nbytes):
        return np.empty(nbytes, np.uint8)

    def upload(self, handle, data, stream):
        self.uploads += 1
        handle.block[handle.offset : handle.offset + handle.nbytes] = data

    def download(self, handle, data, stream):
        data[:] = handle.block[handle.offset : handle.offset + handle.nbytes]

    def view(self, handle):
        return typed(handle.block[handle.offset : handle.offset + handle.nbytes], handle.info)


class Fake:
    """`takes` is a test of a layer, or a list of names and types. The rest answer one hook each."""

    def __init__(
        self,
        id,
        takes=lambda layer: True,
        *,
        device=False,
        layout=None,
        views=None,
        cost=None,
        broken=(),
        before=None,
        **capabilities,
    ):
        self.id, self.capabilities = id, plugin.Capabilities(**capabilities)
        self.takes = takes if callable(takes) else lambda x: bool({x.name, x.type} & {*takes})
        self.memory = Device() if device else None
        self.layout, self.views, self.cost = layout, views, cost
        self.broken, self.before = broken, before
        self.offered, self.created = [], []

    @hookimpl
    def backend_info(self):
        return plugin.BackendInfo(self.id, (1, 0), capabilities=self.capabilities)

    @hookimpl
    def tensor_handle_factory(self):
        return self.memory

    @hookimpl
    def preferred_layout(self):
        return self.layout

    @hookimpl
    def is_layer_supported(self, layer):
        self.offered.append(layer)
        return plugin.Support(self.takes(layer), f"{self.id} has no {layer.type}")

    @hookimpl
    def estimate_cost(self, layer):
        return self.cost and self.cost(layer)

    @hookimpl
    def optimize_subgraph_view(self, subgraph):
        if self.views:
            views = plugin.OptimizationViews(subgraph)
            answer = self.views(views, {layer.name: layer for layer in subgraph})
            return answer if isinstance(answer, plugin.OptimizationViews) else views

    @hookimpl
    def create_workload(self, layer):
        if layer.name in self.broken:
            raise RuntimeError("out of registers")
        self.created.append(layer)
        if isinstance(layer.descriptor, bc.layers.Precompiled):
            return plugin.Workload.of_function(layer.descriptor.payload)
        workload = table.create_workload(layer, None, None, {})
        if not self.before:
            return workload
        return plugin.Workload(lambda buffers: [lambda: self.before(layer), workload.bind(buffers)])


@pytest.fixture
def fake():
    return Fake


@pytest.fixture
def plan():
    """Optimizes a network for some backends, in a runtime of its own."""
    runtimes = []

    def optimize(net, backends, **options):
        runtimes.append(bc.Runtime())
        optimized = bc.optimize(net, runtimes[-1].select(backends), **options)
        optimized.load = lambda runtime=runtimes[-1]: runtime.load(optimized)
        return optimized

    yield optimize
    for runtime in runtimes:
        runtime.close()


@pytest.fixture
def chain():
    """head/a, head/b and c, which take [-1, 2] to [1, 4]."""
    net = bc.Network()
    y = net.unary(net.unary(net.input("x", (2,)), "abs", name="head/a"), "neg", name="head/b")
    net.output("y", net.activation(y, "square", name="c"))
    return net
