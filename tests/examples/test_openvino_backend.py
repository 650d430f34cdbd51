import numpy as np
import onnxruntime
import pytest

import backend_core as bc
from backend_core.formats.hub import fetch
from backend_core.testing import Tolerance, assert_backends_agree, check_agreement, conform
from tests.formats.onnx.export import non_finite


def test_it_is_at_most_60_lines(examples):
    sources = (examples / "openvino_backend/openvino_backend").glob("*.py")
    assert sum(len(path.read_text().splitlines()) for path in sources) <= 60


@pytest.mark.long
def test_the_quick_cases_conform(openvino):
    report = conform(openvino, quick=True, isolate=False)
    assert report.passed, str(report)
    passed = {result.layer for result in report.results if result.status == "passed"}
    assert {"Attention", "Convolution", "Lstm", "MatMul", "Pooling", "Resize"} <= passed


@pytest.mark.long
def test_nan_and_infinity_are_kept_by_a_compiler_whose_operators_lose_them(openvino):
    import openvino as compiler  # After the plugin, which turns its telemetry off.

    exported = bc.to_onnx(non_finite.network(), strict_nan=True).SerializeToString()
    core = compiler.Core()
    model = core.compile_model(
        core.read_model(exported), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    non_finite.check(model(non_finite.INPUTS))


@pytest.mark.long
@pytest.mark.parametrize("name", ["derived_mobilenet_v2_f32.onnx", "tiny_resnet8_f32.tflite"])
def test_it_runs_nearly_all_of_a_model(models, openvino, name):
    assert_backends_agree(models / name, backends=[openvino], min_share=0.99)


@pytest.mark.long
def test_it_runs_minilm(openvino):
    path = fetch("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx")
    ids = np.array([[101, 1037, 4937, 25126, 1012, 102]])
    inputs = {"input_ids": ids, "attention_mask": ids.clip(1, 1), "token_type_ids": ids * 0}
    with bc.load(path, [openvino, "ref"], late_failure="error") as model:
        (actual,) = model.run(inputs).values()
        heavy = [row for row in model.placement if row.type in ("Attention", "MatMul")]
    assert {row.backend for row in heavy} == {"openvino"}
    (expected,) = onnxruntime.InferenceSession(path).run(None, inputs)
    assert check_agreement(actual, expected, Tolerance(relative=1e-4))
