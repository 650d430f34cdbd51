"""Recipes for the patterns that passes rewrite, with constants near the ends of their types.

Operands are positive, so that nothing cancels, and sized so that every tensor of the model as
written is within its type's range. A rewrite must not leave that range on the way.
"""

import numpy as np
from onnx import helper

from .onnx_draw import TYPES, OnnxDraw, code

RECIPES = {}


def recipe(function):
    RECIPES[function.__name__] = function
    return function


class ChainDraw(OnnxDraw):
    """Builds a model node by node. Arrays become initializers, and `input` names the others."""

    def __init__(self, seed, variant=0):
        super().__init__("Identity", seed, variant)
        self.opset, self.oracle, self.unit = 21, "float32", 0
        self.dtype = np.dtype(self.pick("f2", "f2", "f2", "f4"))
        self.nodes, self.arrays, self.constants = [], {}, []

    def around(self, exponent, shape=()):
        return self.values(self.dtype, shape, 2.0**exponent / 2, 2.0**exponent)

    def input(self, array):
        self.arrays[name := f"x{len(self.arrays)}"] = array
        return name

    def add(self, operator, *inputs, **attributes):
        names = [x if isinstance(x, str) else self.input(x) for x in inputs]
        self.constants += [name for name, x in zip(names, inputs, strict=True) if name is not x]
        result = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def returning(self, *results):
        return self.graph(self.nodes, self.arrays, results, self.constants)


def _product(d, data, weights):
    """A weighted layer with three channels, and the shape of a value for each."""
    operator, shape, kernel, vector = d.pick(
        ("MatMul", (d.size(), 2), (2, 3), [3]),
        ("Conv", (1, 2, 3, d.size()), (3, 2, 1, 1), [3, 1, 1]),
        ("ConvTranspose", (1, 2, 3, d.size()), (2, 3, 1, 1), [3, 1, 1]),
    )
    return d.add(operator, d.input(d.around(data, shape)), d.around(weights, kernel)), vector


def _exponents(d):
    """Two exponents that float16 holds, as it does their sum."""
    first = d.between(-11, 15)
    return first, d.between(max(-11, -8 - first), min(15, 12 - first))


@recipe
def scale_and_bias(d):
    data, weights = _exponents(d)
    (y, vector), size = _product(d, data, weights), data + weights
    for _ in range(d.pick(1, 2, 3)):
        operator, shape = d.pick("Mul", "Mul", "Div", "Add"), d.pick((), vector)
        if operator == "Add":
            y = d.add("Add", y, d.around(size, shape))
            continue
        change = d.between(max(-10, -6 - size), min(10, 11 - size))
        y = d.add(operator, y, d.around(change if operator == "Mul" else 1 - change, shape))
        size += change
    return d.returning(y)


@recipe
def batch_normalization(d):
    data, weights = _exponents(d)
    y, _ = _product(d, data, weights)
    change = d.between(max(-10, -6 - data - weights), min(10, 11 - data - weights))
    offset, mean = d.around(data + weights + change, [3]), -d.around(data + weights, [3])
    vectors = d.around(change, [3]), offset, mean, d.around(0, [3])
    return d.returning(d.add("BatchNormalization", y, *vectors))


@recipe
def large_biases(d):
    """Two biases whose sum overflows, on a product that is negative enough to bring it back."""
    y = d.add("MatMul", d.input(-d.around(15, (d.size(), 1))), d.values(d.dtype, (1, 3), 1.8, 1.9))
    for _ in range(2):
        y = d.add("Add", y, d.values(d.dtype, [3], 33e3, 46e3))
    d.unit = 3e4
    return d.returning(y)


@recipe
def attention(d):
    """Scores that fit only because the query is scaled first."""
    size, steps = d.between(4, 10), d.size()
    query = d.add("Mul", d.input(d.around(size, (2, steps, 4))), d.around(-size))
    key = d.add("Mul", d.input(d.around(size, (2, 4, steps))), d.around(-size))
    scores = d.add("MatMul", query, key)
    if d.flag():
        mask = np.where(np.arange(steps) % 2, d.pick(-65504, -np.inf), 0).astype(d.dtype)
        scores = d.add("Add", scores, mask)
    value = d.input(d.around(d.between(-8, 15), (2, steps, 3)))
    return d.returning(d.add("MatMul", d.add("Softmax", scores), value))


@recipe
def normalization(d):
    x, axes = d.input(d.around(d.between(-3, 7), (d.size(), d.between(4, 9)))), np.array([-1])
    variance = d.add("ReduceMean", d.add("Mul", x, x), axes)
    y = d.add("Div", x, d.add("Sqrt", d.add("Add", variance, d.around(d.between(-14, 12)))))
    y = d.add("Mul", y, d.around(size := d.between(0, 13)))
    return d.returning(d.add("Add", y, d.around(size)))


@recipe
def sibling_products(d):
    data, weights = _exponents(d)
    x = d.input(d.around(data, (d.size(), 2)))
    return d.returning(*(d.add("MatMul", x, d.around(weights, (2, d.size()))) for _ in range(3)))


def _integer_type(d):
    return d.pick(*(dtype for dtype in TYPES.values() if dtype.kind in "iu"))


@recipe
def casts(d):
    y, d.oracle = d.input(d.extreme(_integer_type(d), d.shape())), "runtime"
    for _ in range(d.pick(1, 2)):
        y = d.add("Cast", y, to=code(_integer_type(d)))
    if d.flag():
        y = d.add("Cast", y, to=code(d.pick("f2", "f4", "f8", bool)))
        y = d.add("Cast", y, to=code(d.pick("f2", "f4", bool)))
    return d.returning(y)


@recipe
def integer_constants(d):
    """Arithmetic that wraps, some of it on constants alone."""
    dtype, shape = _integer_type(d), d.shape()
    y = d.input(d.extreme(dtype, shape))
    for _ in range(d.pick(1, 2, 3)):
        constant = d.extreme(dtype, d.narrower(shape))
        if d.flag():
            constant = d.add(d.pick("Add", "Sub", "Mul"), constant, d.extreme(dtype, ()))
        y = d.add(d.pick("Add", "Sub", "Mul"), y, constant)
    return d.returning(y)


@recipe
def pads_and_slices(d):
    dtype, far = d.pick(np.dtype("i8"), np.dtype("i4"), np.dtype("u1"), d.dtype), np.iinfo("i8")
    y, end = d.input(d.extreme(dtype, (d.size(), d.size()))), d.extreme(dtype, (), nan=False)
    for _ in range(2):
        nearby = end if dtype.kind == "f" else end ^ dtype.type(d.flag())
        y = d.add("Pad", y, d.values("i8", [4], 0, 2), np.asarray(nearby))
    for step in (d.pick(1, 2, -1, 2**40, -(2**40)) for _ in range(2)):
        bounds = (far.min, far.max)[:: 1 if step > 0 else -1]
        y = d.add("Slice", y, *(np.array([n]) for n in (*bounds, d.pick(0, 1), step)))
    return d.returning(y)


@recipe
def quantized_layers(d):
    """Zero points at the ends of the types, and biases that int32 barely holds in a sum's units."""
    dtype, d.dtype, d.steps = np.dtype(d.pick("u1", "i1", "i2", "u2")), np.dtype("f4"), 1
    unit = 256 ** (dtype.itemsize - 1)

    def dequantized(stored):
        return d.add("DequantizeLinear", stored, d.around(-4) / unit, d.extreme(dtype, ()))

    y, reach = dequantized(d.input(d.extreme(dtype, (1, 2, 4, d.between(3, 6))))), 0
    match d.pick("Conv", "Add", "Mul", "Transpose", "AveragePool", "Concat"):
        case "Conv":
            scale, reach = d.around(d.between(-24, -6)), d.between(-2, 12)
            weights = d.add("DequantizeLinear", d.extreme("i1", (3, 2, 2, 2)), scale)
            y = d.add("Conv", y, weights, d.around(reach + 5, [3]), pads=[1, 0, 0, 1])
        case "Add" | "Mul" as operator:
            y = d.add(operator, y, dequantized(d.extreme(dtype, (2, 1, 1))))
        case "Transpose":
            y = d.add("Transpose", y, perm=d.choices.permutation(4).tolist())
        case "AveragePool":
            y = d.add("AveragePool", y, kernel_shape=[2, 2])
        case "Concat":
            y = d.add("Concat", y, d.add("Neg", y), axis=1)
    y = d.add("Relu", y) if d.flag() else y
    return d.returning(d.add("QuantizeLinear", y, d.around(reach) / unit, d.extreme(dtype, ())))
