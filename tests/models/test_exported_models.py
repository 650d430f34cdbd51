"""Each trained model that is one network, in both forms of ONNX."""

import numpy as np
import onnx
import pytest

import backend_core as bc
from backend_core.testing import Tolerance, check_agreement, layer_tolerance, model_tolerance
from backend_core.testing.agreement import output_tolerance
from backend_core.testing.default_inputs import default_inputs
from tests.formats.onnx.building import by_onnxruntime
from tests.formats.onnx.export.oracle import in_onnxruntime
from tests.models.fetch import ENTRIES
from tests.models.test_onnx_models import photo

pytestmark = pytest.mark.long
BRANCHING = "silero_vad_f32.onnx"
FILES = [x["file"] for x in ENTRIES if x["file"].endswith((".onnx", ".tflite"))]
SIZES = {"height": 96, "width": 128}


@pytest.fixture(params=[name for name in FILES if name != BRANCHING])
def path(request, models):
    return models / request.param


def network_of(path, runtime):
    with bc.load(path, ["ref"], runtime=runtime) as model:
        shapes = {
            name: [SIZES.get(size, 1) if isinstance(size, str) else size for size in spec.shape]
            for name, spec in model.inputs.items()
        }
    return bc.read(path, shapes=shapes, runtime=runtime)


def inputs_of(network, folder):
    """A photo for an input of bytes or float32 that has its shape, and noise for any other."""
    inputs = default_inputs({name: bc.TensorSpec.of(x.info) for name, x in network.inputs.items()})
    for name, x in inputs.items():
        if x.ndim == 4 and x.dtype in (np.uint8, np.float32) and 3 in x.shape[1::2]:
            order = (0, 1, 2, 3) if x.shape[1] == 3 else (0, 2, 3, 1)
            sizes = x.shape[2:] if x.shape[1] == 3 else x.shape[1:3]
            inputs[name] = photo(folder, *sizes).transpose(order).astype(x.dtype)
    return inputs


def on_ref(source, inputs, runtime):
    with bc.load(source, ["ref"], runtime=runtime) as model:
        return model.run(inputs)


def test_the_exact_form_is_identical_and_the_standard_form_agrees(path, models, runtime):
    network = network_of(path, runtime)
    inputs, saved = inputs_of(network, models), bc.to_onnx(network, exact=True).SerializeToString()
    expected, actual = on_ref(network, inputs, runtime), on_ref(saved, inputs, runtime)
    assert list(actual) == list(expected)
    assert all(actual[name].tobytes() == expected[name].tobytes() for name in expected)

    if any(layer.type == "QLstm" for layer in network):
        with pytest.raises(bc.UnsupportedLayerError, match="no operator for QLstm"):
            bc.to_onnx(network)
        return
    choosing = any(layer.type in ("ArgMinMax", "DetectionPostProcess") for layer in network)
    if choosing and any(bc.onnx_support(layer).rounding for layer in network):
        # Single steps of rounding add up, and then decide between near ties.
        onnx.checker.check_model(bc.to_onnx(network), full_check=True)
        check_each_layer(network, inputs, runtime)
        return
    rules = {name: output_tolerance(network.layers, x) for name, x in network.outputs.items()}
    if path.suffix == ".onnx":
        expected, optimized = (by_onnxruntime(path, inputs, fast) for fast in (False, True))
        for name, tensor in network.outputs.items():
            if rules[name] == model_tolerance(tensor.info):
                spread = float(np.abs(expected[name] - optimized[name]).max())
                rules[name] = model_tolerance(tensor.info, spread=spread)
    state = {name: variable.initial.value for name, variable in network.variables.items()}
    actual = in_onnxruntime(bc.to_onnx(network), inputs | state)
    for name, tensor in network.outputs.items():
        verdict = check_agreement(actual[name], expected[name], rules[name], tensor.quantization)
        assert verdict, f"{name}: {verdict}"


def check_each_layer(network, inputs, runtime):
    """Each is given the reference's own inputs, and may be a step off only if that is reported."""
    made = {str(n): x for n, x in enumerate(x for layer in network for x in layer.outputs)}
    everything = bc.Network.of(network.inputs, network.layers, made)
    with bc.load(everything, ["ref"], runtime=runtime, passes=False) as model:
        values = {made[name]: value for name, value in model.run(inputs).items()}
    values |= {tensor: inputs[name] for name, tensor in network.inputs.items()}
    for layer in network:
        alone = bc.SubgraphView([layer], layer.outputs).to_network()
        feeds = {name: values[tensor] for name, tensor in alone.inputs.items()}
        for index, actual in enumerate(in_onnxruntime(bc.to_onnx(alone), feeds).values()):
            rounded = bc.onnx_support(layer).rounding
            rule = Tolerance(absolute=1) if rounded else layer_tolerance(layer, index)
            verdict = check_agreement(actual, values[layer.outputs[index]], rule)
            assert verdict, f"{layer}: {verdict}"
