"""Each trained model that is one network, in both forms of ONNX."""

import numpy as np
import onnx
import pytest

import backend_core as bc
from backend_core.testing import check_agreement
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
    choosing = [x for x in network if x.type in ("ArgMinMax", "DetectionPostProcess")]
    if choosing and any(bc.onnx_support(layer).rounding for layer in network):
        # One step of rounding decides between near ties, so judge what the choice is made from.
        onnx.checker.check_model(bc.to_onnx(network), full_check=True)
        network.outputs = {x.name: x for x in choosing[0].inputs if not x.constant}
        expected = on_ref(network, inputs, runtime)
    if path.suffix == ".onnx":
        expected = by_onnxruntime(onnx.load(path), inputs)
    state = {name: variable.initial.value for name, variable in network.variables.items()}
    actual = in_onnxruntime(bc.to_onnx(network), inputs | state)
    for name, tensor in network.outputs.items():
        rule = output_tolerance(network.layers, tensor)
        verdict = check_agreement(actual[name], expected[name], rule, tensor.quantization)
        assert verdict, f"{name}: {verdict}"
