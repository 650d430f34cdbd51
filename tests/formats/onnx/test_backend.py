import numpy as np
import pytest
from onnx import helper

import backend_core as bc
from backend_core import onnx_backend
from tests.formats.onnx.building import parsed

MODEL = parsed(
    "g (float[2] a, float[2] b) => (float[2] y, float[2] z) { y = Sub(a, b) z = Neg(a) }"
)
A, B = np.array([[5, 7], [1, 2]], np.float32)


@pytest.fixture
def interface(runtime):
    return onnx_backend.Backend.using(["ref"], runtime=runtime)


@pytest.mark.parametrize("inputs", [[A, B], {"b": B, "a": A}])
def test_inputs_and_outputs_go_by_place_or_by_name(inputs, interface):
    outputs = interface.run_model(MODEL, inputs)
    assert (outputs[0].tolist(), outputs["z"].tolist()) == ([4, 5], [-5, -7])


def test_the_module_stands_in_for_the_class(runtime):
    prepared = onnx_backend.prepare(MODEL, backends=["ref"], runtime=runtime, rtol=1e-3)
    with prepared.model:
        assert prepared.run([A, B]).y.tolist() == [4, 5]
        assert {row.backend for row in prepared.model.placement} == {"ref"}


def test_a_node_runs_in_the_opset_given(interface):
    node, x = helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 2), np.float32)
    assert interface.run_node(node, [x])[0].max() == 0.5
    assert interface.run_node(node, [x], opset_version=11)[0].max() == 0.25


def test_a_node_with_an_input_left_out_and_an_output_of_another_type(interface):
    clipped = interface.run_node(helper.make_node("Clip", ["x", "", "high"], ["y"]), [A, B[1]])
    assert clipped[0].tolist() == [2, 2]
    (less,) = interface.run_node(helper.make_node("Less", ["a", "b"], ["y"]), [B, A])
    np.testing.assert_array_equal(less, [True, True], strict=True)


def test_bad_arguments(interface):
    with pytest.raises(bc.InputError, match=r"2 inputs \['a', 'b'\], not 1"):
        interface.run_model(MODEL, A)
    assert not interface.supports_device("CUDA")
    with pytest.raises(bc.OptionError, match="CUDA"):
        interface.prepare(MODEL, "CUDA")
