"""Recognises scaled dot-product attention."""

import functools
import math
from typing import NamedTuple

import numpy as np

from ...graph.adapting import reshaped
from ...graph.layer import AnyLayer
from ...graph.layers.base import broadcast
from ...graph.layers.decoder import GroupedQueryAttention, grouped_heads, with_nan_weights_as_zero
from ...graph.layers.elementwise import Comparison, Select
from ...graph.layers.linear import MatMul
from ...graph.layers.movement import BroadcastTo, Reshape, Transpose
from ...graph.layers.normalization import Attention, Softmax
from ...graph.tensor import Shape, Tensor
from .algebra import affine, function_of, scalar
from .broadcasts import unspread
from .rewriter import Draft, Rewrite, Upstream, rewrites

_MOST_TERMS = 3
_HIDDEN = -1e30
"""A mask value at or below this counts as minus infinity, as it swamps any attention score."""


@rewrites(MatMul)
def fuse_attention(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Replace `softmax(query @ key + mask) @ value` by one layer, wherever its scale is applied.

    The mask may be several terms, such as a position bias and a padding mask, or a `where` that
    puts minus infinity in place of the hidden scores. A scale for each head goes onto the query.

    Needs `merge_reshapes` and `merge_transposes` before it. Layers that share a mask each get
    their own copy of its arithmetic, for `eliminate_common_subexpressions` to merge.
    """
    if len(layer.inputs) > 2 or layer.descriptor.transpose_a or not _on_floats(layer):
        return None
    weights, guard = _unguarded(layer.inputs[0], upstream)
    softmax = (upstream.producer if guard else upstream.sole_producer)(weights, Softmax)
    if not softmax or softmax.descriptor.log or softmax.descriptor.axis != weights.rank - 1:
        return None
    matched = [softmax, layer, *guard]
    if (found := _scores(softmax, upstream)) is None:
        return None
    scores, scale = found.product, found.scale
    matched += found.layers
    flags = scores.descriptor
    query, query_scale = _operand(scores.inputs[0], flags.transpose_a, upstream, net, matched)
    key, key_scale = _operand(scores.inputs[1], not flags.transpose_b, upstream, net, matched)
    value = _swapped(net, layer.inputs[1]) if layer.descriptor.transpose_b else layer.inputs[1]
    scale *= query_scale * key_scale
    query = query if found.factors is None else net.multiply(query, found.factors)
    if not 1e-30 < abs(scale) < 1e30:
        return None
    query, key, value, *masks = _with_mask(found, [query, key, value], upstream, net)
    if guard and _by_heads(query, key, value):
        descriptor = GroupedQueryAttention(scale, nan_as_zero=True)
        return Rewrite(matched, [net.apply(descriptor, query, key, value, *masks)])
    result = net.apply(Attention(scale), query, key, value, *masks)
    result = with_nan_weights_as_zero(net, result, value) if guard else result
    return Rewrite(matched, [reshaped(net, result, layer.output.shape)])


@rewrites(Attention, GroupedQueryAttention)
def share_key_heads(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Remove the explicit repetition of key and value heads in grouped-query attention.

    Needs `fuse_attention` before it, and then `merge_transposes`.
    """
    query, key, value, *rest = layer.inputs
    if not _by_heads(query, key, value):
        return None
    (key, key_layers), (value, value_layers) = (_unrepeated(x, upstream, net) for x in (key, value))
    if not (key_layers and value_layers and key.shape[1] == value.shape[1]):
        return None
    matched, descriptor = [layer, *key_layers, *value_layers], layer.descriptor
    if isinstance(descriptor, GroupedQueryAttention):
        return Rewrite(matched, [net.apply(descriptor, query, key, value, *rest)])
    # A wholly masked row is NaN in Attention and 0 in the grouped layer, so the type must stay.
    batch, heads, queries, _ = query.shape
    operands = [grouped_heads(net, x, key.shape[1]) for x in (query, key, value, *rest)]
    result = net.apply(descriptor, *operands)
    return Rewrite(matched, [net.reshape(result, (batch, heads, queries, value.shape[3]))])


def _by_heads(query: Tensor, key: Tensor, value: Tensor) -> bool:
    """Whether query, key and value are all [batch, heads, steps, depth], with no broadcasting."""
    is_rank_4 = query.rank == key.rank == value.rank == 4
    return is_rank_4 and query.shape[:2] == key.shape[:2] == value.shape[:2]


def _unrepeated(x: Tensor, upstream: Upstream, net: Draft) -> tuple[Tensor, list[AnyLayer]]:
    """If `x` repeats another tensor's heads, return that tensor and the layers that repeat it.

    Otherwise return `x` and no layers. Exporters add an axis after the heads, broadcast along it,
    and merge it with the heads.
    """
    merge = upstream.producer(x, Reshape)
    repeat = merge and upstream.producer(merge.inputs[0], BroadcastTo)
    if not (merge and repeat and repeat.output.rank == 5):
        return x, []
    (source,), (batch, heads, copies, *matrix) = repeat.inputs, repeat.output.shape
    if (source.shape, x.shape) != ((batch, heads, 1, *matrix), (batch, heads * copies, *matrix)):
        return x, []
    if expand := upstream.producer(source, Reshape):
        return reshaped(net, expand.inputs[0], (batch, heads, *matrix)), [merge, repeat, expand]
    return net.reshape(source, (batch, heads, *matrix)), [merge, repeat]


def _on_floats(matmul: AnyLayer) -> bool:
    return all(x.info.is_float and x.info.size for x in matmul.inputs)


def _unguarded(weights: Tensor, upstream: Upstream) -> tuple[Tensor, list[AnyLayer]]:
    """If `weights` is `where(isnan(w), 0, w)`, return `w` and those two layers.

    Otherwise return `weights` and no layers. PyTorch's exports use this to zero the softmax rows
    whose keys are all masked.
    """
    if select := upstream.sole_producer(weights, Select):
        condition, zero, source = select.inputs
        test = upstream.sole_producer(condition, Comparison)
        is_nan = test and test.descriptor.relation == "not_equal" and test.inputs == (source,) * 2
        private = upstream.uses(source) == 3 and source.shape == weights.shape
        if test and is_nan and private and scalar(zero) == 0:
            return source, [select, test]
    return weights, []


class _MaskTerm(NamedTuple):
    """A layer that masks attention scores, and the index of its input that holds the scores."""

    layer: AnyLayer
    position: int

    def addend(self, upstream: Upstream, net: Draft) -> Tensor:
        if not isinstance(self.layer.descriptor, Select):
            return unspread(self.layer.inputs[1 - self.position], upstream, net)
        condition, *branches = self.layer.inputs
        branches[self.position - 1] = net.constant(0, self.layer.output.dtype)
        return net.select(unspread(condition, upstream, net), *branches)


class _Scores(NamedTuple):
    """A match of attention scores: `scale * (query @ key)`, plus masks, up to the softmax.

    `product` is the matmul, `terms` are the masking layers, and `layers` are all the matched ones.
    `factors` is a further, constant scale, which may differ between heads or queries.
    """

    product: AnyLayer
    scale: float
    terms: list[_MaskTerm]
    layers: list[AnyLayer]
    factors: Tensor | None


def _scores(softmax: AnyLayer, upstream: Upstream) -> _Scores | None:
    logits, beta = softmax.inputs[0], softmax.descriptor.beta
    found = _trace(logits, logits.shape, upstream, _MOST_TERMS if beta == 1 else 0)
    return found._replace(scale=found.scale * beta) if found else None


def _trace(tensor: Tensor, shape: Shape, upstream: Upstream, terms: int) -> _Scores | None:
    """Match `tensor` as attention scores of `shape`: `scale * (query @ key)`, plus any masks.

    It walks back through reshapes and at most `terms` masking layers. Returns the matmul, the scale
    and the masks that it found, or None if there is no match.
    """
    source, reshapes = upstream.chain(tensor, Reshape)
    scaled = affine(source, upstream, offsets=False)
    bare, factors, weighting = _unweighted(scaled.source, upstream)
    product = upstream.sole_producer(bare, MatMul)
    plain = product and len(product.inputs) == 2 and _on_floats(product)
    if product and plain and source.shape == product.output.shape == shape:
        matched = [*reshapes, *scaled.layers, *weighting, product]
        return _Scores(product, scaled.slope, [], matched, factors)
    if not terms or source.shape[-2:] != shape[-2:] or not (mask := upstream.sole_producer(source)):
        return None
    for index in _score_inputs(mask):
        scores = mask.inputs[index]
        if scores.shape == source.shape and (found := _trace(scores, shape, upstream, terms - 1)):
            masks = [*found.terms, _MaskTerm(mask, index)]
            return found._replace(terms=masks, layers=[*reshapes, mask, *found.layers])
    return None


def _unweighted(scores: Tensor, upstream: Upstream) -> tuple[Tensor, Tensor | None, list[AnyLayer]]:
    """Match `scores` as `x * factors`, where the constant `factors` are the same for every key.

    Returns x, the factors and the layer that multiplies them, or else (`scores`, None, []).
    """
    if (layer := upstream.sole_producer(scores)) and function_of(layer) == "multiply":
        x, factors = layer.inputs[::-1] if layer.inputs[0].constant else layer.inputs
        if factors.constant and factors.shape[-1:] == (1,) and np.isfinite(factors.value).all():
            return x, factors, [layer]
    return scores, None, []


def _score_inputs(layer: AnyLayer) -> list[int]:
    """Return the indices of the inputs that could be attention scores, if `layer` masks them.

    That is both inputs of an add, or the branch of a Select whose other branch is minus infinity
    or nearly so. Any other layer gives an empty list.
    """
    if function_of(layer) == "add":
        return [0, 1]
    if not isinstance(layer.descriptor, Select):
        return []
    fills = {index: layer.inputs[3 - index] for index in (1, 2)}
    numbers = {i: x for i, x in fills.items() if x.constant and x.info.size == 1}
    return [index for index, x in numbers.items() if float(x.value.item()) <= _HIDDEN]


def _with_mask(
    scores: _Scores, operands: list[Tensor], upstream: Upstream, net: Draft
) -> list[Tensor]:
    """Return `operands` (query, key and value), followed by the sum of the masks if there are any.

    If a mask splits the batch axis in two, as windowed attention does, the operands are reshaped to
    match, so that the mask need not be repeated.
    """
    shape = scores.product.output.shape
    addends = [(term.addend(upstream, net), term.layer.output.shape) for term in scores.terms]
    finest = max((own for _, own in addends), key=len, default=shape)
    # Splitting the first axis leaves the other axes of every term where they are.
    splits = len(finest) > len(shape) > 3 and finest[1 - len(shape) :] == shape[1:]
    fits = all(
        own == finest or (own == shape and math.prod(x.shape[: 1 - len(shape)]) == 1)
        for x, own in addends
    )
    if splits and fits and all(x.shape[:-2] == shape[:-2] for x in operands):
        operands = [net.reshape(x, (*finest[:-2], *x.shape[-2:])) for x in operands]
        masks = [x for x, _ in addends]
    else:
        masks = [x if own == shape else _regrouped(net, x, own, shape) for x, own in addends]
    return [*operands, functools.reduce(net.add, masks)] if masks else operands


def _regrouped(net: Draft, mask: Tensor, shape: Shape, target: Shape) -> Tensor:
    """Convert a mask that broadcasts to scores of `shape` into one that broadcasts to `target`.

    The two shapes differ only in how the batch and head axes are split.
    """
    matrix = (1, 1, *mask.shape)[-2:]
    if math.prod(mask.shape[:-2]) == 1:
        return reshaped(net, mask, matrix)
    spread = net.broadcast_to(mask, broadcast(mask.shape, (*shape[:-2], *matrix)))
    return net.reshape(spread, (*target[:-2], *matrix))


def _operand(
    x: Tensor, swap: bool, upstream: Upstream, net: Draft, matched: list[AnyLayer]
) -> tuple[Tensor, float]:
    """Return (`x` without its scalar factor, that factor) for an attention query or key.

    With `swap`, the tensor's last two axes are exchanged. Bypassed layers are added to `matched`.
    """
    moved, chain = upstream.chain(x, (Reshape, Transpose))
    scaled = affine(moved, upstream, offsets=False)
    if scaled.layers:
        x = net.replay(chain, scaled.source)
        matched += [*chain, *scaled.layers]
    return _swapped(net, x) if swap else x, scaled.slope


def _swapped(net: Draft, x: Tensor) -> Tensor:
    return net.move_axis(x, -1, -2)
