"""Gives matmuls and gathers the packed form of weights that a file dequantizes by blocks."""

from ...graph.layer import AnyLayer
from ...graph.layers.block_quantized import (
    BlockDequantize,
    BlockQuantizedGather,
    BlockQuantizedMatMul,
)
from ...graph.layers.indexing import Gather
from ...graph.layers.linear import MatMul
from ...graph.layers.movement import Transpose
from ...graph.tensor import Tensor
from .rewriter import Draft, Rewrite, Upstream, rewrites


@rewrites(Gather, MatMul)
def keep_weights_packed(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Replace BlockDequantize and a matmul or a gather by one layer on the packed weights.

    Needs the BlockDequantize not yet folded.
    """
    is_gather, descriptor = isinstance(layer.descriptor, Gather), layer.descriptor
    weights, transposes = _before_transposes(layer.inputs[0 if is_gather else 1], upstream)
    if not (source := upstream.producer(weights, BlockDequantize)):
        return None
    blocks, flipped = source.descriptor, len(transposes) % 2
    if is_gather:
        if flipped or descriptor.axis != 0:
            return None
        gather = BlockQuantizedGather(blocks.bits, blocks.block_size, blocks.columns)
        y = net.apply(gather, layer.inputs[1], *source.inputs)
    else:
        x, _, *biases = layer.inputs
        if descriptor.transpose_b == flipped or descriptor.transpose_a or x.dtype != weights.dtype:
            return None
        y = net.apply(BlockQuantizedMatMul(blocks.bits, blocks.block_size), x, *source.inputs)
        y = net.add(y, *biases) if biases else y
    return Rewrite([layer, *transposes, source], [y])


def _before_transposes(x: Tensor, upstream: Upstream) -> tuple[Tensor, list[AnyLayer]]:
    """Walk back through at most two transposes of a matrix, which other layers may read too."""
    found: list[AnyLayer] = []
    while len(found) < 2 and (layer := upstream.producer(x, Transpose)):
        if layer.descriptor.permutation != (1, 0):
            break
        x, found = layer.inputs[0], [*found, layer]
    return x, found
