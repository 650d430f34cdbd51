import pytest

import backend_core as bc
from backend_core.testing import Tolerance, check_agreement
from tests.formats.onnx.building import by_onnxruntime


@pytest.fixture
def load(runtime):
    """Loads a message, bytes or a path, on `ref` by default, and closes it after the test."""
    loaded = []

    def load(model, backends=("ref",), **options):
        source = model.SerializeToString() if hasattr(model, "graph") else model
        loaded.append(bc.load(source, list(backends), runtime=runtime, **options))
        return loaded[-1]

    yield load
    for model in loaded:
        model.close()


@pytest.fixture(params=["ref", pytest.param("cl,ref", marks=pytest.mark.long)])
def agrees(request, load):
    """Checks one loaded model against ONNX Runtime, for each set of feeds in turn.

    Integers must be identical, or within `steps` where they are quantized results.
    """

    def agrees(model, *feed_sets, steps=0):
        loaded = load(model, request.param.split(","))
        for feeds in feed_sets:
            outputs, expected = loaded.run(feeds), by_onnxruntime(model, feeds)
            assert list(outputs) == list(expected)
            for name, wanted in expected.items():
                relative = {"float16": 2e-3}.get(wanted.dtype.name, 2e-5)
                real = wanted.dtype.kind == "f"
                rule = Tolerance(relative=relative) if real else Tolerance(absolute=steps)
                assert outputs[name].dtype == wanted.dtype
                assert (verdict := check_agreement(outputs[name], wanted, rule)), (name, verdict)
        return loaded

    return agrees
