import pytest

from tests.formats.onnx.cases import CASES, QUANTIZED_CASES


@pytest.mark.parametrize("name", CASES)
def test_operator_agrees_with_onnxruntime(name, agrees):
    agrees(*CASES[name])


@pytest.mark.parametrize("name", QUANTIZED_CASES)
def test_quantized_operator_agrees_with_onnxruntime(name, agrees):
    agrees(*QUANTIZED_CASES[name], steps=0 if name.endswith(("Integer", "Linear")) else 1)
