import numpy as np
import pytest

import backend_core as bc

# Each gives a result with six channels, and the axis that they lie along.
SOURCES = {
    "convolution": lambda c, b: (
        c.net.convolution(c.input(2, 4, 6, 6), c.data(6, 2, 3, 3), b, groups=2, padding=1),
        1,
    ),
    "channels last": lambda c, b: (
        c.net.convolution(c.input(2, 6, 4), c.data(6, 4, 3), b, padding=1, layout="channels_last"),
        2,
    ),
    "transposed": lambda c, b: (
        c.net.transpose_convolution(c.input(2, 4, 3, 3), c.data(4, 3, 2, 2), b, groups=2),
        1,
    ),
    "matmul": lambda c, b: (c.net.matmul(c.input(2, 6, 4), c.data(2, 4, 6), b), 2),
    "fully connected": lambda c, b: (c.net.fully_connected(c.input(6, 4), c.data(6, 4), b), 1),
}


def normalized(case, y, axis=1, **options):
    channels = y.shape[axis]
    statistics = [case.data(channels) for _ in range(3)] + [case.data(channels) ** 2 + 0.1]
    return case.net.batch_normalization(y, *statistics, axis=axis, **options)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("biased", [False, True])
def test_batch_normalization_folds(case, source, biased):
    y, axis = SOURCES[source](case, case.data(6) if biased else None)
    assert len(case.check(normalized(case, y, axis))) == 1


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("function", ["add", "subtract", "multiply", "divide"])
@pytest.mark.parametrize("constant_first", [False, True])
def test_arithmetic_with_a_constant_folds(case, source, function, constant_first):
    y, axis = SOURCES[source](case, case.data(6))
    vector = case.data(6, *[1] * (y.rank - axis - 1))
    operands = (vector, y) if constant_first else (y, vector)
    kinds = case.check(case.net.multiply(case.net.binary(*operands, function), 0.3))
    assert len(kinds) == (3 if (function, constant_first) == ("divide", True) else 1)


def test_the_result_keeps_the_name_and_gains_the_origins(case, net):
    y = net.convolution(case.input(1, 2, 4, 4), case.data(3, 2, 1, 1), name="stem")
    case.check(net.add(normalized(case, y, name="norm"), 1, name="shift"))
    assert [(x.name, x.origins) for x in case.layers] == [("stem", ("stem", "norm", "shift"))]


def test_a_bias_folds_through_reshapes_and_transposes(case, net):
    y = net.reshape(net.matmul(case.input(6, 4), case.data(4, 5)), (2, 3, 5), name="unflatten")
    y = net.add(case.data(5, 1), net.transpose(y, (0, 2, 1)))
    assert case.check(y) == ["MatMul", "Reshape", "Transpose"]
    assert case.layers[1].origins == ("unflatten",)


def test_an_axis_that_only_has_the_channels_size_is_not_taken_for_them(case, net):
    square = net.matmul(case.input(4, 4), case.data(4, 4))
    regrouped = net.reshape(net.matmul(case.input(2, 4), case.data(4, 4)), (4, 2))
    kinds = case.check(net.add(square, case.data(4, 1)), net.add(regrouped, case.data(4, 1)))
    assert kinds.count("Binary") == 2


def test_a_constant_that_widens_the_result_stays(case, net):
    y = net.matmul(case.input(3, 4), case.data(4, 1))
    assert case.check(net.add(y, case.data(5))) == ["MatMul", "Binary"]


def test_a_result_that_is_needed_elsewhere_survives(case, net):
    y = net.convolution(case.input(1, 2, 4, 4), case.data(3, 2, 1, 1))
    assert case.check(y, normalized(case, y)) == ["Convolution", "BatchNormalization"]


def test_weights_given_at_run_time_take_a_bias_but_no_factor(case, net):
    y = net.add(net.matmul(case.input(3, 4), case.input(4, 5)), case.data(5))
    assert case.check(net.multiply(y, case.data(5))) == ["MatMul", "Binary"]


@pytest.mark.parametrize(("dtype", "factor"), [("float32", np.inf), ("float16", 1000)])
def test_a_factor_that_would_overflow_the_weights_stays(case, net, dtype, factor):
    x = case.input(3, 4, dtype=dtype)
    case.feed[x.name] /= 1000
    y = net.multiply(net.matmul(x, case.data(4, 5) * 100), factor)
    assert case.check(y) == ["MatMul", "Binary"]


def test_half_precision_folds(case, net):
    y = net.convolution(case.input(1, 8, 4, 4, dtype="float16"), case.data(3, 8, 1, 1))
    assert case.check(normalized(case, y), tolerance=2e-3) == ["Convolution"]


def test_plans_share_the_folded_weights(runtime, case):
    weights = bc.Network().constant(case.data(80, 8, 3, 3))
    vectors = [bc.Network().constant(case.data(80) ** 2 + 1) for _ in range(4)]
    folded = []
    with runtime.select(["ref"]) as backends:
        for size in (5, 9):
            net = bc.Network()
            y = net.convolution(net.input("x", (1, 8, size, size)), weights)
            net.output("y", net.batch_normalization(y, *vectors))
            (layer,) = bc.optimize(net, backends).graph
            folded.append([tensor.constant for tensor in layer.inputs[1:]])
    assert folded[0] == folded[1]
    assert weights.constant not in folded[0]


@pytest.mark.parametrize(
    ("x", "weights", "steps", "expected"),
    [
        ([0.001, 1], [[2000, 1], [1, 1]], [("multiply", 50)], [150, 50.05]),
        ([60000, 0], [[1e-4, 1], [0, 1]], [("multiply", [0.02, 1])], [0.12, 60000]),
        ([-60000, 0], [[1, 1], [0, 0]], [("add", 40000), ("add", 40000)], [20000, 20000]),
    ],
    ids=["weights overflow", "weights underflow", "the bias overflows"],
)
def test_constants_stay_within_float16(case, net, x, weights, steps, expected):
    y = net.matmul(case.input(1, 2, dtype="float16"), net.constant(weights, "float16"))
    case.feed["x0"] = np.float16([x])
    for function, constant in steps:
        y = net.binary(y, net.constant(constant, "float16"), function)
    case.check(y, tolerance=2e-3)
    np.testing.assert_allclose(case.results[0][0].astype(float), expected, 2e-3)
