"""Rotary embedding: as a kernel of its own, or fused into an attention or cache-update kernel."""

import math
from collections.abc import Sequence

from backend_core import layers

from ...codegen.fused_op import FusedOp
from ...codegen.kernel import KernelBuilder
from ...codegen.launch import Launch
from ...codegen.layout import IndexMap
from ...codegen.target import CLTarget
from ...selection.implementations import GroupLayers, LayoutRequirements, implements


def follows_rotation(stages: Sequence[GroupLayers], target: CLTarget) -> bool:
    """Whether a layer's first input comes straight from a RotaryEmbedding that could be fused in.

    `stages` has the (main layer, elementwise layers) of the producer, then of the layer.
    """
    first, epilogue = stages[0]
    is_rotation = first is not None and type(first.descriptor) is layers.RotaryEmbedding
    return len(stages) == 2 and is_rotation and not epilogue


def pass_source(kernel: KernelBuilder, op: FusedOp, index_map: IndexMap) -> int:
    """Pass `op`'s first input to the kernel as `source`, for `kernels/decoder/rotate.cl` to load.

    If `op` is a RotaryEmbedding, its cosines and sines are passed too, and applied in the load.
    Returns the widest vector that may be loaded: 8, 4, 2 or 1 elements.
    """
    x = op.layer.inputs[0]
    kernel.read("source", x, index_map)
    if type(op.layer.descriptor) is not layers.RotaryEmbedding:
        return _widest(x.shape[-1])
    rotated, interleaved = op.layer.inputs[1].shape[-1], op.layer.descriptor.interleaved
    for name, table in zip(("cosines", "sines"), op.layer.inputs[1:], strict=True):
        kernel.read(name, table, index_map, op.layout(table).broadcast((*x.shape[:-1], rotated)))
    kernel.define(interleaved=interleaved)
    kernel.integers(rotated=rotated)
    return _widest(x.shape[-1], rotated if interleaved else rotated // 2)


def _widest(*sizes: int) -> int:
    return next(width for width in (8, 4, 2, 1) if all(size % width == 0 for size in sizes))


@implements(
    layers.RotaryEmbedding,
    needs=lambda layer, target: LayoutRequirements(output_axis=layer.output.rank - 1),
)
def rotary_embedding(op: FusedOp) -> list[Launch]:
    *leading, depth = op.output.shape
    index_map = [range(len(leading)), [len(leading)]]
    kernel = KernelBuilder(op, "decoder/rotary")
    width = pass_source(kernel, op, index_map)
    lanes = 1 if op.target.schedule == "cpu" else depth // width
    kernel.define(width=width)
    kernel.integers(depth=depth, lanes=lanes)
    kernel.result(index_map)
    return [kernel.launch_over(math.prod(leading) * lanes, depth)]
