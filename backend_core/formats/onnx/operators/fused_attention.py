"""ONNX Runtime's own attention operators, which its optimizer and its model builder write."""

import functools
import math
from typing import Literal

import numpy as np

from ....errors import UnsupportedLayerError
from ....frontend.imported import Node
from ....graph.builder.network import Network
from ....graph.layers.decoder import CacheUpdate
from ....graph.tensor import Tensor
from ....sizes import maximum
from ..table import MICROSOFT, Ints, reads
from .attention import as_bias, attend, attend_to_ranges, banded, by_head, merged
from .common import along, integer, iota, refuse_inputs, refuse_outputs, scalar
from .quantized import integer_sums, scaled_sums, zero_point
from .rotary import rotated

_LOWEST_HALF = float(np.finfo(np.float16).min)
_ABSORBING = -(2.0**24)
"""A mask value below this is so large that adding a score to it changes nothing in float32."""


@reads(f"{MICROSOFT}.Attention", f"{MICROSOFT}.QAttention", note="no rotation or shared buffer")
def self_attention(
    net: Network,
    node: Node,
    *,
    num_heads: int,
    qkv_hidden_sizes: Ints = (),
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    do_rotary: Literal[0] = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: Literal[0] = 0,
) -> list[Tensor]:
    x, weights, bias = node.input(0), node.input(1), node.optional(2)
    if node.type.endswith("QAttention"):
        sums = integer_sums(net, x, zero_point(node, 6), weights, zero_point(node, 7))
        projected = scaled_sums(net, sums, scalar(net, node.input(3)), node.input(4), bias)
        mask, past, bias = node.optional(5), node.optional(8), None
    else:
        refuse_inputs(node, 6)
        projected = net.matmul(x, weights, bias)
        mask, past, bias = node.optional(3), node.optional(4), node.optional(5)
    parts = net.split(projected, qkv_hidden_sizes or 3, -1)
    query, key, value = (by_head(net, part, num_heads) for part in parts)
    new = key.shape[2]
    if past:
        key, value = (
            net.concat([net.slice(past, i), part], 2) for i, part in enumerate((key, value))
        )
    offset = key.shape[2] - new if unidirectional else None
    y = _masked(node, [query, key, value], mask, bias, offset, scale, mask_filter_value)
    return [y, net.stack([key, value])] if any(node.output_names[1:]) else [y]


@reads(f"{MICROSOFT}.MultiHeadAttention", note="no packed inputs, shared buffer or output `qk`")
def multi_head_attention(
    net: Network,
    node: Node,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> list[Tensor]:
    refuse_inputs(node, 8, 9)
    refuse_outputs(node, 3)
    if not node.optional(2):
        raise UnsupportedLayerError("packed queries, keys and values are not supported")
    parts = [node.input(index) for index in range(3)]
    if bias := node.optional(3):
        width = parts[0].shape[-1]
        biases = net.split(bias, (width, width, bias.info.size - 2 * width), 0)
        # Keys and values that come by head are a cache, and have had theirs.
        parts = [net.add(x, b) if x.rank == 3 else x for x, b in zip(parts, biases, strict=True)]
    query, key, value = (by_head(net, part, num_heads) for part in parts)
    new = key.shape[2]
    if node.optional(6):
        key, value = net.concat([node.input(6), key], 2), net.concat([node.input(7), value], 2)
    masks = node.optional(4), node.optional(5)
    offset = key.shape[2] - new if unidirectional else None
    y = _masked(node, [query, key, value], *masks, offset, scale, mask_filter_value)
    return [y, key, value]


def _masked(
    node: Node,
    operands: list[Tensor],
    mask: Tensor | None,
    bias: Tensor | None,
    offset: int | None,
    scale: float,
    fill: float,
) -> Tensor:
    """Add attention on query, key and value in `operands`; return [batch, queries, heads * depth].

    The padding `mask` holds a flag for each key, or each sample's end and optionally its start.
    `fill` is added to the scores of masked keys, and `bias` to all scores. With `offset`, the
    position of the first query, attention is causal, but the last query sees every key.
    """
    net, (batch, _, queries, _), keys = node.network, operands[0].shape, operands[1].shape[2]
    rules = []
    if mask and mask.rank in (2, 3):
        flags = net.reshape(mask, (mask.shape[0], 1, math.prod(mask.shape[1:-1]), mask.shape[-1]))
        rules.append(net.compare(flags, 0, "greater"))
    elif mask and mask.shape in ((batch,), (2 * batch,)):
        places = iota(node, keys, mask.dtype)
        ends, *starts = net.split(along(net, mask, 0, 4), mask.shape[0] // batch, 0)
        rules.append(net.compare(places, ends, "less"))
        rules += [net.compare(places, start, "greater_equal") for start in starts]
    elif mask:
        raise UnsupportedLayerError(f"a mask of the shape {list(mask.shape)} is not supported")
    dtype = operands[0].dtype
    past = [] if offset is None else banded(net, node, queries, keys, offset, -1, 0)
    if offset is not None and offset + queries < keys:
        last = net.compare(along(net, iota(node, queries), 0, 2), queries - 1, "equal")
        past = [net.binary(past[0], last, "or")]
    if rules and dtype.itemsize < 4 and (bias or fill < _LOWEST_HALF):
        # Half precision cannot hold the fill, or the bias beside it. That shows only in a row that
        # is wholly masked. There a fill cancels out, unless it is so large as to absorb the scores.
        both = functools.partial(net.binary, function="and")
        visible = net.cast(functools.reduce(both, rules + past), np.int32)
        blind = net.compare(net.reduce(visible, "max", -1, keep_dims=True), 0, "equal")
        rules = [net.binary(functools.reduce(both, rules), blind, "or")]
        if fill < _ABSORBING:
            operands = [net.select(blind, 0, operands[0]), *operands[1:]]
            bias = bias and net.select(blind, 0, bias)
        fill = fill if fill >= _LOWEST_HALF else -math.inf
    bias = as_bias(net, as_bias(net, bias, rules, dtype, fill), past, dtype)
    return merged(net, attend(net, operands, bias, scale or None)[0])


@reads(f"{MICROSOFT}.GroupQueryAttention", note="inputs up to `attention_bias`; not `output_qk`")
def group_query_attention(
    net: Network,
    node: Node,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: Literal[-1, 0] = -1,
    qk_output: Literal[0] = 0,
    causal: Literal[1] = 1,
    sliding_window_cache: Literal[0] = 0,
    k_quant_type: Literal["NONE"] = "NONE",
    v_quant_type: Literal["NONE"] = "NONE",
    # These matter only with a quantized cache, or with inputs that are refused.
    kv_cache_bit_width: int = 0,
    qk_norm_epsilon: float = 0.0,
    q_norm_epsilon: float = 0.0,
    k_norm_epsilon: float = 0.0,
) -> list[Tensor]:
    """Read GroupQueryAttention, and return its output and the updated key and value caches.

    A cache may have unused room at its end. Each sample's new keys and values are written right
    after those that it already holds.
    """
    refuse_inputs(node, *range(11, len(node.inputs)))
    refuse_outputs(node, 3)
    heads = num_heads, kv_num_heads, kv_num_heads
    if node.optional(1):
        query, key, value = (by_head(net, node.input(i), count) for i, count in enumerate(heads))
    else:
        query, key, value = net.split(by_head(net, node.input(0), sum(heads)), heads, 1)
    batch, _, steps, _ = query.shape
    total = integer(node, 6)
    lengths = net.add(net.reshape(net.cast(node.input(5), np.int64), (batch, 1)), 1)
    # Only a prompt has fewer steps than it is given: the rest is padding, after its end.
    starts = net.maximum(net.subtract(lengths, steps), 0)
    places = net.add(starts, iota(node, steps))
    if do_rotary:
        positions = node.optional(9) or places
        if node.optional(9) and steps == total:  # A first prompt counts on from the first id.
            first = net.slice(net.reshape(positions, (1, -1)), (..., slice(1)))
            positions = net.add(first, iota(node, steps, first.dtype))
        tables = [net.gather(node.input(index), positions) for index in (7, 8)]
        query, key = (rotated(net, x, tables, rotary_interleaved) for x in (query, key))

    def cached(past: Tensor | None, new: Tensor) -> Tensor:
        past = past if past and past.info.size else net.slice_axis(new, 2, 0, 0)
        update = CacheUpdate(maximum(total, past.shape[2]))
        return net.apply(update, new, past, net.reshape(starts, (batch,)))

    key, value = cached(node.optional(3), key), cached(node.optional(4), value)
    keys, window = key.shape[2], max(local_window_size, 0)
    # A query in a prompt's padding sees what the last real one does.
    ends = net.minimum(net.add(places, 1), lengths)
    if bias := node.optional(10):
        bias = net.pad(bias, [(0, 0)] * 3 + [(0, keys - bias.shape[-1])])
    if softcap > 0:
        distances = net.subtract(net.reshape(ends, (batch, 1, steps, 1)), iota(node, keys))
        rules = [net.compare(distances, 0, "greater")]
        rules += [net.compare(distances, window, "less_equal")] if window else []
        bias = as_bias(net, bias, rules, query.dtype)
        y = attend(net, [query, key, value], bias, scale or None, softcap)[0]
    else:
        y = attend_to_ranges(net, [query, key, value], ends, bias, scale or None, window)
    return [merged(net, y), key, value]
