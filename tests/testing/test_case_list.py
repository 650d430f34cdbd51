"""The conformance cases themselves."""

import subprocess
import sys

import numpy as np

from backend_core.testing import all_cases


def test_names_are_distinct():
    assert len({case.name for case in all_cases()}) == len(all_cases())


def test_the_quick_share_touches_every_layer_and_type():
    quick = [case for case in all_cases() if case.quick]
    assert {case.layer for case in quick} == {case.layer for case in all_cases()}
    wanted = {"float32", "float16", "bfloat16", "quint8", "qint8", "qint16", "int32", "bool"}
    assert wanted <= {case.type for case in quick}


def test_inputs_follow_the_seed_and_constants_stay():
    case = all_cases()[0]
    first, again, other = (case.inputs(seed)["x0"] for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert np.array_equal(*(case.network().layers[0].inputs[1].value for _ in range(2)))


def test_no_case_is_judged_by_a_mere_cosine():
    rules = {case.name: case.tolerances().values() for case in all_cases()}
    assert not [name for name in rules if any(rule.cosine for rule in rules[name])]


def test_the_package_imports_its_modules_on_demand():
    code = (
        "import sys, backend_core.testing;"
        "print([m for m in sys.modules if m.startswith(('backend_core.testing.', 'hypothesis'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
