"""ONNX Runtime's operators on weights that are quantized in blocks. The weights stay packed."""

import math
from typing import Literal

import numpy as np

from ....errors import UnsupportedLayerError
from ....frontend.imported import Node
from ....graph.adapting import reshaped
from ....graph.builder.network import Network
from ....graph.layers.base import checked_axis, require
from ....graph.layers.block_quantized import (
    BlockDequantize,
    BlockQuantizedGather,
    BlockQuantizedMatMul,
    CodeBits,
)
from ....graph.tensor import Tensor
from ..table import MICROSOFT, reads
from ..tensors import FourBitTensor
from .common import refuse_inputs
from .quantization import Scaling

_INT8_ACTIVATIONS = 4
"""The value of MatMulNBits's `accuracy_level` that allows rounding the activations to int8.

Levels 2 and 3 allow half precision, which we do not use.
"""


@reads(f"{MICROSOFT}.MatMulNBits", note="not `g_idx`")
def block_matmul(
    net: Network,
    node: Node,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: CodeBits = 4,
    accuracy_level: int = 0,
    weight_prepacked: Literal[0] = 0,
) -> Tensor:
    refuse_inputs(node, 4)
    x = node.input(0)
    require(x.shape[-1:] == (K,), f"{x.info} does not have rows of K={K}")
    matrix = _matrix(net, node.input(1), node.input(2), node.optional(3), N, bits)
    descriptor = BlockQuantizedMatMul(bits, block_size, accuracy_level == _INT8_ACTIVATIONS)
    y = net.apply(descriptor, x if x.rank > 1 else net.reshape(x, (1, K)), *matrix)
    y = y if x.rank > 1 else net.reshape(y, (N,))
    return net.add(y, bias) if (bias := node.optional(5)) else y


@reads(f"{MICROSOFT}.GatherBlockQuantized", note="integers; uint8 in blocks along its last axis")
def block_gather(
    net: Network,
    node: Node,
    *,
    bits: CodeBits = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    data, indices = node.input(0), node.input(1)
    gather_axis, axis = (checked_axis(each, data.rank) for each in (gather_axis, quantize_axis))
    require(block_size > 0, f"block_size must be positive, not {block_size}")
    if isinstance(data, FourBitTensor):
        table = Scaling.of(node, 2, 3, axis, block_size).dequantized(net, data)
        return net.gather(table, indices, gather_axis)
    if gather_axis != 0 or axis != data.rank - 1 or axis == 0:
        raise UnsupportedLayerError("uint8 data must be gathered on axis 0, in blocks on the last")
    columns, rows = data.shape[-1] * 8 // bits, math.prod(data.shape[:-1])
    if unused := -columns % block_size * bits // 8:
        data = net.pad(data, [(0, 0)] * axis + [(0, unused)])
    matrix = _matrix(net, data, node.input(2), node.optional(3), rows, bits)
    if data.rank == 2:
        return net.apply(BlockQuantizedGather(bits, block_size, columns), indices, *matrix)
    table = net.apply(BlockDequantize(bits, block_size, columns), *matrix)
    return net.gather(net.reshape(table, (*data.shape[:-1], columns)), indices)


def _matrix(
    net: Network, codes: Tensor, scales: Tensor, zero_points: Tensor | None, rows: int, bits: int
) -> list[Tensor]:
    """Reshape a block-quantized matrix's packed weights, scales and zero points to `rows` rows.

    The result is the inputs of a BlockDequantize layer. Zero points that are packed several to a
    byte are unpacked, and the list has none if `zero_points` is None.
    """

    def by_row(x: Tensor) -> Tensor:
        require(rows > 0 and x.info.size % rows == 0, f"{x.info} does not make {rows} rows")
        return reshaped(net, x, (rows, x.info.size // rows))

    codes, scales = by_row(codes), by_row(scales)
    if not zero_points:
        return [codes, scales]
    zero_points = by_row(zero_points)
    if zero_points.dtype == np.uint8 and bits < 8:
        shifts = net.constant(range(0, 8, bits), np.uint8)
        fields = net.binary(net.reshape(zero_points, (rows, -1, 1)), shifts, "shift_right")
        unpacked = net.reshape(net.binary(fields, 2**bits - 1, "and"), (rows, -1))
        zero_points = net.slice_axis(unpacked, 1, 0, scales.shape[1])
    return [codes, scales, zero_points]
