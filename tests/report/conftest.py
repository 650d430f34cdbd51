import numpy as np
import pytest

import backend_core as bc
from backend_core import plugin
from backend_core.memory.handles import HostMemory
from backends.ref.workloads import table


class Apart(HostMemory):
    import_flags = export_flags = frozenset()


class Device:
    """It has its own memory, takes no Unary or Softmax, and fuses a matmul with its activation."""

    create_workload = table.create_workload

    @plugin.hookimpl
    def backend_info(self):
        return plugin.BackendInfo("device", (1, 0))

    @plugin.hookimpl
    def tensor_handle_factory(self):
        return Apart()

    @plugin.hookimpl
    def is_layer_supported(self, layer):
        return plugin.Support(layer.type not in ("Unary", "Softmax"), f"no {layer.type}")

    @plugin.hookimpl
    def optimize_subgraph_view(self, subgraph):
        views = plugin.OptimizationViews(subgraph)
        for layer in subgraph:
            after = subgraph.sole_consumer(layer.output)
            if layer.type == "MatMul" and after and after.type == "Activation":
                views.substitute([layer, after], [layer, after])
        return views


@pytest.fixture
def optimized():
    with bc.Runtime() as runtime:
        yield lambda net, **options: bc.optimize(net, runtime.select([Device(), "ref"]), **options)


@pytest.fixture
def net():
    """Each tensor after the input has 32 bytes."""
    net = bc.Network()
    y = net.matmul(net.input("x", (1, 4)), np.ones((4, 8)), name="dense")
    y = net.relu(net.add(y, 1, name="bias"), name="relu")
    y = net.multiply(net.unary(y, "sin", name="sin"), y, name="gate")
    y = net.activation(net.unary(y, "cos", name="cos"), "tanh", name="tanh")
    net.output("y", net.softmax(y, name="softmax"))
    return net


@pytest.fixture
def odd_name():
    return '</script><img src=x onerror="window.ran=1"> \\N &lt; [bold] {{ 7 }} "\n\udc80'


@pytest.fixture
def oddly_named(odd_name):
    net = bc.Network()
    net.output(odd_name, net.unary(net.relu(net.input(odd_name, (2,))), "neg", name=odd_name))
    return net
