"""The kernels' transcendental functions, against float64."""

import math

import numpy as np
import pytest

import backend_core as bc

EXACT = {
    "exp": np.exp,
    "erf": np.vectorize(math.erf),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
}
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, 3.4e38, -3.4e38, 1e20, -1e20, 88.72, 88.73, -1e4]
MAGNITUDES = np.geomspace(1e-30, 87, 20_000)
POINTS = np.float32([*SPECIAL, *MAGNITUDES, *-MAGNITUDES, *np.linspace(-10, 10, 100_001)])


@pytest.mark.parametrize("function", EXACT)
def test_within_eight_ulp(runtime, function, schedule):
    net = bc.Network()
    x = net.input("x", POINTS.shape)
    net.output("y", (net.unary if function in ("exp", "erf") else net.activation)(x, function))
    options = {"cl": {"schedule": schedule}}
    with bc.load(net, backends=["cl"], options=options, runtime=runtime) as model:
        actual = model.run({"x": POINTS})["y"]
    with np.errstate(all="ignore"):
        expected = np.float32(EXACT[function](POINTS.astype(float)))
    np.testing.assert_array_equal(actual[:8], expected[:8])
    np.testing.assert_array_max_ulp(actual[8:], expected[8:], 8)
    assert function == "exp" or np.nanmax(np.abs(actual)) == 1


def test_gelu_of_every_half(runtime, schedule):
    """Within one place of a half, or 1e-6 in the epilogue where that is less."""
    points = np.arange(2**16, dtype=np.uint16).view(np.float16)
    points = points[np.isfinite(points)]
    net = bc.Network()
    net.output("y", net.activation(net.input("x", points.shape, np.float16), "gelu"))
    with bc.load(net, ["cl"], {"cl": {"schedule": schedule}}, runtime=runtime) as model:
        actual = model.run({"x": points})["y"]
    expected = [x * math.erfc(-x / math.sqrt(2)) / 2 for x in points.tolist()]
    np.testing.assert_allclose(actual.astype(float), expected, rtol=2**-10, atol=1e-6)


@pytest.mark.parametrize("function", ["sin", "cos", "tan"])
@pytest.mark.parametrize("size", [3, 4096])
def test_a_huge_angle_leaves_its_neighbours_alone(runtime, function, size, schedule):
    points = np.geomspace(1e-5, 1e6, size, dtype=np.float32)
    points[1::5] = np.resize([1e30, np.inf, np.nan, -(2.0**23), 2.0**23 - 1], points[1::5].shape)
    net = bc.Network()
    net.output("y", net.unary(net.input("x", points.shape), function))
    with bc.load(net, ["cl"], {"cl": {"schedule": schedule}}, runtime=runtime) as model:
        actual = model.run({"x": points})["y"]
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(actual, getattr(np, function)(points.astype(float)), rtol=1e-6)
