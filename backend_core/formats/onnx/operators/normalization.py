"""Reads ONNX's normalization operators, and Softmax, LogSoftmax and Hardmax."""

import math
from typing import Literal

import numpy as np

from ....errors import UnsupportedLayerError
from ....frontend.imported import Node
from ....graph.adapting import reshaped, widened
from ....graph.builder.network import Network
from ....graph.layers.base import checked_axis, require
from ....graph.layers.normalization import LocalResponseNormalization
from ....graph.tensor import Tensor
from ..table import Ints, reads
from ..tensors import data_type
from .common import along, iota, present, wants


@reads("Softmax", "LogSoftmax", "Hardmax")
def softmax(net: Network, node: Node, *, axis: int, version: int) -> Tensor:
    x, axis = softmax_rows(net, node.input(0), axis, version)
    if node.type == "Hardmax":
        places = along(net, iota(node, x.shape[axis]), axis, x.rank)
        best = net.arg_min_max(x, "max", axis, keep_dims=True)
        result = net.cast(net.compare(places, best, "equal"), x.dtype)
    else:
        result = net.softmax(x, axis, log=node.type == "LogSoftmax")
    return reshaped(net, result, node.input(0).shape)


def softmax_rows(net: Network, x: Tensor, axis: int, opset: int) -> tuple[Tensor, int]:
    """Return `x`, reshaped if need be, and the single axis that softmax normalizes.

    Before opset 13, softmax covers all axes from `axis` on, so those are flattened into one.
    """
    axis = checked_axis(axis, x.rank)
    if opset < 13 and math.prod(x.shape[axis + 1 :]) != 1:
        x = net.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return x, axis


@reads("BatchNormalization", note="training mode from opset 14")
def batch_normalization(
    net: Network,
    node: Node,
    *,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Tensor]:
    given = present(node)
    if not training_mode and any(node.output_names[1:]):
        raise UnsupportedLayerError("it has the outputs of training, but no training_mode")
    x = given[0]
    if training_mode or len({tensor.dtype for tensor in given}) > 1:
        x = widened(net, x)
    if x.rank == 1 or not spatial:
        x = net.reshape(x, (x.shape[0], math.prod(x.shape[1:])))
    scale, offset, mean, variance = (
        reshaped(net, net.cast(vector, x.dtype), (vector.info.size,)) for vector in given[1:]
    )
    running = []
    if training_mode:
        axes = (0, *range(2, x.rank))
        observed = [net.reduce(x, "mean", axes)]
        centred = net.subtract(x, along(net, observed[0], 1, x.rank))
        observed.append(net.reduce(net.multiply(centred, centred), "mean", axes))
        for old, new in zip((mean, variance), observed, strict=True):
            blend = net.add(net.multiply(old, momentum), net.multiply(new, 1 - momentum))
            running.append(net.cast(blend, given[3].dtype))
        mean, variance = observed
    result = net.batch_normalization(x, scale, offset, mean, variance, 1, epsilon)
    result = reshaped(net, net.cast(result, given[0].dtype), given[0].shape)
    return [result, *running][: len(node.output_names)]


@reads("InstanceNormalization")
def instance_normalization(net: Network, node: Node, *, epsilon: float) -> Tensor:
    return net.group_normalization(node.input(0), node.input(1), node.input(2), None, epsilon)


@reads("GroupNormalization")
def group_normalization(
    net: Network, node: Node, *, num_groups: int, epsilon: float, version: int, stash_type: int = 1
) -> Tensor:
    x, scale, offset = (_stashed(net, tensor, stash_type) for tensor in present(node))
    require(x.rank >= 2, f"expected a batch and channels, not {x.info}")
    if version < 21 and scale.shape == (num_groups,):
        spread = (num_groups, x.shape[1] // num_groups)
        scale, offset = (
            net.reshape(net.broadcast_to(along(net, vector, 0, 2), spread), (-1,))
            for vector in (scale, offset)
        )
    spatial = reshaped(net, x, x.shape if x.rank > 2 else (*x.shape, 1))
    result = net.group_normalization(spatial, scale, offset, num_groups, epsilon)
    return net.cast(reshaped(net, result, x.shape), node.input(0).dtype)


@reads("LayerNormalization")
def layer_normalization(
    net: Network, node: Node, *, axis: int, epsilon: float, stash_type: int
) -> list[Tensor]:
    x = _stashed(net, node.input(0), stash_type)
    scale, offset = (t and net.cast(t, x.dtype) for t in (node.input(1), node.optional(2)))
    result = net.cast(net.layer_normalization(x, scale, offset, axis, epsilon), node.input(0).dtype)
    if not (wants(node, 1) or wants(node, 2)):
        return [result]
    stashed = (net.cast(y, data_type(stash_type)) for y in statistics(net, x, axis, epsilon))
    return [result, *stashed][: len(node.output_names)]


def statistics(
    net: Network, x: Tensor, axis: int, epsilon: float, rms: bool = False
) -> tuple[Tensor, Tensor]:
    """The mean and the inverse standard deviation of `x` over the axes from `axis` on.

    With `rms`, they are 0 and the inverse root mean square.
    """
    x, axes = widened(net, x), tuple(range(checked_axis(axis, x.rank), x.rank))
    if rms:
        mean, centred = net.fill((*x.shape[: axes[0]], *(1 for _ in axes)), 0, x.dtype), x
    else:
        mean = net.reduce(x, "mean", axes, keep_dims=True)
        centred = net.subtract(x, mean)
    variance = net.reduce(net.multiply(centred, centred), "mean", axes, keep_dims=True)
    return mean, net.unary(net.add(variance, epsilon), "rsqrt")


@reads("RMSNormalization")
def rms_normalization(
    net: Network, node: Node, *, axis: int, epsilon: float, stash_type: int
) -> Tensor:
    x, scale = _stashed(net, node.input(0), stash_type), node.input(1)
    if x.dtype != scale.dtype:
        x = widened(net, x)
    result = net.layer_normalization(x, net.cast(scale, x.dtype), None, axis, epsilon, rms=True)
    return net.cast(result, scale.dtype)


def _stashed(net: Network, x: Tensor, stash_type: int) -> Tensor:
    """Cast `x` to float64 if `stash_type`, ONNX's type for computing statistics, is float64.

    Any other type needs no cast, as the layers already compute in at least float32.
    """
    return net.cast(x, np.float64) if data_type(stash_type) == np.float64 else x


@reads("LpNormalization")
def lp_normalization(net: Network, node: Node, *, axis: int, p: Literal[1, 2]) -> Tensor:
    x = widened(net, node.input(0))
    if p == 2:
        result = net.l2_normalization(x, axis, float(np.finfo(x.dtype).tiny))
    else:
        norm = net.reduce(net.unary(x, "abs"), "sum", axis, keep_dims=True)
        result = net.divide(x, net.select(net.compare(norm, 0, "equal"), 1, norm))
    return net.cast(result, node.input(0).dtype)


@reads("LRN")
def local_response_normalization(
    net: Network, node: Node, *, size: int, alpha: float, beta: float, bias: float
) -> Tensor:
    require(size > 0, f"size must be positive, not {size}")
    x = node.input(0)
    spatial = reshaped(net, x, x.shape if x.rank > 2 else (*x.shape, 1))
    result = net.apply(LocalResponseNormalization(size, alpha / size, beta, bias), spatial)
    return reshaped(net, result, x.shape)


@reads("MeanVarianceNormalization")
def mean_variance_normalization(
    net: Network, node: Node, *, axes: Ints, epsilon: float = 1e-9
) -> Tensor:
    """Normalize `x` to zero mean and unit variance over `axes`.

    ONNX's function definition is not used: it mixes float32 constants with data of any type.
    """
    x = widened(net, node.input(0))
    centred = net.subtract(x, net.reduce(x, "mean", axes, keep_dims=True))
    variance = net.reduce(net.multiply(centred, centred), "mean", axes, keep_dims=True)
    deviation = net.add(net.unary(variance, "sqrt"), epsilon)
    return net.cast(net.divide(centred, deviation), node.input(0).dtype)
