import numpy as np
import onnx
import pytest

import backend_core as bc
from backend_core.testing.default_inputs import default_inputs


def load(text):
    model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["" : 20]>' + text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(50, 4, dtype="f"), "table"))
    return bc.load(model.SerializeToString(), ["ref"])


def shapes(given=None, **declared):
    specs = {name: bc.TensorSpec(shape, np.dtype("f")) for name, shape in declared.items()}
    return [x.shape for x in default_inputs(specs, given=given).values()]


def test_each_symbol_has_its_own_size_above_one_in_every_input():
    assert shapes(a=("n", "t"), b=("t", 1, "k")) == [(2, 3), (3, 1, 4)]
    assert shapes(a=("?", 5), b=("?", "?")) == [(2, 5), (2, 3)]
    assert shapes({"a": np.zeros((2, 7))}, a=("n", "t"), b=("t", "k")) == [(2, 7), (7, 3)]


def test_an_image_can_be_halved_five_times():
    assert shapes(x=("n", 3, "h", "w")) == [(2, 3, 64, 96)]
    assert shapes(x=(1, "h", "w", 3)) == [(1, 64, 96, 3)]


@pytest.mark.parametrize(
    ("nodes", "largest"),
    [
        ("y = Gather(table, ids)", 49),
        ("t = Transpose(ids) y = Gather<axis = 1>(table, t)", 3),
        ("a = Gather(table, ids) d = Add(ids, ids) b = Gather(table, d) y = Add(a, b)", 1),
        ("y = Cast<to = 1>(ids)", 1),
    ],
)
def test_ids_range_over_the_table_that_they_index(nodes, largest):
    with load(f"g (int64[n, 900] ids) => (float[] y) {{ {nodes} }}") as model:
        inputs = default_inputs(model.inputs, model=model)
        assert (inputs["ids"].min(), inputs["ids"].max()) == (0, largest)
        model.run(inputs)


def test_symbols_that_must_be_equal_get_one_size():
    with load("g (float[n, 3] a, float[m, 3] b) => (float[] y) { y = Add(a, b) }") as model:
        assert model.run(default_inputs(model.inputs, model=model))["y"].shape == (2, 3)


def decoder_inputs(mask_length, given=None):
    declared = {
        "input_ids": (("batch", "new"), "i8"),
        "attention_mask": (("batch", mask_length), "i8"),
        "position_ids": (("batch", "new"), "i8"),
        "past_key_values.0.key": (("batch", 4, "past", 8), "f4"),
    }
    specs = {name: bc.TensorSpec(shape, np.dtype(kind)) for name, (shape, kind) in declared.items()}
    return default_inputs(specs, given=given).values()


@pytest.mark.parametrize("mask_length", ["past + new", "total_sequence_length", "new", "?", 9, 2])
def test_a_decoder_s_mask_and_positions_fit_its_cache(mask_length):
    ids, mask, positions, cache = decoder_inputs(mask_length)
    new, past = ids.shape[1], cache.shape[2]
    assert new > 1
    assert mask.tolist() == [[1] * (past + new)] * 2
    assert positions.tolist() == [list(range(past, past + new))] * 2


def test_the_cache_fits_a_mask_and_tokens_that_are_given():
    given = {"input_ids": np.ones((1, 2), "i8"), "attention_mask": np.array([[0, 1, 1, 1, 1]])}
    _, mask, positions, cache = decoder_inputs("total", given)
    assert (mask.sum(), positions.tolist(), cache.shape) == (4, [[3, 4]], (1, 4, 3, 8))


def test_an_encoder_s_mask_pads_one_sample_and_lengths_are_whole():
    shapes = {"input_ids": ("n", "t"), "attention_mask": ("n", "t"), "input_lengths": ("n",)}
    specs = {name: bc.TensorSpec(shape, np.dtype("i8")) for name, shape in shapes.items()}
    _, mask, lengths = default_inputs(specs).values()
    assert (mask.tolist(), lengths.tolist()) == ([[1, 1, 1], [1, 1, 0]], [3, 3])
