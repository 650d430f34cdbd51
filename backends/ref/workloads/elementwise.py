"""Reference workloads for activations, arithmetic, comparisons and type conversions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from backend_core import Layer, layers

from ..numerics import Array, dequantize, divide_towards_zero, saturate, to_real
from .registration import on_real, on_stored

_ERF_STEP = 2.0**-10
_ERF_TABLE = np.array([math.erf(i * _ERF_STEP) for i in range(4097)], np.float32)


def erf(x: Array) -> Array:
    """The error function, which numpy lacks: from a table for float32, and else by `math.erf`."""
    if x.dtype != np.float32:
        return np.asarray(np.vectorize(math.erf, otypes=[x.dtype])(x))
    size = np.minimum(np.abs(x), 4)
    index = np.rint(np.fmin(size, 4) / _ERF_STEP)
    near = index * _ERF_STEP
    rest = size - near
    slope = 2 / math.sqrt(math.pi) * np.exp(-near * near)
    value = _ERF_TABLE[index.astype(np.intp)] + slope * rest * (1 - near * rest)
    return np.asarray(np.copysign(value, x))


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _gelu_tanh(x: Array) -> Array:
    return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))))


ACTIVATIONS: dict[str, Callable[[Array, float, float], Any]] = {
    "relu": lambda x, alpha, beta: np.maximum(x, 0),
    "clip": lambda x, alpha, beta: np.minimum(np.maximum(x, alpha), beta),
    "leaky_relu": lambda x, alpha, beta: np.where(x < 0, alpha * x, x),
    "elu": lambda x, alpha, beta: np.where(x < 0, alpha * np.expm1(x), x),
    "sigmoid": lambda x, alpha, beta: sigmoid(x),
    "tanh": lambda x, alpha, beta: np.tanh(x),
    "softplus": lambda x, alpha, beta: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    "hard_sigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "hard_swish": lambda x, alpha, beta: x * np.clip(x / 6 + 0.5, 0, 1),
    "silu": lambda x, alpha, beta: x * sigmoid(x),
    "gelu": lambda x, alpha, beta: x / 2 * (1 + erf(x * math.sqrt(0.5))),
    "gelu_tanh": lambda x, alpha, beta: _gelu_tanh(x),
    "linear": lambda x, alpha, beta: alpha * x + beta,
    "square": lambda x, alpha, beta: x * x,
}

_UNARY: dict[str, Callable[[Array], Any]] = {
    "abs": np.abs,
    "neg": np.negative,
    "sign": np.sign,
    "not": np.invert,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "reciprocal": np.reciprocal,
    "erf": erf,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.asin,
    "acos": np.acos,
    "atan": np.atan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "asinh": np.asinh,
    "acosh": np.acosh,
    "atanh": np.atanh,
}

_BINARY: dict[str, Callable[[Array, Array], Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "maximum": np.maximum,
    "minimum": np.minimum,
    # Given one exponent of 0.5, numpy takes a root instead, which differs at minus infinity.
    "power": np.float_power,
    "squared_difference": lambda a, b: np.square(a - b),
    "floor_divide": lambda a, b: np.floor(a / b),
    "modulo": np.mod,
    "remainder": np.fmod,
    "atan2": np.atan2,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
}

_INTEGER_BINARY: dict[str, Callable[[Array, Array], Any]] = {
    **_BINARY,
    "divide": divide_towards_zero,
    "floor_divide": np.floor_divide,
    "power": lambda a, b: np.where((b >= 0) | (np.abs(a) == 1), a ** np.where(b < 0, b & 1, b), 0),
}

_RELATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
}


@on_real(layers.Activation)
def activation(layer: Layer[layers.Activation], x: Array) -> Any:
    descriptor = layer.descriptor
    return ACTIVATIONS[descriptor.function](x, descriptor.alpha, descriptor.beta)


@on_real(layers.Unary)
def unary(layer: Layer[layers.Unary], x: Array) -> Any:
    return _UNARY[layer.descriptor.function](x)


@on_real(layers.Binary)
def binary(layer: Layer[layers.Binary], a: Array, b: Array) -> Array:
    functions = _BINARY if a.dtype.kind == "f" else _INTEGER_BINARY
    return np.asarray(functions[layer.descriptor.function](a, b), a.dtype)


@on_real(layers.Prelu)
def prelu(layer: Layer[layers.Prelu], x: Array, slope: Array) -> Array:
    return np.where(x < 0, slope * x, x)


@on_real(layers.Comparison)
def comparison(layer: Layer[layers.Comparison], a: Array, b: Array) -> Array:
    return _RELATIONS[layer.descriptor.relation](a, b)


@on_stored(layers.Select)
def select(layer: Layer[layers.Select], condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, a, b)


@on_stored(layers.Cast)
def cast(layer: Layer[layers.Cast], x: Array) -> Array:
    source, dtype = layer.inputs[0].info, layer.output.dtype
    if source.is_float and dtype.kind in "iu":
        return saturate(to_real(x, source), dtype)
    return (to_real(x, source) if source.is_float else x).astype(dtype)


@on_real(layers.Quantize)
def quantize(layer: Layer[layers.Quantize], x: Array) -> Array:
    return x


@on_stored(layers.Dequantize)
def to_floats(layer: Layer[layers.Dequantize], x: Array) -> Array:
    dtype = layer.output.dtype
    working = np.float64 if dtype == np.float64 else np.float32
    return dequantize(x, layer.inputs[0].info, working).astype(dtype, copy=False)
