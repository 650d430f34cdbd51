"""Layers whose plainest ONNX is invalid, or is spoilt by ONNX Runtime's rewrites."""

import numpy as np
import pytest

import backend_core as bc
from tests.formats.onnx.export.oracle import in_onnxruntime


def exported_result(net, x):
    return in_onnxruntime(bc.to_onnx(net), {"x": x})["y"].tolist()


@pytest.mark.parametrize(
    ("function", "window", "expected"), [("max", 2, [2, 3, 3]), ("average", 1, [1, 2, 3, 0])]
)
def test_ceil_mode_drops_a_last_window_that_starts_in_the_padding(function, window, expected):
    net = bc.Network()
    options = {"strides": 1, "padding": [(0, 2)], "ceil_mode": True}
    net.output("y", net.pooling(net.input("x", (1, 1, 3)), function, window, **options))
    assert exported_result(net, np.float32([[[1, 2, 3]]])) == [[expected]]


def test_a_quantized_average_may_be_dilated():
    net = bc.Network()
    x = net.input("x", (1, 1, 1, 4), np.int8, bc.Quantization(0.5, 1))
    net.output("y", net.pooling(x, "average", (1, 2), strides=1, dilations=(1, 2)))
    assert exported_result(net, np.int8([[[[1, 2, 5, 10]]]])) == [[[[3, 6]]]]


@pytest.mark.parametrize("transpose_a", [False, True])
def test_a_product_keeps_all_16_bits_of_its_data(transpose_a):
    net, unit = bc.Network(), bc.Quantization(1)
    data = np.int16([[[30000, 7]]]).transpose((0, 2, 1) if transpose_a else (0, 1, 2))
    x = net.input("x", data.shape, np.int16, unit)
    weights = net.constant([[16, 0], [16, 48]], np.int8, bc.Quantization(1 / 16))
    y = net.matmul(x, weights, transpose_a=transpose_a, quantization=unit)
    net.output("y", y)
    assert exported_result(net, data) == [[[30007, 21]]]


def test_a_batch_of_weights_may_have_a_scale_for_each_column():
    net = bc.Network()
    x = net.input("x", (1, 1, 2), np.uint8, bc.Quantization(1))
    weights = net.constant([[[1, 2], [3, 4]]], np.int8, bc.Quantization([1, 2], 0, 2))
    bias = net.constant([10, 20], np.int32)
    net.output("y", net.matmul(x, weights, bias, quantization=bc.Quantization(1)))
    assert exported_result(net, np.uint8([[[1, 2]]])) == [[[7 + 10, (10 + 20) * 2]]]


def test_dequantized_int8_may_be_moved_about():
    net = bc.Network()
    x = net.input("x", (4,), np.int8, bc.Quantization(0.5, -2))
    real = net.dequantize(net.relu(x))
    net.output("y", net.add(net.transpose(net.reshape(real, (2, 2)), (1, 0)), 10))
    announced = set().union(*(bc.onnx_support(layer).operators for layer in net))
    assert {node.op_type for node in bc.to_onnx(net).graph.node} == announced
    assert exported_result(net, np.int8([-8, 0, 2, 5])) == [[10, 12], [11, 13.5]]
