"""Gathers a tensor's rows by a table of indices: alone, or fused into a layer normalization."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from backend_core import TensorInfo, layers

from ..codegen.fused_op import FusedOp
from ..codegen.kernel import KernelBuilder
from ..codegen.launch import Launch
from ..codegen.layout import IndexMap
from ..codegen.target import CLTarget
from ..selection.implementations import GroupLayers, LayoutRequirements, Variant, implements
from ..selection.ranks import Rank
from .normalization import launch_layer_normalization
from .rows import RowReduction
from .sweep import launch_sweep, sizes, vector_width


@dataclass(frozen=True)
class TakeRows(layers.Descriptor):
    """An internal gather layer: output row i is input row `table[i]`. A row is the last axis.

    The inputs are the data and the table, whose entries are known to be in range.
    """

    shape: tuple[int, ...]

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        return [inputs[0].with_shape(self.shape)]


def _by_row(rank: int) -> IndexMap:
    return [range(rank - 1), [rank - 1]]


@implements(
    TakeRows, needs=lambda layer, target: LayoutRequirements(output_axis=layer.output.rank - 1)
)
def take_rows(op: FusedOp) -> list[Launch]:
    (x, table), index_map = op.layer.inputs, _by_row(op.output.rank)
    kernel = KernelBuilder(op, "take_rows")
    kernel.pointer("row_table", table, np.int32)
    data = kernel.read("data", x, _by_row(x.rank))
    kernel.result(index_map, "stored")
    counts = sizes(op.output.shape, index_map)
    return [launch_sweep(kernel, counts, vector_width(op.target, data, counts[-1]))]


def _follows_take_rows(stages: Sequence[GroupLayers], target: CLTarget) -> bool:
    if len(stages) != 2:
        return False
    (first, epilogue), (second, _) = stages
    if not (first and second and type(first.descriptor) is TakeRows) or epilogue:
        return False
    return bool(second.descriptor.axis == second.output.rank - 1)


def _rows(op: FusedOp) -> RowReduction:
    rank = op.output.rank
    rows = RowReduction(op, op.layout(op.layer.inputs[0]), _by_row(rank))
    return replace(rows, lookup=op.chain[0].layer.inputs)


def _variants(op: FusedOp) -> Iterator[Variant]:
    return _rows(op).variants()


@implements(
    layers.LayerNormalization, rank=Rank.MULTI_OP, variants=_variants, absorbs=_follows_take_rows
)
def normalize_taken_rows(op: FusedOp, **variant: int) -> list[Launch]:
    return [launch_layer_normalization(_rows(op), **variant)]
