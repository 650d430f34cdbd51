"""The standard form, judged by `onnx.checker` and ONNX Runtime."""

import logging
from dataclasses import dataclass

import numpy as np
import pytest

import backend_core as bc
from backend_core import layers
from backend_core.testing import Tolerance, all_cases, check_agreement
from tests.formats.onnx.export import non_finite
from tests.formats.onnx.export.oracle import in_onnxruntime

NEVER = (
    "(QLstm): ONNX has no",
    "(QuantizedLstm): ONNX has no",
    "has no soft form",
    "ConvTranspose does not take int",
)
"""What no opset can express."""


def faults_of(case, opset, runtime):
    network, inputs = case.network(), case.inputs()
    with bc.load(network, ["ref"], runtime=runtime, passes=False) as model:
        expected = model.run(inputs)
    nan = any(x.dtype.kind in "fV" and not np.isfinite(x).all() for x in inputs.values())
    try:
        exported = bc.to_onnx(network, opset=opset, strict_nan=nan)
    except bc.UnsupportedLayerError as error:
        too_old = opset < 21 and "opset" in str(error)
        if not too_old and not any(text in str(error) for text in NEVER):
            yield f"{case}: {error}"
        return
    state = {name: variable.initial.value for name, variable in network.variables.items()}
    actual = in_onnxruntime(exported, inputs | state)
    rounded = any(bc.onnx_support(layer, opset=opset).rounding for layer in network)
    for name, rule in case.tolerances().items():
        rule = Tolerance(absolute=1) if rounded and rule == Tolerance() else rule
        quantization = network.outputs[name].quantization
        if not (verdict := check_agreement(actual[name], expected[name], rule, quantization)):
            yield f"{case}: {name}: {verdict}"


@pytest.mark.parametrize(
    ("opset", "quick"),
    [(21, True), *(pytest.param(*x, marks=pytest.mark.long) for x in [(13, True), (21, False)])],
)
def test_conformance_cases_agree_or_are_refused_by_name(opset, quick, runtime):
    cases = (case for case in all_cases() if case.quick or not quick)
    assert [fault for case in cases for fault in faults_of(case, opset, runtime)] == []


def test_strict_nan_spells_out_nan_and_infinity():
    exported = bc.to_onnx(non_finite.network(), strict_nan=True)
    non_finite.check(in_onnxruntime(exported, non_finite.INPUTS))


def test_strict_nan_adds_nothing_where_no_nan_can_be():
    net = bc.Network()
    net.output("y", net.maximum(net.input("x", (2,)), 2))
    net.output("m", net.reduce(net.input("n", (2,), np.int32), "max", 0))
    nodes = bc.to_onnx(net, strict_nan=True).graph.node
    assert [node.op_type for node in nodes] == ["Max", "IsNaN", "Where", "ReduceMax"]


def test_inputs_outputs_nodes_and_weights_keep_their_names():
    net = bc.Network()
    x = net.input("x", (2,))
    y = net.add(x, net.constant([1.0, 2.0], name="offsets"), name="shift")
    for name, tensor in {"y": y, "again": y, "x": x, "fixed": net.constant([7.0])}.items():
        net.output(name, tensor)
    model = bc.to_onnx(net)
    assert (model.graph.node[0].name, model.graph.node[0].input) == ("shift", ["x", "offsets"])
    outputs = in_onnxruntime(model, {"x": np.float32([10, 20])})
    assert {name: value.tolist() for name, value in outputs.items()} == {
        "y": [11, 22],
        "again": [11, 22],
        "x": [10, 20],
        "fixed": [7],
    }


def test_a_variable_is_an_input_and_an_output():
    net = bc.Network()
    total = net.variable("total", [0.0])
    net.assign(total, summed := net.add(total, net.input("x", (1,))))
    net.output("y", net.multiply(summed, 2))
    outputs = in_onnxruntime(bc.to_onnx(net), {"x": np.float32([1]), "total": np.float32([4])})
    assert (outputs["y"], outputs["total.next"]) == (10, 5)


def test_a_subgraph_keeps_the_order_of_its_border():
    net = bc.Network()
    a, b = net.input("a", (1,)), net.input("b", (1,))
    net.output("y", net.unary(net.subtract(b, net.relu(a, name="positive"), name="gap"), "neg"))
    view = bc.Graph(net.layers, net.outputs.values()).view(net.layers[1:2])
    graph = bc.to_onnx(view).graph
    assert [x.name for x in (*graph.input, *graph.output)] == ["b", "positive", "gap"]


def quantized_convolution(rounding):
    net, scale = bc.Network(), bc.Quantization(0.5, 3)
    x = net.input("x", (1, 4, 4, 2), np.int8, scale)
    weights = net.constant(np.ones((3, 2, 1, 1)), np.int8, bc.Quantization([1, 2, 4], 0, 0))
    options = {"layout": "channels_last", "rounding": rounding, "name": "conv"}
    net.output("y", net.convolution(x, weights, [1, 2, 3], **options))
    return net


def test_a_quantized_layer_lies_right_between_dequantize_and_quantize():
    nodes = bc.to_onnx(quantized_convolution("half_even")).graph.node
    makers = {node.output[0]: node for node in nodes}
    (quantize,) = (node for node in nodes if node.op_type == "QuantizeLinear")
    assert (conv := makers[quantize.input[0]]).op_type == "Conv"
    assert [makers[name].op_type for name in conv.input] == ["DequantizeLinear"] * 3


def test_lost_rounding_is_reported_beforehand_and_in_a_warning(caplog):
    net = quantized_convolution("double")
    support = bc.onnx_support(net.layers[0])
    assert support
    assert support.operators == {"Conv", "DequantizeLinear", "QuantizeLinear", "Transpose"}
    assert "no 'double' rounding" in support.rounding
    with caplog.at_level(logging.WARNING):
        bc.to_onnx(net)
    assert "layer 'conv' may be a step off" in caplog.text


def test_the_opset_decides_the_operators():
    net = bc.Network()
    net.activation(net.input("x", (3,)), "gelu")
    assert bc.onnx_support(net.layers[0], opset=20).operators == {"Gelu"}
    assert bc.onnx_support(net.layers[0], opset=13).operators == {"Add", "Erf", "Mul"}


def test_the_support_check_reads_no_weights():
    unreadable = bc.Constant.derive(pytest.fail, "the weights were read")
    net, weights = bc.Network(), bc.Tensor("w", bc.TensorInfo((30, 30)), unreadable)
    net.matmul(net.input("x", (2, 30)), weights, transpose_b=True)
    assert bc.onnx_support(net.layers[0]).operators == {"MatMul"}


@dataclass(frozen=True)
class Opaque(layers.Descriptor):
    def infer(self, inputs):
        return inputs


@dataclass(frozen=True)
class Cube(Opaque):
    def decompose(self, net, inputs):
        return [net.multiply(net.multiply(inputs[0], inputs[0]), inputs[0])]


def test_a_plugins_layer_is_decomposed_or_refused_by_name():
    net = bc.Network()
    net.output("y", y := net.apply(Cube(), net.input("x", (1,))))
    assert in_onnxruntime(bc.to_onnx(net), {"x": np.float32([3])})["y"] == 27
    net.output("z", net.apply(Opaque(), y, name="secret"))
    assert bc.onnx_support(net.layers[1]).reason == "ONNX has no operator for Opaque"
    with pytest.raises(bc.UnsupportedLayerError, match=r"'secret' \(Opaque\)"):
        bc.to_onnx(net)


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"opset": 12}, bc.OptionError, "opset must be from 13"),
        ({"opset": "21"}, bc.OptionError, "not '21'"),
        ({"opset": 17, "exact": True}, bc.OptionError, "apply to the standard form"),
        ({"network": "model.onnx"}, bc.ModelError, "takes a Network"),
    ],
)
def test_bad_arguments(arguments, error, text):
    with pytest.raises(error, match=text):
        bc.to_onnx(**{"network": quantized_convolution("single"), **arguments})
