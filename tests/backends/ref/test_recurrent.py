"""LSTM and GRU on `ref`: against ONNX Runtime, and the integer LSTMs against the float one.

The tests of the TFLite reader hold the other options, and the integer arithmetic, to LiteRT.
"""

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import backend_core as bc
from backend_core import layers
from backend_core.testing import Tolerance, all_cases, check_agreement

ONNX_NAMES = {
    "elu": "Elu",
    "hard_sigmoid": "HardSigmoid",
    "leaky_relu": "LeakyRelu",
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
}


def cases(layer, variants):
    return [c for c in all_cases() if f"{c.layer} {c.type}" == layer and c.variant in variants]


def onnx_runtime(kind, options, operands, activations, **attributes):
    """Every operand but the data and the lengths gains the axis of directions."""
    x, *rest = operands
    arrays = [x if options.time_major else x.swapaxes(0, 1)]
    arrays += [a if a is None or a.dtype == np.int32 else a[None] for a in rest]
    names = ["" if a is None else f"i{i}" for i, a in enumerate(arrays)]
    attributes["activations"] = [ONNX_NAMES[a.function] for a in activations]
    if alphas := [a.alpha for a in activations if a.alpha]:
        attributes["activation_alpha"] = alphas
    if betas := [a.beta for a in activations if a.beta]:
        attributes["activation_beta"] = betas
    if options.gate_clip:
        attributes["clip"] = options.gate_clip
    attributes["direction"] = "reverse" if options.reverse else "forward"
    outputs = ["y", "h", "c"][: len(activations)]
    node = helper.make_node(kind, names, outputs, hidden_size=arrays[2].shape[2], **attributes)
    constants = [numpy_helper.from_array(a, n) for a, n in zip(arrays, names, strict=True) if n]
    infos = [helper.make_tensor_value_info(name, 1, None) for name in outputs]
    graph = helper.make_graph([node], "", [], infos, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    y, *state = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {})
    return [y[:, 0] if options.time_major else y[:, 0].swapaxes(0, 1), *(s[0] for s in state)]


def operands(evaluate, case):
    """A case's one layer, its inputs by name, and its outputs."""
    network, inputs = case.network(), case.inputs()
    (layer,) = network
    for name, value in inputs.items():
        if value.dtype == np.int32 and value.ndim == 1 and case.variant.startswith("lengths"):
            inputs[name] = value.clip(1, 5)  # ONNX has no longer ones, and resets an empty one.
    values = evaluate(network, inputs)
    given = layer.descriptor.named([values[tensor] for tensor in layer.inputs])
    return layer, given, [values[tensor] for tensor in layer.outputs]


def assert_agree(actual, expected, tolerance=Tolerance(relative=2e-5)):  # noqa: B008
    for got, wanted in zip(actual, expected, strict=True):
        verdict = check_agreement(got, wanted, tolerance)
        assert verdict, str(verdict)


LSTM_VARIANTS = "plain peepholes batch_major_reversed lengths activations coupled_to_input long"


@pytest.mark.parametrize("case", cases("Lstm float32", LSTM_VARIANTS.split()), ids=str)
def test_lstm_against_onnx_runtime(evaluate, case):
    layer, given, actual = operands(evaluate, case)
    options = layer.descriptor

    def reordered(name, gates=options.gates):
        parts = dict(zip(gates, np.split(given[name], len(gates)), strict=True))
        order = ("input", "output", "forget", "cell")[: 3 + ("cell" in gates)]
        return np.concatenate([parts.get(gate, parts["output"]) for gate in order])

    bias = reordered("bias")
    inputs = [given["x"], reordered("weights"), reordered("recurrent_weights")]
    inputs += [np.append(bias, 0 * bias), given.get("lengths"), given["hidden"], given["cell"]]
    inputs += [reordered("peepholes", ("input", "forget", "output"))] if options.peepholes else []
    activations = options.gate_activation, options.cell_activation, options.output_activation
    coupled = int(options.coupling != "none")
    assert_agree(actual, onnx_runtime("LSTM", options, inputs, activations, input_forget=coupled))


GRU_VARIANTS = "plain linear_before_reset lengths_reversed activations wide"


@pytest.mark.parametrize("case", cases("Gru float32", GRU_VARIANTS.split()), ids=str)
def test_gru_against_onnx_runtime(evaluate, case):
    layer, given, actual = operands(evaluate, case)
    options, bias = layer.descriptor, np.append(given["bias"], given["recurrent_bias"])
    inputs = [given["x"], given["weights"], given["recurrent_weights"], bias]
    inputs += [given.get("lengths"), given["hidden"]]
    activations = options.gate_activation, options.candidate_activation
    linear = int(options.linear_before_reset)
    expected = onnx_runtime("GRU", options, inputs, activations, linear_before_reset=linear)
    assert_agree(actual, expected)


def real(x, tensor):
    scales, zero_points = tensor.quantization.arrays(x.ndim)
    return ((x - zero_points) * scales).astype(np.float32)


INTEGER_VARIANTS = [
    "plain",
    "coupled",
    "coupled_to_input",
    "peepholes",
    "projection",
    "normalized",
    "cell_clip",
    "batch_major_reversed",
    "projection_unclipped",
    "all_options",
]


@pytest.mark.parametrize(
    "case",
    cases("QLstm qint8", INTEGER_VARIANTS) + cases("QuantizedLstm quint8", INTEGER_VARIANTS),
    ids=str,
)
def test_integer_lstm_against_the_float_formula(evaluate, case):
    layer, given, (actual, _, _) = operands(evaluate, case)
    options, tensors = layer.descriptor, layer.descriptor.named(layer.inputs)
    reals = {name: real(given[name], t) for name, t in tensors.items() if t.quantization}

    def scales(name):
        return np.float32(tensors[name].quantization.scales)

    normalizes = options.layer_normalization
    unit = scales("norm_scales") / 1024 if normalizes else scales("weights") * scales("x")
    reals["bias"] = given["bias"] * unit
    if options.projection:
        unit = scales("projection") * options.gated.scale
        reals["projection_bias"] = given["projection_bias"] * unit
    shared = {name: value for name, value in vars(options).items() if hasattr(layers.Lstm, name)}
    net = bc.Network()
    constants = [net.constant(reals[name], np.float32) for name in options.input_names]
    x = net.input("x", constants[0].shape)
    y, _, _ = net.layer(layers.Lstm(**shared), x, *constants[1:])
    expected = evaluate(net, {"x": reals["x"]})[y]
    # The hidden state is rounded at each step, and its error goes round again.
    bound = Tolerance(absolute=2 * float(scales("hidden")[0]))
    assert_agree([real(actual, layer.output)], [expected], bound)


@pytest.mark.parametrize(
    ("descriptor", "change", "message"),
    [
        (layers.Lstm(), {1: (8, 4)}, r"weights must have the shape \[8, 3\]"),
        (layers.Lstm(), {0: (5, 3)}, "steps, a batch and features"),
        (layers.Lstm(peepholes=True), {}, "expected 7 inputs"),
        (layers.Lstm(cell_clip=-1), {}, "negative"),
        (layers.Lstm(gate_activation=layers.Activation("tan")), {}, "Did you mean 'tanh'"),
        (layers.QLstm(), {}, "x must be int8"),
        (layers.QuantizedLstm(cell_clip=1), {}, "it has no"),
        (layers.Gru(), {}, r"weights must have the shape \[6, 3\]"),
    ],
)
def test_impossible_layers_are_refused(descriptor, change, message):
    shapes = dict(enumerate([(5, 1, 3), (8, 3), (8, 2), (8,), (1, 2), (1, 2)])) | change
    net = bc.Network()
    with pytest.raises(bc.ModelError, match=f"'mine'.*{message}"):
        net.layer(descriptor, *(net.input(str(i), s) for i, s in shapes.items()), name="mine")
