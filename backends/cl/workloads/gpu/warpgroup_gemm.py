"""Large convolutions and matmuls on Hopper's asynchronous warpgroup matrix instructions.

The templates are `kernels/gpu/warpgroup_gemm.cl` and `warpgroup_persistent.cl`.
"""

from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Constant, Layer, layers

from ...codegen.fused_op import FusedOp
from ...codegen.launch import Launch
from ...codegen.target import CLTarget
from ...drivers.nvidia import HOPPER_LOCAL_BYTES, swizzled
from ...selection.implementations import Variant, implements
from ...selection.ranks import Rank
from .costs import TENSOR, WARPGROUP, best_time, estimate, ranked
from .product import GemmProblem, padded
from .tensor_gemm import TensorCoreOperands, operand_kind, refuse_tensor_gemm, tensor_needs
from .tiles import HopperTile, PersistentTile, WarpgroupTile


def _refuse(layer: Layer[Any], target: CLTarget) -> str | None:
    if not target.warpgroups or operand_kind(layer, target) == "tf32":
        return "it is for halves and bytes on Hopper"
    return refuse_tensor_gemm(layer, target)


def _variants(op: FusedOp) -> list[Variant]:
    """The tiles for Hopper's warpgroup kernels that should beat the per-warp tensor core kernel.

    The fastest comes first. There are none if the input cannot be loaded in aligned vectors.
    """
    operands, target = TensorCoreOperands(GemmProblem.of(op)), op.target
    if operands.gathers:
        return []
    sizes = operands.sizes
    limit = best_time(TENSOR, sizes, target)
    tiles = ranked(WARPGROUP, sizes, target)
    return [
        asdict(tile) for tile in tiles if estimate(tile, WARPGROUP[tile], sizes, target) < limit
    ]


@implements(
    layers.Convolution,
    layers.MatMul,
    rank=Rank.WARPGROUP,
    check=_refuse,
    needs=tensor_needs,
    variants=_variants,
)
def warpgroup_gemm(op: FusedOp, **variant: int) -> list[Launch]:
    kind = PersistentTile if "teams" in variant else WarpgroupTile
    return [launch_warpgroup_gemm(GemmProblem.of(op), kind(**variant))]


def launch_warpgroup_gemm(product: GemmProblem, tile: HopperTile) -> Launch:
    template = f"gpu/warpgroup_{'persistent' if isinstance(tile, PersistentTile) else 'gemm'}"
    operands, kernel = TensorCoreOperands(product), product.start(template, tile, 8)
    k_iterations, columns = -(-operands.sizes.depth // tile.depth), operands.columns
    operands.declare(kernel, staged=True)
    kernel.define(split_k=1)
    kernel.integers(k_iterations=k_iterations, all_columns=columns)
    packed = Constant.derive(_lines, operands.weights, k_iterations, columns)
    product.read_packed(kernel, "weights", packed, np.uint8, k_iterations * columns * tile.depth)
    native = product.op.target.tensor_cores == "native"
    return product.launch(kernel, tile, HOPPER_LOCAL_BYTES if native else None)


def _lines(matrices: NDArray[Any], k_iterations: int, columns: int) -> NDArray[Any]:
    length = 128 // matrices.itemsize
    # A column is (panel, item % 4, block of 8, second).
    split = padded(matrices, k_iterations * length, columns).reshape(
        -1, length, columns // 32, 4, 4, 2
    )
    return swizzled(split.transpose(0, 2, 4, 3, 5, 1)).reshape(-1)
