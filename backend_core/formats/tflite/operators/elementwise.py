"""Reads TFLite's elementwise arithmetic, activations, comparisons and type conversions."""

import functools
import math

import numpy as np

from ....errors import UnsupportedLayerError
from ....frontend.imported import Node
from ....graph.adapting import reshaped
from ....graph.layers.base import require
from ....graph.layers.elementwise import Activation, BinaryFunction, Relation, UnaryFunction
from ....graph.tensor import Tensor
from . import fixed_point, lookup
from .common import FUSES, declared, every_input, fused, option, scaled, with_quantization
from .table import operator

_ACTIVATIONS = {
    "ELU": Activation("elu", 1.0),
    "HARD_SWISH": Activation("hard_swish"),
    "LOGISTIC": Activation("sigmoid"),
    "RELU": Activation("relu"),
    "RELU6": Activation("clip", 0.0, 6.0),
    "RELU_0_TO_1": Activation("clip", 0.0, 1.0),
    "RELU_N1_TO_1": Activation("clip", -1.0, 1.0),
    "TANH": Activation("tanh"),
}
_UNARY: dict[str, UnaryFunction] = {
    "ABS": "abs",
    "CEIL": "ceil",
    "COS": "cos",
    "EXP": "exp",
    "FLOOR": "floor",
    "LOG": "log",
    "LOGICAL_NOT": "not",
    "NEG": "neg",
    "ROUND": "round",
    "RSQRT": "rsqrt",
    "SIGN": "sign",
    "SIN": "sin",
    "SQRT": "sqrt",
}
_BINARY: dict[str, BinaryFunction] = {
    "ADD": "add",
    "ATAN2": "atan2",
    "BITWISE_XOR": "xor",
    "DIV": "divide",
    "FLOOR_DIV": "floor_divide",
    "FLOOR_MOD": "modulo",
    "LOGICAL_AND": "and",
    "LOGICAL_OR": "or",
    "MAXIMUM": "maximum",
    "MINIMUM": "minimum",
    "MUL": "multiply",
    "POW": "power",
    "RIGHT_SHIFT": "shift_right",
    "SQUARED_DIFFERENCE": "squared_difference",
    "STABLEHLO_ADD": "add",
    "STABLEHLO_AND": "and",
    "STABLEHLO_MAXIMUM": "maximum",
    "STABLEHLO_MINIMUM": "minimum",
    "STABLEHLO_MULTIPLY": "multiply",
    "STABLEHLO_SHIFT_LEFT": "shift_left",
    "SUB": "subtract",
}
_ON_BOOLS: dict[BinaryFunction, BinaryFunction] = {
    "add": "or",
    "maximum": "or",
    "minimum": "and",
    "multiply": "and",
}
_RELATIONS: dict[str, Relation] = {
    "EQUAL": "equal",
    "GREATER": "greater",
    "GREATER_EQUAL": "greater_equal",
    "LESS": "less",
    "LESS_EQUAL": "less_equal",
    "NOT_EQUAL": "not_equal",
}


@operator(*_ACTIVATIONS)
def activation(node: Node) -> Tensor:
    x = node.input(0)
    if fixed_point.applies(node, x):
        if node.type == "HARD_SWISH" and x.dtype.itemsize == 1:
            return lookup.hard_swish(node, x)
        if node.type in ("LOGISTIC", "TANH") and lookup.is_int16_fraction(node, x):
            return lookup.sigmoid(node, x, tanh=node.type == "TANH")
        if node.type.startswith("RELU") and x.quantization != declared(node).quantization:
            result = declared(node)
            assert result.quantization
            x = node.network.quantize(x, result.dtype, result.quantization, rounding="double")
    return node.network.apply(_ACTIVATIONS[node.type], x, **scaled(node))


@operator("LEAKY_RELU")
def leaky_relu(node: Node) -> Tensor:
    slope = option(node, "alpha")
    return node.network.activation(node.input(0), "leaky_relu", slope, **scaled(node))


@operator("GELU")
def gelu(node: Node) -> Tensor:
    x = node.input(0)
    descriptor = Activation("gelu_tanh" if option(node, "approximate") else "gelu")
    if lookup.is_int16(node, x):
        return lookup.curve(node, x, descriptor.function)
    return node.network.apply(descriptor, x, **scaled(node))


@operator("PRELU")
def prelu(node: Node) -> Tensor:
    return node.network.prelu(node.input(0), node.input(1), **scaled(node))


@operator(*_UNARY)
def unary(node: Node) -> Tensor:
    x, function = node.input(0), _UNARY[node.type]
    if function in ("exp", "log", "rsqrt") and lookup.is_int16(node, x):
        return lookup.curve(node, x, function)
    return node.network.unary(x, function, **scaled(node))


@operator("SQUARE")
def square(node: Node) -> Tensor:
    return node.network.multiply(node.input(0), node.input(0), **scaled(node))


@operator(*_BINARY, options=FUSES)
def binary(node: Node) -> Tensor:
    a, b = node.input(0), node.input(1)
    function = _BINARY[node.type]
    function = _ON_BOOLS.get(function, function) if a.dtype == bool else function
    return fused(node, node.network.binary(a, b, function, **scaled(node)))


@operator("ADD_N")
def add_n(node: Node) -> Tensor:
    return functools.reduce(node.network.add, every_input(node))


@operator(*_RELATIONS)
def compare(node: Node) -> Tensor:
    return node.network.compare(node.input(0), node.input(1), _RELATIONS[node.type])


@operator("SELECT", "SELECT_V2")
def select(node: Node) -> Tensor:
    net, condition = node.network, node.input(0)
    a, b = (
        with_quantization(net, node.input(index), declared(node).quantization) for index in (1, 2)
    )
    if node.type == "SELECT" and condition.rank == 1 and a.rank > 1:  # It chooses whole rows.
        condition = reshaped(net, condition, (*condition.shape, *[1] * (a.rank - 1)))
    return net.select(condition, a, b)


@operator("CAST", complex="as_pair")
def cast(node: Node) -> list[Tensor]:
    """Read CAST. Complex to real drops the imaginary part, and real to complex sets it to zero."""
    net, spec, count = node.network, declared(node), len(node.output_names)
    parts = [net.cast(part, spec.dtype) for part in every_input(node)[:count]]
    return parts if len(parts) == count else [*parts, net.fill(parts[0].shape, 0, spec.dtype)]


@operator("BITCAST", note="between integers of one width")
def bitcast(node: Node) -> Tensor:
    x, dtype = node.input(0), declared(node).dtype
    same_width = {x.dtype.kind, dtype.kind} <= set("iu") and x.dtype.itemsize == dtype.itemsize
    if x.dtype != dtype and not same_width:
        raise UnsupportedLayerError(f"BITCAST from {x.dtype} to {dtype} is not supported")
    return node.network.cast(x, dtype)


@operator("QUANTIZE")
def quantize(node: Node) -> Tensor:
    net, x, spec = node.network, node.input(0), declared(node)
    source, target = node.attributes["wide"]
    if (quantization := spec.quantization or target) is None:
        raise UnsupportedLayerError(f"QUANTIZE needs an integer output with a scale, not {spec}")
    x = with_quantization(net, x, source) if source else x
    if (source or target) and x.quantization:
        return fixed_point.requantized(net, x, spec.dtype, quantization)
    return net.quantize(x, spec.dtype, quantization, rounding="double")


@operator("DEQUANTIZE")
def dequantize(node: Node) -> Tensor:
    net, x, dtype = node.network, node.input(0), declared(node).dtype
    return net.cast(x, dtype) if x.info.is_float else net.dequantize(x, dtype)


@operator("FAKE_QUANT", options={"narrow_range": (False,)}, note="not with `narrow_range`")
def fake_quant(node: Node) -> Tensor:
    """Round to the nearest of `2 ** num_bits` levels, nudged so that 0.0 is exactly a level."""
    net, low, high, bits = node.network, *(option(node, n) for n in ("min", "max", "num_bits"))
    require(low < high and 1 < bits <= 16, f"cannot span [{low}, {high}] with {bits} bits")
    last = 2**bits - 1
    step = (np.float32(high) - np.float32(low)) / np.float32(last)
    zero_point = min(max(math.floor(-np.float32(low) / step + 0.5), 0), last)
    low, high = float(-zero_point * step), float((last - zero_point) * step)
    steps = net.multiply(
        net.subtract(net.activation(node.input(0), "clip", low, high), low), 1 / step
    )
    return net.add(net.multiply(net.unary(net.add(steps, 0.5), "floor"), step), low)


@operator("BUCKETIZE")
def bucketize(node: Node) -> Tensor:
    net, x = node.network, node.input(0)
    wide = np.float32 if x.dtype == np.float32 else np.float64
    boundaries = net.constant(option(node, "boundaries") or (), wide)
    passed = net.compare(net.reshape(net.cast(x, wide), (*x.shape, 1)), boundaries, "greater_equal")
    return net.reduce(net.cast(passed, np.int32), "sum", -1)
