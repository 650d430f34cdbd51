"""The caller's memory, and tensors that stay on a device."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import backend_core as bc
from backend_core import plugin
from backend_core.memory.handles import HostMemory
from backend_core.plugin import hookimpl
from tests.runtime.fakes import WEIGHTS, Fake, accumulator, affine, batched, onnx_model, sandwich
from tests.runtime.test_running import AFFINE, RESHAPE, Producer


def copied(binding):
    return {copy.tensor: copy.reason for copy in binding.copies}


def test_host_memory_is_used_where_it_lies(x):
    y = np.zeros(4, np.float32)
    with bc.load(affine(), ["ref"]) as model, model.bind({"x": Producer(x)}, {"y": y}) as binding:
        assert binding.copies == ()
        binding.run()
        assert_array_equal(y, AFFINE)
        x[:] = 3
        binding.run()
        assert_array_equal(y, [12] * 4)


@pytest.mark.parametrize("strided", [False, True])
def test_what_cannot_be_shared_is_copied_on_each_run_and_reported(fake, x, strided):
    source, target = (np.zeros(8, np.float32)[::2] if strided else np.zeros(4, "f") for _ in "xy")
    with bc.load(sandwich(), [fake, "ref"]) as model:
        binding = model.bind({"x": source}, {"y": target})
        source[:] = x
        binding.run()
        assert_array_equal(target, [0, 0, 2, 8])
        assert len(binding.copies) == fake.counts["upload"] + fake.counts["download"] == 4
        assert ("not contiguous" if strided else "cannot import host") in copied(binding)["x"]


def test_an_output_feeds_another_model_with_no_copy(fake, x):
    with bc.Runtime([fake]) as runtime:
        first, second = (bc.load(affine(), ["fake"], runtime=runtime) for _ in range(2))
        head = first.bind()
        tail = second.bind({"x": head.outputs["y"]})
        with head.inputs["x"].map() as values:
            assert not values.any()
            values[:] = x
        fake.counts.clear()
        head.run()
        tail.run()
        assert (head.copies, tail.copies) == ((), ())
        assert (fake.counts["upload"], fake.counts["download"]) == (0, 0)
        assert_array_equal(tail.outputs["y"], [6, 0, 6, 42])
        head.close()
        tail.run()
        first.close()
        with pytest.raises(bc.Error, match="belongs to a model that is closed"):
            tail.run()


def test_a_tensor_of_another_device_goes_through_the_host(x):
    first, second = bc.load(affine(), [Fake()]), bc.load(affine(), [Fake()])
    head, other = first.bind({"x": x}), first.bind()
    tail = second.bind({"x": head.outputs["y"]}, {"y": other.outputs["y"]})
    head.run()
    tail.run()
    assert_array_equal(other.outputs["y"].numpy(), [6, 0, 6, 42])
    assert list(copied(tail)) == ["x", "y"]


def test_a_device_tensor_keeps_its_model_and_is_freed_with_its_last_user(fake, x):
    binding = bc.load(affine(), [fake]).bind({"x": x})
    binding.run()
    y = binding.outputs["y"]
    del binding
    assert_array_equal(y, AFFINE)
    del y
    assert not fake.memory.blocks


@pytest.mark.parametrize(("size", "shared"), [(16, True), (4, False)])
def test_sub_tensors(fake, size, shared):
    with bc.load(affine(2 * size), [fake]) as whole, bc.load(affine(size), [fake]) as half:
        both = whole.bind({"x": np.arange(2 * size, dtype="f")})
        binding = half.bind({"x": both.outputs["y"][size:]}, {"y": both.outputs["y"][:size]})
        both.run()
        binding.run()
        upper = np.arange(size, 2 * size) * np.arange(size + 1, 2 * size + 1)
        assert_array_equal(both.outputs["y"], [*(upper * (upper + 1)), *upper])
        assert copied(binding) == (
            {} if shared else {"x": "its offset is not a multiple of 64 bytes"}
        )
        with pytest.raises(bc.InputError, match="range of the first axis"):
            both.outputs["y"][::2]
        with both.outputs["y"].map(write=False) as values, pytest.raises(ValueError, match="read"):
            values[0] = 0


def test_an_output_may_overwrite_its_input(x):
    with bc.load(affine(), ["ref"]) as model, model.bind({"x": x}, {"y": x}) as binding:
        binding.run()
        binding.run()
        assert copied(binding) == {"y": "it overlaps an input"}
    assert_array_equal(x, [6, 0, 6, 42])


def test_an_input_is_copied_for_a_backend_that_computes_in_place(x):
    class InPlace(Fake):
        @hookimpl
        def optimize_subgraph_view(self, subgraph):
            views, (layer,) = plugin.OptimizationViews(subgraph), subgraph
            views.storage[layer.output] = plugin.Storage(nbytes=16, alias=layer.inputs[0])
            return views

    net = bc.Network()
    source = net.input("x", [4])
    net.output("y", net.multiply(source, source))
    with bc.load(net, [InPlace()]) as model:
        with (tensor := model.bind().inputs["x"]).map() as values:
            values[:] = x
        binding = model.bind({"x": tensor})
        binding.run()
        assert_array_equal(tensor, x)
        assert_array_equal(binding.outputs["y"], [4, 1, 1, 4])
        assert copied(binding)["x"] == "the backend writes over it"


@pytest.mark.parametrize("given", [True, False])
def test_outputs_that_are_inputs_constants_views_or_each_other(x, backend, runtime, given):
    net = bc.Network()
    source = net.input("x", [4])
    net.input("unused", [2])
    twice = net.add(source, source)
    results = {
        "twice": (twice, 2 * x),
        "again": (twice, 2 * x),
        "square": (net.reshape(twice, [2, 2]), 2 * x.reshape(2, 2)),
        "view": (net.reshape(source, [4, 1]), x[:, None]),
        "same": (source, x),
        "fixed": (net.constant([7.0]), [7]),
        "part": (net.slice_axis(twice, 0, 0, 2), 2 * x[:2]),
        "empty": (net.slice_axis(twice, 0, 0, 0), x[:0]),
    }
    for name, (tensor, _) in results.items():
        net.output(name, tensor)
    outputs = {name: bc.aligned_empty(tensor.shape) for name, (tensor, _) in results.items()}
    (aligned := bc.aligned_empty((4,)))[:] = x
    with bc.load(net, [backend], runtime=runtime) as model:
        binding = model.bind({"x": aligned}, outputs if given else None)
        binding.run()
        for name, (_, expected) in results.items():
            assert_array_equal(binding.outputs[name], expected, err_msg=name)


def test_a_binding_keeps_its_plan_and_carries_state(fake, x):
    ones = np.ones((3, 256), np.float32)
    with bc.load(batched(), [fake], max_plans=1) as model, model.bind({"x": ones}) as binding:
        for batch in (1, 2, 4):
            model.run({"x": np.zeros((batch, 256), "f")})
        binding.run()
        assert_array_equal(binding.outputs["y"], ones + WEIGHTS)
    with bc.load(accumulator(), [fake]) as model, model.bind({"x": x}) as binding:
        binding.run()
        binding.run()
        assert_array_equal(binding.outputs["y"], 3 * x)


def test_a_value_that_decided_the_plan_may_not_change():
    shape = np.array([2, 3])
    with bc.load(onnx_model(RESHAPE), ["ref"]) as model:
        binding = model.bind({"shape": shape})
        binding.run()
        assert binding.outputs["y"].shape == (2, 3)
        shape[:] = 3, 2
        with pytest.raises(bc.InputError, match="decided the plan"):
            binding.run()


def test_bad_bindings(fake, x):
    net = affine()
    net.output("z", net.add(net.inputs["x"], net.inputs["x"]))
    wide = np.zeros(6, np.float32)
    with bc.load(net, [fake]) as model:
        for inputs, outputs, message in [
            ({"xx": x}, {}, "no input 'xx'"),
            ({}, {"yy": x}, "no output 'yy'"),
            ({"x": x.astype(float)}, {}, r"must be float32\[4\], not float64\[4\]"),
            ({"x": [1, 2, 3, 4]}, {}, "memory of a list"),
            ({}, {"y": wide}, r"output 'y' must be float32\[4\]"),
            ({}, {"y": np.frombuffer(bytes(16), np.float32)}, "read-only"),
            ({}, {"y": wide[:4], "z": wide[2:]}, "overlap"),
        ]:
            with pytest.raises(bc.InputError, match=message):
                model.bind(inputs, outputs)
    with bc.load(batched(), ["ref"]) as model, pytest.raises(bc.InputError, match="shapes="):
        model.bind()


def test_an_edge_memory_saves_the_copies_between_backends(x):
    class Window(HostMemory):
        name = "window"

    class Windowed(Fake):
        @hookimpl
        def edge_handle_factories(self):
            return [Window()]

    backend = Windowed()
    with bc.load(sandwich(), [backend, "ref"]) as model:
        assert_array_equal(model.run({"x": x})["y"], [0, 0, 2, 8])
        assert [copy.tensor for copy in model.copies] == ["x", "y"]
    assert (backend.counts["upload"], backend.counts["download"]) == (1, 1)
