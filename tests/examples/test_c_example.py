import numpy as np
import pytest

import backend_core as bc
from backend_core.plugin import Multiplier, Requantization
from backend_core.testing import conform
from backend_core.testing.locating import load_plugin


@pytest.fixture
def plugin(examples):
    return load_plugin(str(examples / "c_backend/c_backend/plugin.py"))


def quantized_product():
    net = bc.Network()
    x = net.input("x", (2,), np.int8, bc.Quantization(0.5, 1))
    weights = net.constant([[2, 1], [-4, 0]], np.int8, bc.Quantization([0.25, 1.5], 0, axis=0))
    y = net.fully_connected(net.reshape(x, (1, 2)), weights, quantization=bc.Quantization(0.25))
    net.output("y", net.relu(y))
    return net


def test_requantization_by_hand():
    reshape, product, _ = quantized_product()
    multipliers = (Multiplier(2**30, 0), Multiplier(3 * 2**29, 2))
    assert Requantization.of(product) == Requantization((0.5, 3.0), multipliers)
    assert Requantization.of(reshape) is None


def test_a_reshape_is_an_alias_and_a_relu_is_fused(plugin):
    with bc.Runtime() as runtime:
        optimized = bc.optimize(quantized_product(), runtime.select([plugin]), passes=False)
        tasks = [(task.layer.type, task.deleted) for task in optimized.partitions[0].tasks]
        assert tasks == [("Reshape", True), ("Precompiled", False)]
        assert runtime.load(optimized).run({"x": np.int8([5, 3])})["y"].tolist() == [[5, 0]]


@pytest.mark.long
def test_it_conforms(plugin):
    report = conform(plugin, quick=True)
    assert report.passed, str(report)
    assert report.counts["passed"] > 30
