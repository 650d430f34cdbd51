"""Dequantizes TFLite weights that are quantized in blocks."""

import math

import numpy as np

from ...frontend.imported import Node
from ...graph.layers.base import require
from ...graph.layers.block_quantized import CodeBits
from ...graph.tensor import Tensor
from ..blocks import can_pack, dequantized_blocks
from .tensors import FileTensor


def dequantize_blocks(tensor: FileTensor, node: Node) -> Tensor:
    """Add layers that dequantize the block-quantized `tensor`, and return the float32 result.

    The node's inputs are the tensor's integers, its scales and optionally its zero points.
    """
    assert tensor.blocks
    net, shape, size = node.network, tensor.shape, tensor.blocks.size
    fits = shape and size > 0 and shape[-1] % size == 0
    require(fits, f"{list(shape)} cannot be cut into blocks of {size}")
    rows, blocks = math.prod(shape[:-1]), shape[-1] // size
    values = net.reshape(node.input(0), (rows, shape[-1]))
    scales = net.reshape(net.cast(node.input(1), np.float32), (rows, blocks))
    zeros = node.optional(2) and net.reshape(node.input(2), (rows, blocks))
    if can_pack(values, size):
        bits: CodeBits = 4 if tensor.type == "INT4" else 8
        real = dequantized_blocks(net, values, scales, zeros, bits=bits, block_size=size, axis=1)
    else:
        steps = net.reshape(net.cast(values, np.float32), (rows, blocks, size))
        if zeros:
            steps = net.subtract(steps, net.reshape(net.cast(zeros, np.float32), (rows, blocks, 1)))
        real = net.multiply(steps, net.reshape(scales, (rows, blocks, 1)))
    return real if real.shape == shape else net.reshape(real, shape)
