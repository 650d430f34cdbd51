"""Runs a float16 matmul on tensor cores when its second operand is not constant.

One launch packs that operand (`kernels/gpu/tensor_fragments.cl`), and the usual product follows.
"""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from backend_core import Layer, layers
from backend_core.sizes import known_factor, typical

from ...codegen.fused_op import FusedOp
from ...codegen.kernel import KernelBuilder
from ...codegen.launch import Launch, Scratch
from ...codegen.target import CLTarget
from ...selection.implementations import Variant, implements
from ...selection.ranks import Rank
from .costs import PORTABLE, TENSOR, best_time, estimate, ranked
from .product import GemmProblem, product_needs, refuse_product
from .tensor_gemm import TensorCoreOperands, operand_kind, start_tensor_gemm
from .tiles import TensorTile

_LAUNCH, _UNIT_RATE = 4.0, 1.5e4
"""The microseconds that packing adds as a launch, and a compute unit's bytes per microsecond."""


def _refuse(layer: Layer[Any], target: CLTarget) -> str | None:
    if not target.tensor_cores or layer.inputs[1].constant or operand_kind(layer, target) != "f16":
        return "it is for halves on tensor cores, with weights that are not constant"
    return refuse_product(layer, target)


def _packed_bytes(operands: TensorCoreOperands) -> int:
    matrices = math.prod(operands.product.op.layer.inputs[1].shape[:-2])
    return matrices * (operands.steps + 1) * operands.columns * 64


def _variants(op: FusedOp) -> list[Variant]:
    """The tiles with which packing and multiplying should beat the portable kernel, best first."""
    operands, target = TensorCoreOperands(GemmProblem.of(op)), op.target
    nbytes = _packed_bytes(operands)
    limit = best_time(PORTABLE, operands.product.sizes, target)
    limit -= _LAUNCH + 2 * typical(nbytes) / (_UNIT_RATE * target.device.compute_units)
    tiles: list[Variant] = [
        asdict(tile)
        for tile in ranked(TENSOR, operands.sizes, target)
        if (tile.can_gather or not operands.gathers)
        and estimate(tile, TENSOR[tile], operands.sizes, target) < limit
    ]
    return tiles if tiles and nbytes <= target.device.max_allocation else []


@implements(
    layers.MatMul,
    rank=Rank.TENSOR_CORES,
    check=_refuse,
    needs=lambda layer, target: product_needs(layer, 4),
    variants=_variants,
)
def packing_gemm(op: FusedOp, **variant: int) -> list[Launch]:
    product, tile = GemmProblem.of(op), TensorTile(**variant)
    operands = TensorCoreOperands(product)
    fragments = Scratch(_packed_bytes(operands))
    multiply = product.launch(start_tensor_gemm(product, tile, fragments), tile)
    return [_pack(operands, fragments), multiply]


def _pack(operands: TensorCoreOperands, fragments: Scratch) -> Launch:
    op, sizes = operands.product.op, operands.product.sizes
    weights, kernel = op.layer.inputs[1], KernelBuilder(op, "gpu/tensor_fragments")
    *batch, k, column = range(weights.rank)
    if op.layer.descriptor.transpose_b:
        k, column = column, k
    kernel.read("matrix", weights, [batch, [column], [k]])
    kernel.pointer("fragments", fragments, np.uint8, writes=True)
    kernel.define(kinds=("f16", "f16"), emulated=op.target.tensor_cores == "emulated")
    kernel.define(vectors=known_factor(sizes.depth) % 8 == 0)
    kernel.integers(depth=sizes.depth, columns=sizes.columns)
    kernel.integers(all_steps=operands.steps + 1, all_blocks=operands.columns // 16)
    return kernel.launch_over(fragments.nbytes // 32)
