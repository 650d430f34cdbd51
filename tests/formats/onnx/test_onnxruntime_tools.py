"""Files as ONNX Runtime's own quantizer writes them."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime import quantization

import backend_core as bc
from backend_core.testing import check_agreement, model_tolerance
from tests.formats.onnx.building import by_onnxruntime, noise, parsed

CONVOLUTIONAL = """
g (float[2, 3, 8, 8] x) => (float[2, 5] y) {
    c = Conv <pads = [1, 1, 1, 1]> (x, kernel, bias)
    leaky = LeakyRelu <alpha = 0.2> (c)
    gate = Sigmoid(c)
    gated = Mul(leaky, gate)
    sum = Add(gated, c)
    high = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (sum)
    mean = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (sum)
    both = Concat <axis = 1> (high, mean)
    pooled = GlobalAveragePool(both)
    flat = Flatten(pooled)
    hidden = Gemm <transB = 1> (flat, dense, bias)
    logits = MatMul(hidden, last)
    y = Softmax(logits)
}"""
RECURRENT = """
g (float[6, 2, 8] x) => (float[2, 2, 5] y) {
    steps, h = LSTM <hidden_size = 4, direction = "bidirectional"> (x, gates, recurrent)
    y = MatMul(h, last)
}"""
WEIGHTS = {
    "kernel": (4, 3, 3, 3), "bias": (4,), "dense": (4, 8), "last": (4, 5), "gates": (2, 16, 8),
    "recurrent": (2, 16, 4),
}  # fmt: skip


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self._feeds = iter([feeds])

    def get_next(self):
        return next(self._feeds, None)


def saved(text, folder):
    model = parsed(text, opset=17)
    used = {name for node in model.graph.node for name in node.input} & WEIGHTS.keys()
    model.graph.initializer.extend(numpy_helper.from_array(noise(*WEIGHTS[n]) / 3, n) for n in used)
    onnx.save(model, folder / "float.onnx")
    return folder / "float.onnx", folder / "quantized.onnx"


def check(model, path, feeds):
    expected = by_onnxruntime(path, feeds)["y"]
    rule = model_tolerance(bc.TensorInfo(expected.shape), "quantized")
    assert (verdict := check_agreement(model.run(feeds)["y"], expected, rule)), verdict


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("activations", ["QInt8", "QUInt8"])
@pytest.mark.parametrize("style", ["QDQ", "QOperator"])
def test_static_quantization_runs_as_integer_layers(
    style, activations, per_channel, tmp_path, load
):
    (source, target), feeds = saved(CONVOLUTIONAL, tmp_path), {"x": noise(2, 3, 8, 8)}
    quantization.quantize_static(
        source,
        target,
        Calibration(feeds),
        quantization.QuantFormat[style],
        per_channel=per_channel,
        activation_type=quantization.QuantType[activations],
    )
    check(model := load(target), target, feeds)
    types = [row.type for row in model.placement]
    assert (types.count("Quantize"), types.count("Dequantize")) == (1, 1)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("text", "shape", "operator"),
    [(CONVOLUTIONAL, (2, 3, 8, 8), "ConvInteger"), (RECURRENT, (6, 2, 8), "DynamicQuantizeLSTM")],
    ids=["convolutional", "recurrent"],
)
def test_dynamic_quantization_needs_one_plan(text, shape, operator, per_channel, tmp_path, load):
    source, target = saved(text, tmp_path)
    quantization.quantize_dynamic(source, target, per_channel=per_channel)
    assert operator in {node.op_type for node in onnx.load(target).graph.node}
    model = load(target)
    for x in (noise(*shape), 3 * noise(*shape, seed=1), np.abs(noise(*shape))):
        check(model, target, {"x": x})
    assert model.memory_report.plans == 1
