"""Layers that rescale each row by its statistics: softmax and the L2 and layer normalizations."""

from backend_core import layers

from ..codegen.fused_op import FusedOp
from ..codegen.launch import Launch
from ..selection.implementations import implements
from .rows import RowReduction, variants_of


def _one_axis(op: FusedOp) -> RowReduction:
    return RowReduction.of(op, [op.layer.descriptor.axis])


def _last_axes(op: FusedOp) -> RowReduction:
    return RowReduction.of(op, range(op.layer.descriptor.axis, op.output.rank))


@implements(layers.Softmax, variants=variants_of(_one_axis))
def softmax(op: FusedOp, **variant: int) -> list[Launch]:
    descriptor, rows = op.layer.descriptor, _one_axis(op)
    kernel = rows.kernel("log_softmax" if descriptor.log else "softmax")
    kernel.floats(beta=descriptor.beta)
    kernel.result(rows.index_map)
    return [rows.launch(kernel, revisits=True, **variant)]


@implements(layers.L2Normalization, variants=variants_of(_one_axis))
def l2_normalization(op: FusedOp, **variant: int) -> list[Launch]:
    rows = _one_axis(op)
    kernel = rows.kernel("unit_length")
    kernel.floats(epsilon=op.layer.descriptor.epsilon)
    kernel.result(rows.index_map)
    return [rows.launch(kernel, revisits=op.target.schedule != "cpu", **variant)]


@implements(layers.LayerNormalization, variants=variants_of(_last_axes))
def layer_normalization(op: FusedOp, **variant: int) -> list[Launch]:
    return [launch_layer_normalization(_last_axes(op), **variant)]


def launch_layer_normalization(rows: RowReduction, **variant: int) -> Launch:
    op, layer = rows.op, rows.op.layer
    kernel = rows.kernel("rms" if layer.descriptor.rms else "standard")
    kernel.floats(epsilon=layer.descriptor.epsilon, divisor=rows.count)
    for name, tensor in zip(("scale", "offset"), layer.inputs[1:], strict=False):
        kernel.read(name, tensor, rows.index_map, op.layout(tensor).broadcast(op.output.shape))
    kernel.result(rows.index_map)
    return rows.launch(kernel, revisits=op.target.schedule != "cpu", **variant)
