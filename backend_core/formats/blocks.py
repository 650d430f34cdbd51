"""Brings a file's block-quantized weights into the packed form of `BlockDequantize`."""

import numpy as np

from ..graph.builder.network import Network
from ..graph.constant import Array, Constant
from ..graph.layers.base import require
from ..graph.layers.block_quantized import BlockDequantize, CodeBits
from ..graph.tensor import DType, Tensor, TensorInfo


def can_pack(values: Tensor, block_size: int) -> bool:
    """Whether `values` can be stored as packed block-quantized weights, in blocks of this size.

    It must be a constant matrix of one-byte integers, and `block_size` a multiple of 16.
    """
    is_matrix = values.rank == 2 and values.info.size > 0 and values.dtype.itemsize == 1
    if not (values.constant and is_matrix and values.dtype.kind in "iu"):
        return False
    return 0 < block_size <= max(values.shape) and block_size % 16 == 0


def dequantized_blocks(
    net: Network,
    values: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    *,
    bits: CodeBits,
    block_size: int,
    axis: int,
) -> Tensor:
    """Add layers that dequantize a constant integer matrix in blocks, and return the floats.

    The result is `(values - zero_points) * scales`, with a scale and a zero point for each
    `block_size` values along `axis`. The values are packed to `bits` bits for a BlockDequantize.
    """
    assert values.constant
    rows, columns = values.shape[1 - axis], values.shape[axis]
    blocks = -(-columns // block_size)
    expected = (rows, blocks) if axis else (blocks, rows)
    for x in filter(None, (scales, zero_points)):
        require(x.shape == expected, f"{x.info} does not fit the blocks of {values.info}")
    parts = [
        Tensor(
            values.name,
            TensorInfo((rows, blocks * block_size * bits // 8), np.uint8),
            Constant.derive(_packed, values.constant, bits, block_size, axis),
        ),
        net.move_axis(scales, axis, 1),
    ]
    # Signed codes are stored with half of their range added, which is the default zero point.
    if zero_points:
        shifted = net.add(net.cast(zero_points, np.int16), _shift(values.dtype, bits))
        parts.append(net.move_axis(net.cast(shifted, np.uint8), axis, 1))
    elif values.dtype.kind == "u":
        parts.append(net.fill((rows, blocks), 0, np.uint8))
    return net.move_axis(net.apply(BlockDequantize(bits, block_size, columns), *parts), 1, axis)


def nibbles(raw: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    """Unpack 4-bit integers to int8 or uint8. Each byte holds two, the first in its low half."""
    pairs = np.stack([raw << 4, raw], axis=1).view(dtype)
    return (pairs >> 4).ravel()[: int(np.prod(shape))].reshape(shape)


def _shift(dtype: DType, bits: int) -> int:
    return 1 << (bits - 1) if dtype.kind == "i" else 0


def _packed(values: Array, bits: int, block_size: int, axis: int) -> Array:
    codes = np.moveaxis(values, axis, 1).view(np.uint8) + np.uint8(_shift(values.dtype, bits))
    codes = np.pad(codes, [(0, 0), (0, -codes.shape[1] % block_size)])
    fields = [codes[:, index :: 8 // bits] << bits * index for index in range(8 // bits)]
    return np.asarray(np.bitwise_or.reduce(fields))
