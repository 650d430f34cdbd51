"""GPU matmul with block-quantized weights, for the few input rows of a decoding step."""

from typing import Any

from backend_core import Layer, layers

from ...codegen.fused_op import FusedOp
from ...codegen.kernel import KernelBuilder
from ...codegen.launch import Launch
from ...codegen.target import CLTarget
from ...selection.implementations import Variant, implements
from ...selection.ranks import Rank
from .block_operands import (
    follows_rms_normalization,
    has_constant_weights,
    pass_data,
    pass_weights,
    row_count,
    rows_contiguous,
)

_FEW_ROWS = 8
"""The most rows for this kernel. Each rereads the weights, so with more, expanding is cheaper."""


def _refuse(layer: Layer[Any], target: CLTarget) -> str | None:
    if target.schedule == "cpu":
        return "it is for the GPU schedules"
    if not has_constant_weights(layer) or layer.inputs[0].shape[-1] % 16:
        return "its weights are not constant, or its depth is not a multiple of 16"
    return "it has many rows" if row_count(layer) > _FEW_ROWS else None


def _variants(op: FusedOp) -> list[Variant]:
    """Return the work-group shapes to try, the preferred one first.

    A work-group is `teams` sets of `lanes` work-items, and each set computes `team_columns` output
    columns. Several columns share each load of the input, and are preferred if there are enough to
    keep every compute unit busy.
    """
    busy = op.output.shape[-1] >= 32 * op.target.device.compute_units
    shapes = [(32, 4, 4), (32, 4, 1)] if busy else [(32, 4, 1), (32, 4, 4)]
    shapes += [(64, 2, 2), (16, 4, 2), (1, 1, 1)]
    return [dict(zip(("lanes", "teams", "team_columns"), x, strict=True)) for x in shapes]


@implements(
    layers.BlockQuantizedMatMul,
    rank=Rank.FEW_ROWS,
    check=_refuse,
    needs=rows_contiguous,
    variants=_variants,
)
def gpu_block_rows(
    op: FusedOp, lanes: int, teams: int, team_columns: int, absorbs: bool = False
) -> list[Launch]:
    kernel = KernelBuilder(op, "decoder/gpu_block_rows")
    pass_data(kernel, absorbs)
    pass_weights(kernel)
    kernel.define(lanes=lanes, teams=teams, team_columns=team_columns)
    groups = -(-op.output.shape[-1] // (teams * team_columns))
    local_bytes = 4 * teams * (team_columns + 1) * (lanes + 1) + 16
    return [kernel.launch([groups * row_count(op.layer)], [lanes * teams], local_bytes=local_bytes)]


@implements(
    layers.BlockQuantizedMatMul,
    rank=Rank.MULTI_OP,
    check=_refuse,
    variants=_variants,
    absorbs=follows_rms_normalization,
)
def gpu_normalized_block_rows(
    op: FusedOp, lanes: int, teams: int, team_columns: int
) -> list[Launch]:
    return gpu_block_rows(op, lanes, teams, team_columns, absorbs=True)
