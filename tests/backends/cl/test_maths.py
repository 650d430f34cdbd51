"""The kernels' transcendental functions, against float64."""

import math

import numpy as np
import pytest

import backend_core as bc
from backends.cl.codegen.program import ProgramSpec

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


@pytest.mark.parametrize(
    ("function", "formula"),
    [
        ("gelu", lambda x: x * math.erfc(-x / math.sqrt(2)) / 2),
        ("sigmoid", lambda x: (1 + math.tanh(x / 2)) / 2),
        ("silu", lambda x: x * (1 + math.tanh(x / 2)) / 2),
    ],
)
def test_activation_of_every_half(runtime, schedule, function, formula):
    """Within one place of a half, or 1e-6 in the epilogue where that is less."""
    points = np.arange(2**16, dtype=np.uint16).view(np.float16)
    points = points[np.isfinite(points)]
    net = bc.Network()
    net.output("y", net.activation(net.input("x", points.shape, np.float16), function))
    with bc.load(net, ["cl"], {"cl": {"schedule": schedule}}, runtime=runtime) as model:
        actual = model.run({"x": points})["y"]
    expected = [formula(x) for x in points.tolist()]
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


@pytest.mark.parametrize("function", ["floor_divide", "divide", "quantize"])
def test_whole_quotients_do_not_need_correctly_rounded_division(monkeypatch, tmp_path, function):
    """OpenCL allows `a * (1 / b)`, by which 41 / 41 is just below 1."""
    render = ProgramSpec.render

    def with_rough_division(spec):
        source = (
            render(spec).replace(") / b;", ") * (1.0f / b);").replace("a / b", "a * (1.0f / b)")
        )
        return "#undef ROUNDED_DIVISION\n" + source

    monkeypatch.setattr(ProgramSpec, "render", with_rough_division)
    monkeypatch.setenv("BACKEND_CORE_CACHE", str(tmp_path))
    whole, divisors = np.indices((60, 200), np.float32) + 1
    net = bc.Network()
    a, b = net.input("a", whole.shape), net.input("b", whole.shape)
    if function == "quantize":  # Halves, which must round to even.
        y = net.quantize(a, np.uint8, bc.Quantization(divisors[0], axis=1))
        dividends, whole = (whole + 0.5) * divisors, np.rint(whole + 0.5)
    else:
        y, dividends = net.binary(a, b, function), whole * divisors
    net.output("y", y)
    with bc.Runtime() as runtime, bc.load(net, ["cl"], runtime=runtime) as model:
        np.testing.assert_array_equal(model.run({"a": dividends, "b": divisors})["y"], whole)


@pytest.mark.parametrize("dtype", ["int8", "int32"])
def test_a_cast_saturates_and_takes_nan_to_zero(runtime, dtype):
    net, bounds = bc.Network(), np.iinfo(dtype)
    net.output("y", net.cast(net.input("x", (4,)), dtype))
    with bc.load(net, ["cl"], runtime=runtime) as model:
        y = model.run({"x": np.float32([np.nan, np.inf, -1e20, -2.9])})["y"]
    assert y.tolist() == [0, bounds.max, bounds.min, -2]
