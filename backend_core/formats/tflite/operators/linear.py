"""Reads TFLite's convolutions and matrix products."""

from collections.abc import Sequence

import numpy as np
from tflite import FullyConnectedOptionsWeightsFormat, Padding

from ....frontend.imported import Node
from ....graph.adapting import reshaped
from ....graph.builder.network import Network
from ....graph.layers.base import require
from ....graph.layers.linear import TransposeConvolution
from ....graph.layers.window import same_padding
from ....graph.tensor import Tensor
from .common import (
    FUSES,
    declared,
    float_weights,
    fused,
    integers,
    option,
    ranked,
    scaled,
    with_quantization,
)
from .table import operator

WINDOWED = {**FUSES, "padding": (Padding.SAME, Padding.VALID)}


def per_axis(node: Node, pattern: str, rank: int) -> list[int]:
    """An option's value for each spatial axis. `pattern` is its name, with {} for d, h or w."""
    return [option(node, pattern.format(letter)) for letter in "dhw"[5 - rank :]]


def padding_of(
    node: Node, x: Tensor, window: Sequence[int], dilations: Sequence[int]
) -> tuple[tuple[int, int], ...]:
    """The (before, after) padding of each spatial axis, from the node's SAME or VALID option.

    The padded input is checked against the size limit, as a backend may materialize it.
    """
    spatial = x.shape[1:-1]
    if option(node, "padding") != Padding.SAME:
        return ((0, 0),) * len(spatial)
    padding = same_padding(spatial, window, per_axis(node, "stride_{}", x.rank), dilations)
    sizes = (size + sum(pair) for size, pair in zip(spatial, padding, strict=True))
    padded = x.info.with_shape((x.shape[0], *sizes, x.shape[-1]))
    node.limits.check("tensor_bytes", padded.nbytes, f"the padded input of node {node.name!r}")
    return padding


@operator("CONV_2D", options=WINDOWED)
def conv_2d(node: Node) -> Tensor:
    return _convolve(node, (0, 3, 1, 2))


@operator("DEPTHWISE_CONV_2D", options=WINDOWED)
def depthwise_conv_2d(node: Node) -> Tensor:
    # The depth multiplier follows from the shapes. Its option is often stale, and LiteRT skips it.
    return _convolve(node, (3, 0, 1, 2))


@operator("CONV_3D", options=WINDOWED)
def conv_3d(node: Node) -> Tensor:
    return _convolve(node, (4, 3, 0, 1, 2))


def _convolve(node: Node, order: Sequence[int]) -> Tensor:
    net, x = node.network, ranked(node, 0, len(order))
    weights = net.transpose(_weights(node, x, ranked(node, 1, len(order))), order)
    require(weights.shape[1], f"the weights {weights.info} have no input channels")
    dilations = per_axis(node, "dilation_{}_factor", x.rank)
    y = net.convolution(
        x,
        weights,
        _bias(node, 2),
        strides=per_axis(node, "stride_{}", x.rank),
        dilations=dilations,
        padding=padding_of(node, x, weights.shape[2:], dilations),
        groups=x.shape[-1] // weights.shape[1],
        layout="channels_last",
        **scaled(node),
    )
    return fused(node, y)


@operator("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE", options=WINDOWED)
def transpose_conv(node: Node) -> Tensor:
    order = (3, 0, 1, 2) if node.type == "TRANSPOSE_CONV" else (4, 3, 0, 1, 2)
    net, shape, x = node.network, integers(node, 0), ranked(node, 2, len(order))
    weights = net.transpose(_weights(node, x, ranked(node, 1, x.rank)), order)
    require(len(shape) == x.rank, f"the output shape {shape} does not fit {x.info}")
    strides = per_axis(node, "stride_{}", x.rank)
    dilations = per_axis(node, "dilation_{}_factor", 5) if x.rank == 5 else [1, 1]
    sizes, before = shape[1:-1], [0] * len(strides)
    if option(node, "padding") == Padding.SAME:
        before = [pad for pad, _ in same_padding(sizes, weights.shape[2:], strides, dilations)]
    descriptor = cropped_transpose(node, x, weights, strides, dilations, before, sizes)
    bias = _bias(node, 3)
    operands = (x, weights, bias) if bias else (x, weights)
    return fused(node, net.apply(descriptor, *operands, **scaled(node)))


def cropped_transpose(
    node: Node,
    x: Tensor,
    weights: Tensor,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[int],
    sizes: Sequence[int],
) -> TransposeConvolution:
    """A transposed convolution whose full output is cropped to `sizes`, starting at `before`."""
    infos = [x.info, weights.info]
    whole = TransposeConvolution(
        strides=tuple(strides), dilations=tuple(dilations), layout="channels_last"
    ).resolve(infos)
    (uncropped,) = whole.infer(infos)
    node.limits.check("tensor_bytes", uncropped.nbytes, f"node {node.name!r}, before its cropping,")
    full = uncropped.shape[1:-1]
    after = [have - cut - want for have, cut, want in zip(full, before, sizes, strict=True)]
    return whole.changed(
        padding=tuple((a, max(b, 0)) for a, b in zip(before, after, strict=True)),
        output_padding=tuple(max(-b, 0) for b in after),
    )


@operator(
    "FULLY_CONNECTED",
    options={**FUSES, "weights_format": (FullyConnectedOptionsWeightsFormat.DEFAULT,)},
    note="not with shuffled weights",
)
def fully_connected(node: Node) -> Tensor:
    net, x = node.network, node.input(0)
    weights = _weights(node, x, ranked(node, 1, 2))
    if not option(node, "keep_num_dims"):
        depth = weights.shape[1]
        require(depth and x.info.size % depth == 0, f"{x.info} does not make rows of {depth}")
        x = reshaped(net, x, (x.info.size // depth, depth))
    # LiteRT keeps the whole multiplier here, where "single" would cut it to 15 bits for int16.
    result = scaled(node, "half_even" if x.dtype == np.int16 else "single")
    return fused(node, net.fully_connected(x, weights, _bias(node, 2), **result))


@operator("BATCH_MATMUL")
def batch_matmul(node: Node) -> Tensor:
    net, a, b = node.network, node.input(0), node.input(1)
    if a.quantization and declared(node).dtype == np.int32:
        a, b = _centred(net, a), _centred(net, b)
    flip_a, flip_b = bool(option(node, "adj_x")), bool(option(node, "adj_y"))
    return net.matmul(a, b, transpose_a=flip_a, transpose_b=flip_b, **scaled(node))


def _centred(net: Network, x: Tensor) -> Tensor:
    offset = x.quantization.zero_point if x.quantization else 0
    return (
        net.subtract(net.cast(x, np.int16), offset) if offset else with_quantization(net, x, None)
    )


def _weights(node: Node, x: Tensor, weights: Tensor) -> Tensor:
    if x.info.is_float and weights.info.is_float:
        return node.network.cast(weights, x.dtype)
    return float_weights(node.network, weights) if x.info.is_float else weights


def _bias(node: Node, index: int) -> Tensor | None:
    bias = node.optional(index)
    return reshaped(node.network, bias, (bias.info.size,)) if bias else None
