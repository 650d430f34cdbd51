"""Reads ONNX's Conv and ConvTranspose."""

from typing import Unpack

from ....frontend.imported import Node
from ....graph.builder.assembly import LayerOptions
from ....graph.builder.network import Network
from ....graph.layers.base import require
from ....graph.tensor import Tensor
from ..table import Ints, reads
from .window import AutoPad, WindowAttributes


@reads("Conv")
def convolution(
    net: Network,
    node: Node,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
) -> Tensor:
    x, weights = node.input(0), node.input(1)
    window = WindowAttributes.of(
        node, x.shape[2:], kernel(weights, kernel_shape), strides, dilations, pads, auto_pad
    )
    return convolved(net, x, weights, node.optional(2), window, group)


def kernel(weights: Tensor, kernel_shape: Ints) -> Ints:
    """The weights' spatial sizes, checked against the `kernel_shape` attribute if it is given."""
    sizes = weights.shape[2:]
    require(
        kernel_shape in ((), sizes), f"kernel_shape {kernel_shape} is not that of {weights.info}"
    )
    return sizes


def convolved(
    net: Network,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    window: WindowAttributes,
    groups: int,
    **options: Unpack[LayerOptions],
) -> Tensor:
    return net.convolution(
        x,
        weights,
        bias,
        strides=window.strides,
        dilations=window.dilations,
        padding=window.padding,
        groups=groups,
        **options,
    )


@reads("ConvTranspose")
def transpose_convolution(
    net: Network,
    node: Node,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
) -> Tensor:
    x, weights = node.input(0), node.input(1)
    spatial = x.shape[2:]
    pads = () if auto_pad == "VALID" else pads
    window = WindowAttributes.of(
        node, spatial, kernel(weights, kernel_shape), strides, dilations, pads
    )
    padding, extra = list(window.padding), list(output_padding or (0,) * len(spatial))
    require(len(extra) == len(spatial), f"output_padding {extra} does not fit {x.info}")
    if output_shape or auto_pad.startswith("SAME"):
        fits = len(output_shape) in (0, len(spatial), x.rank)
        require(fits, f"output_shape {output_shape} does not fit {x.info}")
        for axis, (size, stride) in enumerate(zip(spatial, window.strides, strict=True)):
            wanted = output_shape[axis - len(spatial)] if output_shape else size * stride
            excess = (size - 1) * stride + window.spans[axis] + extra[axis] - wanted
            less, more = max(excess, 0) // 2, (max(excess, 0) + 1) // 2
            padding[axis] = (less, more) if auto_pad == "SAME_UPPER" else (more, less)
            extra[axis] += max(-excess, 0)
    return net.transpose_convolution(
        x,
        weights,
        node.optional(2),
        strides=window.strides,
        dilations=window.dilations,
        padding=padding,
        output_padding=extra,
        groups=group,
    )
