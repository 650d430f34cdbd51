"""Fuses a small tensor core matmul, any residual add, and the layer normalization after them."""

from collections.abc import Sequence
from dataclasses import replace

from backend_core import layers
from backend_core.sizes import typical

from ...codegen.fused_op import FusedOp
from ...codegen.launch import Launch
from ...codegen.target import CLTarget
from ...selection.implementations import GroupLayers, Variant, implements
from ...selection.ranks import Rank
from .costs import TENSOR, best_time
from .product import GemmProblem
from .tensor_gemm import TensorCoreOperands, operand_kind, refuse_tensor_gemm, start_tensor_gemm
from .tiles import PANEL, GemmShape, TensorTile

_WARPS, _MOST_COLUMNS = 8, 1024
"""The most warps in a work-group, and the longest row, as one work-group holds whole rows."""
_LONGEST_EPILOGUES = 3
"""The most elementwise layers after the matmul and the normalization together.

Their arguments must all fit in one kernel.
"""
_UNIT_RATE, _CACHE_RATE = 1.1e5, 5e6
"""The bytes of weights read per microsecond: by one compute unit, and by the whole GPU."""
_IN_FLIGHT = 24
"""How many tensor core fragments of weights a warp loads at once, as its registers allow."""
_SAVED = 4.5
"""The microseconds that a normalization adds as a launch of its own."""


def _follows_matmul(stages: Sequence[GroupLayers], target: CLTarget) -> bool:
    if len(stages) != 2:
        return False
    (first, first_epilogue), (second, second_epilogue) = stages
    if not (first and second and type(first.descriptor) is layers.MatMul):
        return False
    x = second.inputs[0]
    return (
        refuse_tensor_gemm(first, target) is None
        and operand_kind(first, target) == "f16"
        and x.dtype == first.output.dtype
        and second.descriptor.axis == x.rank - 1
        and x.shape[-1] % PANEL == 0
        and x.shape[-1] <= _MOST_COLUMNS
        and len(first_epilogue) + len(second_epilogue) <= _LONGEST_EPILOGUES
    )


def _variants(op: FusedOp) -> list[Variant]:
    """The variants to try for a fused matmul and layer normalization; none if fusing is slower.

    The fused kernel reads all the weights again for every eight rows. It is not offered where
    launches are merged anyway, or where the input cannot be loaded in aligned vectors.
    """
    operands = TensorCoreOperands(GemmProblem.of(op.chain[0]))
    sizes = GemmShape(*map(typical, operands.sizes))
    groups = sizes.parts * -(-sizes.rows // 8)
    fused = sizes.depth * sizes.columns * max(1 / _UNIT_RATE, groups / _CACHE_RATE)
    apart = best_time(TENSOR, sizes, op.target) + _SAVED
    blocks = 2 * -(-sizes.columns // (PANEL * _WARPS))
    # In a merged kernel, the second launch costs less than these tiles lose.
    if operands.gathers or op.target.merges_launches or fused > apart:
        return []
    return [{"blocks": blocks, "steps": steps} for steps in (min(_IN_FLIGHT // blocks, 6), 1)]


@implements(
    layers.LayerNormalization, rank=Rank.MULTI_OP, variants=_variants, absorbs=_follows_matmul
)
def normalized_matmul(op: FusedOp, blocks: int, steps: int) -> list[Launch]:
    layer, product = op.layer, replace(GemmProblem.of(op.chain[0]), reader=op)
    tile = TensorTile(1, -(-product.sizes.columns // (16 * blocks)), 1, blocks, 1, steps, 0)
    kernel, index_map = start_tensor_gemm(product, tile), product.output_index_map
    kernel.inner_result("summed", product.op, index_map, "sums")
    kernel.define(centres=not layer.descriptor.rms, rounds=layer.output.dtype == "float16")
    kernel.floats(epsilon=layer.descriptor.epsilon)
    for name, tensor in zip(("scale", "offset"), layer.inputs[1:], strict=False):
        kernel.read(name, tensor, index_map, op.layout(tensor).broadcast(op.output.shape))
    kernel.result(index_map)
    return [product.launch(kernel, tile)]
