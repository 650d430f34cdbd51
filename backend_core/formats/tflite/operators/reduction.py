"""Reads TFLite's reductions, arg min and max, cumulative sum, softmax and normalizations."""

from typing import Literal

from tflite import ActivationFunctionType

from ....frontend.imported import Node
from ....graph.layers.base import checked_axis
from ....graph.layers.normalization import LocalResponseNormalization
from ....graph.layers.reduction import ReduceFunction
from ....graph.tensor import Tensor
from . import lookup
from .common import declared, integer, integers, option, ranked, scaled
from .table import operator

_REDUCTIONS: dict[str, ReduceFunction] = {
    "MEAN": "mean",
    "REDUCE_ALL": "min",
    "REDUCE_ANY": "max",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_PROD": "product",
    "SUM": "sum",
}


@operator(*_REDUCTIONS)
def reduce(node: Node) -> Tensor:
    x = node.input(0)
    # An axis may be named twice, and a scalar takes any.
    axes = {checked_axis(axis, x.rank) for axis in integers(node, 1)} if x.rank else set()
    keep = bool(option(node, "keep_dims"))
    return node.network.reduce(x, _REDUCTIONS[node.type], sorted(axes), keep, **scaled(node))


@operator("ARG_MAX", "ARG_MIN")
def arg_min_max(node: Node) -> Tensor:
    function: Literal["min", "max"] = "max" if node.type == "ARG_MAX" else "min"
    dtype = declared(node).dtype
    return node.network.arg_min_max(node.input(0), function, integer(node, 1), dtype=dtype)


@operator("CUMSUM")
def cumsum(node: Node) -> Tensor:
    exclusive, reverse = bool(option(node, "exclusive")), bool(option(node, "reverse"))
    return node.network.cumulative_sum(node.input(0), integer(node, 1), exclusive, reverse)


@operator("SOFTMAX")
def softmax(node: Node) -> Tensor:
    x, beta = node.input(0), float(option(node, "beta"))
    if lookup.is_int16_fraction(node, x) and beta > 0:
        return lookup.softmax(node, x, beta)
    return node.network.softmax(x, beta=beta, **scaled(node))


@operator("LOG_SOFTMAX")
def log_softmax(node: Node) -> Tensor:
    return node.network.softmax(node.input(0), log=True, **scaled(node))


@operator("L2_NORMALIZATION", options={"fused_activation_function": (ActivationFunctionType.NONE,)})
def l2_normalization(node: Node) -> Tensor:
    return node.network.l2_normalization(node.input(0), **scaled(node))


@operator("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(node: Node) -> Tensor:
    alpha, beta, bias = (float(option(node, name)) for name in ("alpha", "beta", "bias"))
    size = 2 * option(node, "radius") + 1
    descriptor = LocalResponseNormalization(size, alpha, beta, bias, layout="channels_last")
    return node.network.apply(descriptor, ranked(node, 0, 4))
