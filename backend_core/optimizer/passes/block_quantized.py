"""Passes that keep block-quantized weights packed, and merge the matmuls that use them."""

from collections.abc import Hashable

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
from .stacking import stacked

_MOST_MATMULS = 8


@rewrites(Gather, MatMul)
def keep_weights_packed(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Replace BlockDequantize and a matmul or a gather by one layer on the packed weights.

    Must run before constant folding expands the BlockDequantize.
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


@rewrites(BlockQuantizedMatMul)
def fuse_parallel_block_matmuls(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Merge block-quantized matmuls that read the same input into one wider matmul and a split.

    Needs `keep_weights_packed` before it.
    """
    group = upstream.alike(layer, _merge_key) if _merge_key(layer) else ()
    if not 1 < len(group) <= _MOST_MATMULS or group[0] is not layer:
        return None
    matrix = map(stacked, zip(*(member.inputs[1:] for member in group), strict=True))
    y = net.apply(layer.descriptor, layer.inputs[0], *matrix)
    parts = net.split(y, [member.output.shape[-1] for member in group], -1)
    return Rewrite(group, parts, siblings=group[1:])


def _merge_key(layer: AnyLayer) -> Hashable:
    """Return a key that is equal for matmuls that can be merged, or None if this one cannot be."""
    if not isinstance(layer.descriptor, BlockQuantizedMatMul) or not layer.output.info.size:
        return None
    x, *matrix = layer.inputs
    constant = all(part.constant for part in matrix)
    return (x, layer.descriptor, *(part.dtype for part in matrix)) if constant else None


def _before_transposes(x: Tensor, upstream: Upstream) -> tuple[Tensor, list[AnyLayer]]:
    """Walk back from the matrix `x` through up to two Transpose layers.

    Returns the tensor before them, and those layers, last first. With none, it is `x` and no
    layers.
    """
    found: list[AnyLayer] = []
    while len(found) < 2 and (layer := upstream.producer(x, Transpose)):
        if layer.descriptor.permutation != (1, 0):
            break
        x, found = layer.inputs[0], [*found, layer]
    return x, found
