"""Reads ONNX's Attention operator, and holds the helpers that other attention readers share."""

import functools
import math
from typing import Literal

import numpy as np

from ....frontend.imported import Node
from ....graph.adapting import reshaped, widened
from ....graph.builder.network import Network
from ....graph.layers.base import broadcast, require
from ....graph.layers.decoder import GroupedQueryAttention, grouped_heads
from ....graph.tensor import DType, Tensor
from ..table import reads
from ..tensors import data_type
from .common import along, iota, wants


@reads("Attention")
def attention(
    net: Network,
    node: Node,
    *,
    is_causal: int,
    softcap: float,
    qk_matmul_output_mode: Literal[0, 1, 2, 3],
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softmax_precision: int = 1,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Tensor | None]:
    """Read Attention, with its optional mask, key-value cache and intermediate scores.

    The attribute `softmax_precision` matters only if it asks for float64, as half precision is
    computed in float32 anyway.
    """
    given = node.input(0)
    query = by_head(net, given, q_num_heads)
    key, value = (by_head(net, node.input(index), kv_num_heads) for index in (1, 2))
    offset: Tensor | int = 0
    if node.optional(4) or node.optional(5):
        offset = node.input(4).shape[2]
        key, value = net.concat([node.input(4), key], 2), net.concat([node.input(5), value], 2)
    queries, keys = query.shape[2], key.shape[2]
    if lengths := node.optional(6):
        lengths = along(net, lengths, 0, 4)
        offset = net.subtract(lengths, queries)
    in_steps = softcap > 0 or wants(node, 3)
    # The layer takes one range of keys for each query, whose end is also that of its window.
    by_range = not in_steps and (is_causal or max(left_window_size, right_window_size) < 0)
    rules = []
    if not by_range:
        rules = [net.compare(iota(node, keys), lengths, "less")] if lengths else []
        ahead = 0 if is_causal else right_window_size
        rules += banded(net, node, queries, keys, offset, left_window_size, ahead)
    if (mask := node.optional(3)) and mask.rank and mask.shape[-1] < keys:
        padding = [(0, 0)] * (mask.rank - 1) + [(0, keys - mask.shape[-1])]
        mask = net.pad(mask, padding, value=0 if mask.dtype == bool else -math.inf)
    if mask and mask.dtype == bool:
        rules, mask = [*rules, mask], None

    operands = [query, key, value]
    if data_type(softmax_precision) == np.float64:
        operands = [net.cast(x, np.float64) for x in operands]
    elif in_steps or value.dtype != query.dtype:
        operands = [net.cast(x, widened(net, query).dtype) for x in operands]
    bias = as_bias(net, mask, rules, operands[0].dtype)
    steps: list[Tensor] = []
    if by_range and (bias or lengths or is_causal or query.shape[1] != key.shape[1]):
        ends = net.add(net.add(iota(node, queries), 1), offset) if is_causal else lengths
        y = attend_to_ranges(net, operands, ends, bias, scale, max(left_window_size + 1, 0))
    else:
        y, steps = attend(net, operands, bias, scale, softcap, with_steps=wants(node, 3))
        # A query that may see no key gives zeros. Each sees its own place unless more is masked.
        if bias and (node.optional(3) or lengths or left_window_size >= 0):
            blind = net.compare(net.reduce(bias, "max", -1, keep_dims=True), -math.inf, "equal")
            y, steps[3:] = net.select(blind, 0, y), [net.select(blind, 0, x) for x in steps[3:]]
    y = net.cast(merged(net, y) if given.rank == 3 else y, given.dtype)
    step = net.cast(steps[qk_matmul_output_mode], given.dtype) if steps else None
    return [y, key, value, step][: len(node.output_names)]


def by_head(net: Network, x: Tensor, heads: int) -> Tensor:
    """Split [batch, steps, heads * depth] into [batch, heads, steps, depth], unless already 4-D."""
    if x.rank == 4:
        require(heads in (0, x.shape[1]), f"{x.info} does not have {heads} heads")
        return x
    fits = x.rank == 3 and heads > 0 and x.shape[2] % heads == 0
    require(fits, f"{x.info} cannot be split into {heads} heads")
    return net.move_axis(net.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)


def merged(net: Network, x: Tensor) -> Tensor:
    """Merge the heads: [batch, heads, steps, depth] to [batch, steps, heads * depth]."""
    batch, heads, steps, depth = x.shape
    return net.reshape(net.move_axis(x, 1, 2), (batch, steps, heads * depth))


def banded(
    net: Network, node: Node, queries: int, keys: int, offset: Tensor | int, back: int, ahead: int
) -> list[Tensor]:
    """Boolean masks that limit each query to keys at most `back` before it and `ahead` after it.

    The first query is at key position `offset`. The list has a [queries, keys] mask, true where a
    key is visible, for each limit. A negative `back` or `ahead` sets no limit.
    """
    if max(back, ahead) < 0:
        return []
    places = net.add(along(net, iota(node, queries), 0, 2), offset)
    rules = []
    if back >= 0:
        rules.append(net.compare(iota(node, keys), net.subtract(places, back), "greater_equal"))
    if ahead >= 0:
        rules.append(net.compare(iota(node, keys), net.add(places, ahead), "less_equal"))
    return rules


def as_bias(
    net: Network, bias: Tensor | None, rules: list[Tensor], dtype: DType, fill: float = -math.inf
) -> Tensor | None:
    """An additive attention mask: `bias`, plus `fill` where a boolean mask in `rules` is false."""
    bias = bias and net.cast(bias, dtype)
    if not rules:
        return bias
    allowed = functools.reduce(lambda a, b: net.binary(a, b, "and"), rules)
    barred = net.select(allowed, net.constant(0, dtype), fill)
    return net.add(bias, barred) if bias else barred


def attend_to_ranges(
    net: Network,
    operands: list[Tensor],
    lengths: Tensor | None,
    bias: Tensor | None,
    scale: float | None,
    window: int,
) -> Tensor:
    """Add a GroupedQueryAttention layer on `operands`: the query, the key and the value.

    A query whose entry in `lengths` is n sees the first n keys or, with a positive `window`, the
    last `window` of those. `lengths` varies by query along its last axis, or by sample along its
    first; None sets no limit. `bias` is added to the scores.
    """
    if lengths and lengths.rank > 2:
        lengths = net.reshape(lengths, (lengths.shape[0], lengths.shape[-1]))
    scale = max(operands[0].shape[-1], 1) ** -0.5 if scale is None else scale
    optional = [x for x in (lengths, bias) if x]
    return net.apply(GroupedQueryAttention(scale, window), *operands, *optional)


def attend(
    net: Network,
    operands: list[Tensor],
    bias: Tensor | None,
    scale: float | None,
    softcap: float = 0.0,
    with_steps: bool = False,
) -> tuple[Tensor, list[Tensor]]:
    """Add attention on `operands`: query, key and value, each [batch, heads, steps, depth].

    Query heads may share a key head. Returns the output and a list of intermediates. The list is
    empty unless there is `with_steps` or a softcap, and then holds the scores when scaled, capped
    and biased, and their softmax.
    """
    query, key, value = operands
    batch, heads, queries, depth = query.shape
    shared = key.shape[1]
    require(shared and heads % shared == 0, f"{heads} query heads cannot share {shared}")
    scores = (batch, heads, queries, key.shape[2])
    if bias:
        fits = broadcast(scores, bias.shape) == scores
        require(fits, f"the mask {bias.info} does not broadcast to {list(scores)}")
    if heads != shared:
        query, key, value = (grouped_heads(net, x, shared) for x in operands)
        bias = bias and grouped_heads(net, bias, shared)
    scale = max(depth, 1) ** -0.5 if scale is None else scale
    steps = []
    if softcap > 0 or with_steps:
        scaled = capped = net.multiply(net.matmul(query, key, transpose_b=True), scale)
        if softcap > 0:
            capped = net.multiply(net.activation(net.divide(scaled, softcap), "tanh"), softcap)
        biased = net.add(capped, bias) if bias else capped
        y = net.matmul(weights := net.softmax(biased), value)
        steps = [reshaped(net, x, scores) for x in (scaled, capped, biased, weights)]
    else:
        y = net.attention(query, key, value, bias, scale)
    return reshaped(net, y, (*scores[:3], value.shape[-1])), steps
