"""What the readers of operators share."""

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
"""The `options` of an operator whose result goes through `fused`."""


def option(node: Node, name: str) -> Any:
    """A builtin option. As in LiteRT, all are zero where the file has no table of them."""
    return node.attributes.get(name, 0)


def number(node: Node, name: str, default: float | None = None) -> Any:
    """A custom operator's option."""
    value = node.attributes.get(name, default)
    require(isinstance(value, int | float), f"the option {name} must be a number, not {value!r}")
    return value


def declared(node: Node, index: int = 0) -> TensorSpec:
    """What the file says of an output."""
    specs: tuple[TensorSpec, ...] = node.attributes["outputs"]
    require(index < len(specs), f"output {index} is missing")
    return specs[index]


def scaled(node: Node, rounding: Rounding = "double") -> LayerOptions:
    """The keywords that have a layer's result quantized as the node's output is, if it is."""
    spec = declared(node)
    if spec.quantization is None:
        return {}
    return {"quantization": spec.quantization, "stored_as": spec.dtype, "rounding": rounding}


def integers(node: Node, index: int) -> list[int]:
    """The elements of an input that decides a shape."""
    tensor = node.input(index)
    require(tensor.dtype.kind in "iu", f"input {index} must hold integers, not {tensor.info}")
    values: list[int] = node.value(index).ravel().tolist()
    return values


def integer(node: Node, index: int) -> int:
    """The one element of an input that is a size or an axis."""
    values = integers(node, index)
    require(len(values) == 1, f"input {index} must hold one integer, not {len(values)}")
    return values[0]


def scalar(node: Node, index: int) -> Any:
    """The one element of an input that decides an attribute or a branch."""
    info = node.input(index).info
    require(info.size == 1, f"input {index} must hold one number, not {info}")
    return node.value(index).item()


def pairs(node: Node, index: int) -> list[tuple[int, int]]:
    """An input with an amount before and after for each axis."""
    values = integers(node, index)
    require(len(values) % 2 == 0, f"input {index} must hold pairs, not {values}")
    return list(zip(values[::2], values[1::2], strict=True))


def ranked(node: Node, index: int, *ranks: int) -> Tensor:
    """An input that must have one of these ranks."""
    tensor = node.input(index)
    expected = " or ".join(map(str, ranks))
    require(tensor.rank in ranks, f"input {index} must have {expected} axes, not {tensor.info}")
    return tensor


def every_input(node: Node) -> list[Tensor]:
    require(node.inputs, "it has no inputs")
    return [node.input(index) for index in range(len(node.inputs))]


def with_quantization(net: Network, x: Tensor, quantization: Quantization | None) -> Tensor:
    """The same stored values under another quantization, or none."""
    return x if x.quantization == quantization else net.apply(Cast(x.dtype, quantization), x)


def reshaped(net: Network, x: Tensor, *shape: int) -> Tensor:
    return x if x.shape == shape else net.reshape(x, shape)


def real(net: Network, x: Tensor) -> Tensor:
    return net.dequantize(x) if x.quantization else x


def derived(info: TensorInfo, function: Callable[..., ArrayLike], *arguments: Hashable) -> Tensor:
    """A constant that is worked out when needed, and that all plans share."""
    return Tensor("constant", info, Constant.derive(function, *arguments))


def positions(node: Node, size: int, dtype: DTypeLike = np.int32) -> Tensor:
    """0, 1, ... `size - 1`."""
    info = TensorInfo((size,), dtype)
    node.limits.check("tensor_bytes", info.nbytes, f"node {node.name!r}")
    return derived(info, np.arange, 0, size, 1, info.dtype)


def zero(net: Network, like: Tensor) -> Tensor:
    """A scalar that is stored as 0."""
    return net.constant(0, like.dtype, like.quantization)


def float_weights(net: Network, weights: Tensor) -> Tensor:
    """Weights for float data. Old converters declare symmetric int8 ones as uint8."""
    if (quantization := weights.quantization) and weights.dtype == np.uint8:
        symmetric = Quantization(quantization.scales, 0, quantization.axis)
        return net.apply(Cast(np.dtype(np.int8), symmetric), weights)
    return weights


def fused(node: Node, x: Tensor) -> Tensor:
    """Apply the node's fused activation."""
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
    """Whether the quantized range already lies within the activation's bounds."""
    if not (quantization := x.quantization) or quantization.axis is not None:
        return False
    stored, scale, zero_point = np.iinfo(x.dtype), quantization.scale, quantization.zero_point
    # A bound that is nearly half a step inside the range still rounds to its end.
    return (
        low / scale + zero_point < stored.min + 0.49
        and high / scale + zero_point > stored.max - 0.49
    )
