"""A backend with only primitive layers runs composite ones, through their decompositions."""

import numpy as np
import pytest

import backend_core as bc
from backend_core import layers
from backend_core.plugin import BackendInfo, WorkloadTable, hookimpl
from backend_core.testing import all_cases, check_agreement

ACTIVATIONS = {
    "clip": lambda x, d: np.clip(x, d.alpha, d.beta),
    "sigmoid": lambda x, d: 1 / (1 + np.exp(-x)),
    "tanh": lambda x, d: np.tanh(x),
    "rsqrt": lambda x, d: x**-0.5,
}
PRIMITIVES = {
    layers.MatMul: lambda d, a, b, bias=0: a @ (b.T if d.transpose_b else b) + bias,
    layers.Activation: lambda d, x: ACTIVATIONS[d.function](x, d),
    layers.Unary: lambda d, x: ACTIVATIONS[d.function](x, d),
    layers.Binary: lambda d, a, b: getattr(np, d.function)(a, b),
    layers.Reduce: lambda d, x: getattr(np, d.function)(x, d.axes, keepdims=d.keep_dims),
    layers.Reshape: lambda d, x: x.reshape(d.shape),
    layers.Concat: lambda d, *parts: np.concatenate(parts, d.axis),
    layers.Slice: lambda d, x: x[
        np.ix_(*(a + s * np.arange(n) for a, s, n in zip(d.starts, d.steps, d.shape, strict=True)))
    ],
}
NAMES = ["Lstm-plain", "Lstm-all_options", "Gru-plain", "LayerNormalization-last_axis"]


class Primitives:
    def __init__(self):
        table = WorkloadTable()
        table.function(*PRIMITIVES)(
            lambda layer, *arrays: PRIMITIVES[type(layer.descriptor)](layer.descriptor, *arrays)
        )
        self.is_layer_supported = table.is_layer_supported
        self.create_workload = table.create_workload

    @hookimpl
    def backend_info(self):
        return BackendInfo("primitives", (1, 0))


@pytest.mark.parametrize("name", NAMES)
def test_runs_in_pieces(name):
    (case,) = (case for case in all_cases() if case.name == f"{name}-float32")
    with bc.Runtime(plugins=[Primitives()]) as runtime:
        whole, apart = (
            bc.load(case.network(), backends=[backend], runtime=runtime)
            for backend in ("ref", "primitives")
        )
        expected, actual = whole.run(case.inputs()), apart.run(case.inputs())
    assert len(whole.placement) == 1 < len(apart.placement)
    assert {row.backend for row in apart.placement} == {"primitives"}
    for output, tolerance in case.tolerances().items():
        verdict = check_agreement(actual[output], expected[output], tolerance)
        assert verdict, f"{output}: {verdict}"
