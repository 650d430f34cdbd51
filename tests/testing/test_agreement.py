import numpy as np
import pytest
from numpy import inf, nan

import backend_core as bc
from backend_core.testing import Tolerance, check_agreement, layer_tolerance, model_tolerance
from backend_core.testing.agreement import output_tolerance

pytestmark = pytest.mark.filterwarnings("error")

LOOSE = Tolerance(relative=0.5)
ONE = bc.Quantization(1)


def test_error_is_relative_to_the_largest_finite_magnitude():
    verdict = check_agreement([1.0, -100, inf], [0.0, -100, inf], Tolerance(relative=0.005))
    assert (verdict.agrees, verdict.error, verdict.measure) == (False, 0.01, "relative")
    assert "1 of 3 elements differ; at [0] got 1.0, expected 0.0" in str(verdict)
    assert check_agreement([1.0, -100], [0.0, -100], Tolerance(relative=0.01))


def test_nothing_but_zero_agrees_with_zeros():
    assert check_agreement([0.0], [-0.0], LOOSE)
    assert not check_agreement([1e-30], [0.0], LOOSE)


@pytest.mark.parametrize("tolerance", [LOOSE, Tolerance(cosine=0.1), Tolerance(l2=1)])
@pytest.mark.parametrize(("got", "wanted"), [(nan, 1), (1, nan), (inf, -inf), (inf, nan), (1, inf)])
def test_nan_and_infinity_must_be_in_the_same_places(tolerance, got, wanted):
    assert check_agreement([2.0, wanted], [2.0, wanted], tolerance)
    assert check_agreement([2.0, got], [2.0, wanted], tolerance).error == inf


@pytest.mark.parametrize(
    ("got", "wanted", "error"),
    [
        (np.int64(2**62), np.int64(2**62 + 1), 1),
        (np.int8(-128), np.int8(127), 255),
        (np.uint8(0), np.uint8(255), 255),
        (np.True_, np.False_, 1),
    ],
)
def test_integers_are_compared_exactly(got, wanted, error):
    verdict = check_agreement(got, wanted)
    assert (verdict.agrees, verdict.error) == (False, error)


def test_shapes_and_types_must_match():
    assert "float64[1, 2]" in check_agreement(np.ones((1, 2)), np.ones(2), LOOSE).detail
    assert not check_agreement(np.int32(1), np.int64(1))
    assert not check_agreement(np.float32(1), np.float16(1))
    assert check_agreement(np.float16(1), np.float32(1))
    assert check_agreement(np.ones((0, 2)), np.ones((0, 2)))


def test_cosine_is_of_real_values():
    got, wanted, rule = np.uint8([201, 200]), np.uint8([200, 201]), Tolerance(cosine=0.99)
    assert check_agreement(got, wanted, rule)
    assert check_agreement(got, wanted, rule, bc.Quantization(1, 200)).error == 1


def test_top_class():
    rule = model_tolerance(bc.TensorInfo((2, 2)), "quantized")
    assert not check_agreement([[1, 2], [5.0, 5.1]], [[1, 2], [5.1, 5.0]], rule)
    assert check_agreement([[1, 2], [5.0, 5.1]], [[1, 2], [5.1, 5.1]], rule)
    assert not model_tolerance(bc.TensorInfo((1, 3, 8, 8)), "quantized").top_class


@pytest.mark.parametrize(
    ("dtype", "depth", "quantization", "of_sums", "of_activation"),
    [
        ("float32", 10_000, None, Tolerance(relative=2e-5), Tolerance(relative=2e-5)),
        ("float32", 10_001, None, Tolerance(relative=1e-4), Tolerance(relative=2e-5)),
        ("float16", 9, None, Tolerance(relative=2e-3), Tolerance(relative=2e-3)),
        ("bfloat16", 9, None, Tolerance(relative=2e-2), Tolerance(relative=2e-2)),
        ("int8", 9, ONE, Tolerance(), Tolerance(absolute=1)),
    ],
)
def test_rules_for_one_layer(dtype, depth, quantization, of_sums, of_activation):
    net = bc.Network()
    x = net.input("x", (2, depth), dtype, quantization)
    net.transpose(net.relu(net.matmul(x, x, transpose_b=True)))
    assert list(map(layer_tolerance, net)) == [of_sums, of_activation, Tolerance()]


def test_rules_for_a_whole_model():
    floats, quantized = bc.TensorInfo((3, 3, 3)), bc.TensorInfo((3, 3, 3), np.int8, ONE)
    assert model_tolerance(floats) == Tolerance(relative=1e-4)
    assert model_tolerance(floats, spread=0.5) == Tolerance(relative=1e-4, absolute=2)
    assert model_tolerance(floats, "half") == Tolerance(l2=0.02, relative=0.05)
    assert model_tolerance(quantized) == Tolerance(l2=0.1, relative=0.25)
    assert model_tolerance(quantized, spread=12) == Tolerance(absolute=13)
    assert model_tolerance(bc.TensorInfo((), np.int64)) == Tolerance()


def test_moves_do_not_make_one_layer_a_model():
    net = bc.Network()
    moved = net.transpose(net.input("x", (2, 3)))
    one = net.reshape(net.softmax(moved), (6,))
    two = net.relu(one)
    rules = [output_tolerance(net.layers, tensor).relative for tensor in (moved, one, two)]
    assert rules == [0, 2e-5, 1e-4]


@pytest.mark.parametrize(
    "fields", [{"relative": -1}, {"absolute": nan}, {"cosine": 1, "absolute": 1}]
)
def test_impossible_tolerances(fields):
    with pytest.raises(bc.OptionError):
        Tolerance(**fields)


def test_l2_error_is_of_real_values():
    verdict = check_agreement([3.0, 4.5], [3.0, 4.0], Tolerance(l2=0.05))
    assert (verdict.agrees, verdict.error, verdict.measure) == (False, 0.1, "relative L2")
    got, wanted, rule = np.uint8([203, 205]), np.uint8([203, 204]), Tolerance(l2=0.05)
    assert check_agreement(got, wanted, rule, bc.Quantization(7, 200)).error == pytest.approx(0.2)


@pytest.mark.parametrize("arithmetic", ["float32", "half", "bfloat16", "quantized"])
def test_a_whole_model_fails_on_a_wrong_scale_or_a_zeroed_border(arithmetic):
    wanted = np.random.default_rng(0).uniform(1, 2, (1, 2, 500, 500)).astype(np.float32)
    rule, zeroed = model_tolerance(bc.TensorInfo(wanted.shape), arithmetic), wanted.copy()
    zeroed[..., -1] = 0
    assert check_agreement(zeroed, wanted, Tolerance(cosine=0.99))
    assert not check_agreement(zeroed, wanted, rule)
    assert not check_agreement(wanted * np.float32(1.15), wanted, rule)
