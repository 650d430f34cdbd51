"""Helpers that the readers of TFLite operators share, for getting at options and inputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from tflite import ActivationFunctionType as Fused

from ....frontend.imported import Node
from ....graph.builder.assembly import LayerOptions
from ....graph.builder.network import Network
from ....graph.constant import Constant
from ....graph.layers.base import Rounding, require
from ....graph.layers.elementwise import Cast
from ....graph.tensor import Quantization, Tensor, TensorInfo, TensorSpec

CLAMPS: dict[int, tuple[float, float]] = {
    Fused.NONE: (-math.inf, math.inf),
    Fused.RELU: (0, math.inf),
    Fused.RELU_N1_TO_1: (-1, 1),
    Fused.RELU6: (0, 6),
}
FUSES = {"fused_activation_function": tuple(CLAMPS)}
"""The `options=` to register an operator with if it has a fused activation.

It lists the supported values of `fused_activation_function`: none, and the ReLU variants.
"""


def option(node: Node, name: str) -> Any:
    """The value of a builtin option. As in LiteRT, it is 0 if the file has no options table."""
    return node.attributes.get(name, 0)


def number(node: Node, name: str, default: float | None = None) -> Any:
    """The value of a custom operator's option, which must be a number."""
    value = node.attributes.get(name, default)
    require(isinstance(value, int | float), f"the option {name} must be a number, not {value!r}")
    return value


def declared(node: Node, index: int = 0) -> TensorSpec:
    """The shape, type and quantization that the file declares for one of the node's outputs."""
    specs: tuple[TensorSpec, ...] = node.attributes["outputs"]
    require(index < len(specs), f"output {index} is missing")
    return specs[index]


def scaled(node: Node, rounding: Rounding = "double") -> LayerOptions:
    """Return keywords for a `Network` method that quantize its result like the node's first output.

    They are empty if the file declares that output as unquantized.
    """
    spec = declared(node)
    if spec.quantization is None:
        return {}
    return {"quantization": spec.quantization, "stored_as": spec.dtype, "rounding": rounding}


def integers(node: Node, index: int) -> list[int]:
    """The values of an integer input needed at planning, such as a shape, as a flat list."""
    tensor = node.input(index)
    require(tensor.dtype.kind in "iu", f"input {index} must hold integers, not {tensor.info}")
    values: list[int] = node.value(index).ravel().tolist()
    return values


def integer(node: Node, index: int) -> int:
    """Return the value of a one-element integer input that planning needs, such as an axis."""
    values = integers(node, index)
    require(len(values) == 1, f"input {index} must hold one integer, not {len(values)}")
    return values[0]


def scalar(node: Node, index: int) -> Any:
    """Return the number in a one-element input whose value is needed while the plan is made."""
    info = node.input(index).info
    require(info.size == 1, f"input {index} must hold one number, not {info}")
    return node.value(index).item()


def pairs(node: Node, index: int) -> list[tuple[int, int]]:
    """An input such as paddings or crops, as a (before, after) pair for each axis."""
    values = integers(node, index)
    require(len(values) % 2 == 0, f"input {index} must hold pairs, not {values}")
    return list(zip(values[::2], values[1::2], strict=True))


def ranked(node: Node, index: int, *ranks: int) -> Tensor:
    """Return the node's input `index`. Raises ModelError unless its rank is one of `ranks`."""
    tensor = node.input(index)
    expected = " or ".join(map(str, ranks))
    require(tensor.rank in ranks, f"input {index} must have {expected} axes, not {tensor.info}")
    return tensor


def every_input(node: Node) -> list[Tensor]:
    require(node.inputs, "it has no inputs")
    return [node.input(index) for index in range(len(node.inputs))]


def with_quantization(net: Network, x: Tensor, quantization: Quantization | None) -> Tensor:
    """Return `x` with its quantization parameters replaced or removed, and its values unchanged."""
    return x if x.quantization == quantization else net.apply(Cast(x.dtype, quantization), x)


def real(net: Network, x: Tensor) -> Tensor:
    return net.dequantize(x) if x.quantization else x


def derived(info: TensorInfo, function: Callable[..., ArrayLike], *arguments: Hashable) -> Tensor:
    """Return a constant tensor of `function(*arguments)`, which is computed when it is read."""
    return Tensor("constant", info, Constant.derive(function, *arguments))


def positions(node: Node, size: int, dtype: DTypeLike = np.int32) -> Tensor:
    """Return a constant that holds 0, 1, ..., size - 1."""
    info = TensorInfo((size,), dtype)
    node.limits.check("tensor_bytes", info.nbytes, f"node {node.name!r}")
    return derived(info, np.arange, 0, size, 1, info.dtype)


def zero(net: Network, like: Tensor) -> Tensor:
    """A scalar constant with the type and quantization of `like`, whose stored value is 0."""
    return net.constant(0, like.dtype, like.quantization)


def float_weights(net: Network, weights: Tensor) -> Tensor:
    """Reinterpret quantized uint8 weights as symmetric int8, for an operator on float data.

    Old converters declare such weights as uint8. Any other weights are returned unchanged.
    """
    if (quantization := weights.quantization) and weights.dtype == np.uint8:
        symmetric = Quantization(quantization.scales, 0, quantization.axis)
        return net.apply(Cast(np.dtype(np.int8), symmetric), weights)
    return weights


def fused(node: Node, x: Tensor) -> Tensor:
    """Apply to `x` the activation in the node's option `fused_activation_function`, if any."""
    return clamped(node.network, x, option(node, "fused_activation_function"))


def clamped(net: Network, x: Tensor, activation: int) -> Tensor:
    low, high = CLAMPS[activation]
    if activation == Fused.NONE or _saturates_within(x, low, high):
        return x
    if not x.info.is_float and not x.quantization:
        x = net.maximum(x, max(low, 0) if x.dtype.kind == "u" else low)
        return x if high == math.inf else net.minimum(x, high)
    if activation == Fused.RELU:
        return net.relu(x, rounding="double")
    return net.activation(x, "clip", low, high, rounding="double")


def _saturates_within(x: Tensor, low: float, high: float) -> bool:
    """Whether all that the quantized `x` can hold is within [low, high], so it needs no clip.

    It is False unless `x` is quantized with one scale.
    """
    if not (quantization := x.quantization) or quantization.axis is not None:
        return False
    stored, scale, zero_point = np.iinfo(x.dtype), quantization.scale, quantization.zero_point
    # A bound that is nearly half a step inside the range still rounds to its end.
    return (
        low / scale + zero_point < stored.min + 0.49
        and high / scale + zero_point > stored.max - 0.49
    )
