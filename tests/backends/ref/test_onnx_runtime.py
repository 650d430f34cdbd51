"""`ref` against ONNX Runtime, on every conformance case that ONNX can express."""

import re

import numpy as np
import pytest

import backend_core as bc
from backend_core.testing import Tolerance, all_cases, check_agreement, layer_tolerance
from tests.backends.ref import onnx_oracle

pytestmark = pytest.mark.filterwarnings("error")

BY_HAND = re.compile(
    r"""
    Pooling-(max_dilated-|\w+_of_padding|max_nan)   # It refuses padding as large as the window.
    | MatMul-extreme_sums | Resize-long_axis         # Its float32 is too coarse for these.
    | (MatMul|\w*Convolution)-sum_\w*_bits
    | Binary-(shift|negative_powers|division_by_zero)
    | Cast-to_u?int\d+-float
    | Reduce-(of_nothing|nan) | ArgMinMax-nan | Pad-reflect_past_size
    """,
    re.VERBOSE,
)
"""ONNX Runtime cannot judge these, or ONNX leaves them open. test_by_hand.py covers them."""

KNOWN = {kind.__name__ for kind in onnx_oracle.compute.registry} | {"Cast"}
CASES = [c for c in all_cases() if c.layer in KNOWN and not BY_HAND.match(c.name)]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_case(evaluate, case):
    network = case.network()
    values = evaluate(network, case.inputs())
    for layer in network:
        with np.errstate(over="ignore"):
            results = onnx_oracle.expected(layer, [values[tensor] for tensor in layer.inputs])
        for index, (tensor, result) in enumerate(zip(layer.outputs, results, strict=True)):
            # The oracle sums in floats, so here no quantized sum has to be identical.
            integer = isinstance(layer.descriptor, onnx_oracle.WEIGHTED) and tensor.quantization
            tolerance = Tolerance(absolute=1) if integer else layer_tolerance(layer, index)
            verdict = check_agreement(values[tensor], result, tolerance)
            assert verdict, f"{layer.descriptor}: {verdict}"


@pytest.mark.parametrize(
    "case",
    [
        c
        for c in CASES
        if c.layer == "Convolution"
        and c.type in ("qint8", "quint8")
        # Its QLinearConv takes one zero point for all channels. `test_case` judges those.
        and not c.variant.startswith("channel_zero_points")
    ],
    ids=str,
)
def test_half_even_is_identical_to_qlinearconv(evaluate, case):
    original = case.network()
    (layer,), net = original.layers, bc.Network.of(original.inputs, [], {})
    descriptor = layer.descriptor.changed(rounding="half_even")
    y = net.apply(descriptor, *layer.inputs, quantization=layer.output.quantization)
    values = evaluate(net, case.inputs())

    def parameters(tensor):
        quantization = tensor.quantization
        zero_points = np.array(quantization.zero_points, tensor.dtype)
        return np.float32(quantization.scales).squeeze(), zero_points.squeeze()

    x, w, *bias = layer.inputs
    axis = 1 if descriptor.layout == "channels_first" else -1
    expected = onnx_oracle.op(
        "QLinearConv",
        *(np.moveaxis(values[x], axis, 1), *parameters(x), values[w], *parameters(w)),
        *(*parameters(y), *(values[tensor] for tensor in bias)),
        group=descriptor.groups,
        strides=descriptor.strides,
        dilations=descriptor.dilations,
        pads=np.transpose(descriptor.padding).ravel().tolist(),
    )
    np.testing.assert_array_equal(np.moveaxis(values[y], axis, 1), expected)


@pytest.mark.parametrize("case", [c for c in CASES if c.quick and c.type == "float32"], ids=str)
def test_float64(evaluate, case):
    """The same layer in float64 gives the float32 result."""
    network = case.network()
    values, net = evaluate(network, case.inputs()), bc.Network()
    layer = next(layer for layer in network if layer.type == case.layer)
    arrays = [values[tensor] for tensor in layer.inputs]
    wide = [
        net.constant(x, np.float64 if x.dtype == np.float32 else None, tensor.quantization)
        for x, tensor in zip(arrays, layer.inputs, strict=True)
    ]
    outputs = net.layer(layer.descriptor, *wide)
    found = evaluate(net)
    for tensor, expected in zip(outputs, onnx_oracle.expected(layer, arrays), strict=True):
        assert check_agreement(expected, found[tensor], layer_tolerance(layer))
