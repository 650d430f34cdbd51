"""Layers that rescale elements by statistics of their neighbours."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from ..adapting import widened
from ..tensor import Shape, Tensor, TensorInfo
from .base import (
    Arithmetic,
    Descriptor,
    Layout,
    broadcast,
    channel_axis,
    require,
    require_float,
    require_real,
    split_shape,
)

if TYPE_CHECKING:
    from ..builder.network import Network


@dataclass(frozen=True)
class BatchNormalization(Descriptor):
    """`(x - mean) / sqrt(variance + epsilon) * scale + offset`.

    The inputs are x, scale, offset, mean and variance; the last four run along `axis`.
    """

    operands = (5, 5)
    axis: int = 1
    epsilon: float = 1e-5

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        return _per_channel(inputs, self.axis)

    def decompose(self, net: Network, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        x, scale, offset, mean, variance = (widened(net, operand) for operand in inputs)
        factor = net.multiply(scale, net.unary(net.add(variance, self.epsilon), "rsqrt"))
        centred = net.subtract(x, _along(net, mean, self.axis, x.rank))
        scaled = net.multiply(centred, _along(net, factor, self.axis, x.rank))
        return [net.cast(net.add(scaled, _along(net, offset, self.axis, x.rank)), inputs[0].dtype)]


@dataclass(frozen=True)
class LayerNormalization(Descriptor):
    """Normalize over the axes from `axis` on to zero mean and unit variance; then scale and offset.

    The inputs are x, and optionally scale and then offset, which broadcast to x. With `rms` the
    mean is not removed: that is RMS normalization.
    """

    operands = (1, 3)
    axis: int = -1
    epsilon: float = 1e-5
    rms: bool = False

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        require_float(*inputs)
        shape = broadcast(*(info.shape for info in inputs))
        require(shape == inputs[0].shape, f"scale and offset must broadcast to {inputs[0]}")
        return inputs[:1]

    def decompose(self, net: Network, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        x, *affine = (widened(net, operand) for operand in inputs)
        axes = tuple(range(self.axis, x.rank))
        if not self.rms:
            x = net.subtract(x, net.reduce(x, "mean", axes, keep_dims=True))
        variance = net.reduce(net.multiply(x, x), "mean", axes, keep_dims=True)
        x = net.multiply(x, net.unary(net.add(variance, self.epsilon), "rsqrt"))
        for combine, operand in zip((net.multiply, net.add), affine, strict=False):
            x = combine(x, operand)
        return [net.cast(x, inputs[0].dtype)]


@dataclass(frozen=True)
class GroupNormalization(Descriptor):
    """Give each group of channels of each sample zero mean and unit variance.

    The inputs are x, and a scale and an offset for each channel. With a group for each channel
    it is instance normalization.
    """

    operands = (3, 3)
    groups: int
    epsilon: float = 1e-5
    layout: Layout = "channels_first"

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        channels = split_shape(inputs[0].shape, self.layout)[1]
        fits = self.groups > 0 and channels % self.groups == 0
        require(fits, f"{channels!r} channels do not make {self.groups} groups")
        return _per_channel(inputs, channel_axis(self.layout, inputs[0].rank))

    def decompose(self, net: Network, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        x, scale, offset = (widened(net, operand) for operand in inputs)
        axis = channel_axis(self.layout, x.rank)
        first = net.move_axis(x, axis, 1)
        batch = x.shape[0]
        grouped = net.reshape(
            first, (batch, self.groups, x.info.size // (batch * self.groups or 1))
        )
        normal = net.reshape(net.layer_normalization(grouped, epsilon=self.epsilon), first.shape)
        scaled = net.multiply(net.move_axis(normal, 1, axis), _along(net, scale, axis, x.rank))
        return [net.cast(net.add(scaled, _along(net, offset, axis, x.rank)), inputs[0].dtype)]


@dataclass(frozen=True)
class L2Normalization(Arithmetic):
    """`x / sqrt(max(sum(x * x), epsilon))` along `axis`."""

    axis: int = -1
    epsilon: float = 1e-12

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        require_real(*inputs)
        require(self.epsilon > 0, f"epsilon must be positive, not {self.epsilon}")
        return inputs

    def decompose(self, net: Network, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        x = widened(net, inputs[0])
        total = net.reduce(net.multiply(x, x), "sum", (self.axis,), keep_dims=True)
        result = net.multiply(x, net.unary(net.maximum(total, self.epsilon), "rsqrt"))
        return [net.cast(result, inputs[0].dtype)]


@dataclass(frozen=True)
class LocalResponseNormalization(Descriptor):
    """`x / (k + alpha * sum(x * x)) ** beta`, summed over a window around each element.

    The window is `size` long across the channels or, if `region` is "within", along each spatial
    axis. It reaches `(size - 1) // 2` back and `size // 2` forward. `alpha` is not divided by its
    size.
    """

    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0
    region: Literal["across", "within"] = "across"
    layout: Layout = "channels_first"

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        require_float(*inputs)
        split_shape(inputs[0].shape, self.layout)
        require(self.size > 0, f"size must be positive, not {self.size}")
        return inputs


@dataclass(frozen=True)
class Softmax(Arithmetic):
    """Softmax of `beta * x` along `axis`, or log-softmax with `log`."""

    axis: int = -1
    beta: float = 1.0
    log: bool = False

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        require_real(*inputs)
        return inputs

    def decompose(self, net: Network, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        x = widened(net, inputs[0])
        x = x if self.beta == 1 else net.multiply(x, self.beta)
        shifted = net.subtract(x, net.reduce(x, "max", (self.axis,), keep_dims=True))
        powers = net.unary(shifted, "exp")
        total = net.reduce(powers, "sum", (self.axis,), keep_dims=True)
        if self.log:
            return [net.cast(net.subtract(shifted, net.unary(total, "log")), inputs[0].dtype)]
        return [net.cast(net.divide(powers, total), inputs[0].dtype)]


@dataclass(frozen=True)
class Attention(Descriptor):
    """`softmax(scale * query @ key.T + mask) @ value`.

    query is [..., queries, depth], key [..., keys, depth] and value [..., keys, width]; the axes
    before those broadcast. The optional mask broadcasts to [..., queries, keys].
    """

    operands = (3, 4)
    scale: float = 1.0

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        require_float(*inputs)
        query, key, value, *masks = (info.shape for info in inputs)
        require(
            min(len(query), len(key), len(value)) >= 2
            and (query[-1], key[-2]) == (key[-1], value[-2]),
            f"query {list(query)}, key {list(key)} and value {list(value)} do not fit",
        )
        scores = (*broadcast(query[:-2], key[:-2], value[:-2]), query[-2], key[-2])
        require(broadcast(scores, *masks) == scores, f"the mask must broadcast to {list(scores)}")
        return [inputs[0].with_shape((*scores[:-1], value[-1]))]

    def decompose(self, net: Network, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        query, key, value, *masks = (widened(net, operand) for operand in inputs)
        scores = net.multiply(net.matmul(query, key, transpose_b=True), self.scale)
        for mask in masks:
            scores = net.add(scores, mask)
        return [net.cast(net.matmul(net.softmax(scores), value), inputs[0].dtype)]


def _per_channel(inputs: Sequence[TensorInfo], axis: int) -> Sequence[TensorInfo]:
    require_float(*inputs)
    expected: Shape = (inputs[0].shape[axis],)
    for info in inputs[1:]:
        require(
            info.shape == expected, f"expected {expected[0]!r} values, one a channel, not {info}"
        )
    return inputs[:1]


def _along(net: Network, vector: Tensor, axis: int, rank: int) -> Tensor:
    return net.reshape(vector, vector.shape + (1,) * (rank - axis - 1))
