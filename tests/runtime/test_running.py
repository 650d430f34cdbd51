"""Loading, inputs, shapes and state."""

import array
import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import backend_core as bc
from backend_core.plugin import Capabilities, hookimpl
from tests.runtime.fakes import (
    WEIGHTS,
    Fake,
    accumulator,
    affine,
    batched,
    onnx_model,
    sandwich,
)

AFFINE = [2, 0, 2, 6]
SANDWICH = [0, 0, 2, 8]


class Producer:
    """It offers its memory through DLPack alone."""

    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


def test_a_run_waits_for_a_device_before_another_backend_reads(fake, x):
    with bc.load(sandwich(), [fake, "ref"]) as model:
        assert_array_equal(model.run({"x": x})["y"], SANDWICH)
        assert [row.backend for row in model.placement] == ["fake", "ref", "fake"]
        assert [(c.source, c.destination) for c in model.copies] == [
            ("caller", "fake"),
            ("fake", "ref"),
            ("ref", "fake"),
            ("fake", "caller"),
        ]
    assert (fake.counts["upload"], fake.counts["download"]) == (2, 2)


def test_between_two_devices_a_tensor_goes_through_the_host(x):
    first, second = Fake("first"), Fake("second")
    with bc.load(affine(), [first, second], pin={"mul": "second"}) as model:
        assert_array_equal(model.run({"x": x})["y"], AFFINE)


@pytest.mark.parametrize(
    "form",
    [
        lambda x: np.repeat(x, 2)[::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.frombuffer(x.tobytes(), np.float32),
        lambda x: np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1),
        lambda x: x.tolist(),
        lambda x: array.array("f", x),
        Producer,
    ],
    ids=["strided", "reversed", "read-only", "unaligned", "list", "buffer", "dlpack"],
)
def test_forms_of_input(form, x, backend, runtime):
    with bc.load(affine(), [backend], runtime=runtime) as model:
        assert_array_equal(model.run({"x": form(x)})["y"], AFFINE)
    assert_array_equal(x, [-2, -1, 1, 2])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"xx": np.zeros(4, "f")}, "no input 'xx'. Did you mean 'x'"),
        ({}, r"missing input 'x' \(float32\[4\]\)"),
        ({"x": np.zeros(5, "f")}, r"must be float32\[4\], not of shape \[5\]"),
        ({"x": np.zeros(4)}, "must be float32, not float64"),
        ({"x": np.zeros(4, ">f4")}, "must be float32"),
        ({"x": [[1], [1, 2]]}, "not an array"),
        ({"x": object()}, "not an array"),
        (np.zeros(4, "f"), "must be a dict"),
    ],
)
def test_bad_inputs(inputs, message, x):
    with bc.load(affine(), ["ref"]) as model:
        with pytest.raises(bc.InputError, match=message):
            model.run(inputs)
        assert_array_equal(model.run({"x": x})["y"], AFFINE)


def test_each_output_is_an_array_of_its_own(fake, x):
    net = bc.Network()
    source = net.input("x", [4])
    net.input("unused", [2])
    twice = net.add(source, source)
    results = {"a": twice, "b": twice, "same": source, "fixed": net.constant([1.0])}
    for name, tensor in results.items():
        net.output(name, tensor)
    with bc.load(net, [fake]) as model:
        first = model.run({"x": x, "unused": [0, 0]})
        for value in first.values():
            value += 100
        second = model.run({"x": x, "unused": [0, 0]})
    assert {name: value.tolist() for name, value in second.items()} == {
        "a": [-4, -2, 2, 4],
        "b": [-4, -2, 2, 4],
        "same": [-2, -1, 1, 2],
        "fixed": [1],
    }
    assert_array_equal(first["a"], [96, 98, 102, 104])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>", "HTML"),
        (b"PK\x03\x04....", "PyTorch"),
        (b"\x89PNG\r\n", "PNG"),
        (b'{"architectures": []}', "JSON"),
        (b"just some words\n", "model.onnx"),
        (batched()[:500], "truncated"),
        (b"\x1c\0\0\0TFL3\0\0", "truncated"),
    ],
    ids=range(9),
)
def test_foreign_files_are_named(content, message, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(bc.ModelError, match=message):
        bc.load(path, ["ref"])


def test_what_is_no_file(tmp_path):
    for source, message in [(tmp_path / "x", "No such"), (tmp_path, "directory"), (3, "not int")]:
        with pytest.raises(bc.ModelError, match=message):
            bc.load(source, ["ref"])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"max_plan": 1}, "Did you mean 'max_plans'"),
        ({"max_working_memory": 1}, "Did you mean 'max_working_memories'"),
        ({"max_working_memories": 0}, "positive integer"),
        ({"hang_timeout": "1"}, "number of seconds"),
        ({"memory_strategy": "offset"}, "Did you mean 'offsets'"),
        ({"shapes": {"x": (1, 3)}}, r"cannot be \[1, 3\]"),
        ({"shapes": {"x": (-1, 256)}}, "cannot be"),
        ({"shapes": {"x": "big"}}, "must be integers"),
        ({"shapes": {"z": (1,)}}, "not an input"),
        ({"extra_outputs": ["produce"]}, "Did you mean 'product'"),
        ({"allocators": {"cl": None}}, "not among the chosen"),
    ],
)
def test_bad_keywords(keywords, message):
    with pytest.raises(bc.OptionError, match=message):
        bc.load(batched(), ["ref"], **keywords)


def test_batch_sizes_share_one_copy_of_the_weights(fake):
    with bc.load(batched(), [fake]) as model:
        assert model.inputs["x"].shape == ("N", 256)
        for batch in (1, 3, 0, 2, 3):
            x = np.full((batch, 256), 2, np.float32)
            assert_array_equal(model.run({"x": x})["y"], x * WEIGHTS + x)
        report = model.memory_report
        assert (report.plans, report.constants, report.working_memories) == (4, 1024, 1)
        assert len(fake.memory.blocks) == 2
    assert fake.counts["upload"] == 1 + 4


def test_plans_are_bounded_and_a_prepared_one_stays(fake):
    def run(batch):
        before = fake.counts["create"]
        model.run({"x": np.zeros((batch, 256), np.float32)})
        return fake.counts["create"] > before

    with bc.load(batched(), [fake], max_plans=2) as model:
        model.prepare({"x": (9, 256)})
        assert [run(batch) for batch in (9, 1, 2, 3, 4, 9, 4, 1)] == [0, 1, 1, 1, 1, 0, 0, 1]
        assert model.memory_report.plans == 3
        model.prepare({"x": (9, 256)}, pin=False)
        assert [run(batch) for batch in (5, 6, 9)] == [1, 1, 1]
        with pytest.raises(bc.InputError, match="is not given"):
            model.prepare({})


RESHAPE = (
    "m (float[6] x, int64[2] shape) => (float[A, B] y) { r = Reshape(x, shape) y = Add(r, r) }"
)


def test_preparing_for_a_value_that_decides_a_shape(fake):
    with bc.load(onnx_model(RESHAPE), [fake]) as model:
        model.prepare({"shape": np.array([2, 3])})
        made = fake.counts["create"]
        assert model.run({"x": np.ones(6, "f"), "shape": [2, 3]})["y"].tolist() == [[2] * 3] * 2
        assert fake.counts["create"] == made == 1


def test_a_shape_that_the_model_cannot_take_names_the_node():
    text = "m (float[N, 4] x) => (float[1, 4] y) { [fixed] y = Reshape(x, s) }"
    model = bc.load(onnx_model(text, s=np.array([1, 4])), ["ref"])
    with pytest.raises(bc.InputError, match=r"'x' \[2, 4\].*'fixed'"):
        model.run({"x": np.zeros((2, 4), "f")})


def test_extra_outputs(backend, runtime):
    x = np.full((2, 256), 3, np.float32)
    with bc.load(batched(), [backend], runtime=runtime, extra_outputs=["product"]) as model:
        assert_array_equal(model.run({"x": x})["product"], 3 * np.stack([WEIGHTS] * 2))


def test_state_lasts_until_reset_and_a_failed_run_leaves_it(fake, x):
    with bc.load(accumulator(), [fake]) as model:
        model.run({"x": x})
        fake.fail_once("finish", RuntimeError("glitch"))
        with pytest.raises(bc.BackendError):
            model.run({"x": x})
        assert_array_equal(model.run({"x": x}, state=model.new_state())["y"], x)
        assert_array_equal(model.run({"x": x})["y"], 3 * x)
        model.state.reset()
        assert_array_equal(model.run({"x": x})["y"], x)
        with bc.load(accumulator(5), ["ref"]) as other:
            with pytest.raises(bc.OptionError):
                model.run({"x": x}, state=other.state)
            with pytest.raises(bc.OptionError):
                model.state = other.state


def test_the_hooks_of_a_lifetime_come_in_order(x):
    heard = []

    class Listener(Fake):
        pass

    hooks = "before_load after_workloads_created after_load after_run before_unload after_unload"
    for name in hooks.split():
        setattr(Listener, name, hookimpl(lambda self, *, name=name: heard.append(name)))
    with bc.load(affine(), [Listener()]) as model:
        model.run({"x": x})
    assert heard == hooks.split()


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("source", [affine(256), batched()], ids=["static", "symbolic"])
def test_a_dropped_model_gives_its_memory_back_at_once(fake, source, shared):
    runtime = bc.Runtime() if shared else None
    gc.disable()
    try:
        model = bc.load(source, [fake], runtime=runtime)
        inputs = {"x": np.zeros(model.inputs["x"].sample().shape, "f")}
        model.run(inputs)
        model.bind(inputs).run()
        assert fake.memory.blocks
        del model
        assert not fake.memory.blocks
    finally:
        gc.enable()
    assert (fake.counts["close_model"], fake.counts["close"]) == (1, not shared)
    assert fake.counts["close_stream"] == fake.counts["stream"]


def test_a_dropped_network_is_unloaded(fake, x):
    with bc.Runtime() as runtime, runtime.select([fake]) as backends:
        network = runtime.load(bc.optimize(affine(), backends))
        assert_array_equal(network.run({"x": x})["y"], AFFINE)
        assert len(fake.memory.blocks) == 2
        del network
        assert len(fake.memory.blocks) == 1  # The working memory serves its other networks.
    assert not fake.memory.blocks


@pytest.mark.parametrize("event", ["open", "create", "allocate", "upload", "stream"])
def test_a_failed_load_leaves_nothing_behind(fake, event):
    def fault():
        raise RuntimeError("no luck")

    fake.faults[event] = fault
    with pytest.raises(bc.BackendError, match="no luck"):
        bc.load(affine(), [fake])
    assert not fake.memory.blocks
    assert fake.counts["close"] == fake.counts["close_model"] == (event != "open")


@pytest.mark.parametrize("promised", [True, False])
def test_a_static_model_lets_go_of_the_file(promised):
    class Watcher(Fake):
        @hookimpl
        def is_layer_supported(self, layer):
            for tensor in layer.inputs:
                if tensor.constant and tensor.info.size > 256:
                    root = tensor.value
                    while isinstance(root.base, np.ndarray):
                        root = root.base
                    arrays.append(weakref.ref(root))
            return super().is_layer_supported(layer)

    arrays, big = [], np.arange(8 * 256, dtype=np.float32).reshape(8, 256)
    text = "m (float[8, 256] x) => (float[8, 256] y) { a = Mul(x, big) y = Max(a, w) }"
    backend = Watcher(capabilities=Capabilities(reads_constants_once=promised))
    with bc.load(onnx_model(text, big=big, w=WEIGHTS), [backend, "ref"]) as model:
        gc.collect()
        assert [array() is None for array in arrays] == [promised]
        result = model.run({"x": np.full((8, 256), 0.25, "f")})["y"]
        assert_array_equal(result, np.maximum(big / 4, WEIGHTS))


@pytest.mark.parametrize(
    "text",
    [
        "m (float[1] x) => (float[A, B] y) { y = Expand(x, huge) }",
        "m (float[1] x) => (float[A, B] y) { c = ConstantOfShape(huge) y = Add(x, c) }",
        "m (float[1000000, 1000000] x) => (float[A, B] y) { y = Relu(x) }",
        "m (float[1, 1] x) => (float[A, B] y) { y = Tile(x, huge) }",
        "m (float[1] x) => (float[A, B] y) { r = Relu(x) "
        + " ".join(f"e{i} = Expand(r, large) t{i} = Add(e{i}, e{i})" for i in range(200))
        + f" y = Sum({', '.join(f't{i}' for i in range(200))})"
        + f" z = Max({', '.join(f't{i}' for i in range(200))}) w = Add(y, z) }}",
    ],
    ids=["expand", "constant", "input", "tile", "many"],
)
def test_a_tiny_file_that_asks_for_terabytes_is_refused_before_any_allocation(text, fake):
    text = text.replace("(float[A, B] y)", "(float[A, B] w)") if " w = " in text else text
    content = onnx_model(text, huge=np.array([10**6, 10**6]), large=np.array([50_000, 50_000]))
    with pytest.raises(bc.LimitError, match="above the limit"):
        bc.load(content, [fake, "ref"], passes=False)
    assert not fake.counts["allocate"]
