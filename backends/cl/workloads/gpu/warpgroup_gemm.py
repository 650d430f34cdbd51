"""Large convolutions and matmuls on Hopper, through `kernels/gpu/warpgroup_gemm.cl`."""

from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Constant, Layer, layers

from ...codegen.group import Job
from ...codegen.kernel import Launch
from ...drivers.nvidia import HOPPER_LOCAL_BYTES
from ...runtime.device import Target
from ...runtime.probes import swizzled
from ...selection.implementations import Variant, implements
from .costs import TENSOR, WARPGROUP, estimate, ranked
from .product import Product, padded
from .tensor_gemm import Operands, operand_kind, refuse_tensor_gemm, tensor_needs
from .tiles import WarpgroupTile


def _refuse(layer: Layer[Any], target: Target) -> str | None:
    if not target.warpgroups or operand_kind(layer, target) == "tf32":
        return "it is for halves and bytes on Hopper"
    return refuse_tensor_gemm(layer, target)


def _variants(job: Job) -> list[Variant]:
    """Those that should beat the kernel that multiplies by warps."""
    operands, target = Operands(Product.of(job)), job.target
    if operands.gathers:
        return []
    sizes = operands.sizes
    limit = min(estimate(tile, cost, sizes, target) for tile, cost in TENSOR.items())
    tiles = ranked(WARPGROUP, sizes, target)
    return [
        asdict(tile) for tile in tiles if estimate(tile, WARPGROUP[tile], sizes, target) < limit
    ]


@implements(
    layers.Convolution,
    layers.MatMul,
    rank=25,
    check=_refuse,
    needs=tensor_needs,
    variants=_variants,
)
def warpgroup_gemm(job: Job, **variant: int) -> list[Launch]:
    product, tile = Product.of(job), WarpgroupTile(**variant)
    operands, kernel = Operands(product), product.start("gpu/warpgroup_gemm", tile, 8)
    rounds, columns = -(-operands.sizes.depth // tile.depth), operands.columns
    operands.declare(kernel, staged=True)
    kernel.define(slices=1)
    kernel.integers(rounds=rounds, all_columns=columns)
    packed = Constant.derive(_lines, operands.weights, rounds, columns)
    product.read_packed(kernel, "weights", packed, np.uint8, rounds * columns * tile.depth)
    native = job.target.tensor_cores == "native"
    return [product.launch(kernel, tile, HOPPER_LOCAL_BYTES if native else None)]


def _lines(matrices: NDArray[Any], rounds: int, columns: int) -> NDArray[Any]:
    length = 128 // matrices.itemsize
    # A column is (panel, item % 4, block of 8, second).
    split = padded(matrices, rounds * length, columns).reshape(-1, length, columns // 32, 4, 4, 2)
    return swizzled(split.transpose(0, 2, 4, 3, 5, 1)).reshape(-1)
