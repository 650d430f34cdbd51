"""`fp16`, `fast_math`, and what `cl` refuses."""

import numpy as np
import pytest

import backend_core as bc
from backend_core.testing import Tolerance
from tests.backends.cl.families import noise_for, weights
from tests.models.test_onnx_models import photo

HALF = Tolerance(cosine=0.999)


def test_fp16_stores_halves_between_float32_borders(runtime, schedule):
    net = bc.Network()
    net.output("y", net.reduce(net.reduce(net.input("x", (3, 1, 1)), "max", 2), "max", 1))
    x = np.float32([1 + 2**-12, 1e6, -np.inf]).reshape(3, 1, 1)
    options = {"cl": {"schedule": schedule, "fp16": True}}
    with bc.load(net, ["cl"], options, passes=False, runtime=runtime) as model:
        y = model.run({"x": x})["y"]
    assert y.dtype == np.float32
    assert y.tolist() == [1, 65504, -np.inf]


def test_fp16_sums_in_float32(on_cl, schedule):
    net = bc.Network()
    net.output("y", net.reduce(net.unary(net.input("x", (4096,)), "abs"), "sum", 0))
    y = on_cl(net, {"x": np.full(4096, 100, "f")}, schedule=schedule, fp16=True)["y"]
    assert y == 409600


@pytest.mark.parametrize("whole", [True, False], ids=["attention", "pieces"])
def test_fp16_masks_give_no_nan(on_cl, schedule, whole):
    net = bc.Network()
    query, key, value = (net.input(name, (2, 16, 32)) for name in "qkv")
    mask = net.multiply(net.subtract(1.0, net.input("keep", (2, 1, 16))), -3.4e38)
    if whole:
        net.output("y", net.attention(query, key, value, mask))
    else:
        scores = net.add(net.matmul(query, key, transpose_b=True), mask)
        net.output("y", net.matmul(net.softmax(scores), value))
    keep = np.float32(np.arange(16) < np.array([5, 16]).reshape(2, 1, 1))
    y = on_cl(net, noise_for(net) | {"keep": keep}, HALF, schedule=schedule, fp16=True)["y"]
    assert np.isfinite(y).all()


@pytest.mark.long
def test_fp16_mobilenet_keeps_its_classes_in_less_memory(runtime, models, schedule):
    classes, memory = [], []
    for fp16 in (False, True):
        options = {"cl": {"schedule": schedule, "fp16": fp16}}
        path = models / "derived_mobilenet_v2_f32.onnx"
        with bc.load(path, ["cl"], options, runtime=runtime) as model:
            pictures = [photo(models, 224, 224, name) for name in ("chelsea.png", "coffee.png")]
            runs = [model.run({"input": pixels / 127.5 - 1}) for pixels in pictures]
            classes.append([scores.argmax() for run in runs for scores in run.values()])
            memory.append(model.memory_report.peak)
    assert classes[0] == classes[1]
    assert memory[1] <= 0.6 * memory[0]


def test_fast_math_stays_close(on_cl, schedule):
    net = bc.Network()
    x = net.activation(net.matmul(net.input("x", (9, 48)), weights(48, 40)), "gelu")
    x = net.softmax(net.activation(net.layer_normalization(x), "silu"))
    net.output("y", net.reduce(net.activation(x, "tanh"), "max", 1))
    on_cl(net, tolerance=Tolerance(relative=1e-3), schedule=schedule, fast_math=True)


def test_float64_goes_to_the_next_backend(runtime):
    net = bc.Network()
    net.output("y", net.softmax(net.input("x", (3,), "float64")))
    with pytest.raises(bc.UnsupportedLayerError, match="float64"):
        bc.load(net, ["cl"], runtime=runtime)
    with bc.load(net, ["cl", "ref"], runtime=runtime) as model:
        assert {row.backend for row in model.placement} == {"ref"}
        np.testing.assert_allclose(model.run({"x": np.zeros(3)})["y"], 1 / 3, rtol=1e-15)


def test_a_tensor_beyond_32_bit_indices_is_refused(runtime):
    net = bc.Network()
    net.output("y", net.reduce(net.input("x", (2**16, 2**15), "int8"), "max", 0))
    with pytest.raises(bc.UnsupportedLayerError, match=r"larger than the .* bytes"):
        bc.load(net, ["cl"], runtime=runtime)
