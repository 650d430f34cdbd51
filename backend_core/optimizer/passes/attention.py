"""Recognises scaled dot-product attention."""

import math

from ...graph.layer import AnyLayer
from ...graph.layers.base import broadcast
from ...graph.layers.decoder import GroupedQueryAttention, grouped_heads, with_nan_weights_as_zero
from ...graph.layers.elementwise import Comparison, Select
from ...graph.layers.linear import MatMul
from ...graph.layers.movement import BroadcastTo, Reshape, Transpose
from ...graph.layers.normalization import Attention, Softmax
from ...graph.tensor import Shape, Tensor
from .algebra import affine, function_of, scalar
from .rewriter import Draft, Rewrite, Upstream, rewrites


@rewrites(MatMul)
def fuse_attention(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Replace `softmax(query @ key + mask) @ value` by one layer, wherever its scale is applied.

    Needs `merge_reshapes` and `merge_transposes` before it.
    """
    if len(layer.inputs) > 2 or layer.descriptor.transpose_a or not _on_floats(layer):
        return None
    weights, guard = _unguarded(layer.inputs[0], upstream)
    softmax = (upstream.producer if guard else upstream.sole_producer)(weights, Softmax)
    if not softmax or softmax.descriptor.log or softmax.descriptor.axis != weights.rank - 1:
        return None
    matched = [softmax, layer, *guard]
    if (found := _scores(softmax, upstream, net, matched)) is None:
        return None
    scores, scale, masks = found
    flags = scores.descriptor
    query, query_scale = _operand(scores.inputs[0], flags.transpose_a, upstream, net, matched)
    key, key_scale = _operand(scores.inputs[1], not flags.transpose_b, upstream, net, matched)
    value = _swapped(net, layer.inputs[1]) if layer.descriptor.transpose_b else layer.inputs[1]
    scale *= query_scale * key_scale
    if not 1e-30 < abs(scale) < 1e30:
        return None
    if guard and _by_heads(query, key, value):
        descriptor = GroupedQueryAttention(scale, nan_as_zero=True)
        return Rewrite(matched, [net.apply(descriptor, query, key, value, *masks)])
    result = net.apply(Attention(scale), query, key, value, *masks)
    return Rewrite(matched, [with_nan_weights_as_zero(net, result, value) if guard else result])


@rewrites(Attention, GroupedQueryAttention)
def share_key_heads(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Give attention its keys and values before they are repeated for each head of a group.

    Needs `fuse_attention` before it, and then `merge_transposes`.
    """
    query, key, value, *rest = layer.inputs
    if not _by_heads(query, key, value):
        return None
    (key, key_layers), (value, value_layers) = (_unrepeated(x, upstream) for x in (key, value))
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
    """Whether all are [batch, heads, steps, depth], with nothing to broadcast."""
    is_rank_4 = query.rank == key.rank == value.rank == 4
    return is_rank_4 and query.shape[:2] == key.shape[:2] == value.shape[:2]


def _unrepeated(x: Tensor, upstream: Upstream) -> tuple[Tensor, list[AnyLayer]]:
    """The tensor whose heads `x` repeats, and the layers that do so; or else `x` and none.

    Exporters add an axis after the heads, broadcast along it, and merge it with the heads.
    """
    merge = upstream.producer(x, Reshape)
    repeat = merge and upstream.producer(merge.inputs[0], BroadcastTo)
    expand = repeat and upstream.producer(repeat.inputs[0], Reshape)
    if not (merge and repeat and expand and repeat.output.rank == 5):
        return x, []
    batch, heads, copies, *matrix = repeat.output.shape
    source = expand.inputs[0]
    if (source.shape, expand.output.shape, x.shape) != (
        (batch, heads, *matrix),
        (batch, heads, 1, *matrix),
        (batch, heads * copies, *matrix),
    ):
        return x, []
    return source, [merge, repeat, expand]


def _on_floats(matmul: AnyLayer) -> bool:
    return all(x.info.is_float and x.info.size for x in matmul.inputs)


def _unguarded(weights: Tensor, upstream: Upstream) -> tuple[Tensor, list[AnyLayer]]:
    """Look through `where(isnan(w), 0, w)`, with which PyTorch clears wholly masked rows."""
    if select := upstream.sole_producer(weights, Select):
        condition, zero, source = select.inputs
        test = upstream.sole_producer(condition, Comparison)
        is_nan = test and test.descriptor.relation == "not_equal" and test.inputs == (source,) * 2
        private = upstream.uses(source) == 3 and source.shape == weights.shape
        if test and is_nan and private and scalar(zero) == 0:
            return source, [select, test]
    return weights, []


def _scores(
    softmax: AnyLayer, upstream: Upstream, net: Draft, matched: list[AnyLayer]
) -> tuple[AnyLayer, float, list[Tensor]] | None:
    """The product of query and key, its scale, and the mask if there is one."""
    logits, beta = softmax.inputs[0], softmax.descriptor.beta
    summed, outer = upstream.chain(logits, Reshape)
    choices: list[tuple[Tensor, list[Tensor], list[AnyLayer]]] = [(logits, [], [])]
    if (add := upstream.sole_producer(summed)) and function_of(add) == "add" and beta == 1:
        choices = [(a, [b], [add, *outer]) for a, b in (add.inputs, add.inputs[::-1])]
    for tensor, masks, layers in choices:
        source, inner = upstream.chain(tensor, Reshape)
        scaled = affine(source, upstream, offsets=False)
        product = upstream.sole_producer(scaled.source, MatMul)
        if not product or len(product.inputs) > 2 or not _on_floats(product):
            continue
        if source.shape != logits.shape or (masks and tensor.shape != summed.shape):
            continue
        if tensor.shape != logits.shape:
            if tensor.shape[-2:] != logits.shape[-2:]:
                continue
            masks = [_regrouped(net, mask, tensor.shape, logits.shape) for mask in masks]
        matched += [*layers, *inner, *scaled.layers, product]
        return product, scaled.slope * beta, masks
    return None


def _regrouped(net: Draft, mask: Tensor, shape: Shape, target: Shape) -> Tensor:
    """The mask for scores whose batch and head axes are grouped as in `target`."""
    matrix = (1, 1, *mask.shape)[-2:]
    if math.prod(mask.shape[:-2]) == 1:
        return net.shaped(mask, matrix)
    spread = net.broadcast_to(mask, broadcast(mask.shape, (*shape[:-2], *matrix)))
    return net.reshape(spread, (*target[:-2], *matrix))


def _operand(
    x: Tensor, swap: bool, upstream: Upstream, net: Draft, matched: list[AnyLayer]
) -> tuple[Tensor, float]:
    """The query or key without its scale, and that scale."""
    moved, chain = upstream.chain(x, (Reshape, Transpose))
    scaled = affine(moved, upstream, offsets=False)
    if scaled.layers:
        x = net.replay(chain, scaled.source)
        matched += [*chain, *scaled.layers]
    return _swapped(net, x) if swap else x, scaled.slope


def _swapped(net: Draft, x: Tensor) -> Tensor:
    return net.move_axis(x, -1, -2)
