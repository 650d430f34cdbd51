"""Kernels that reduce axes to one value: Reduce, global pooling and ArgMinMax."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from backend_core import Layer, layers
from backend_core.plugin import FixedPoint
from backend_core.sizes import same

from ..codegen.fused_op import FusedOp
from ..codegen.launch import Launch
from ..codegen.target import CLTarget
from ..codegen.types import extreme, held_type, real_type
from ..selection.implementations import GroupLayers, Variant, implements
from ..selection.ranks import Rank
from .products import SlidingWindow
from .rows import RowReduction, variants_of


def _axes(layer: Layer[Any]) -> tuple[int, ...]:
    match descriptor := layer.descriptor:
        case layers.Pooling():
            return SlidingWindow.of(layer).spatial_axes
        case layers.Reduce():
            return descriptor.axes
    return (descriptor.axis,)


def _rows(op: FusedOp) -> RowReduction:
    return RowReduction.of(op, _axes(op.layer))


def _check_global(layer: Layer[layers.Pooling], target: CLTarget) -> str | None:
    window = SlidingWindow.of(layer)
    whole = same(window.window, window.input) and window.dilation == (1, 1, 1)
    unpadded = not any(map(any, layer.descriptor.padding))
    return None if whole and unpadded else "the window is not the whole input"


@implements(
    layers.Pooling, rank=Rank.GLOBAL_REDUCTION, check=_check_global, variants=variants_of(_rows)
)
@implements(layers.Reduce, layers.ArgMinMax, variants=variants_of(_rows))
def reduction(op: FusedOp, **variant: int) -> list[Launch]:
    return [_launch(_rows(op), variant)]


def _follows_elementwise(stages: Sequence[GroupLayers], target: CLTarget) -> bool:
    if len(stages) != 2:
        return False
    (first, prologue), (second, _) = stages
    if first or not second or second.inputs[0].dtype not in (np.float32, np.float16):
        return False
    tensors = [x for layer in prologue for x in (*layer.inputs, layer.output)]
    loads = any(not x.constant and x.info.size > 1 for x in prologue[0].inputs)
    return loads and all(x.info.is_float and x.info.size for x in tensors)


@implements(
    layers.Reduce, rank=Rank.MULTI_OP, variants=variants_of(_rows), absorbs=_follows_elementwise
)
def prologue_reduction(op: FusedOp, **variant: int) -> list[Launch]:
    """Reduce the result of elementwise layers, such as squares, without storing it."""
    return [_launch(replace(_rows(op), prologue=op.before), variant)]


def _launch(rows: RowReduction, variant: Variant) -> Launch:
    op, layer = rows.op, rows.op.layer
    function, info = layer.descriptor.function, rows.tensor.info
    finds = isinstance(layer.descriptor, layers.ArgMinMax)
    # Quantization keeps the order of values, so an index is found among the stored ones.
    kind = held_type(info) if finds else real_type(info)
    if fixed := FixedPoint.of(layer) is not None:
        kind, function = "int", "sum"
    # A float sum is a mean with a divisor of one, which saves a program.
    adds = kind == "float" and function in ("sum", "mean", "average")
    kernel = rows.kernel("arg" + function if finds else "mean" if adds else function)
    kernel.define(kind=kind)
    kernel.floats(divisor=1 if function == "sum" else rows.count)
    if function in ("max", "min"):
        kernel.define(identity=kernel.scalar(extreme(info.dtype, kind, function == "min"), kind))
    index_map, folded = rows.unit_index_map, _axes(layer)
    if layer.output.rank < info.rank:
        index_map = [
            [axis - sum(other < axis for other in folded) for axis in axes] for axes in index_map
        ]
    kernel.result(index_map, "total" if fixed else "real")
    revisits = finds and op.target.schedule != "cpu"
    return rows.launch(kernel, revisits=revisits, **variant)
