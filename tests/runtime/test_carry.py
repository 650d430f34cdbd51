"""`carry=`, held to ONNX Runtime with the outputs fed back by hand."""

import copy

import numpy as np
import onnx
import pytest

import backend_core as bc
from tests.formats.onnx.building import by_onnxruntime, noise
from tests.runtime.fakes import Fake, onnx_model

CARRY = {"present.*": "past.*"}
_HEADER = """m (int64[batch, steps] ids, int64[batch, steps] positions,
    float[batch, 2, past, 8] "past.key", float[batch, 2, past, 8] "past.value") =>
    (float[batch, 2, steps, 8] y,
    float[batch, 2, total, 8] "present.key", float[batch, 2, total, 8] "present.value")"""
DECODER = onnx_model(
    _HEADER
    + """{
    words = Gather(table, ids)
    places = Gather(angles, positions)
    sum = Add(words, places)
    split = Reshape(sum, heads)
    x = Transpose<perm=[0, 2, 1, 3]>(split)
    value = Tanh(x)
    "present.key" = Concat<axis=2>("past.key", x)
    "present.value" = Concat<axis=-2>("past.value", value)
    keys = Transpose<perm=[0, 1, 3, 2]>("present.key")
    scores = MatMul(x, keys)
    weights = Softmax(scores)
    y = MatMul(weights, "present.value")
}""",
    table=noise(50, 16) / 2,
    angles=noise(700, 16) / 2,
    heads=np.array([0, 0, 2, 8]),
)
FILTER = """m (float[{0}, 4] x, float[2, {1}, 4] state) =>
    (float[{0}, 4] y, float[2, {1}, 4] next) {{
    half = Mul(state, rate)
    next = Add(half, x)
    y = ReduceSum<keepdims=0>(next, axes)
}}"""


def smoothing(batch="batch", state="batch"):
    return onnx_model(FILTER.format(batch, state), rate=np.float32(0.5), axes=np.array([0]))


class Stream:
    """Feeds one state, and checks each step against ONNX Runtime."""

    def __init__(self, model, batch=1, seed=0, state=None):
        self.model, self.state, self.rng = model, state, np.random.default_rng(seed)
        self.cache = {f"past.{x}": np.zeros((batch, 2, 0, 8), np.float32) for x in ("key", "value")}

    def feeds(self, steps):
        batch, _, past, _ = self.cache["past.key"].shape
        positions = np.tile(np.arange(past, past + steps), (batch, 1))
        return {"ids": self.rng.integers(0, 50, (batch, steps)), "positions": positions}

    def step(self, steps=1):
        feeds = self.feeds(steps)
        expected = by_onnxruntime(onnx.load_from_string(DECODER), feeds | self.cache)
        outputs = self.model.run(feeds, state=self.state)
        assert list(outputs) == ["y"]
        np.testing.assert_allclose(outputs["y"], expected["y"], 1e-4, 1e-5)
        self.cache = {name: expected[name.replace("past", "present")] for name in self.cache}

    def truncate(self, length):
        (self.state or self.model.state).truncate(length)
        self.cache = {name: x[:, :, :length].copy() for name, x in self.cache.items()}

    def check_state(self):
        values = (self.state or self.model.state).values
        assert values.keys() == self.cache.keys()
        for name, expected in self.cache.items():
            np.testing.assert_allclose(values[name], expected, 1e-5, 1e-6, strict=True)


@pytest.fixture(params=["ref", "cl", "cl without sharing", "version 1"])
def decoder(request, runtime):
    backends = {"ref": ["ref"], "version 1": [Fake(), "ref"]}.get(request.param, ["cl"])
    options = {"cl": {"share_host_memory": False}} if "sharing" in request.param else None
    with bc.load(
        DECODER, backends, options, carry=CARRY, runtime=runtime, late_failure="error"
    ) as model:
        yield model


def test_the_pairs_leave_the_inputs_and_outputs(decoder):
    assert (list(decoder.inputs), list(decoder.outputs)) == (["ids", "positions"], ["y"])


def test_a_cache_grows_in_place_and_past_its_first_room(decoder):
    stream = Stream(decoder)
    for steps in (5, 1, 1, 1, 1, 249, 1, 1, 300, 1):
        stream.step(steps)
    stream.check_state()
    assert len(decoder._specializer.cache.specializations(decoder._imported)) <= 5
    assert not [x for x in decoder.copies if x.tensor.startswith(("past", "present"))]


def test_streams_interleave_and_are_cut_back_and_reset(decoder):
    streams = [Stream(decoder, 1 + seed % 2, seed, decoder.new_state()) for seed in range(4)]
    for steps in (3, 1, 1, 1):
        for stream in streams:
            stream.step(steps)
    streams[0].truncate(2)
    streams[1].truncate(0)
    streams[2].state.reset()
    streams[2] = Stream(decoder, 2, 9, streams[2].state)
    for _ in range(3):
        for stream in streams:
            stream.step()
            stream.check_state()


def test_a_failed_run_leaves_the_state(decoder):
    stream = Stream(decoder)
    for steps in (4, 1, 1):
        stream.step(steps)
    with pytest.raises(bc.InputError):
        decoder.run(stream.feeds(1) | {"positions": [[700]]})
    with pytest.raises(bc.InputError, match=r"its state holds 'past.key' \[1, 2, 6, 8\]"):
        decoder.run({"ids": [[1], [2], [3]], "positions": [[6]] * 3})
    for length in (7, -1, 2.0):
        with pytest.raises(bc.OptionError, match="holds 6 steps"):
            decoder.state.truncate(length)
    stream.check_state()
    stream.step()


def test_a_copy_of_a_state_goes_its_own_way(decoder):
    stream = Stream(decoder, state=decoder.new_state())
    for steps in (4, 1, 1):
        stream.step(steps)
    fork = Stream(decoder, seed=1, state=copy.copy(stream.state))
    fork.cache = stream.cache
    for each in (stream, fork, stream, fork):
        each.step()
        each.check_state()


def test_a_state_outlives_its_model(runtime):
    with bc.load(DECODER, ["cl"], carry=CARRY, runtime=runtime) as model:
        stream = Stream(model, state=model.new_state())
        for steps in (4, 1, 1):
            stream.step(steps)
    with bc.load(DECODER, ["ref"], carry=CARRY) as stream.model:
        stream.truncate(5)
        stream.step()


def test_a_binding_carries_too(decoder):
    stream = Stream(decoder)
    feeds = stream.feeds(1)
    binding = decoder.bind(feeds)
    for _ in range(4):
        for name, value in stream.feeds(1).items():
            feeds[name][...] = value
        expected = by_onnxruntime(onnx.load_from_string(DECODER), feeds | stream.cache)
        binding.run()
        np.testing.assert_allclose(binding.outputs["y"].numpy(), expected["y"], 1e-4, 1e-5)
        stream.cache = {name: expected[name.replace("past", "present")] for name in stream.cache}


@pytest.mark.parametrize("names", [(3, 3), ("batch", "batch"), ("?", "?"), ("batch", "n")])
def test_a_state_of_fixed_size_starts_as_zeros(names, backend, runtime):
    x = noise(3, 4)
    with bc.load(smoothing(*names), [backend], carry={"next": "state"}, runtime=runtime) as model:
        for factor in (1, 1.5, 1.75):
            np.testing.assert_allclose(model.run({"x": x})["y"], 2 * factor * x, 1e-6)
        np.testing.assert_allclose(model.state.values["state"], [1.75 * x] * 2, 1e-6)
        with pytest.raises(bc.OptionError, match="no carried tensor that grows"):
            model.state.truncate(0)


def test_an_empty_output_leaves_its_input():
    text = """m (float[n] x, bool keep, float[n] old) => (float[n] y, float[n] new) {
        y = Add(x, old)
        new = If(keep) <
            then_branch = a () => (float[0] none) { none = Constant<value = float[0] {}>() },
            else_branch = b () => (float[n] given) { given = Identity(x) }>
    }"""
    with bc.load(onnx_model(text), ["ref"], carry={"new": "old"}) as model:
        model.run({"x": [1.0, 2], "keep": False})
        for _ in range(2):
            assert model.run({"x": [10.0, 10], "keep": True})["y"].tolist() == [11, 12]


def test_a_growth_that_the_file_does_not_declare_is_an_error():
    text = "m (float[?] x, float[?] old) => (float[?] new) { new = Concat<axis=0>(old, x) }"
    model = bc.load(onnx_model(text), ["ref"], carry={"new": "old"})
    with model, pytest.raises(bc.InputError, match=r"'old' was \[1\], but 'new' came out as \[2\]"):
        model.run({"x": [1.0]})


@pytest.mark.parametrize(
    ("carry", "message"),
    [
        ({"presnt.*": "past.*"}, r"no output matches 'presnt\.\*'"),
        ({"present.*": "past_*"}, r"'present\.key' has no input 'past_key'.*past\.key"),
        ({"present.*": "past.key"}, r"as many \*"),
        ({"present.key": "past.key", "y": "past.key"}, "both 'present.key' and 'y'"),
        ({"y": "ids"}, r"cannot carry output 'y', which is float32.*'ids', which is int64"),
        (["present.key"], "maps names of outputs"),
    ],
)
def test_bad_pairs(carry, message):
    with pytest.raises(bc.OptionError, match=message):
        bc.load(DECODER, ["ref"], carry=carry)


def test_shapes_that_only_the_graph_shows_to_differ():
    text = "m (float[2] old) => (float[n] new) { new = Concat<axis=0>(old, old) }"
    with pytest.raises(bc.OptionError, match=r"float32\[4\].*float32\[2\]"):
        bc.load(onnx_model(text), ["ref"], carry={"new": "old"})
