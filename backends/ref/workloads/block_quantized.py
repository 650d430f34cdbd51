"""Reference workloads for block-quantized weights, which stay packed until they are used."""

from typing import Any

import numpy as np

from backend_core import Layer, layers

from ..numerics import Array
from .indexing import checked_indices
from .registration import on_real

_EXPANDED_ELEMENTS = 1 << 18
"""The most weights that a block-quantized matmul dequantizes at a time, to bound its memory."""


@on_real(layers.BlockDequantize)
def block_dequantize(layer: Layer[layers.BlockDequantize], *matrix: Array) -> Array:
    return _dequantized(layer, layer.descriptor.columns, *matrix)


@on_real(layers.BlockQuantizedGather)
def block_gather(
    layer: Layer[layers.BlockQuantizedGather], indices: Array, *matrix: Array
) -> Array:
    rows = checked_indices(layer, indices, len(matrix[0])).ravel()
    values = _dequantized(layer, layer.descriptor.columns, *(part[rows] for part in matrix))
    return values.reshape(layer.output.shape)


@on_real(layers.BlockQuantizedMatMul)
def block_matmul(layer: Layer[layers.BlockQuantizedMatMul], x: Array, *matrix: Array) -> Array:
    depth, y = x.shape[-1], np.empty(layer.output.shape, x.dtype)
    step = max(_EXPANDED_ELEMENTS // depth, 1)
    for start in range(0, y.shape[-1], step):
        rows = slice(start, start + step)
        y[..., rows] = x @ _dequantized(layer, depth, *(part[rows] for part in matrix)).T
    return y


def _dequantized(
    layer: Layer[Any], columns: int, codes: Array, scales: Array, zero_points: Array | None = None
) -> Array:
    bits, block_size = layer.descriptor.bits, layer.descriptor.block_size
    codes_of_byte = np.arange(256)[:, None] >> np.arange(0, 8, bits) & (2**bits - 1)
    steps = codes_of_byte.astype(scales.dtype).take(codes, 0).reshape(*scales.shape, block_size)
    steps -= 2 ** (bits - 1) if zero_points is None else zero_points[..., None]
    steps *= scales[..., None]
    return np.asarray(steps.reshape(len(codes), -1)[:, :columns])
