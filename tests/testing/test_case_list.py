"""The conformance cases themselves."""

import contextlib
import functools
import itertools
import subprocess
import sys
import typing

import numpy as np
import pytest

import backend_core as bc
from backend_core.testing import all_cases
from backend_core.testing.cases.pairwise import covering_rows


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


def test_no_case_is_judged_by_the_loose_rule_for_a_whole_model():
    assert not [c.name for c in all_cases() if any(x.l2 for x in c.tolerances().values())]


@pytest.fixture(scope="module")
def under_test():
    """Each case of one layer type, with its layers of that type."""
    cases = [case for case in all_cases() if case.layer != "chain"]
    return [(c, [layer for layer in c.network() if layer.type == c.layer]) for c in cases]


def test_a_case_tests_one_function(under_test):
    for case, found in under_test:
        for name in ("function", "relation"):
            assert len({getattr(x.descriptor, name, None) for x in found}) <= 1, case


def test_every_enumerated_value_has_a_case_in_each_type_that_allows_it(under_test):
    met, possible = set(), set()
    for case, found in under_test:
        for layer in found:
            descriptor, infos = layer.descriptor, [x.info for x in layer.inputs]
            for name, values in enumerated(type(descriptor)).items():
                if name == "rounding" and not layer.outputs[0].quantization:
                    continue
                if (case.layer, name) == ("QuantizedLstm", "coupling"):  # It allows only one.
                    continue
                met.add((case.layer, case.type, name, getattr(descriptor, name)))
                for value in values:
                    with contextlib.suppress(bc.ModelError):
                        if name not in ("layout", "coupling"):  # These change the shapes too.
                            descriptor.changed(**{name: value}).infer(infos)
                        possible.add((case.layer, case.type, name, value))
    assert len(possible) > 800
    assert not sorted(possible - met)


@functools.cache
def enumerated(kind):
    hints = typing.get_type_hints(kind).items()
    return {n: typing.get_args(h) for n, h in hints if typing.get_origin(h) is typing.Literal}


def test_every_pair_that_backends_fuse_has_a_chain():
    def label(layer):
        return getattr(layer.descriptor, "function", layer.type)

    met = set()
    for case in (case for case in all_cases() if case.layer == "chain"):
        network = case.network()
        made = {layer.outputs[0]: label(layer) for layer in network}
        met |= {(made.get(x), label(layer), case.type) for layer in network for x in layer.inputs}
    sums, types = ["Convolution", "TransposeConvolution", "MatMul"], ["float32", "qint8"]
    after = ["relu", "clip", "leaky_relu", "sigmoid", "tanh", "hard_swish", "silu", "gelu"]
    wanted = {*itertools.product(sums, [*after, "add", "multiply"], types)}
    wanted |= {*itertools.product(["add", "multiply", "average"], after[:2], types)}
    wanted |= {("Convolution", "BatchNormalization", "float32"), ("Pad", "Convolution", "qint8")}
    assert not wanted - met


def test_covering_rows_hold_every_pair_in_few_rows():
    factors = {name: dict.fromkeys("xyz") for name in "abcdefgh"}
    rows = list(covering_rows(factors, "seed"))
    for first, second in itertools.combinations(factors, 2):
        assert len({(row[first], row[second]) for row in rows}) == 9
    assert len(rows) < 25


@pytest.mark.parametrize("kind", ["float32", "qint8"])
def test_sizes_pass_sixteen_bits_in_each_dimension(under_test, kind):
    large = {
        (case.layer, operand, axis)
        for case, found in under_test
        if case.type == kind
        for layer in found
        for operand, x in enumerate(layer.inputs)
        for axis, size in enumerate(x.shape)
        if size > 2**16
    }
    on_images = ["Convolution", "Pooling", "Activation", "Binary", "Transpose"]
    wanted = {*itertools.product(on_images, [0], range(4)), ("Convolution", 1, 0)}
    assert wanted | {*itertools.product(["MatMul"], [0, 1], [0, 1])} <= large


def test_the_package_imports_its_modules_on_demand():
    code = (
        "import sys, backend_core.testing;"
        "print([m for m in sys.modules if m.startswith(('backend_core.testing.', 'hypothesis'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
