import contextlib

import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import backend_core as bc
from backend_core.formats.onnx.schemas import plain
from backend_core.formats.onnx.table import MICROSOFT, READERS
from tests.formats.onnx.cases import CASES, QUANTIZED_CASES


@pytest.mark.parametrize("name", CASES)
def test_operator_agrees_with_onnxruntime(name, agrees):
    agrees(*CASES[name])


@pytest.mark.parametrize("name", QUANTIZED_CASES)
def test_quantized_operator_agrees_with_onnxruntime(name, agrees):
    agrees(*QUANTIZED_CASES[name], steps=0 if name.endswith(("Integer", "Linear")) else 1)


def test_every_attribute_of_onnxruntime_s_operators_may_have_its_default():
    checked = 0
    for schema in get_all_operator_schema():
        if schema.domain == MICROSOFT and (reader := READERS.get(f"{MICROSOFT}.{schema.name}")):
            protos = {
                name: onnx.AttributeProto.FromString(attribute._default_value)
                for name, attribute in schema.attributes.items()
            }
            given = {name: plain(proto) for name, proto in protos.items() if proto.type}
            # A required attribute has no default, and is asked for after the others are checked.
            with contextlib.suppress(bc.ModelError):
                reader.bind(given, {}, 1)
            checked += len(given)
    assert checked > 40
