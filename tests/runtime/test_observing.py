"""The profiler and the debug callback."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import backend_core as bc
from backend_core.plugin import hookimpl
from tests.runtime.fakes import Fake, accumulator, affine, onnx_model, sandwich


class Ticks:
    def __init__(self, name):
        self.name, self.started = name, 0

    def start(self):
        self.started += 1

    def stop(self):
        return {self.name: 2}


def test_the_debug_callback_sees_each_tensor_on_each_backend(fake, x):
    seen = []
    with bc.load(sandwich(), [fake, "ref"]) as model:
        assert_array_equal(model.run({"x": x}, debug=seen.append)["y"], [0, 0, 2, 8])
    assert [(entry.layer.name, entry.backend, entry.value.tolist()) for entry in seen] == [
        ("add", "fake", [-4, -2, 2, 4]),
        ("relu", "ref", [0, 0, 2, 4]),
        ("mul", "fake", [0, 0, 2, 8]),
    ]


def test_the_debug_callback_gets_the_logical_form(backend, runtime):
    random, net = np.random.default_rng(0), bc.Network()
    image = random.standard_normal((1, 3, 4, 5), np.float32)
    mix = random.standard_normal((8, 3, 1, 1), np.float32)
    mixed = net.convolution(net.input("x", image.shape), mix)
    net.output("y", net.convolution(mixed, np.ones((8, 8, 1, 1), np.float32)))
    seen = {}
    with bc.load(net, [backend], runtime=runtime, passes=False) as model:
        model.run({"x": image}, debug=lambda entry: seen.update({entry.name: entry.value}))
    assert_allclose(seen[mixed.name], np.einsum("nchw,ocij->nohw", image, mix), atol=1e-5)


def test_an_error_in_the_callback_is_the_callers_own(fake, x):
    with bc.load(affine(), [fake]) as model:
        with pytest.raises(ZeroDivisionError):
            model.run({"x": x}, debug=lambda _: 1 / 0)
        assert_array_equal(model.run({"x": x})["y"], [2, 0, 2, 6])


def test_events_nest_and_carry_device_times_and_measurements(x):
    class Metered(Fake):
        @hookimpl
        def profiling_instruments(self):
            return [Ticks("joules")]

    backend, ticks = Metered(), Ticks("ticks")
    with bc.load(sandwich(), [backend, "ref"]) as model:
        model.run({"x": x})
        assert not backend.counts["profiling_stream"]
        held = len(backend.memory.blocks)
        profile = model.profile({"x": x}, runs=3, instruments=[ticks])
        assert (backend.counts["profiling_stream"], len(backend.memory.blocks)) == (1, held)
    assert len(profile.runs) == 3
    assert [part.backend for part in profile.runs[0].children] == ["fake", "ref", "fake"]
    for parent in profile.runs[0].walk():
        for child in parent.children:
            assert child.start + child.duration <= parent.start + parent.duration
    rows = [row for row in profile.rows if row.type != "Copy"]
    assert [(row.layer, row.device_seconds, row.measurements) for row in rows] == [
        ("add", 250e-9, {"ticks": 2, "joules": 2}),
        ("relu", None, {"ticks": 2}),
        ("mul", 250e-9, {"ticks": 2, "joules": 2}),
    ]
    assert (rows[2].nbytes, rows[2].gbps) == (48, pytest.approx(48 / 250))
    assert len(profile.rows) == 7
    assert ticks.started == 4 * 7


def test_a_recurrent_layer_counts_the_products_of_every_step():
    source = onnx_model(
        "m (float[5, 2, 3] x) => (float[5, 1, 2, 4] y) { y = GRU<hidden_size=4>(x, w, r) }",
        w=np.ones((1, 12, 3), "f"),
        r=np.ones((1, 12, 4), "f"),
    )
    with bc.load(source, ["ref"]) as model:
        profile = model.profile({"x": np.ones((5, 2, 3), "f")})
    assert sum(row.operations for row in profile.rows) == 2 * 5 * 2 * 12 * (3 + 4)


def test_operations_parameters_and_the_trace():
    net = bc.Network()
    x = net.convolution(net.input("x", [1, 3, 8, 8]), np.ones((4, 3, 3, 3), "f"), name="conv")
    net.output("y", net.matmul(x, np.ones((6, 5), "f"), name="product"))
    with bc.load(net, ["ref"]) as model:
        profile = model.profile({"x": np.ones((1, 3, 8, 8), "f")})
    rows = {row.layer: row for row in profile.rows}
    assert rows["conv"].operations == 2 * (4 * 6 * 6) * (3 * 3 * 3)
    assert rows["product"].operations == 2 * (4 * 6 * 5) * 6
    assert rows["conv"].parameters["conv"]["strides"] == [1, 1]
    events = json.loads(json.dumps(profile.chrome_trace(), allow_nan=False))["traceEvents"]
    slices = {event["name"]: event for event in events if event["ph"] == "X"}
    assert slices["run"]["ts"] <= slices["conv"]["ts"] < slices["product"]["ts"]


def test_the_trips_of_a_loop_add_up_in_one_row(x):
    text = """m (float[4] x) => (float[4] y) {
        y = Loop(trips, , x) <body = b (int64 i, bool go, float[4] a) => (bool on, float[4] c) {
            on = Identity(go)
            [double] c = Add(a, a)
        }>
    }"""
    with bc.load(onnx_model(text, trips=np.array(100)), ["ref"]) as model:
        rows = model.profile({"x": x}, runs=2).rows
    assert sum(row.calls for row in rows if row.type == "Binary") == 100


def test_profiling_leaves_the_state_alone(x):
    with bc.load(accumulator(), ["ref"]) as model:
        model.profile({"x": x})
        assert_array_equal(model.run({"x": x})["y"], x)
