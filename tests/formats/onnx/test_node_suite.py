"""ONNX's own node tests, through its backend interface and at its own tolerances."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import backend_core as bc
from backend_core.onnx_backend import Backend

HERE = Path(__file__).parent


def listed(file):
    """Each test's name, with the heading that it stands under."""
    entries = {}
    for line in (HERE / file).read_text().splitlines():
        if line.startswith("["):
            heading = line[1:-1]
        elif line and not line.startswith("#"):
            entries[line] = heading
    return entries


REFUSED = listed("node_refusals.txt")
DISPUTED = dict(map(str.split, listed("node_disputes.txt")))
LEFT_TO_REF = re.compile(r"float64|Fft|NonMaxSuppression|NonZero|TopK")


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return load_model_tests(kind="node")


def arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def check_dispute(case, wanted, outputs):
    assert [(y.shape, y.dtype) for y in outputs] == [(y.shape, y.dtype) for y in wanted]
    if (bound := DISPUTED[case.name]) == "random":
        assert all(np.isin(y, (0, 1)).all() for y in outputs)
        return
    for actual, expected in zip(outputs, wanted, strict=True):
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), 0, float(bound))
    try:
        Runner.assert_similar_outputs(wanted, outputs, case.rtol, case.atol)
    except AssertionError:
        return
    raise AssertionError("it passes: take it out of node_disputes.txt")


def run_all(cases, backends, runtime):
    """The names that pass, and the errors of those that are refused and of those that differ."""
    interface = Backend.using(backends, runtime=runtime)
    passed, refused, wrong = set(), {}, {}
    for case in cases:
        try:
            for inputs, expected in case.data_sets:
                outputs = interface.run_model(case.model, arrays(inputs))
                wanted = [np.asarray(x) for x in arrays(expected)]
                if case.name in DISPUTED:
                    check_dispute(case, wanted, outputs)
                else:
                    Runner.assert_similar_outputs(wanted, outputs, case.rtol, case.atol)
                    passed.add(case.name)
        except bc.UnsupportedLayerError as error:
            refused[case.name] = str(error)
        except (AssertionError, bc.Error) as error:
            wrong[case.name] = error
    return passed, refused, wrong


@pytest.mark.parametrize("backends", ["ref", pytest.param("cl,ref", marks=pytest.mark.long)])
def test_each_passes_or_is_a_known_refusal(backends, cases, runtime):
    passed, refused, wrong = run_all(cases, backends.split(","), runtime)
    assert not wrong
    assert DISPUTED.keys() <= {case.name for case in cases}
    assert refused.keys() == REFUSED.keys()
    assert not {name: text for name, text in refused.items() if REFUSED[name] not in text}
    assert len(passed) >= 1800


@pytest.mark.long
def test_on_cl_alone(cases, runtime):
    passed, refused, wrong = run_all(cases, ["cl"], runtime)
    assert not wrong
    assert REFUSED.keys() <= refused.keys()
    further = {name: text for name, text in refused.items() if name not in REFUSED}
    assert not {name: text for name, text in further.items() if not LEFT_TO_REF.search(text)}
    assert len(passed) >= 1400
