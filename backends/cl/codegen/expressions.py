"""Each elementwise layer as an OpenCL C expression. The functions named are in `maths.cl`.

Float expressions work at any vector width. Integer and bool ones are for scalars, since C gives
their vectors other rules.
"""

from typing import Any

import numpy as np

from backend_core import Layer, layers

from .types import stored_type

POINTWISE = (
    layers.Activation, layers.Unary, layers.Binary, layers.Prelu, layers.Comparison, layers.Select,
    layers.Cast, layers.Quantize, layers.Dequantize, layers.BatchNormalization,
)  # fmt: skip

ACTIVATIONS = {
    "clip": "clip$({x}, {alpha}, {beta})",
    "leaky_relu": "{x} < 0.0f ? {alpha} * {x} : {x}",
    "elu": "{x} < 0.0f ? {alpha} * expm1({x}) : {x}",
    "sigmoid": "sigmoid$({x})",
    "tanh": "safe_tanh$({x})",
    "softplus": "clip$({x}, 0.0f, INFINITY) + log1p(quick_exp$(-fabs({x})))",
    "hard_sigmoid": "clip$({alpha} * {x} + {beta}, 0.0f, 1.0f)",
    "hard_swish": "{x} * clip$({x} * (1.0f / 6) + 0.5f, 0.0f, 1.0f)",
    "silu": "{x} * sigmoid$({x})",
    "gelu": "gelu$({x})",
    "gelu_tanh": "{x} * sigmoid$({x} * (1.5957691216f + 0.0713548163f * {x} * {x}))",
    "linear": "{alpha} * {x} + {beta}",
    "square": "{x} * {x}",
}

_SAME_NAME = (
    "log", "rsqrt", "floor", "ceil", "sin", "cos", "tan", "asin", "acos", "atan", "sinh",
    "cosh", "asinh", "acosh", "atanh",
)  # fmt: skip
FLOAT_FUNCTIONS = {
    **{name: name + "({a})" for name in _SAME_NAME},
    "sqrt": "exact_sqrt$({a})",
    "exp": "quick_exp$({a})",
    "erf": "quick_erf$({a})",
    "round": "rint({a})",
    "reciprocal": "exact_quotient$((float$)1.0f, {a})",
    "abs": "fabs({a})",
    "neg": "-{a}",
    "sign": "{a} > 0.0f ? (float$)1.0f : {a} < 0.0f ? (float$)-1.0f : {a}",
    "add": "{a} + {b}",
    "subtract": "{a} - {b}",
    "multiply": "{a} * {b}",
    "divide": "exact_quotient$({a}, {b})",
    "maximum": "larger$({a}, {b})",
    "minimum": "smaller$({a}, {b})",
    "power": "pow({a}, {b})",
    "squared_difference": "({a} - {b}) * ({a} - {b})",
    "floor_divide": "floor(refined_quotient$({a}, {b}))",
    "modulo": "modulo$({a}, {b})",
    "remainder": "fmod({a}, {b})",
    "atan2": "atan2({a}, {b})",
    "prelu": "{a} < 0.0f ? {a} * {b} : {a}",
}
POWERS = {1.0: "{a}", 2.0: "{a} * {a}", 3.0: "{a} * {a} * {a}", -1.0: FLOAT_FUNCTIONS["reciprocal"]}
"""C expressions that replace `pow` for these constant exponents: cheaper, with the same results."""

# {U} is an unsigned type in which overflow is defined. Dividing by 0 or by -1 could trap.
_SAFE = "{b} == 0 ? 0 : {signed} && {b} == ({T})-1 ? "
_UNEVEN = "{a} % {b} != 0 && ({a} < 0) != ({b} < 0)"
_TOO_FAR = "(ulong){b} >= 8 * sizeof({T})"
INTEGER_FUNCTIONS = {
    "abs": "abs({a})",
    "neg": "-({U}){a}",
    "sign": "({a} > 0) - ({a} < 0)",
    "not": "~{a}",
    "add": "({U}){a} + ({U}){b}",
    "subtract": "({U}){a} - ({U}){b}",
    "multiply": "({U}){a} * ({U}){b}",
    "divide": _SAFE + "-({U}){a} : ({U})({a} / {b})",
    "floor_divide": _SAFE + "-({U}){a} : ({U})({a} / {b} - (" + _UNEVEN + "))",
    "remainder": _SAFE + "0 : {a} % {b}",
    "modulo": _SAFE + "0 : {a} % {b} + (" + _UNEVEN + " ? {b} : 0)",
    "maximum": "{a} > {b} ? {a} : {b}",
    "minimum": "{a} < {b} ? {a} : {b}",
    "power": "{b} >= 0 ? integer_power({a}, {b}) : abs({a}) == 1 ? integer_power({a}, {b} & 1) : 0",
    "squared_difference": "(({U}){a} - ({U}){b}) * (({U}){a} - ({U}){b})",
    "and": "{a} & {b}",
    "or": "{a} | {b}",
    "xor": "{a} ^ {b}",
    "shift_left": _TOO_FAR + " ? 0 : ({U}){a} << {b}",
    "shift_right": _TOO_FAR + " ? -({a} < 0) : {a} >> {b}",
    "prelu": "{a} < 0 ? ({U}){a} * ({U}){b} : ({U}){a}",
}

RELATIONS = {
    "equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">",
    "greater_equal": ">=",
}  # fmt: skip


def integer_function(name: str, dtype: np.dtype[Any], **operands: str) -> str:
    text = "!{a}" if name == "not" and dtype.kind == "b" else INTEGER_FUNCTIONS[name]
    unsigned = "ulong" if dtype.itemsize == 8 else "uint"
    return text.format(**operands, T=stored_type(dtype), U=unsigned, signed=int(dtype.kind == "i"))


def is_pointwise(layer: Layer[Any]) -> bool:
    return type(layer.descriptor) in POINTWISE
