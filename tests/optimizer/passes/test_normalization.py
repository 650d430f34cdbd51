import pytest

SQUARES = [
    lambda n, x: n.binary(x, 2, "power"),
    lambda n, x: n.multiply(x, x),
    lambda n, x: n.activation(x, "square"),
]
QUOTIENTS = [
    lambda n, x, v: n.divide(x, n.unary(v, "sqrt")),
    lambda n, x, v: n.multiply(n.unary(v, "rsqrt"), x),
    lambda n, x, v: n.multiply(x, n.unary(n.unary(v, "sqrt"), "reciprocal")),
    lambda n, x, v: n.multiply(x, n.divide(1, n.unary(v, "sqrt"))),
    lambda n, x, v: n.multiply(x, n.binary(v, -0.5, "power")),
]


def mean(net, x, axes=-1):
    return net.reduce(x, "mean", axes, keep_dims=True)


def normal(net, x, centre=-1, spread=-1, square=SQUARES[0], quotient=QUOTIENTS[0]):
    x = x if centre is None else net.subtract(x, mean(net, x, centre))
    return quotient(net, x, net.add(0.01, mean(net, square(net, x), spread)))


@pytest.mark.parametrize("square", SQUARES)
@pytest.mark.parametrize("quotient", QUOTIENTS)
@pytest.mark.parametrize("rms", [False, True])
def test_a_spelled_out_normalization_becomes_one_layer(case, net, square, quotient, rms):
    y = normal(net, case.input(2, 3, 8), None if rms else -1, -1, square, quotient)
    y = net.add(case.data(1, 1, 8), net.multiply(y, case.data(8)))
    assert case.check(y) == ["LayerNormalization"]
    assert case.layers[0].descriptor.rms == rms


def test_several_axes_and_an_offset_without_a_scale(case, net):
    y = net.add(normal(net, case.input(2, 3, 8), (1, 2), (1, 2)), case.data(3, 1))
    assert case.check(y) == ["LayerNormalization"]


def test_a_mean_written_as_a_sum_and_a_repeated_difference(case, net):
    x = case.input(3, 8)
    centre = net.reshape(net.divide(net.reduce(x, "sum", 1), 8), (3, 1))
    variance = mean(net, SQUARES[0](net, net.subtract(x, centre)))
    y = net.divide(net.subtract(x, centre), net.unary(net.add(variance, 1e-5), "sqrt"))
    assert case.check(y) == ["LayerNormalization"]


def test_tensorflows_spelling(case, net):
    x = case.input(2, 3, 8)
    centre = mean(net, x)
    variance = mean(net, net.binary(x, centre, "squared_difference"))
    gain = net.multiply(net.unary(net.add(variance, 1e-3), "rsqrt"), case.data(8))
    y = net.add(net.multiply(x, gain), net.subtract(case.data(8), net.multiply(centre, gain)))
    assert case.check(y) == ["LayerNormalization"]


def test_statistics_over_other_axes_are_not_layer_normalization(case, net):
    x = case.input(4, 4, 4)
    dropped = net.reduce(SQUARES[1](net, x), "mean", -1)
    assert "LayerNormalization" not in case.check(
        normal(net, x, 1, 1), net.divide(x, net.unary(dropped, "sqrt"))
    )


def test_a_mean_over_other_axes_is_still_removed(case, net):
    kinds = case.check(normal(net, case.input(4, 4, 4), centre=1))
    assert kinds == ["Reduce", "Binary", "LayerNormalization"]


def test_a_scale_after_the_offset_or_along_the_batch_stays(case, net):
    y = net.multiply(net.add(normal(net, case.input(3, 8)), case.data(8)), case.data(8))
    z = net.multiply(normal(net, case.input(3, 8)), case.data(3, 1))
    assert case.check(y, z) == ["LayerNormalization", "Binary"] * 2


def length(net, x, axis=-1, keep_dims=True):
    return net.unary(net.reduce(net.multiply(x, x), "sum", axis, keep_dims=keep_dims), "sqrt")


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize(
    "floor",
    [
        lambda n, x, norm: n.maximum(norm, 1e-3),
        lambda n, x, norm: n.broadcast_to(n.activation(norm, "clip", 1e-12, float("inf")), x.shape),
    ],
)
def test_a_division_by_the_length_becomes_one_layer(case, net, axis, floor):
    x = case.input(3, 4, 8)
    case.feed[x.name][0] = 0
    case.feed[x.name][1] *= 1e-4
    assert case.check(net.divide(x, floor(net, x, length(net, x, axis)))) == ["L2Normalization"]


@pytest.mark.parametrize(
    "divisor",
    [
        lambda c, x: length(c.net, x),
        lambda c, x: c.net.activation(length(c.net, x), "clip", 1e-3, 1),
        lambda c, x: c.net.maximum(length(c.net, x), 1e-30),
        lambda c, x: c.net.maximum(length(c.net, x, keep_dims=False), 1e-3),
        lambda c, x: c.net.maximum(length(c.net, c.input(4, 4)), 1e-3),
    ],
    ids=["no floor", "a ceiling", "a floor too small to square", "another axis", "another tensor"],
)
def test_other_divisions_by_a_length_stay(case, net, divisor):
    x = case.input(4, 4)
    assert "L2Normalization" not in case.check(net.divide(x, divisor(case, x)))
