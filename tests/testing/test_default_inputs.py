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
