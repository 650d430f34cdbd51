"""Recognises rotary position embedding."""

from ...graph.layer import AnyLayer
from ...graph.layers.decoder import RotaryEmbedding
from ...graph.layers.elementwise import Binary
from ...graph.layers.movement import Concat, Slice, Split
from ...graph.tensor import Tensor
from .algebra import affine, function_of
from .rewriter import Draft, Rewrite, Upstream, rewrites


@rewrites(Binary)
def fuse_rotary_embedding(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Replace `x * cos + concat(-second half of x, first half) * sin` by a RotaryEmbedding.

    Needs `eliminate_common_subexpressions` before it, so that each use of `x` is one tensor.
    It must come before `merge_slices`, which would bypass an `x` that is part of a head.
    """
    if function_of(layer) != "add":
        return None
    left, right = (upstream.sole_producer(term) for term in layer.inputs)
    if not (left and right and function_of(left) == function_of(right) == "multiply"):
        return None
    for plain, rotated in ((left, right), (right, left)):
        for partners, sin in (rotated.inputs, rotated.inputs[::-1]):
            matched = [layer, left, right]
            x = _rotated_halves(partners, upstream, matched)
            if x is None or x not in plain.inputs or x.info != layer.output.info:
                continue
            cos = plain.inputs[plain.inputs[0] is x]
            if cos.shape == sin.shape and cos.shape[-1:] == x.shape[-1:]:
                return Rewrite(matched, [net.apply(RotaryEmbedding(), x, cos, sin)])
    return None


def _rotated_halves(tensor: Tensor, upstream: Upstream, matched: list[AnyLayer]) -> Tensor | None:
    """Return `x` if `tensor` is `concat(-second half of x, first half)` on the last axis."""
    concat = upstream.sole_producer(tensor, Concat)
    if not concat or len(concat.inputs) != 2 or concat.descriptor.axis != tensor.rank - 1:
        return None
    negated = affine(concat.inputs[0], upstream, offsets=False)
    first, second = _half(concat.inputs[1], 0, upstream), _half(negated.source, 1, upstream)
    if negated.slope != -1 or not first or not second or first.inputs != second.inputs:
        return None
    matched += [concat, *negated.layers, first, second]
    return first.inputs[0]


def _half(tensor: Tensor, index: int, upstream: Upstream) -> AnyLayer | None:
    """Return the Slice or Split that cuts `tensor` as half 0 or 1 of its input's last axis.

    Returns None if `tensor` is not the half that `index` asks for.
    """
    if not (layer := upstream.producer(tensor, (Slice, Split))):
        return None
    *leading, size = tensor.shape
    if layer.inputs[0].shape != (*leading, 2 * size):
        return None
    if isinstance(layer.descriptor, Split):
        return layer if len(layer.outputs) == 2 and layer.outputs[index] is tensor else None
    starts, steps = layer.descriptor.starts, layer.descriptor.steps
    in_order = all(step == 1 for step in steps)
    return layer if in_order and starts == (*[0] * len(leading), index * size) else None
