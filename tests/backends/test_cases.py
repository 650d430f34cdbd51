"""The conformance cases on `cl` alone, under each schedule, against `ref`.

Each costs a compilation, so of the systematic ones only a share runs here. `conform` runs all.
"""

import pytest

import backend_core as bc
from backend_core.testing import check_agreement
from backend_core.testing.cases import core_cases
from tests.testing.shares import systematic_share

OPTIONAL = {"TopK", "NonZero", "NonMaxSuppression", "DetectionPostProcess", "Fft"}
"""Layers that `cl` may leave to `ref`."""

CASES = [
    pytest.param(case, id=case.name, marks=() if case.quick else pytest.mark.long)
    for case in (*core_cases(), *systematic_share(0.04))
]


@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
@pytest.mark.parametrize("case", CASES)
def test_cl_agrees_with_ref(runtime, case, schedule):
    network, options = case.network(), {"cl": {"schedule": schedule}}
    backends = ["cl", "ref"] if case.layer in OPTIONAL else ["cl"]
    with (
        bc.load(network, backends=["ref"], passes=False, runtime=runtime) as reference,
        bc.load(network, backends, options=options, late_failure="error", runtime=runtime) as model,
    ):
        # The second run shows up anything that the first left behind.
        for seed in (0, 1):
            inputs = case.inputs(seed)
            expected, actual = reference.run(inputs), model.run(inputs)
            for name, tolerance in case.tolerances().items():
                quantization = network.outputs[name].quantization
                verdict = check_agreement(actual[name], expected[name], tolerance, quantization)
                assert verdict, f"output {name}, seed {seed}: {verdict}"
