"""CPU matmuls with block-quantized weights: one kernel for a few input rows, and one for many."""

from typing import Any

import numpy as np

from backend_core import Layer, layers

from ...codegen.fused_op import FusedOp
from ...codegen.kernel import KernelBuilder
from ...codegen.launch import Launch, Scratch
from ...codegen.target import CLTarget
from ...selection.implementations import implements
from ...selection.ranks import Rank
from .operands import (
    by_rows,
    has_constant_weights,
    has_prologue,
    pass_data,
    pass_weights,
    row_count,
    rows_contiguous,
)

_FEW_ROWS = 4
"""The most input rows for the few-row kernel. With more, the tiled kernel is faster."""
_DEEPEST = 1 << 15
"""The largest K that the few-row kernel takes, since it keeps an input row on the stack."""
_SHARE_BYTES = 256 << 10
"""The bytes of weights to aim for per work-item, so that they stay cached between input rows."""
_BAND = 132
"""How many input rows the tiled kernel multiplies by each strip of weights that it unpacks.

It is a multiple of both register tile heights, 4 and 6.
"""


def _refuse(layer: Layer[Any], target: CLTarget) -> str | None:
    if target.schedule != "cpu":
        return "it is for the CPU schedule"
    return None if has_constant_weights(layer) else "its weights are not constant"


def _refuse_rows(layer: Layer[Any], target: CLTarget) -> str | None:
    descriptor, depth = layer.descriptor, layer.inputs[0].shape[-1]
    size = descriptor.block_size
    if size & (size - 1) or depth % max(size, 256 // descriptor.bits) or depth > _DEEPEST:
        return "its rows of weights are not whole vectors of whole blocks"
    return _refuse(layer, target) or ("it has many rows" if row_count(layer) > _FEW_ROWS else None)


def _in_bytes(op: FusedOp) -> bool:
    """Whether a block-quantized matmul should quantize its activations to int8, for integer sums.

    The layer must allow it, the CPU have AVX2, and the depth be a multiple of the block size or of
    32, whichever is larger. The weights must have 4 bits: with 8, AVX2's pair sums would saturate.
    """
    descriptor = op.layer.descriptor
    return (
        descriptor.int8_activations
        and descriptor.bits == 4
        and op.layer.inputs[0].shape[-1] % max(descriptor.block_size, 32) == 0
        and "avx2" in op.target.device.features
    )


@implements(
    layers.BlockQuantizedMatMul, rank=Rank.FEW_ROWS, check=_refuse_rows, needs=rows_contiguous
)
def cpu_block_rows(op: FusedOp, absorbs: bool = False) -> list[Launch]:
    x, codes = op.layer.inputs[:2]
    columns, cores = codes.shape[0], op.target.device.compute_units
    kernel = KernelBuilder(op, "decoder/cpu_block_rows")
    pass_data(kernel, absorbs)
    pass_weights(kernel)
    room = max(1 << (x.shape[-1] - 1).bit_length(), 2048)
    kernel.define(in_bytes=_in_bytes(op), room=room, ragged=columns % 4 != 0)
    shares = max(codes.info.nbytes // _SHARE_BYTES, 4 * cores)
    each = 4 * -(-columns // (4 * shares))
    kernel.integers(columns_each=each)
    return [kernel.launch([-(-columns // each)])]


@implements(
    layers.BlockQuantizedMatMul, rank=Rank.MULTI_OP, check=_refuse_rows, absorbs=has_prologue
)
def cpu_block_rows_with_prologue(op: FusedOp) -> list[Launch]:
    return cpu_block_rows(op, absorbs=True)


@implements(layers.BlockQuantizedMatMul, rank=Rank.TILED, check=_refuse, needs=rows_contiguous)
def cpu_block_tiles(op: FusedOp) -> list[Launch]:
    layer, rows = op.layer, row_count(op.layer)
    depth, columns = layer.inputs[0].shape[-1], layer.output.shape[-1]
    in_bytes = _in_bytes(op) and layer.descriptor.block_size % 32 == 0
    kernel, launches = KernelBuilder(op, "decoder/cpu_block_tiles"), []
    if in_bytes:
        rounder = KernelBuilder(op, "decoder/cpu_round_rows")
        rounder.read("data", layer.inputs[0], by_rows(op))
        quads, factors = Scratch(rows * depth), Scratch(rows * (depth // 32) * 8)
        for builder in (rounder, kernel):
            builder.pointer("quads", quads, np.int32, writes=builder is rounder)
            builder.pointer("factors", factors, np.float32, writes=builder is rounder)
        size = layer.descriptor.block_size
        rounder.integers(block_size=size, blocks=depth // size)
        launches.append(rounder.launch_over(rows * (depth // size), size))
    else:
        pass_data(kernel, absorbs=False)
    pass_weights(kernel)
    width = 8 if in_bytes else op.target.device.vector_width
    panels = -(-columns // (2 * width))
    kernel.define(in_bytes=in_bytes, width=width, height=4 if in_bytes else 6, band=_BAND)
    kernel.define(ragged=columns % (2 * width) != 0)
    kernel.integers(panels=panels)
    return [*launches, kernel.launch_over(panels * -(-rows // _BAND), 64 * depth)]
