"""When a model is planned again, what it then creates, and how much memory it keeps."""

import json
import logging
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import backend_core as bc
import backend_core.report
from backend_core.runtime.inspection import Inspector
from backend_core.testing.default_inputs import default_inputs
from tests.runtime.fakes import WEIGHTS, Fake, batched, onnx_model

MASKED = onnx_model(
    """m (float[batch, length] x, float[batch, length] mask) => (float[batch] y) {
    [product] p = Mul(x, mask)
    y = ReduceSum<keepdims=0>(p, axes)
}""",
    axes=np.array([1]),
)
POSITIONS = onnx_model(
    """m (float[length] x) => (float[length] y) {
    size = Shape(x)
    [positions] first = Slice(table, zero, size)
    y = Add(x, first)
}""",
    table=np.arange(100, dtype=np.float32),
    zero=np.array([0]),
)
SELECTED = onnx_model(
    """m (float[n] x) => (float[m] y) {
    positive = Greater(x, zero)
    places = NonZero(positive)
    found = Gather(x, places)
    flat = Reshape(found, rest)
    y = Mul(flat, flat)
}""",
    zero=np.float32(0),
    rest=np.array([-1]),
)
DOUBLING = onnx_model("""m (float[n] x, int64 trips) => (float[n] y) {
    y = Loop(trips, , x) <body = body (int64 i, bool go, float[n] a) => (bool more, float[n] b) {
        more = Identity(go)
        b = Add(a, a)
    }>
}""")


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape) % 7 - 3


def check_batched(model, rows):
    x = ramp(rows, 256)
    np.testing.assert_array_equal(model.run({"x": x})["y"], x * WEIGHTS + x)


def test_sizes_that_grow_shrink_and_vanish_share_a_few_plans(backend, runtime):
    with bc.load(batched(), [backend], runtime=runtime) as model:
        for rows in [3, 5, 0, 1]:
            check_batched(model, rows)
        programs = model.cache_report
        for rows in [*range(2, 200, 7), 2, 1, 0, 3, 400, 4]:
            check_batched(model, rows)
        assert model.memory_report.plans == 4
        assert model.cache_report == programs


def test_a_product_of_two_inputs_keeps_its_plan_when_its_columns_fit_one_tile(backend, runtime):
    text = "m (float[2, n, 8] a, float[2, 8, n] b) => (float[2, n, n] y) { y = MatMul(a, b) }"
    with bc.load(onnx_model(text), [backend], runtime=runtime) as model:
        for size in (100, 130, 16, 21, 300):
            a, b = ramp(2, size, 8), ramp(2, 8, size)
            np.testing.assert_array_equal(model.run({"a": a, "b": b})["y"], a @ b)
        assert model.memory_report.plans == 2


def test_one_shape_keeps_a_static_plan():
    with bc.load(batched(), ["ref"]) as model:
        check_batched(model, 3)
        assert [guard.condition for guard in bc.report.explain(model).guards] == ["N == 3"]
        check_batched(model, 4)
        assert bc.report.explain(model).guards[0].condition == "N >= 2"


def test_a_guard_names_its_node_and_a_size_beyond_it_is_not_run_on_that_plan():
    with bc.load(POSITIONS, ["ref"]) as model:
        for length in (5, 9, 100, 50):
            y = model.run({"x": np.ones(length, np.float32)})["y"]
            np.testing.assert_array_equal(y, np.arange(length) + 1)
        guards = {(guard.condition, guard.node) for guard in bc.report.explain(model).guards}
        assert ("length <= 100", "positions") in guards
        assert "length &lt;= 100" in bc.report.html(model)
        with pytest.raises(bc.InputError, match=r"'x' \[101\]"):
            model.run({"x": np.ones(101, np.float32)})


def test_the_command_shows_guards_and_takes_a_dimension_by_name(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(POSITIONS)

    def explained(*flags):
        command = [sys.executable, "-m", "backend_core", "explain", path, "-b", "ref", *flags]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    guards = json.loads(explained("--json"))["guards"]
    assert {"condition": "length <= 100", "node": "positions"} in guards
    assert "Guards" not in explained("--shape", "length=7")


def test_a_model_that_keeps_being_planned_warns_once(caplog):
    text = (
        "m (float[2, 2] x, float[2] scales) => (float[a, b] y) { [zoom] y = Resize(x, , scales) }"
    )
    with bc.load(onnx_model(text), ["ref"]) as model, caplog.at_level(logging.WARNING):
        for scale in range(1, 14):
            y = model.run({"x": ramp(2, 2), "scales": np.float32([1, scale])})["y"]
            np.testing.assert_array_equal(y, ramp(2, 2).repeat(scale, 1))
    (warning,) = caplog.messages
    assert "'zoom'" in warning


def test_sizes_that_depend_on_data_share_plans(backend, runtime):
    with bc.load(SELECTED, list(dict.fromkeys([backend, "ref"])), runtime=runtime) as model:
        for count in range(2, 60):
            x = np.where(np.arange(80) < count, np.arange(80) + 1, -1).astype(np.float32)
            np.testing.assert_array_equal(model.run({"x": x})["y"], x[:count] ** 2)
        assert model.memory_report.plans == 3


def test_a_bound_that_moves_in_a_loop_makes_no_plan_each():
    text = """m (float[n] x, int64 trips) => (float[t, 2] y) {
        y = Loop(trips, yes) <body = body (int64 i, bool go) => (bool more, float[2] pair) {
            more = Identity(go)
            start = Unsqueeze(i, zero)
            end = Add(start, two)
            pair = Slice(x, start, end)
        }>
    }"""
    source = onnx_model(text, zero=np.array([0]), two=np.array([2]), yes=np.array(True))
    with bc.load(source, ["ref"]) as model:
        x = np.arange(50, dtype=np.float32)
        y = model.run({"x": x, "trips": 40})["y"]
        np.testing.assert_array_equal(y, np.stack([x[:40], x[1:41]], 1))
        assert model.memory_report.plans <= 6


def test_a_version_1_plugin_sees_integers_and_creates_only_what_changed():
    text = """m (float[n] x, float[4] v) => (float[n] y, float[4] w) {
        [varies] y = Add(x, x)
        [stays] w = Mul(v, v)
    }"""
    created = []

    class Recording(Fake):
        @bc.plugin.hookimpl
        def create_workload(self, layer):
            assert all(type(size) is int for x in layer.inputs for size in x.shape)
            created.append((layer.name, layer.output.shape))
            return super().create_workload(layer)

    with bc.load(onnx_model(text), [Recording()]) as model:
        for length in (3, 5):
            model.run({"x": ramp(length), "v": ramp(4)})
        created.clear()
        for length in (7, 9, 7):
            outputs = model.run({"x": ramp(length), "v": ramp(4)})
            np.testing.assert_array_equal(outputs["y"], 2 * ramp(length))
            np.testing.assert_array_equal(outputs["w"], ramp(4) ** 2)
    assert created == [("varies", (7,)), ("varies", (9,))]


def test_a_backend_may_fix_every_size_while_it_creates_a_workload():
    table = bc.plugin.WorkloadTable()

    @table.workload(bc.layers.Activation)
    def relu(layer):
        nbytes = layer.output.info.nbytes
        count = int(layer.output.info.size)

        def bind(buffers):
            return lambda: np.maximum(buffers.inputs[0][:count], 0, out=buffers.outputs[0])

        return bc.plugin.Workload(bind, scratch=[nbytes], temporary_bytes=nbytes)

    @bc.plugin.hookimpl
    def backend_info():
        capabilities = bc.plugin.Capabilities(dynamic_shapes=True)
        return bc.plugin.BackendInfo("fixing", (1, 1), capabilities=capabilities)

    hooks = {"is_layer_supported": table.is_layer_supported, "backend_info": backend_info}
    plugin = SimpleNamespace(create_workload=table.create_workload, **hooks)
    text = "m (float[n] x) => (float[n] y) { a = Relu(x) y = Add(a, x) }"
    with bc.load(onnx_model(text), [plugin, "ref"]) as model:
        for x in map(ramp, (3, 5, 9, 5)):
            np.testing.assert_array_equal(model.run({"x": x})["y"], x.clip(0) + x)


def test_the_trips_of_a_loop_stay_on_the_device():
    def transfers(trips):
        fake = Fake()
        with bc.load(DOUBLING, [fake, "ref"]) as model:
            y = model.run({"x": ramp(300), "trips": trips})["y"]
        np.testing.assert_array_equal(y, ramp(300) * 2**trips)
        return fake.counts["upload"] + fake.counts["download"]

    def copy(self, source, destination, stream):
        stream.pending.append(lambda: np.copyto(self.bytes(destination), self.bytes(source)))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(Fake().memory), "copy", copy, raising=False)
        assert transfers(70) == transfers(100) <= 4


def test_a_model_with_stages_can_be_bound(backend, runtime):
    x = np.float32([1, -2, 3, -4])
    with bc.load(SELECTED, list(dict.fromkeys([backend, "ref"])), runtime=runtime) as model:
        binding = model.bind({"x": x})
        binding.run()
        np.testing.assert_array_equal(binding.outputs["y"].numpy(), [1, 9])
        x[1] = 2
        binding.run()
        np.testing.assert_array_equal(binding.outputs["y"].numpy(), [1, 4, 9])


def test_threads_at_different_sizes(backend, runtime):
    with bc.load(batched(), [backend], runtime=runtime) as model, ThreadPoolExecutor(6) as threads:
        sizes = np.random.default_rng(0).integers(0, 90, 300).tolist()
        list(threads.map(lambda rows: check_batched(model, rows), sizes))
        assert model.memory_report.plans <= 4


def test_inputs_that_disagree_are_named():
    with bc.load(MASKED, ["ref"]) as model:
        for length in (3, 4):
            model.run({"x": ramp(2, length), "mask": ramp(2, length)})
        with pytest.raises(bc.InputError, match="'length' is 5 in 'x', but 6 in 'mask'"):
            model.run({"x": ramp(2, 5), "mask": ramp(2, 6)})
        # The model broadcasts this one, whatever its file declares.
        y = model.run({"x": ramp(2, 5), "mask": np.ones((2, 1), np.float32)})["y"]
        np.testing.assert_array_equal(y, ramp(2, 5).sum(1))


def test_a_dimension_is_fixed_by_its_name():
    with bc.load(MASKED, ["ref"], shapes={"length": 6}) as model:
        assert [spec.shape for spec in model.inputs.values()] == [("batch", 6)] * 2
    assert bc.read(MASKED, shapes={"batch": 2, "length": 6}).outputs["y"].shape == (2,)
    with pytest.raises(bc.OptionError, match=r"lenght.*length"):
        bc.load(MASKED, ["ref"], shapes={"lenght": 6})


def test_made_up_inputs_share_the_sizes_of_a_fixed_one():
    with bc.load(MASKED, ["ref"], shapes={"x": (5, 16)}) as model:
        assert default_inputs(model.inputs, model=model)["mask"].shape == (5, 16)


def test_memory_levels_off_and_is_given_back():
    with bc.load(batched(), ["ref"]) as model:
        held = []
        for rows in np.random.default_rng(0).integers(2, 500, 300):
            check_batched(model, rows)
            held.append(model.memory_report.allocated)
        assert held[-1] == held[50] <= 3 * 2 * 500 * 1024 + WEIGHTS.nbytes
        model.release_memory()
        assert model.memory_report.allocated == model.memory_report.constants
        check_batched(model, 2)
        assert model.memory_report.allocated < 20 * 1024


def test_spare_room_yields_to_the_limits():
    with bc.load(batched(), ["ref"], limits=bc.Limits(memory_bytes=400 * 1024)) as model:
        for rows in (4, 100, 120):
            check_batched(model, rows)
        assert model.memory_report.peak <= 400 * 1024
        with pytest.raises(bc.LimitError, match="memory_bytes"):
            check_batched(model, 300)
        check_batched(model, 50)


def test_an_input_that_keeps_coming_is_read_where_it_lies(backend, runtime):
    text = "m (float[n, 512] x, float[512, 512] w) => (float[n, 512] y) { y = MatMul(x, w) }"
    with bc.load(onnx_model(text), [backend], runtime=runtime) as model:
        for _ in range(2):
            w = bc.aligned_empty((512, 512), np.float32)
            for rows in range(2, 10):
                w[...] = ramp(512, 512) + rows
                y = model.run({"x": ramp(rows, 512), "w": w})["y"]
                np.testing.assert_array_equal(y, ramp(rows, 512) @ w)
            if not runtime.backends(backend)[0].instances[backend].is_gpu:
                assert [copy.tensor for copy in model.copies] == ["x", "y"]
            gone = weakref.ref(w)
            del w
            assert gone() is None


def test_saved_programs_cover_later_sizes(tmp_path):
    text = """m (float[batch, length, 32] x) => (float[batch, length, 48] y) {
        product = MatMul(x, w)
        y = Softmax(product)
    }"""
    (tmp_path / "model.onnx").write_bytes(onnx_model(text, w=ramp(32, 48)))
    with bc.load(tmp_path / "model.onnx", ["cl"]) as model:
        for shape in [(2, 3), (3, 90), (1, 20)]:
            model.run({"x": ramp(*shape, 32)})
        model.save_programs(tmp_path / "programs")
    script = """if True:
        import numpy as np, backend_core as bc
        model = bc.load("model.onnx", ["cl"], programs="programs")
        for shape in [(2, 2), (1, 700), (5, 64), (2, 3)]:
            model.run({"x": np.ones((*shape, 32), np.float32)})
        print(model.cache_report.from_file > 0, model.cache_report.compiled)
    """
    environment = os.environ | {"BACKEND_CORE_CACHE": str(tmp_path / "empty")}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True
    )
    assert done.stdout.split() == [b"True", b"0"], done.stderr


def test_the_inspector_shows_plain_sizes():
    with bc.load(batched(), ["ref"]) as model:
        for rows in (3, 4, 9):
            check_batched(model, rows)
        (network,) = Inspector(model).networks()
        assert [type(size) for size in network.outputs["y"].shape] == [int, int]
        assert network.outputs["y"].shape == (9, 256)
