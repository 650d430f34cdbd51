"""Reads ONNX's activation operators. Any not here are inlined from their ONNX function bodies."""

import math
from typing import Literal

import numpy as np

from ....errors import UnsupportedLayerError
from ....frontend.imported import Node
from ....graph.adapting import widened
from ....graph.builder.network import Network
from ....graph.dtypes import limits_of
from ....graph.layers.elementwise import ActivationFunction
from ....graph.tensor import Tensor
from ..table import MICROSOFT, reads
from .common import known_number, number, scalar, wants

_FUNCTIONS: dict[str, ActivationFunction] = {
    "Elu": "elu", "HardSigmoid": "hard_sigmoid", "HardSwish": "hard_swish",
    "LeakyRelu": "leaky_relu", "Sigmoid": "sigmoid", "Softplus": "softplus", "Tanh": "tanh",
}  # fmt: skip


@reads(*_FUNCTIONS)
def activation(net: Network, node: Node, *, alpha: float = 0.0, beta: float = 0.0) -> Tensor:
    return net.activation(node.input(0), _FUNCTIONS[node.type], alpha, beta)


@reads("Relu")
def relu(net: Network, node: Node) -> Tensor:
    x = node.input(0)
    return net.relu(x) if x.info.is_float else net.maximum(x, 0)


@reads("Clip")
def clip(net: Network, node: Node, *, min: float | None = None, max: float | None = None) -> Tensor:
    """Read Clip. A missing bound is the type's largest finite number, so infinity is clipped."""
    x = node.input(0)
    largest = float(limits_of(x.dtype).max) if x.info.is_float else math.inf
    min, max = (-largest if min is None else min), (largest if max is None else max)
    low, high = known_number(node, 1, min), known_number(node, 2, max)
    if x.info.is_float and low is not None and high is not None:
        return net.activation(x, "clip", low, high)
    if x.info.is_float and not (node.optional(1) and node.optional(2)):
        x = net.activation(x, "clip", *((-math.inf, max) if node.optional(1) else (min, math.inf)))
    if lower := node.optional(1):
        x = net.maximum(x, scalar(net, lower))
    if upper := node.optional(2):
        x = net.minimum(x, scalar(net, upper))
    return x


@reads("Shrink")
def shrink(net: Network, node: Node, *, lambd: float, bias: float) -> Tensor:
    """Read Shrink, computing in float32 or float64.

    ONNX's function definition casts the attributes to the data's type, where they may not fit.
    """
    dtype = node.input(0).dtype
    x = node.input(0) if dtype == np.float64 else net.cast(node.input(0), np.float32)
    above = net.select(net.compare(x, lambd, "greater"), net.subtract(x, bias), 0)
    return net.cast(net.select(net.compare(x, -lambd, "less"), net.add(x, bias), above), dtype)


@reads("ThresholdedRelu")
def thresholded_relu(net: Network, node: Node, *, alpha: float) -> Tensor:
    """Read ThresholdedRelu, comparing in at least float32.

    ONNX's function definition rounds the threshold to the data's type, which moves it.
    """
    x = node.input(0)
    return net.select(net.compare(widened(net, x), alpha, "greater"), x, 0)


@reads("PRelu")
def prelu(net: Network, node: Node) -> Tensor:
    return net.prelu(node.input(0), node.input(1))


@reads("Gelu")
def gelu(net: Network, node: Node, *, approximate: Literal["none", "tanh"]) -> Tensor:
    return net.activation(node.input(0), "gelu" if approximate == "none" else "gelu_tanh")


@reads("Swish", f"{MICROSOFT}.QuickGelu")
def swish(net: Network, node: Node, *, alpha: float = 1.702) -> Tensor:
    if alpha == 1:
        return net.activation(node.input(0), "silu")
    x = widened(net, node.input(0))
    gated = net.multiply(x, net.activation(net.multiply(x, alpha), "sigmoid"))
    return net.cast(gated, node.input(0).dtype)


@reads("Selu")
def selu(net: Network, node: Node, *, alpha: float, gamma: float) -> Tensor:
    result = net.multiply(net.activation(widened(net, node.input(0)), "elu", alpha), gamma)
    return net.cast(result, node.input(0).dtype)


@reads("Celu")
def celu(net: Network, node: Node, *, alpha: float) -> Tensor:
    x = widened(net, node.input(0))
    below = net.multiply(net.subtract(net.unary(net.divide(x, alpha), "exp"), 1), alpha)
    return net.cast(net.select(net.compare(x, 0, "greater"), x, below), node.input(0).dtype)


@reads("Dropout", note="not in training mode, unless the ratio is 0")
def dropout(
    net: Network, node: Node, *, version: int, ratio: float = 0.5, seed: int = 0
) -> list[Tensor | None]:
    x = node.input(0)
    if node.optional(2) and number(node, 2) and (not node.optional(1) or number(node, 1)):
        raise UnsupportedLayerError("training mode is not supported")
    mask_type = x.dtype if version < 10 else bool
    return [x, net.fill(x.shape, 1, mask_type)] if wants(node, 1) else [x]
