"""What the conformance cases leave out: other work-groups, memories and options."""

import numpy as np
import pytest

import backend_core as bc
from backend_core.testing import Tolerance, all_cases, check_agreement
from backend_core.testing.cases import recurrent
from backend_core.testing.cases.case import each
from tests.formats.tflite.building import check
from tests.formats.tflite.recurrent_cases import OPTIONS, lstm
from tests.runtime.fakes import onnx_model

pytestmark = pytest.mark.long
CASES = {case.name: case for case in all_cases()}


def compare(runtime, case, tolerance=None, **options):
    network, inputs = case.network(), case.inputs()
    expected = bc.load(network, backends=["ref"], runtime=runtime).run(inputs)
    with bc.load(network, backends=["cl"], options={"cl": options}, runtime=runtime) as model:
        actual = model.run(inputs)
        assert [row.type for row in model.placement] == [case.layer]
    for name, own in case.tolerances().items():
        verdict = check_agreement(actual[name], expected[name], tolerance or own)
        assert verdict, f"{name}: {verdict}"


@pytest.mark.parametrize("limit", [1, 5])
@pytest.mark.parametrize("name", ["QLstm-all_options-qint8", "Gru-plain-float32"])
def test_small_work_groups(runtime, name, limit):
    compare(runtime, CASES[name], schedule="gpu", max_work_group=limit)


def test_state_that_does_not_fit_local_memory(runtime):
    """No device has the 4 MB that these units need."""
    sizes = (2, 2, 3, 2**17)
    options = {"projection": True, "outputs": 5}
    (case,) = each(
        bc.layers.Lstm, "huge", "float32", recurrent.lstm, bc.layers.Lstm, sizes, **options
    )
    compare(runtime, case, Tolerance(relative=1e-4), schedule="gpu")


def test_half_precision(runtime):
    compare(runtime, CASES["Lstm-all_options-float32"], Tolerance(cosine=0.999), fp16=True)


def test_half_precision_keeps_weights_beyond_its_range(runtime, schedule):
    source = onnx_model(
        "m (float[2, 1, 1] x) => (float[2, 1, 1, 1] y) { y = RNN<hidden_size=1>(x, w, r) }",
        w=np.float32([[[1]]]),
        r=np.float32([[[2**20]]]),
    )
    options = {"cl": {"schedule": schedule, "fp16": True}}
    with bc.load(source, ["cl"], options, runtime=runtime) as model:
        y = model.run({"x": np.float32([[[2**-20]], [[0]]])})["y"]
    np.testing.assert_allclose(y.ravel(), [2**-20, np.tanh(1)], rtol=2e-3)


@pytest.mark.parametrize("options", [(), OPTIONS], ids=["plain", "all_options"])
def test_integer_state_persists_as_in_litert(runtime, options):
    check(runtime, lstm("int8", options, (2, 30), time_major=False), runs=2, backends=["cl"])
