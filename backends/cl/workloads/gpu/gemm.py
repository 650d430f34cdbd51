"""Matmul, and convolution as an implicit GEMM, in tiles for any GPU (`kernels/gpu/gemm.cl`)."""

from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Constant, layers
from backend_core.sizes import same

from ...codegen.fused_op import FusedOp
from ...codegen.launch import Launch
from ...codegen.layout import StridedLayout
from ...selection.implementations import Variant, implements
from ...selection.ranks import Rank
from ..products import weight_zero_points
from ..weights import packed_type
from .costs import PORTABLE, ranked
from .product import GemmProblem, padded, product_needs, refuse_product
from .tiles import Tile


def _variants(op: FusedOp) -> list[Variant]:
    return [asdict(tile) for tile in ranked(PORTABLE, GemmProblem.of(op).sizes, op.target)]


@implements(
    layers.Convolution,
    layers.MatMul,
    rank=Rank.TILED,
    check=refuse_product,
    needs=lambda layer, target: product_needs(layer, 4),
    variants=_variants,
)
def gpu_gemm(op: FusedOp, **variant: int) -> list[Launch]:
    return [launch_gemm(GemmProblem.of(op), Tile(**variant))]


def launch_gemm(product: GemmProblem, tile: Tile) -> Launch:
    op, sizes, weights = product.op, product.sizes, product.op.layer.inputs[1]
    columns = sizes.columns + -sizes.columns % 4
    kernel = product.start("gpu/gemm", tile, 4)
    kernel.define(gathers=product.gathers(4))
    kernel.define(padded=bool(weights.constant) or same(columns, sizes.columns))
    if weights.constant:
        dtype = packed_type(weights, op.target)
        packed = Constant.derive(_packed, product.matrices(), columns, dtype)
        product.read_packed(kernel, "weights", packed, dtype, sizes.depth, columns)
    else:
        kernel.read("weights", weights, product.weights_index_map, product.weights)
    if weights.quantization and any(weights.quantization.zero_points):
        zeros = weight_zero_points(weights, product.groups * sizes.columns)
        table = Constant.derive(_by_group, zeros, product.groups, columns)
        layout = StridedLayout.dense([product.groups, columns], np.dtype(np.int32))
        kernel.read("weight_zeros", table, [[0], [1]], layout.broadcast([sizes.parts, columns]))
    return product.launch(kernel, tile)


def _packed(matrices: NDArray[Any], columns: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    return padded(matrices.astype(dtype), columns)


def _by_group(values: NDArray[Any], groups: int, columns: int) -> NDArray[Any]:
    return padded(values.reshape(groups, -1), columns)
