"""Reads ONNX's elementwise arithmetic, logic and cast operators."""

import functools
import math
from typing import Literal

import numpy as np

from ....errors import UnsupportedLayerError
from ....frontend.imported import Node
from ....graph.adapting import widened
from ....graph.builder.network import Network
from ....graph.layers.base import require
from ....graph.layers.elementwise import BinaryFunction, Relation, UnaryFunction
from ....graph.tensor import Tensor
from ..table import reads
from ..tensors import data_type
from .common import present, wide_sum

_UNARY: dict[str, UnaryFunction] = {
    "Abs": "abs", "Acos": "acos", "Acosh": "acosh", "Asin": "asin", "Asinh": "asinh",
    "Atan": "atan", "Atanh": "atanh", "BitwiseNot": "not", "Ceil": "ceil", "Cos": "cos",
    "Cosh": "cosh", "Erf": "erf", "Exp": "exp", "Floor": "floor", "Log": "log", "Neg": "neg",
    "Not": "not", "Reciprocal": "reciprocal", "Round": "round", "Sign": "sign", "Sin": "sin",
    "Sinh": "sinh", "Sqrt": "sqrt", "Tan": "tan",
}  # fmt: skip
_BINARY: dict[str, BinaryFunction] = {
    "Add": "add", "And": "and", "BitwiseAnd": "and", "BitwiseOr": "or", "BitwiseXor": "xor",
    "Div": "divide", "Max": "maximum", "Min": "minimum", "Mul": "multiply", "Or": "or",
    "Sub": "subtract", "Sum": "add", "Xor": "xor",
}  # fmt: skip
_RELATIONS: dict[str, Relation] = {
    "Equal": "equal", "Greater": "greater", "GreaterOrEqual": "greater_equal", "Less": "less",
    "LessOrEqual": "less_equal",
}  # fmt: skip


@reads(*_UNARY)
def unary(net: Network, node: Node) -> Tensor:
    x = node.input(0)
    if node.type == "Erf" and x.dtype.kind in "iu":  # Until opset 13, it takes integers.
        return net.cast(net.unary(net.cast(x, np.float32), "erf"), x.dtype)
    return net.unary(x, _UNARY[node.type])


@reads(*_BINARY)
def binary(net: Network, node: Node) -> Tensor:
    if node.type == "Sum" and len(node.inputs) > 2:
        return net.cast(wide_sum(net, *present(node)), node.input(0).dtype)
    return functools.reduce(lambda a, b: net.binary(a, b, _BINARY[node.type]), present(node))


@reads(*_RELATIONS)
def compare(net: Network, node: Node) -> Tensor:
    return net.compare(node.input(0), node.input(1), _RELATIONS[node.type])


@reads("Mean")
def mean(net: Network, node: Node) -> Tensor:
    total = wide_sum(net, *present(node))
    return net.cast(net.divide(total, len(node.inputs)), node.input(0).dtype)


@reads("Pow")
def power(net: Network, node: Node) -> Tensor:
    x, y = node.input(0), node.input(1)
    if x.dtype == y.dtype or not (x.info.is_float or y.info.is_float):
        common = x.dtype
    else:
        common = np.dtype(np.float32 if x.info.is_float and x.dtype.itemsize < 8 else np.float64)
    return net.cast(net.binary(net.cast(x, common), net.cast(y, common), "power"), x.dtype)


@reads("Mod")
def modulo(net: Network, node: Node, *, fmod: Literal[0, 1]) -> Tensor:
    return net.binary(node.input(0), node.input(1), "remainder" if fmod else "modulo")


@reads("BitShift")
def bit_shift(net: Network, node: Node, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    function: BinaryFunction = "shift_left" if direction == "LEFT" else "shift_right"
    return net.binary(node.input(0), node.input(1), function)


@reads("Log1p")
def log1p(net: Network, node: Node) -> Tensor:
    """Compute `log(1 + x)`, accurately for small x.

    The rounding error of `1 + x` cancels in the ratio of x to what was really added.
    """
    x = widened(net, node.input(0))
    total = net.add(x, 1)
    plain = net.unary(total, "log")
    corrected = net.multiply(plain, net.divide(x, net.subtract(total, 1)))
    return net.cast(_near_zero(net, x, total, corrected, plain), node.input(0).dtype)


@reads("Expm1")
def expm1(net: Network, node: Node) -> Tensor:
    """Compute `exp(x) - 1`, accurately for small x.

    The rounding error of `exp(x)` cancels in the ratio of x to that result's logarithm.
    """
    x = widened(net, node.input(0))
    grown = net.unary(x, "exp")
    plain = net.subtract(grown, 1)
    corrected = net.multiply(plain, net.divide(x, net.unary(grown, "log")))
    return net.cast(_near_zero(net, x, grown, corrected, plain), node.input(0).dtype)


def _near_zero(net: Network, x: Tensor, one: Tensor, corrected: Tensor, plain: Tensor) -> Tensor:
    """Select the accurate formula for log1p or expm1, element by element.

    `one` is the intermediate `1 + x` or `exp(x)`. The result is `x` where that has rounded to 1,
    `corrected` for other small `x`, and `plain` for the rest.
    """
    small = net.compare(net.unary(x, "abs"), 0.5, "less")
    return net.select(net.compare(one, 1, "equal"), x, net.select(small, corrected, plain))


@reads("IsNaN")
def is_nan(net: Network, node: Node) -> Tensor:
    return net.compare(node.input(0), node.input(0), "not_equal")


@reads("IsInf")
def is_inf(net: Network, node: Node, *, detect_negative: int, detect_positive: int) -> Tensor:
    x = node.input(0)
    require(x.info.is_float, f"expected floats, not {x.dtype}")
    if detect_negative and detect_positive:
        return net.compare(net.unary(x, "abs"), math.inf, "equal")
    if detect_negative or detect_positive:
        return net.compare(x, math.inf if detect_positive else -math.inf, "equal")
    return net.fill(x.shape, False, bool)


@reads("Where")
def where(net: Network, node: Node) -> Tensor:
    return net.select(node.input(0), node.input(1), node.input(2))


# `saturate` and `round_mode` concern only the 8-bit floats, which are refused as types.
@reads("Cast")
def cast(net: Network, node: Node, *, to: int, saturate: int = 1, round_mode: str = "") -> Tensor:
    return net.cast(node.input(0), data_type(to))


@reads("CastLike")
def cast_like(net: Network, node: Node, *, saturate: int = 1, round_mode: str = "") -> Tensor:
    return net.cast(node.input(0), node.input(1).dtype)


@reads("BitCast", note="between integers and bool only")
def bit_cast(net: Network, node: Node, *, to: int) -> Tensor:
    x, dtype = node.input(0), data_type(to)
    require(x.dtype.itemsize == dtype.itemsize, f"{x.dtype} and {dtype} differ in width")
    if x.dtype != dtype and not {x.dtype.kind, dtype.kind} <= set("biu"):
        raise UnsupportedLayerError(f"the bits of {x.dtype} cannot be taken as {dtype}")
    return net.cast(x, dtype)
