"""`cl` and `ref` agree to the bit on the layers that compute in fixed point.

`ref` is checked against LiteRT on the same layers in tests/formats/tflite.
"""

import numpy as np
import pytest

import backend_core as bc
from backend_core import Quantization
from backend_core.plugin import FixedPoint
from backend_core.testing import Tolerance

RECIPES = {
    "add": lambda net, a, b, **to: net.add(a, b, **to),
    "subtract": lambda net, a, b, **to: net.subtract(a, b, **to),
    "multiply": lambda net, a, b, **to: net.multiply(a, b, **to),
    "prelu": lambda net, a, b, **to: net.prelu(a, b, **to),
    "leaky": lambda net, a, b, **to: net.activation(a, "leaky_relu", -0.3, **to),
    "rescale": lambda net, a, b, quantization, **to: net.quantize(a, "int8", quantization, **to),
    "mean": lambda net, a, b, **to: net.reduce(a, "mean", 1, **to),
    "sum": lambda net, a, b, **to: net.reduce(a, "sum", 0, **to),
}
LONG = pytest.mark.long


@pytest.mark.parametrize(
    "dtype", ["int8", *(pytest.param(t, marks=LONG) for t in ("uint8", "int16"))]
)
@pytest.mark.parametrize("recipe", RECIPES)
def test_halves_round_alike(on_cl, schedule, recipe, dtype):
    """Scales in simple ratios put many results on or next to a half."""
    random, bounds = np.random.default_rng(0), np.iinfo(dtype)

    def scaled():
        zero = {"int8": -20, "uint8": 110, "int16": 0}[dtype]
        return Quantization(random.integers(1, 13) / bounds.max, zero)

    for _ in range(6):
        net = bc.Network()
        a, b = net.input("a", (6, 6, 200), dtype, scaled()), net.input("b", (200,), dtype, scaled())
        result = Quantization(scaled().scale)
        net.output("y", RECIPES[recipe](net, a, b, quantization=result, rounding="double"))
        assert FixedPoint.of(net.layers[-1])
        inputs = {
            name: random.integers(bounds.min, bounds.max, x.shape, dtype, endpoint=True)
            for name, x in net.inputs.items()
        }
        on_cl(net, inputs, Tolerance(), schedule=schedule)


@pytest.mark.parametrize("columns", [3, 24])
@pytest.mark.parametrize("largest", [0.248, 0.26, 2**-7, 1e-9])
@pytest.mark.parametrize(("dtype", "zero"), [("int8", -128), ("uint8", 0)])
def test_sums_round_alike_where_the_output_has_no_negative_values(
    on_cl, dtype, zero, largest, columns
):
    """The CPU takes a shorter way there. Every sum near zero is met, and the largest ones."""
    net = bc.Network()
    x = net.input("x", (256, 1), dtype, Quantization(1.0, zero + 128))
    scales = largest * np.resize([1, 0.5, 0.75, 0.625, 0.3], columns)
    weights = net.constant(np.ones((1, columns)), np.int8, Quantization(scales, axis=1))
    bias = np.resize([0, 200, 2**31 - 200, -(2**31) + 200, 1000, -100, 30000], columns)
    to = {"quantization": Quantization(1.0, zero), "rounding": "double"}
    net.output("y", net.matmul(x, weights, bias, **to))
    on_cl(
        net, {"x": np.arange(zero, zero + 256, dtype=dtype)[:, None]}, Tolerance(), schedule="cpu"
    )
