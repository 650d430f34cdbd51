"""The polynomials that stand in for exp, erf, sigmoid and tanh, against float64."""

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
