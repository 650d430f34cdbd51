"""`ref` against values worked out from the layers' definitions, where no engine can judge."""

import math
import re
from fractions import Fraction

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import backend_core as bc
from backend_core import layers
from backend_core.testing.cases import accumulators

pytestmark = pytest.mark.filterwarnings("error")

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]


@pytest.fixture
def run(runtime):
    """Runs one layer on arrays, or on pairs of an array and its quantization."""

    def run(descriptor, *operands, **options):
        net, inputs, tensors = bc.Network(), {}, []
        for index, operand in enumerate(operands):
            x, quantization = operand if isinstance(operand, tuple) else (operand, None)
            inputs[f"x{index}"] = x
            tensors.append(net.input(f"x{index}", x.shape, x.dtype, quantization))
        net.output("y", net.apply(descriptor, *tensors, **options))
        with bc.load(net, ["ref"], passes=False, runtime=runtime) as model:
            return model.run(inputs)["y"]

    return run


def _wrapped(value, dtype):
    bounds = np.iinfo(dtype)
    return (value - bounds.min) % 2**bounds.bits + bounds.min


def _truncated(a, b):
    return math.trunc(Fraction(a, b)) if b else 0


ON_PYTHON_INTEGERS = {
    "add": lambda a, b, bits: a + b,
    "subtract": lambda a, b, bits: a - b,
    "multiply": lambda a, b, bits: a * b,
    "squared_difference": lambda a, b, bits: (a - b) ** 2,
    "divide": lambda a, b, bits: _truncated(a, b),
    "floor_divide": lambda a, b, bits: a // b if b else 0,
    "modulo": lambda a, b, bits: a % b if b else 0,
    "remainder": lambda a, b, bits: a - b * _truncated(a, b) if b else 0,
    "power": lambda a, b, bits: pow(a, abs(b), 2**bits) if b >= 0 or abs(a) == 1 else 0,
    "shift_left": lambda a, b, bits: a << b if 0 <= b < bits else 0,
    "shift_right": lambda a, b, bits: a >> (b if 0 <= b < bits else bits),
    "maximum": lambda a, b, bits: max(a, b),
    "xor": lambda a, b, bits: a ^ b,
}


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("function", ON_PYTHON_INTEGERS)
def test_integer_arithmetic(run, function, dtype):
    bounds = np.iinfo(dtype)
    small = (-7, -2, -1, 0, 1, 2, 7, bounds.bits - 1, bounds.bits)
    values = [v for v in (bounds.min, *small, bounds.max - 1, bounds.max) if v >= bounds.min]
    x, rule = np.array(values, dtype), ON_PYTHON_INTEGERS[function]
    expected = [[_wrapped(rule(a, b, bounds.bits), dtype) for b in values] for a in values]
    assert run(layers.Binary(function), x[:, None], x).tolist() == expected


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("source", FLOATS)
def test_floats_saturate_to_integers(run, source, dtype):
    x = np.array([nan, inf, -inf, 1.75, -1.75, 0.5, 128, -40960], source)
    if source != "float16":
        x = np.append(x, np.array([2.0**31, 2.0**63, 2.0**64, -(2.0**63)], source))
    bounds = np.iinfo(dtype)
    whole = [int(min(max(float(v), bounds.min), bounds.max)) for v in x[1:]]
    assert run(layers.Cast(dtype), x).tolist() == [0, *whole]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_products_wrap(run, dtype):
    bounds, random = np.iinfo(dtype), np.random.default_rng(0)
    a, b = random.integers(bounds.min, bounds.max, (2, 9, 9), dtype, endpoint=True)
    y = run(layers.MatMul(), a, b)
    assert y.tolist() == _wrapped(a.astype(object) @ b.astype(object), y.dtype).tolist()


@pytest.mark.parametrize("depth", [257, 259, 40001])
def test_integer_sums_are_exact_past_float32(run, depth):
    a, b = np.full((1, depth), 255, np.uint8), np.full((depth, 1), 255, np.uint8)
    assert run(layers.MatMul(), a, b).item() == _wrapped(255 * 255 * depth, np.int32)


def test_large_quantized_sums_cancel_exactly(run):
    one = bc.Quantization(1)
    a = np.full((1, 2001), 32767, np.int16)
    b = np.int8([127] * 1000 + [-127] * 1000 + [1])[:, None]
    assert run(layers.MatMul(), (a, one), (b, one)).item() == 32767


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [
        ("half_even", [-2, -2, -1, 0, 0, 0, 1, 2, 2]),
        ("single", [-2, -1, -1, 0, 0, 1, 1, 2, 3]),
        # The product's high half takes 5 to 2.5 and so to 3, which the shift then takes to 2.
        ("double", [-3, -2, -1, -1, 1, 1, 2, 2, 3]),
    ],
)
def test_quarters(run, rounding, expected):
    sums, one = np.int8([-10, -6, -5, -2, 1, 2, 5, 6, 10])[:, None], bc.Quantization(1)
    operands = (sums, one), (np.int8([[1]]), one)
    y = run(layers.MatMul(rounding=rounding), *operands, quantization=bc.Quantization(4))
    assert y.ravel().tolist() == expected


@pytest.mark.parametrize("rounding", ["half_even", "single", "double"])
@pytest.mark.parametrize(("scale", "expected"), [(1e-12, [-128, 0, 127]), (1e12, [0, 0, 0])])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_extreme_multipliers(run, rounding, scale, expected, dtype):
    one = bc.Quantization(1)
    operands = (np.array([[-99], [0], [99]], dtype), one), (np.int8([[99]]), one)
    options = {"quantization": bc.Quantization(scale), "stored_as": np.int8}
    assert run(layers.MatMul(rounding=rounding), *operands, **options).ravel().tolist() == expected


@pytest.mark.parametrize(
    ("rounding", "expected"), [("half_even", [-2, 0, 0, 0, 2]), ("double", [-3, -1, 0, 1, 3])]
)
def test_quantize(run, rounding, expected):
    x = np.float32([-2.5, -0.5, 0.49999997, 0.5, 2.5, nan, inf, -inf])
    y = run(layers.Quantize(np.int8, bc.Quantization(1, 10), rounding=rounding), x)
    assert (y.astype(int) - 10).tolist() == [*expected, 0, 117, -138]


@pytest.mark.parametrize(
    ("function", "expected"),
    [("max", [-inf, -1, -1, -inf]), ("average", [0, -2, -1, 0]), ("l2", [0, 5**0.5, 1, 0])],
)
def test_windows_that_hold_only_padding(run, function, expected):
    descriptor = layers.Pooling(function, (2,), strides=(2,), padding=((2, 3),))
    assert_allclose(run(descriptor, np.float32([[[-3, -1, -1]]]))[0, 0], expected, rtol=1e-6)


def test_dilated_maximum_with_wide_padding(run):
    descriptor = layers.Pooling("max", (2,), dilations=(2,), padding=((1, 2),))
    assert run(descriptor, np.int8([[[-5, -9, -7, -1]]]))[0, 0].tolist() == [-9, -5, -1, -7, -1]


@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_passes_through_extremes(run, dtype):
    x = np.array([[1, nan, 3, nan], [1, 3, 3, -inf]], dtype)
    assert_array_equal(np.float32(run(layers.Reduce("max", (1,)), x)), [nan, 3])
    assert_array_equal(np.float32(run(layers.Reduce("min", (1,)), x)), [nan, -inf])
    assert_array_equal(np.float32(run(layers.Pooling("max", (4,)), x[None])), [[[nan], [3]]])
    assert run(layers.ArgMinMax("max", 1), x).tolist() == [1, 1]
    assert run(layers.ArgMinMax("min", 1), x).tolist() == [1, 3]


@pytest.mark.parametrize(
    ("function", "of_floats", "of_integers"),
    [("sum", 0, 0), ("product", 1, 1), ("mean", nan, 0), ("max", -inf, -128), ("min", inf, 127)],
)
def test_reducing_nothing(run, function, of_floats, of_integers):
    descriptor = layers.Reduce(function, (1,))
    assert_array_equal(run(descriptor, np.empty((2, 0), np.float32)), [of_floats] * 2)
    assert_array_equal(run(descriptor, np.empty((2, 0), np.int8)), [of_integers] * 2)


def test_integer_mean_rounds_towards_zero_without_wrapping(run):
    x = np.int8([[-3, -4], [3, 4], [127, 127]])
    assert run(layers.Reduce("mean", (1,)), x).tolist() == [-3, 3, 127]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_sums_in_float32(run, dtype):
    ones = np.ones((4096, 1), dtype)
    assert run(layers.Reduce("sum", (0,)), ones).item() == 4096
    assert run(layers.MatMul(transpose_a=True), ones, ones).item() == 4096
    assert run(layers.CumulativeSum(0), ones)[-1].item() == 4096


def test_reflecting_further_than_the_size(run):
    y = run(layers.Pad(((1, 1), (5, 4)), "reflect"), np.int32([[1, 2, 3]]))
    assert y.tolist() == [[2, 1, 2, 3, 2, 1, 2, 3, 2, 1, 2, 3]] * 3


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [("int64", 2**62 + 1, 2**62 + 1), ("uint8", -1, 0), ("int32", -inf, -(2**31)), ("bool", 2, 1)],
)
def test_pad_value_takes_the_type(run, dtype, value, expected):
    assert run(layers.Pad(((1, 0),), value=value), np.zeros(1, dtype)).tolist() == [expected, 0]


def test_resize_keeps_its_place_along_a_long_axis(run):
    y = run(layers.Resize((4099,), "linear"), np.arange(3001, dtype=np.float32) % 2)
    places = [
        Fraction(2 * i + 1, 2) * Fraction(3001, 4099) - Fraction(1, 2) for i in range(1, 4098)
    ]
    assert_allclose(y[1:-1], [float(1 - abs(place % 2 - 1)) for place in places], atol=1e-6)


@pytest.mark.parametrize(("dtype", "error"), [("float32", 3e-7), ("float64", 1e-15)])
def test_erf(run, dtype, error):
    x = np.concatenate([np.linspace(-6, 6, 20001), np.logspace(-30, 0, 500)]).astype(dtype)
    assert_allclose(run(layers.Unary("erf"), x), [math.erf(v) for v in x.tolist()], rtol=error)


def test_large_convolution_is_taken_in_bands(run):
    """Its patches hold more than are made at once."""
    x = np.broadcast_to(np.arange(300, dtype=np.float32)[:, None], (1, 8, 300, 300))
    y = run(layers.Convolution(), x, np.ones((2, 8, 3, 3), np.float32))
    assert_array_equal(y, np.broadcast_to(72.0 * np.arange(1, 299)[:, None], (1, 2, 298, 298)))


def test_batches_of_blocks(run):
    x = np.arange(1, 9, dtype=np.int32).reshape(1, 2, 4, 1)
    margins = ((0, 0), (2, 0))
    y = run(layers.SpaceToBatch((2, 2), margins, "channels_last"), x)
    assert y.squeeze().tolist() == [[0, 1, 3], [0, 2, 4], [0, 5, 7], [0, 6, 8]]
    assert_array_equal(run(layers.BatchToSpace((2, 2), margins, "channels_last"), y), x)


def test_channel_shuffle(run):
    assert run(layers.ChannelShuffle(2), np.arange(6)[None]).tolist() == [[0, 3, 1, 4, 2, 5]]


def test_coordinates_of_no_axes_take_everything(run):
    data, indices = np.int32([1, 2]), np.empty((2, 0), np.int64)
    assert run(layers.GatherNd(), data, indices).tolist() == [[1, 2], [1, 2]]
    updates = np.int32([[10, 20], [100, 200]])
    assert run(layers.ScatterNd("add"), data, indices, updates).tolist() == [111, 222]


@pytest.mark.parametrize("index", [3, -4, 2**40, -(2**63)])
@pytest.mark.parametrize(
    ("descriptor", "shape", "updates"),
    [
        (layers.Gather(), (1,), 0),
        (layers.GatherNd(), (1, 1), 0),
        (layers.GatherElements(), (1,), 0),
        (layers.ScatterNd(), (1, 1), 1),
        (layers.ScatterElements(reduction="add"), (1,), 1),
    ],
)
def test_index_out_of_range(run, descriptor, shape, updates, index):
    operands = np.ones(3), np.full(shape, index), *[np.ones(1)] * updates
    with pytest.raises(bc.InputError, match=f"'lookup'.*index {index} is out of range for size 3"):
        run(descriptor, *operands, name="lookup")


def test_no_index_fits_an_empty_axis(run):
    with pytest.raises(bc.InputError, match="out of range for size 0"):
        run(layers.Gather(), np.empty((0, 2)), np.int32([0]))


@pytest.mark.parametrize(
    "case",
    [
        case
        for case in accumulators.cases()
        if case.layer in ("MatMul", "Convolution") and not re.search("_last|depthwise", case.name)
    ],
    ids=str,
)
def test_long_sums_in_64_bit_integers(evaluate, case):
    (layer,) = network = case.network()
    values = evaluate(network, case.inputs())
    x, w, *bias = (values[tensor].astype(np.int64) for tensor in layer.inputs)
    x -= layer.inputs[0].quantization.zero_point if layer.output.quantization else 0
    if layer.type == "Convolution":
        x = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))
    sums = np.einsum("nk,ok->no" if layer.type == "MatMul" else "nchwij,ocij->nhwo", x, w)
    assert np.abs(sums).max() > 2**23
    sums = np.moveaxis(sums + sum(bias), -1, 1)
    if result := layer.output.quantization:
        bounds = np.iinfo(layer.output.dtype)
        sums = np.clip(sums / result.scale + result.zero_point, bounds.min, bounds.max)
    # Half a step for rounding. A multiplier of 15 bits, as 16-bit data has, adds up to a step.
    short = case.type == "qint16" and layer.descriptor.rounding != "half_even"
    assert np.abs(values[layer.output] - sums).max() <= (0.55 + short if result else 0)
