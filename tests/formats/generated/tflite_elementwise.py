"""Recipes for TFLite's elementwise operators and reductions."""

from dataclasses import replace

import numpy as np

from tests.formats.tflite.building import OPTIMIZED, given, out

from .tflite_draw import EVERY, INTEGERS, QUANTIZED, REALS, recipe

NUMBERS = (*REALS, "int32", "int64", "float16")


@recipe(
    """ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LEAKY_RELU LOG NEG RELU RELU6 RELU_0_TO_1
    RELU_N1_TO_1 ROUND RSQRT SIGN SIN SQRT SQUARE ZEROS_LIKE""",
    (*NUMBERS, "float32", "float64"),
)
def unary(d):
    d.steps = int(d.quantized and "RELU" not in d.name)
    x = d.tensor(d.shape(), 0.1, 9) if d.name in ("LOG", "RSQRT", "SQRT") else d.edgy(d.shape())
    tables = {
        "GELU": {"table": "Gelu", "approximate": d.flag()},
        "LEAKY_RELU": {"table": "LeakyRelu", "alpha": d.pick(0.2, 1.5, -0.5)},
    }
    if d.name == "NEG" and d.quantized:  # LiteRT negates what is stored, whatever it stands for.
        d.usual = d.usual[0], 0
        x = given(d.values(d.dtype, x.shape, -100, 100), None, *d.usual)
    if d.name == "HARD_SWISH":  # LiteRT overflows on the way at the largest floats.
        x = d.tensor(x.shape, -9, 9)
    limit = None if d.name in ("ZEROS_LIKE", "NEG") else d.pick(1, 3, 9)
    return d.node([x], d.result(limit), **tables.get(d.name, {}))


def _fixed_result(d, step, lowest):
    """The one scale that the format allows. `lowest` is the zero point over the type's least."""
    if not d.quantized:
        return d.result()
    d.steps = 1
    wide = d.dtype == np.int16
    return out(d.dtype.name, *((2**-15, 0) if wide else (step, np.iinfo(d.dtype).min + lowest)))


@recipe("LOGISTIC TANH", (*REALS, "float16"))
def squashing(d):
    result = _fixed_result(d, *((1 / 256, 0) if d.name == "LOGISTIC" else (1 / 128, 128)))
    return d.node([d.edgy(d.shape(), scaling=d.scaling(d.pick(1, 8)))], result)


@recipe("SOFTMAX", REALS)
def softmax(d):
    x = d.tensor(d.shape(1), *d.pick((-3, 3), (-900, 900)), d.scaling(d.pick(3, 20)))
    return d.node([x], _fixed_result(d, 1 / 256, 0), "Softmax", beta=d.pick(1.0, 0.3, 2.0))


@recipe("LOG_SOFTMAX", REALS[:-1])
def log_softmax(d):
    return d.node([d.tensor(d.shape(1))], _fixed_result(d, 1 / 16, 255))


@recipe("L2_NORMALIZATION", REALS[:-1])
def l2_normalization(d):
    return d.node([d.tensor(d.shape(1))], _fixed_result(d, 1 / 128, 128), "L2Norm")


@recipe("LOCAL_RESPONSE_NORMALIZATION", ["float32"])
def local_response_normalization(d):
    options = {"radius": d.pick(0, 1, 4), "bias": 1.5, "alpha": 0.3, "beta": d.pick(0.5, 1, 0.6)}
    d.kernels = OPTIMIZED
    return d.node([d.tensor(d.shape(4, 4))], None, "LocalResponseNormalization", **options)


def _shapes(d, most=4):
    shape = d.shape(0, most)
    return (shape, d.narrower(shape))[:: d.pick(1, -1)]


def _divisors(d, shape):
    b = d.tensor(shape, -9, 9, d.scaling())
    if d.quantized:  # LiteRT's shift overflows for a quotient far below one step.
        b.data = d.values(d.dtype, shape, b.zero_point - 15, b.zero_point + 15)
    b.data[b.data == (b.zero_point if d.quantized else 0)] += 1
    return b


@recipe("ADD SUB MUL DIV", NUMBERS)
def arithmetic(d):
    first, second = _shapes(d, 5)
    b = _divisors(d, second) if d.name == "DIV" else d.tensor(second, scaling=d.scaling(5))
    d.steps = int(d.quantized and d.name == "DIV")
    options = {"fusedActivationFunction": d.activation()}
    return d.node([d.tensor(first, -99, 99), b], d.result(6), d.name.title(), **options)


@recipe("FLOOR_DIV FLOOR_MOD", ("float32", "int8", "int16", "int32", "int64"))
def floored(d):
    first, second = _shapes(d)
    a, b = d.tensor(first, -99, 99), _divisors(d, second)
    if d.flag():
        a.data, b.data = (np.asarray(np.where(abs(x.data) < 1, 1, x.data // 1)) for x in (a, b))
    return d.node([a, b])


@recipe("MAXIMUM MINIMUM")
@recipe("BITWISE_XOR", INTEGERS)
@recipe("LOGICAL_AND LOGICAL_OR", ["bool"])
def binary(d):
    return d.node([d.edgy(shape) for shape in _shapes(d)])


@recipe("LOGICAL_NOT", ["bool"])
def negation(d):
    return d.node([d.edgy(d.shape())])


@recipe("ATAN2", ("float32", "float64"))
@recipe("STABLEHLO_MAXIMUM STABLEHLO_MINIMUM STABLEHLO_AND", ("float32", "bool", *INTEGERS))
@recipe("STABLEHLO_ADD STABLEHLO_MULTIPLY", ("float32", "float16", *INTEGERS))
def same_shapes(d):
    return d.node([d.edgy(shape := d.shape(1)), d.edgy(shape)])


@recipe("ADD_N", ("float32", "int32"))
def total(d):
    shape = d.shape()
    return d.node([d.tensor(shape) for _ in range(d.pick(2, 3, 5))])


@recipe("RIGHT_SHIFT STABLEHLO_SHIFT_LEFT", INTEGERS)
def shift(d):
    return d.node([d.edgy(shape := d.shape(1)), d.tensor(shape, 0, 8 * d.dtype.itemsize - 1)])


@recipe("POW", ("float32", "int32"))
def power(d):
    first, second = _shapes(d)
    return d.node([d.tensor(first), given(d.values("i4", second, 0, 5).astype(d.dtype))])


@recipe("SQUARED_DIFFERENCE PRELU", NUMBERS)
def scaled_binary(d):
    d.steps = int(d.quantized and d.name != "PRELU")
    operands = d.tensor(shape := d.shape(1)), d.tensor(d.narrower(shape), scaling=d.scaling(1))
    if d.name == "PRELU" and d.dtype == np.int16:
        operands = operands[0], given(d.anywhere("i1", operands[1].shape), None, 0.01)
    return d.node([*operands], d.result(9))


@recipe("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", (*NUMBERS, "bool"))
def comparison(d):
    inputs = [d.edgy(shape, nan=True) for shape in _shapes(d)]
    case = d.node(inputs, out("bool"))
    if not (d.quantized and d.dtype == np.int16):
        return case
    # LiteRT first rounds to multiples of 1/256. A common scale changes no answer: give it 1/2.
    coarse = [given(x.data, None, 0.5, 0) for x in inputs]
    return replace(case, expected=d.node(coarse, out("bool")).expected)


@recipe("SELECT SELECT_V2")
def select(d):
    shape = d.shape(1)
    shapes = d.pick(shape, shape[:1], []), shape, shape
    first, *rest = shapes if d.name == "SELECT" else (d.narrower(shape) for _ in range(3))
    result = d.result()  # Where each input has one element, LiteRT keeps the declared shape.
    result.shape = shape if d.name == "SELECT" else np.broadcast_shapes(first, *rest)
    return d.node([given(d.values(bool, first)), *map(d.edgy, rest)], result)


@recipe("CAST", [kind for kind in EVERY if kind not in QUANTIZED])
def cast(d):
    target = np.dtype(d.pick("float32", "float16", "float64", "bool", *INTEGERS))
    bounded = d.dtype.kind == "f" and target.kind in "iu"
    x = d.tensor(d.shape(), -99 * (target.kind == "i"), 99) if bounded else d.edgy(d.shape())
    return d.node([x], out(target.name))


@recipe("BITCAST", (*INTEGERS, "float32"))
def bit_cast(d):
    return d.node([d.edgy(d.shape())], out(f"{d.pick('', 'u')}int{8 * d.dtype.itemsize}"))


@recipe("QUANTIZE", QUANTIZED)
def quantize(d):
    if d.flag():
        return d.node([given(d.values("f4", d.shape(), -9, 9))])
    x, d.dtype = d.tensor(d.shape()), np.dtype(d.pick("int8", "uint8", "int16"))
    return d.node([x], d.result(d.pick(1, 3, 30)))


@recipe("DEQUANTIZE", (*QUANTIZED, "float16"))
def dequantize(d):
    return d.node([d.edgy(d.shape())], out())


@recipe("FAKE_QUANT", ["float32"])
def fake_quantization(d):
    options = {"min": d.pick(-0.83, 0.0, -4.0), "max": d.pick(1.4, 6.0), "numBits": d.pick(2, 8)}
    return d.node([d.tensor(d.shape())], None, "FakeQuant", **options)


@recipe("BUCKETIZE", ("float32", "float64", "int32", "int64"))
def bucketize(d):
    boundaries = sorted(d.between(-8, 8) / 2 for _ in range(d.size()))
    return d.node([d.edgy(d.shape())], out("int32"), "Bucketize", boundaries=boundaries)


@recipe("MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN", NUMBERS)
@recipe("REDUCE_ALL REDUCE_ANY", ["bool"])
def reduction(d):
    shape, limit = d.shape(1), {"MEAN": 2, "SUM": 20, "REDUCE_PROD": 9}.get(d.name)
    if d.name == "REDUCE_PROD":
        shape, d.steps = [min(size, 2) for size in shape], int(d.quantized)
    operands, d.unit = [d.tensor(shape), d.integers(d.axes(len(shape), 0))], 10
    return d.node(operands, d.result(limit), "Reducer", keepDims=d.flag())


@recipe("ARG_MAX ARG_MIN")
def position(d):
    axis, (name, code) = d.axis(len(shape := d.shape(1))), d.pick(("int32", 2), ("int64", 4))
    operands = [d.edgy(shape), d.integers(d.pick(axis, [axis]), ("int32", "int64"))]
    return d.node(operands, out(name), d.name.title().replace("_", ""), outputType=code)


@recipe("CUMSUM", ("float32", "int32", "int64"))
def cumulative_sum(d):
    operands = [d.tensor(shape := d.shape(1)), d.integers(d.axis(len(shape)))]
    return d.node(operands, None, "Cumsum", exclusive=d.flag(), reverse=d.flag())
