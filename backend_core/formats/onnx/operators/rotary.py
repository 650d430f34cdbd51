"""Rotary position embedding: the standard's operator, and ONNX Runtime's."""

from typing import Literal

from ....errors import UnsupportedLayerError
from ....frontend.imported import Node
from ....graph.builder.network import Network
from ....graph.layers.base import require
from ....graph.layers.decoder import RotaryEmbedding
from ....graph.tensor import Tensor
from ..table import MICROSOFT, reads
from .attention import by_head, merged
from .common import along, iota


@reads("RotaryEmbedding")
def rotary_embedding(
    net: Network, node: Node, *, interleaved: int, rotary_embedding_dim: int, num_heads: int = 0
) -> Tensor:
    given, tables = node.input(0), [node.input(1), node.input(2)]
    x = by_head(net, given, num_heads if given.rank == 3 else 0)
    if positions := node.optional(3):
        tables = [net.gather(table, positions) for table in tables]
    half = (rotary_embedding_dim or x.shape[-1]) // 2
    require(tables[0].shape[-1:] == (half,), f"expected {half} angles a step, not {tables[0].info}")
    y = rotated(net, x, tables, interleaved)
    return merged(net, y) if given.rank == 3 else y


@reads(f"{MICROSOFT}.RotaryEmbedding")
def onnxruntime_rotary_embedding(
    net: Network,
    node: Node,
    *,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    interleaved: int = 0,
    scale: float = 1.0,
    is_packed_batching: Literal[0] = 0,
) -> Tensor:
    given, positions, cos, sin = (node.input(index) for index in range(4))
    if scale != 1:
        raise UnsupportedLayerError(f"scale={scale} is not supported")
    width = 2 * cos.shape[-1]
    require(rotary_embedding_dim in (0, width), f"{cos.info} does not fit rotary_embedding_dim")
    x = by_head(net, given, num_heads or given.shape[-1] // width) if given.rank == 3 else given
    if positions.rank < 2:
        positions = net.add(along(net, positions, 0, 2), iota(node, x.shape[2], positions.dtype))
    y = rotated(net, x, [net.gather(table, positions) for table in (cos, sin)], interleaved)
    return merged(net, y) if given.rank == 3 else y


def rotated(net: Network, x: Tensor, tables: list[Tensor], interleaved: int) -> Tensor:
    """Add a rotary position embedding of `x`, which is [batch, heads, steps, depth].

    `tables` holds the cosines and the sines, each [batch, steps, rotated pairs].
    """

    def for_each_element(table: Tensor) -> Tensor:
        require(table.rank == 3, f"expected angles for each sample and step, not {table.info}")
        batch, steps, pairs = table.shape
        axes = (pairs, 1) if interleaved else (1, pairs)
        both = (pairs, 2) if interleaved else (2, pairs)
        doubled = net.broadcast_to(net.reshape(table, (batch, steps, *axes)), (batch, steps, *both))
        return net.reshape(doubled, (batch, 1, steps, 2 * pairs))

    return net.apply(RotaryEmbedding(bool(interleaved)), x, *map(for_each_element, tables))
