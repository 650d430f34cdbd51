import numpy as np
import pytest

from backend_core import Quantization, layers

IN, OUT = Quantization(0.02, 120), Quantization(0.05, 100)


def real(case, *shape, quantization=IN):
    """An input as ONNX dequantizes it: labelled by a cast."""
    x = case.input(*shape, dtype="uint8")
    return case.net.dequantize(case.net.apply(layers.Cast(x.dtype, quantization), x))


def weights(case, *shape, axis=0, dtype="float32"):
    scales = Quantization(np.geomspace(0.001, 0.004, shape[axis]), axis=axis)
    stored = case.random.integers(-127, 128, shape)
    return case.net.dequantize(case.net.constant(stored, "int8", scales), dtype)


def computing(case, y, quantization=OUT, tolerance=0):
    kinds = case.check(case.net.quantize(y, "uint8", quantization), tolerance=tolerance)
    assert len(np.unique(case.results[0])) > 2
    return [kind for kind in kinds if kind != "Cast"]


@pytest.mark.parametrize(
    "build",
    [
        lambda c, x: c.net.add(x, real(c, 3, 1, 1, quantization=Quantization(0.01))),
        lambda c, x: c.net.multiply(weights(c, 1, 6), x),
        lambda c, x: c.net.concat([x, real(c, 2, 1, 6, 6, quantization=OUT)], 1),
        lambda c, x: c.net.pooling(x, "max", 3, padding=1),
        lambda c, x: c.net.pooling(x, "average", 2),
        lambda c, x: c.net.activation(x, "sigmoid"),
        lambda c, x: c.net.relu(x),
        lambda c, x: c.net.softmax(x),
        lambda c, x: c.net.reduce(x, "mean", 2),
        lambda c, x: c.net.resize(x, (2, 3, 9, 9), "linear"),
    ],
)
def test_a_layer_between_dequantize_and_quantize_is_quantized_exactly(case, build):
    (kind,) = computing(case, build(case, real(case, 2, 3, 6, 6)))
    assert "uantize" not in kind


@pytest.mark.parametrize(("quantization", "last"), [(IN, []), (OUT, ["Quantize"])])
def test_data_moves_as_integers(case, net, quantization, last):
    y = net.pad(net.transpose(real(case, 4, 6)), [(1, 0), (0, 2)])
    kinds = computing(case, net.split(y, 2, 1)[1], quantization)
    assert kinds == ["Transpose", "Pad", "Split", *last]


def test_padding_with_a_value_between_steps_stays_in_floats(case, net):
    y = net.pad(real(case, 4, 6), [(1, 1)] * 2, value=5)
    assert computing(case, y) == ["Dequantize", "Pad", "Quantize"]


def test_a_convolution_gets_back_its_integer_bias(case, net):
    w = weights(case, 4, 3, 3, 3)
    units = Quantization(np.geomspace(0.001, 0.004, 4).astype("float32") * IN.scale, axis=0)
    bias = net.dequantize(net.constant([-9000, 3, 0, 12345], "int32", units))
    y = net.convolution(real(case, 1, 3, 6, 6), w, bias, padding=1)
    assert computing(case, y, tolerance=1) == ["Convolution"]
    assert case.layers[-1].inputs[2].value.tolist() == [-9000, 3, 0, 12345]


def test_a_matmul_with_transposed_weights_and_a_separate_bias(case, net):
    y = net.matmul(real(case, 5, 8), net.transpose(weights(case, 4, 8)))
    assert computing(case, net.add(y, case.data(4)), tolerance=1) == ["MatMul"]


def test_a_matmul_of_two_quantized_inputs(case, net):
    y = net.matmul(real(case, 5, 3), real(case, 3, 4))
    assert computing(case, y, tolerance=1) == ["MatMul"]


@pytest.mark.parametrize(("zero", "last"), [(0, []), (100, ["Activation"])])
def test_a_clamp_stays_only_if_saturation_does_not_do_it(case, net, zero, last):
    y = net.relu(net.matmul(real(case, 5, 8), weights(case, 8, 4, axis=1)))
    assert computing(case, y, Quantization(0.02, zero), 1) == ["MatMul", *last]


def test_a_bias_too_large_for_the_sum_leaves_it_in_floats(case, net):
    y = net.matmul(real(case, 5, 8), weights(case, 8, 4, axis=1), [1e6, 0, 0, 0])
    assert computing(case, y) == ["Dequantize", "MatMul", "Quantize"]


def test_a_float_result_that_is_needed_survives(case, net):
    y = net.matmul(real(case, 5, 8), weights(case, 8, 4, axis=1))
    assert case.check(y, net.quantize(y, "uint8", OUT))[1:] == ["Dequantize", "MatMul", "Quantize"]


@pytest.mark.parametrize(
    ("axis", "dtype", "stored"),
    [(1, "float32", "int8"), (0, "float32", "float32"), (1, "float16", "float16")],
)
def test_weights_under_float_data_stay_integers_only_where_exact(case, net, axis, dtype, stored):
    y = net.matmul(case.input(5, 8, dtype=dtype), weights(case, 8, 4, axis=axis, dtype=dtype))
    assert case.check(y, tolerance=0) == ["MatMul"]
    assert case.layers[0].inputs[1].dtype == stored


def test_quantizing_and_then_dequantizing_still_rounds(case, net):
    y = net.dequantize(net.quantize(case.input(9), "uint8", OUT))
    assert case.check(y, tolerance=0) == ["Quantize", "Dequantize"]


def test_casts_that_drop_and_restore_a_label_cancel_across_a_split(case, net):
    x = case.input(4, 6, dtype="uint8", quantization=IN)
    first, second = net.split(net.transpose(net.cast(x, "uint8")), 2, 0)
    restored = net.apply(layers.Cast(x.dtype, IN), first)
    assert case.check(restored, second, tolerance=0) == ["Transpose", "Split", "Cast"]
