"""Layers on matrices that are quantized in blocks, and stay packed.

Such a matrix of [rows, columns] is two or three inputs. Each row is cut into blocks of
`block_size` columns, of which the last may be partly unused.

- codes: uint8 [rows, blocks * block_size * bits / 8]. Each byte holds `8 / bits` unsigned codes,
  the first in its lowest bits.
- scales: floats [rows, blocks].
- zero points, optionally: uint8 or the scales' type, [rows, blocks]. By default `2 ** (bits - 1)`.

An element is `(code - zero point) * scale`. This is the layout of ONNX Runtime's MatMulNBits.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from ..tensor import Tensor, TensorInfo
from .base import Descriptor, require, require_float, require_indices

if TYPE_CHECKING:
    from ..builder.network import Network

CodeBits = Literal[2, 4, 8]


@dataclass(frozen=True)
class BlockDequantize(Descriptor):
    """Dequantize a block-quantized matrix to [rows, columns] floats of its scales' type.

    The inputs are codes, scales and optionally zero points. `block_size` is a multiple of 16.
    """

    operands = (2, 3)
    bits: CodeBits
    block_size: int
    columns: int

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        codes, scales, *zero_points = inputs
        size = self.block_size
        require(size > 0 and size % 16 == 0, f"block_size must be a multiple of 16, not {size}")
        require(self.columns > 0, f"columns must be positive, not {self.columns}")
        require_float(scales)
        require(codes.rank == 2, f"the codes must be a matrix, not {codes}")
        rows, blocks = codes.shape[0], -(-self.columns // size)
        expected = TensorInfo((rows, blocks * size * self.bits // 8), np.uint8)
        require(codes == expected, f"{self.columns} columns need the codes {expected}, not {codes}")
        require(scales.shape == (rows, blocks), f"expected {[rows, blocks]} scales, not {scales}")
        for info in zero_points:
            fits = info in (scales, TensorInfo(scales.shape, np.uint8))
            require(fits, f"expected a uint8 or {scales.dtype} zero point a block, not {info}")
        return [scales.with_shape((rows, self.columns))]

    def decompose(self, net: Network, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        codes, scales, *zero_points = inputs
        rows, blocks = scales.shape
        wide = np.promote_types(scales.dtype, np.float32)
        if self.bits < 8:
            shifts = net.constant(range(0, 8, self.bits), np.uint8)
            fields = net.binary(net.reshape(codes, (*codes.shape, 1)), shifts, "shift_right")
            codes = net.binary(fields, 2**self.bits - 1, "and")
        steps = net.reshape(net.cast(codes, wide), (rows, blocks, self.block_size))
        scale, *zero = (net.reshape(net.cast(x, wide), (rows, blocks, 1)) for x in inputs[1:])
        centred = net.subtract(steps, zero[0] if zero_points else 2 ** (self.bits - 1))
        values = net.reshape(net.multiply(centred, scale), (rows, blocks * self.block_size))
        if self.columns % self.block_size:
            values = net.slice_axis(values, 1, 0, self.columns)
        return [net.cast(values, scales.dtype)]


@dataclass(frozen=True)
class BlockQuantizedGather(Descriptor):
    """Rows of a block-quantized matrix, as floats: an embedding lookup.

    The inputs are indices, as for `Gather`, and then those of `BlockDequantize`. The output is
    [*indices, columns].
    """

    operands = (3, 4)
    bits: CodeBits
    block_size: int
    columns: int

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        require_indices(inputs[0])
        (table,) = self._matrix.infer(inputs[1:])
        return [table.with_shape((*inputs[0].shape, self.columns))]

    def decompose(self, net: Network, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        indices, *parts = inputs
        flat = net.reshape(indices, (indices.info.size,))
        rows = net.apply(self._matrix, *(net.gather(part, flat) for part in parts))
        return [net.reshape(rows, (*indices.shape, self.columns))]

    @property
    def _matrix(self) -> BlockDequantize:
        return BlockDequantize(self.bits, self.block_size, self.columns)


@dataclass(frozen=True)
class BlockQuantizedMatMul(Descriptor):
    """`x @ weights.T`, for block-quantized weights of [outputs, depth].

    The inputs are x of [..., rows, depth], in the scales' type, and then the inputs of
    `BlockDequantize`. With `int8_activations`, a backend may round each block of x to 8 bits, with
    the block's largest magnitude divided by 127 as the scale.
    """

    operands = (3, 4)
    bits: CodeBits
    block_size: int
    int8_activations: bool = False

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        x = inputs[0]
        require(x.rank >= 2, f"expected rows, not {x}")
        (weights,) = BlockDequantize(self.bits, self.block_size, x.shape[-1]).infer(inputs[1:])
        require_float(x, weights)
        return [x.with_shape((*x.shape[:-1], weights.shape[0]))]

    def decompose(self, net: Network, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        x, *parts = inputs
        weights = net.apply(BlockDequantize(self.bits, self.block_size, x.shape[-1]), *parts)
        return [net.fully_connected(x, weights)]
