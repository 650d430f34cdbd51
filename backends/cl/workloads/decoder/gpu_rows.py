"""GPU matmul for the few input rows of a decoding step, with float or block-quantized weights."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Constant, Layer, layers
from backend_core.sizes import is_symbolic, typical

from ...codegen.fused_op import FusedOp
from ...codegen.kernel import KernelBuilder
from ...codegen.launch import DoesNotFit, Launch
from ...codegen.target import CLTarget
from ...selection.implementations import Variant, implements
from ...selection.ranks import Rank
from ..weights import packed_type
from .operands import (
    by_rows,
    has_constant_weights,
    has_prologue,
    pass_data,
    pass_weights,
    row_count,
    rows_contiguous,
)

_TYPES = (layers.MatMul, layers.BlockQuantizedMatMul)
_FEW_PACKED_ROWS, _FEW_FLOAT_ROWS = 8, 2
"""The most input rows that this kernel takes with block-quantized weights, and with float ones.

Each row rereads the weights, so with more rows a tiled GEMM is faster.
"""
_SHALLOWEST = 256
"""The smallest K for float weights. A shorter dot product would leave work-items idle."""
_TILE = 2048
"""The most values of the input row that a work-group keeps in local memory."""
_FLOAT_LOADS, _CODE_LOADS = 16, 8
"""How many 16-byte loads of float weights, or of packed codes, a work-item makes in one pass.

Codes take many more instructions for each load, and the longer loop was measured to be slower.
"""
_MOST_TURNS = _MOST_TEAM_COLUMNS = 8


def _refuse(layer: Layer[Any], target: CLTarget) -> str | None:
    data, weights = layer.inputs[:2]
    if target.schedule == "cpu":
        return "it is for the GPU schedules"
    if type(layer.descriptor) is layers.BlockQuantizedMatMul:
        if not has_constant_weights(layer) or data.shape[-1] % 16:
            return "its weights are not constant, or its depth is not a multiple of 16"
        return "it has many rows" if row_count(layer) > _FEW_PACKED_ROWS else None
    if not weights.constant or weights.rank != 2 or layer.descriptor.transpose_a:
        return "its weights are not one constant matrix, or its data is transposed"
    if any(x.dtype not in (np.float32, np.float16) for x in (data, weights, layer.output)):
        return "of its types"
    rows, depth = row_count(layer), weights.shape[layer.descriptor.transpose_b]
    if is_symbolic(rows) or not 0 < rows <= _FEW_FLOAT_ROWS:
        return "its rows are many, none, or vary in number"
    return "its rows are short, or not whole vectors" if depth < _SHALLOWEST or depth % 8 else None


def _variants(op: FusedOp) -> list[Variant]:
    plain = [{"lanes": lanes, "teams": teams} for lanes, teams in ((32, 8), (16, 4), (1, 1))]
    in_halves = op.output.dtype == np.float16 or op.target.fp16
    has_nibbles = getattr(op.layer.descriptor, "bits", 0) == 4 and _codes_per_load(op.layer) == 32
    by_warps = op.target.tensor_cores and in_halves and has_nibbles
    return [{**plain[0], "by_warps": 1}, *plain] if by_warps else [*plain]


@implements(*_TYPES, rank=Rank.FEW_ROWS, check=_refuse, needs=rows_contiguous, variants=_variants)
def gpu_rows(
    op: FusedOp, lanes: int, teams: int, by_warps: int = 0, absorbs: bool = False
) -> list[Launch]:
    """Return the launch of a few-row matmul, in work-groups of `teams` x `lanes` work-items.

    The `lanes` work-items of a team share each of its columns' dot products. With `by_warps`,
    tensor cores multiply. With `absorbs`, the kernel also computes its input's producer.
    """
    kernel, layer, items = KernelBuilder(op, "decoder/gpu_rows"), op.layer, lanes * teams
    pass_data(kernel, absorbs)
    if type(layer.descriptor) is layers.MatMul:
        run, loads = _pass_floats(kernel), _FLOAT_LOADS
    else:
        pass_weights(kernel)
        run, loads = _codes_per_load(layer), _CODE_LOADS
    emulated = bool(by_warps) and op.target.tensor_cores == "emulated"
    if by_warps:
        kernel.define(kinds=("f16", "f16"), emulated=emulated)
    depth = layer.inputs[0].shape[-1]
    turns = min(max(_ceiling(min(depth, _TILE), run * lanes), 1), _MOST_TURNS)
    fixed_bytes = 4 * (run * (lanes * turns + 1) + items + lanes + 1) + 64 + 24 * items * emulated
    room = (op.target.device.local_bytes - fixed_bytes - 64) // (4 * (lanes + 1) * teams)
    room = min(room, lanes)
    most = min(loads // turns, _MOST_TEAM_COLUMNS)
    team_columns, passes = _share_columns(op, teams, room, most, 2 if by_warps else 1)
    groups = _ceiling(op.output.shape[-1], passes * teams * team_columns)
    slots = teams * min(1 << (passes * team_columns - 1).bit_length(), room)
    kernel.define(lanes=lanes, teams=teams, team_columns=team_columns, turns=turns)
    kernel.define(run=run, slots=slots, by_warps=by_warps)
    kernel.integers(passes=passes, column_groups=groups)
    local_bytes = fixed_bytes + 4 * slots * (lanes + 1)
    return [kernel.launch([groups * row_count(layer)], [items], local_bytes=local_bytes)]


@implements(
    *_TYPES, rank=Rank.FEW_ROWS_MULTI_OP, check=_refuse, variants=_variants, absorbs=has_prologue
)
def gpu_rows_with_prologue(op: FusedOp, lanes: int, teams: int, by_warps: int = 0) -> list[Launch]:
    return gpu_rows(op, lanes, teams, by_warps, absorbs=True)


def _share_columns(op: FusedOp, teams: int, room: int, most: int, step: int) -> tuple[int, int]:
    """Spread the output columns evenly over whole waves of one work-group for each compute unit.

    Returns how many columns a team takes in one pass, and the number of passes. The first is a
    multiple of `step` up to `most`, and their product is at most `room`.
    """
    if room < step:
        raise DoesNotFit("the device has too little local memory")
    values = op.output.shape[-1] * typical(row_count(op.layer))
    share = max(_ceiling(values, step * teams * op.target.device.compute_units), 1)
    share = _ceiling(share, _ceiling(share, room // step))
    each = _ceiling(share, _ceiling(share, most // step))
    return step * each, min(_ceiling(share, each), room // step // each)


def _codes_per_load(layer: Layer[Any]) -> int:
    """How many block-quantized weights a work-item loads at once: 32 if they fit, or else 16."""
    whole = not (layer.descriptor.block_size % 32 or layer.inputs[0].shape[-1] % 32)
    return 32 if whole and layer.descriptor.bits <= 4 else 16


def _pass_floats(kernel: KernelBuilder) -> int:
    """Pass float weights to the kernel as [N, K], and return how many fit in a 16-byte load.

    Weights that are stored so already are not repacked, so a tied embedding is held only once.
    """
    op = kernel.op
    weights, transposed = op.layer.inputs[1], op.layer.descriptor.transpose_b
    dtype = packed_type(weights, op.target)
    columns, depth = weights.shape if transposed else weights.shape[::-1]
    matrix = weights.constant
    assert matrix
    if not transposed or dtype != weights.dtype:
        matrix = Constant.derive(_by_columns, matrix, transposed, dtype)
    kernel.pointer("codes", matrix, np.uint32)
    kernel.define(bits=8 * dtype.itemsize)
    kernel.integers(rows=row_count(op.layer), depth=depth, columns=columns)
    kernel.integers(row_words=depth * dtype.itemsize // 4)
    kernel.result(by_rows(op), "sums")
    return 16 // dtype.itemsize


def _by_columns(matrix: NDArray[Any], transposed: bool, dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.ascontiguousarray(matrix if transposed else matrix.T, dtype)


def _ceiling(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
