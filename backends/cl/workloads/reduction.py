"""Kernels that reduce axes to one value: Reduce, global pooling and ArgMinMax."""

from typing import Any

from backend_core import Layer, layers
from backend_core.plugin import FixedPoint
from backend_core.sizes import same

from ..codegen.fused_op import FusedOp
from ..codegen.launch import Launch
from ..codegen.target import CLTarget
from ..codegen.types import extreme, held_type, real_type
from ..selection.implementations import implements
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
    layer, rows = op.layer, _rows(op)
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
    return [rows.launch(kernel, revisits=revisits, **variant)]
