"""A whole backend: matrix products, clamps and sums in numpy. Other backends run the rest.

Try it with `backend-core conform examples/tiny_backend.py`.
"""

import numpy as np

from backend_core import layers
from backend_core.plugin import BackendInfo, WorkloadTable, hookimpl

table = WorkloadTable()
is_layer_supported, create_workload = table.is_layer_supported, table.create_workload


@hookimpl
def backend_info():
    return BackendInfo("tiny", (1, 0), description="Matrix products, clamps and sums in numpy")


def only(*names):
    return lambda layer: None if layer.descriptor.function in names else f"only {', '.join(names)}"


@table.function(layers.MatMul, dtypes=["float32"])
def matmul(layer, a, b, bias=0):
    a = a.mT if layer.descriptor.transpose_a else a
    return a @ (b.mT if layer.descriptor.transpose_b else b) + bias


@table.function(layers.Activation, dtypes=["float32"], check=only("relu", "clip"))
def clamp(layer, x):
    bounded = layer.descriptor.function == "clip"
    return x.clip(layer.descriptor.alpha, layer.descriptor.beta) if bounded else np.maximum(x, 0)


@table.function(layers.Binary, dtypes=["float32"], check=only("add"))
def add(layer, a, b):
    return a + b
