"""A transformer decoder's layers: rotary embedding, cache update, grouped-query attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from ...sizes import is_symbolic
from ..tensor import Tensor, TensorInfo
from .base import Descriptor, broadcast, require, require_float, require_indices
from .normalization import Attention
from .reduction import CumulativeSum

if TYPE_CHECKING:
    from ..builder.network import Network

T = TypeVar("T")


@dataclass(frozen=True)
class RotaryEmbedding(Descriptor):
    """Rotate pairs of elements along the last axis: `x * cos + partner(x) * sin`.

    The inputs are x, cos and sin. The last axis of cos and sin says how many leading elements of
    x's last axis are rotated; the rest are copied. Their other axes broadcast to x's. `partner`
    turns a pair (a, b) into (-b, a). A pair's elements are neighbours if `interleaved`, or else
    half of the rotated part apart.
    """

    operands = (3, 3)
    interleaved: bool = False

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        require_float(*inputs)
        x, cos, sin = inputs
        require(
            x.rank
            and cos.rank
            and cos.shape == sin.shape
            and 0 < cos.shape[-1] <= x.shape[-1]
            and cos.shape[-1] % 2 == 0
            and broadcast(x.shape[:-1], cos.shape[:-1]) == x.shape[:-1],
            f"cos {cos} and sin {sin} cannot rotate {x}",
        )
        return [x]

    def decompose(self, net: Network, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        dtype = inputs[0].dtype
        x, cos, sin = (net.cast(each, np.promote_types(dtype, np.float32)) for each in inputs)
        width, rest = cos.shape[-1], []
        if width < x.shape[-1]:
            x, *rest = net.split(x, (width, x.shape[-1] - width), -1)
        if self.interleaved:
            a, b = net.split(net.reshape(x, (*x.shape[:-1], width // 2, 2)), 2, -1)
            partners = net.reshape(net.concat([net.unary(b, "neg"), a], -1), x.shape)
        else:
            a, b = net.split(x, 2, -1)
            partners = net.concat([net.unary(b, "neg"), a], -1)
        y = net.add(net.multiply(x, cos), net.multiply(partners, sin))
        return [net.cast(net.concat([y, *rest], -1) if rest else y, dtype)]


@dataclass(frozen=True)
class CacheUpdate(Descriptor):
    """Append steps to a key-value cache, in which each sample has a length of its own.

    The inputs are new [batch, heads, steps, depth], cache [batch, heads, past, depth] and integer
    starts [batch]. The output is [batch, heads, `length`, depth]: for each sample, the first
    `start` steps of the cache, then the new ones, then zeros. A backend must raise InputError
    unless `0 <= start <= past` and `start + steps <= length`.
    """

    operands = (3, 3)
    length: int

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        new, cache, starts = inputs
        require_float(new, cache)
        require_indices(starts)
        require(
            new.rank == cache.rank == 4
            and (*new.shape[:2], new.shape[3]) == (*cache.shape[:2], cache.shape[3])
            and starts.shape == new.shape[:1],
            f"{new} cannot go into the cache {cache} at {starts}",
        )
        fits = new.shape[2] <= self.length and cache.shape[2] <= self.length
        require(fits, f"{new} or {cache} is longer than {self.length!r} steps")
        return [new.with_shape((*new.shape[:2], self.length, new.shape[3]))]

    def decompose(self, net: Network, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        new, cache, starts = inputs
        (batch, _, steps, _), past = new.shape, cache.shape[2]
        starts = net.reshape(net.cast(starts, np.int64), (batch, 1, 1, 1))
        held = net.compare(net.reshape(_positions(net, past), (past, 1)), starts, "less")
        room = [(0, 0), (0, 0), (0, self.length - past), (0, 0)]
        kept = net.pad(net.select(held, cache, 0), room)
        # A start that is not in the cache becomes an index that the scatter rejects.
        counted = net.reduce(net.cast(held, np.int64), "sum", 2, keep_dims=True)
        outside = net.compare(starts, counted, "not_equal")
        starts = net.select(outside, net.constant(2**62, np.int64), starts)
        places = net.add(starts, net.reshape(_positions(net, steps), (steps, 1)))
        return [net.scatter_elements(kept, net.broadcast_to(places, new.shape), new, 2)]


@dataclass(frozen=True)
class GroupedQueryAttention(Descriptor):
    """`Attention` in which query heads share key heads, and each query sees a range of keys.

    The inputs are query [batch, heads, queries, depth], key [batch, key heads, keys, depth] and
    value [batch, key heads, keys, width]. Each key head serves `heads / key heads` neighbouring
    query heads. Either or both of these may follow, in this order:

    - lengths, of integers, which broadcasts to [batch, queries]. A query sees the keys before its
      length, and with a positive `window` only that many of them, the last. Lengths that rise by
      one from query to query make a causal mask.
    - a mask, of floats, which broadcasts to [batch, heads, queries, keys] and is added to scores.

    A query for which every key is hidden, or masked with minus infinity, gives zeros. Keys and
    values that are hidden must still be finite. With `nan_as_zero`, a query whose softmax is NaN
    weighs every value by 0, as PyTorch's exporters spell out.
    """

    operands = (3, 5)
    scale: float = 1.0
    window: int = 0
    nan_as_zero: bool = False

    @staticmethod
    def lengths_and_mask(inputs: Sequence[Tensor]) -> tuple[Tensor | None, Tensor | None]:
        """Return the lengths and the mask among a layer's inputs, with None for an absent one."""
        return _lengths_and_mask(inputs[3:], [x.info for x in inputs[3:]])

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        query, key, value = inputs[:3]
        lengths, mask = _lengths_and_mask(inputs[3:], inputs[3:])
        require_float(query, key, value, *([mask] if mask else []))
        require(
            query.rank == key.rank == value.rank == 4
            and (query.shape[0], query.shape[3]) == (key.shape[0], key.shape[3])
            and key.shape[:3] == value.shape[:3],
            f"query {query}, key {key} and value {value} do not fit",
        )
        (batch, heads, queries, _), (_, shared, keys, _) = query.shape, key.shape
        require(shared and heads % shared == 0, f"{heads} query heads cannot share {shared}")
        require(self.window >= 0, f"window cannot be negative, as {self.window} is")
        require(lengths or not self.window, "a window needs lengths")
        if lengths:
            require_indices(lengths)
        for info, shape in ((lengths, (batch, queries)), (mask, (batch, heads, queries, keys))):
            if info and broadcast(shape, info.shape) != shape:
                require(False, f"{info} does not broadcast to {list(shape)}")
        return [query.with_shape((batch, heads, queries, value.shape[3]))]

    def decompose(self, net: Network, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        query, key, value = inputs[:3]
        lengths, bias = self.lengths_and_mask(inputs)
        (batch, heads, queries, _), (_, shared, keys, width) = query.shape, value.shape
        if lengths:
            bias = net.select(
                self._visible(net, lengths, keys), bias or net.constant(0, query.dtype), -math.inf
            )
        operands = [query, key, value, *([bias] if bias else [])]
        if heads != shared:
            operands = [grouped_heads(net, x, shared) for x in operands]
        y = net.apply(Attention(self.scale), *operands)
        if self.nan_as_zero:
            y = with_nan_weights_as_zero(net, y, operands[2])
        elif bias:
            bias = operands[3]
            highest = net.reduce(bias, "max", -1, keep_dims=True) if bias.rank else bias
            y = net.select(net.compare(highest, -math.inf, "equal"), 0, y)
        return [y if heads == shared else net.reshape(y, (batch, heads, queries, width))]

    def _visible(self, net: Network, lengths: Tensor, keys: int) -> Tensor:
        batch, queries = (1, 1, *lengths.shape)[-2:]
        ends = net.reshape(net.cast(lengths, np.int64), (batch, 1, queries, 1))
        places = _positions(net, keys)
        visible = net.compare(places, ends, "less")
        if self.window:
            recent = net.compare(net.add(places, self.window), ends, "greater_equal")
            return net.binary(visible, recent, "and")
        return visible


def grouped_heads(net: Network, x: Tensor, key_heads: int) -> Tensor:
    """Reshape an attention operand from [batch, heads, ...] to [batch, groups, heads each, ...].

    A group is the query heads that share one of the `key_heads`. A key or value gets size 1 on the
    new axis, so it broadcasts over its group and need not be repeated.
    """
    batch, heads, *matrix = (1,) * (4 - x.rank) + x.shape
    groups = min(heads, key_heads)
    return net.reshape(x, (batch, groups, heads // groups, *matrix))


def with_nan_weights_as_zero(net: Network, attended: Tensor, value: Tensor) -> Tensor:
    """Return the attention output `attended` as if rows of NaN softmax weights had been zeros.

    Each NaN in `attended` is replaced by the sum of `0 * value` over the keys: 0, or NaN where a
    value is not finite. A NaN with any other cause comes from such a value, and so stays NaN.
    """
    unweighted = net.reduce(net.multiply(value, 0), "sum", -2, keep_dims=True)
    return net.select(net.compare(attended, attended, "not_equal"), unweighted, attended)


def _lengths_and_mask(
    operands: Sequence[T], infos: Sequence[TensorInfo]
) -> tuple[T | None, T | None]:
    floats = [info.is_float for info in infos]
    require(floats in ([], [False], [True], [False, True]), "lengths must come before the mask")
    return (operands[0] if False in floats else None), (operands[-1] if True in floats else None)


def _positions(net: Network, count: int) -> Tensor:
    """Return the int64 tensor 0, 1, ..., count - 1. `count` may be symbolic."""
    if not is_symbolic(count):
        return net.constant(np.arange(count, dtype=np.int64))
    return net.apply(CumulativeSum(0, exclusive=True), net.fill((count,), 1, np.int64))
