"""Exports activations, arithmetic, comparisons and type conversions to ONNX."""

import math

import numpy as np

from ..... import layers
from .....graph.constant import SMALL_BYTES
from .....graph.layer import Layer
from .....graph.tensor import FLOATS, INTEGERS
from ..conversions import saturated, widened
from ..nodes import NodeList, OnnxValue, literal
from ..non_finite import may_be_non_finite, nan_passed_on
from .table import refuse_unless, writes

_PLAIN_BINARY = {"add": "Add", "subtract": "Sub", "multiply": "Mul"}
_RELATIONS = {"equal": "Equal", "less": "Less", "less_equal": "LessOrEqual"}
_RELATIONS |= {"greater": "Greater", "greater_equal": "GreaterOrEqual"}


@writes(layers.Activation)
def _activation(add: NodeList, layer: Layer[layers.Activation], x: OnnxValue) -> OnnxValue:
    y = _activated(add, layer.descriptor, x)
    if not may_be_non_finite(add, layer.inputs[0]):
        return y
    if layer.descriptor.function == "gelu":
        # A runtime's approximation may subtract infinity from infinity.
        return add.where(add.test("Less", x, math.inf), y, x)
    return nan_passed_on(add, x, y)


def _activated(add: NodeList, activation: layers.Activation, x: OnnxValue) -> OnnxValue:
    function, alpha, beta = activation.function, float(activation.alpha), float(activation.beta)
    match function:
        case "clip":
            return add("Clip", x, alpha, beta)
        case "leaky_relu":
            return add("LeakyRelu", x, alpha=alpha)
        case "elu":
            return add("Elu", x, alpha=alpha)
        case "hard_sigmoid":
            return add("HardSigmoid", x, alpha=alpha, beta=beta)
        case "hard_swish":
            return add("HardSwish", x)
        case "silu":
            return add("Mul", x, add("Sigmoid", x))
        case "gelu":
            return add("Gelu", x)
        case "gelu_tanh" if add.opset >= 20:
            return add("Gelu", x, approximate="tanh")
        case "gelu_tanh":
            cubic = add("Add", x, add("Mul", add("Mul", add("Mul", x, x), x), 0.044715))
            gate = add("Tanh", add("Mul", cubic, math.sqrt(2 / math.pi)))
            return add("Mul", add("Mul", x, 0.5), add("Add", gate, 1))
        case "linear":
            return add("Add", add("Mul", x, alpha), beta)
        case "square":
            return add("Mul", x, x)
    return add(function.capitalize(), x)


@writes(layers.Unary)
def _unary(add: NodeList, layer: Layer[layers.Unary], x: OnnxValue) -> OnnxValue:
    match function := layer.descriptor.function:
        case "rsqrt":
            return add("Reciprocal", add("Sqrt", x))
        case "not" if x.dtype != bool:
            return add("Sub", literal(-1, x.dtype), x)
        case "neg" if x.dtype.kind == "u":
            return add("Sub", 0, x)
        case "exp" | "sign" if may_be_non_finite(add, layer.inputs[0]):
            return nan_passed_on(add, x, add(function.capitalize(), x))
    return add(function.capitalize(), x)


@writes(layers.Binary)
def _binary(add: NodeList, layer: Layer[layers.Binary], a: OnnxValue, b: OnnxValue) -> OnnxValue:
    match function := layer.descriptor.function:
        case "maximum" | "minimum":
            y = add("Max" if function == "maximum" else "Min", a, b)
            for x, tensor in zip((a, b), layer.inputs, strict=True):
                y = nan_passed_on(add, x, y) if may_be_non_finite(add, tensor) else y
            return y
        case _ if function in _PLAIN_BINARY:
            return add(_PLAIN_BINARY[function], a, b)
        case "squared_difference":
            difference = add("Sub", a, b)
            return add("Mul", difference, difference)
        case "and" | "or" | "xor":
            return add("Bitwise" * (a.dtype != bool) + function.capitalize(), a, b)
        case "shift_left" | "shift_right":
            return _shift(add, a, b, function == "shift_left")
        case "power":
            return add("Pow", a, b) if a.dtype in FLOATS else _integer_power(add, layer, a, b)
        case "atan2":
            return _atan2(add, a, b)
        case _ if a.dtype in INTEGERS:
            return _integer_division(add, layer, a, b)
        case "divide":
            return add("Div", a, b)
        case "floor_divide":
            return add("Floor", add("Div", a, b))
    remainder = add("Mod", a, b, fmod=1)
    if function == "remainder":
        return remainder
    return add.where(_crosses_zero(add, remainder, b), add("Add", remainder, b), remainder)


def _crosses_zero(add: NodeList, remainder: OnnxValue, divisor: OnnxValue) -> OnnxValue:
    """A mask of where the remainder is not zero and differs in sign from the divisor."""
    opposite = add("Xor", add.test("Less", remainder, 0), add.test("Less", divisor, 0))
    return add("And", opposite, add("Not", add.test("Equal", remainder, 0)))


def _integer_division(
    add: NodeList, layer: Layer[layers.Binary], a: OnnxValue, b: OnnxValue
) -> OnnxValue:
    """Write an integer divide, floor divide, modulo or remainder that cannot crash the runtime.

    A processor traps on division by 0, and on dividing the lowest integer by -1. So the nodes never
    divide by either: a divisor of 0 gives 0, and one of -1 gives the negated dividend as quotient.
    """
    divisor, function = layer.inputs[1], layer.descriptor.function
    small = divisor.constant and divisor.info.nbytes <= SMALL_BYTES
    if not (small and (divisor.value > 0).all()):
        traps = add.test("Equal", b, 0)
        if a.dtype.kind == "i":
            traps = add("Or", traps, add.test("Equal", b, -1))
        a, b = add.where(traps, add("Mul", a, b), a), add.where(traps, 1, b)
    if function == "modulo":
        return add("Mod", a, b)
    quotient = add("Div", a, b)
    if function == "divide":
        return quotient
    remainder = add("Sub", a, add("Mul", quotient, b))
    if function == "remainder":
        return remainder
    return add("Sub", quotient, add.cast(_crosses_zero(add, remainder, b), a.dtype))


def _integer_power(
    add: NodeList, layer: Layer[layers.Binary], a: OnnxValue, b: OnnxValue
) -> OnnxValue:
    """Write an integer power by repeated squaring.

    Runtimes compute Pow in floats, which neither wrap nor hold 64 bits.
    """
    exponent = layer.inputs[1]
    bits = 8 * exponent.dtype.itemsize
    if exponent.constant and exponent.info.nbytes <= SMALL_BYTES:
        bits = max(int(exponent.value.max()).bit_length(), 1)
    negative = add.test("Less", b, 0)
    rest = add.where(negative, add("Mod", b, 2), b)
    result, square = literal(1, a.dtype), a
    for bit in range(bits):
        if bit:
            rest, square = add("Div", rest, 2), add("Mul", square, square)
        odd = add.cast(add("Mod", rest, 2), bool)
        result = add.where(odd, add("Mul", result, square), result)
    vanishes = add("And", negative, add("Not", add.test("Equal", add("Abs", a), 1)))
    return add.where(vanishes, 0, result)


def _shift(add: NodeList, a: OnnxValue, b: OnnxValue, left: bool) -> OnnxValue:
    """Write a bit shift of any integer type with BitShift, which takes only unsigned types.

    A negative number is shifted right by complementing it before and after.
    """
    inside = add("And", add.test("GreaterOrEqual", b, 0), add.test("Less", b, 8 * a.dtype.itemsize))

    def complemented(x: OnnxValue) -> OnnxValue:
        if left or a.dtype.kind == "u":
            return x
        return add.where(add.test("Less", a, 0), add("Sub", -1, x), x)

    unsigned = [add.cast(x, np.uint64) for x in (complemented(a), add.where(inside, b, 0))]
    shifted = add("BitShift", *unsigned, direction="LEFT" if left else "RIGHT")
    return complemented(add.where(inside, add.cast(shifted, a.dtype), 0))


def _atan2(add: NodeList, y: OnnxValue, x: OnnxValue) -> OnnxValue:
    def negative(value: OnnxValue) -> OnnxValue:
        """Whether the sign bit is set. Adding the reciprocal tells -0.0 from 0.0."""
        return add.test("Less", add("Add", value, add("Reciprocal", value)), 0)

    rise, run = add("Abs", y), add("Abs", x)
    # Zero over zero is 0 here, and infinity over infinity is 1.
    slope = add.where(add.test("Equal", rise, run), add("Sign", rise), add("Div", rise, run))
    angle = add("Atan", slope)
    angle = add.where(negative(x), add("Sub", math.pi, angle), angle)
    return add.where(negative(y), add("Neg", angle), angle)


@writes(layers.Prelu)
def _prelu(add: NodeList, layer: Layer[layers.Prelu], x: OnnxValue, slope: OnnxValue) -> OnnxValue:
    refuse_unless(layer.inputs[0].shape == layer.output.shape, "PRelu broadcasts only the slope")
    refuse_unless(x.dtype in FLOATS, "few runtimes have PRelu for integers")
    return add("PRelu", x, slope)


@writes(layers.Comparison)
def _comparison(
    add: NodeList, layer: Layer[layers.Comparison], a: OnnxValue, b: OnnxValue
) -> OnnxValue:
    if (relation := layer.descriptor.relation) == "not_equal":
        return add("Not", add.test("Equal", a, b))
    if a.dtype == bool and relation != "equal":
        a, b = widened(add, a), widened(add, b)
    return add.test(_RELATIONS[relation], a, b)


@writes(layers.Select, on_real=False)
def _select(
    add: NodeList, layer: Layer[layers.Select], condition: OnnxValue, a: OnnxValue, b: OnnxValue
) -> OnnxValue:
    """Export a Select as a Where on operands cast to at least 32 bits.

    Runtimes implement Where for few of the narrower types.
    """
    return add.where(condition, widened(add, a), widened(add, b))


@writes(layers.Cast, on_real=False)
def _cast(add: NodeList, layer: Layer[layers.Cast], x: OnnxValue) -> OnnxValue:
    dtype = layer.output.dtype
    return saturated(add, x, dtype) if x.dtype in FLOATS and dtype in INTEGERS else x


@writes(layers.Quantize)
@writes(layers.Dequantize)
def _conversion(add: NodeList, layer: Layer[layers.Descriptor], x: OnnxValue) -> OnnxValue:
    """Export a Quantize or Dequantize layer by returning its input unchanged.

    The caller already adds the nodes that dequantize a layer's inputs and quantize its outputs.
    """
    return x
