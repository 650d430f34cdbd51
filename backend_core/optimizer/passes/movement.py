"""Merges and cancels identities, casts, transposes, reshapes, slices, pads and concats."""

from collections.abc import Sequence

import numpy as np

from ...graph.layer import AnyLayer
from ...graph.layers.base import Descriptor
from ...graph.layers.elementwise import Binary, Cast
from ...graph.layers.linear import MatMul
from ...graph.layers.movement import BroadcastTo, Concat, Pad, Reshape, Slice, Split, Transpose
from ...graph.layers.reduction import Reduce
from ...graph.layers.spatial import Resize
from ...graph.tensor import DType, Tensor
from ...sizes import same
from .algebra import scalar
from .rewriter import Draft, Rewrite, Upstream, rewrites

_WIDEST_CONCAT = 32


@rewrites(Binary, BroadcastTo, Cast, Concat, Pad, Reduce, Resize, Slice, Split)
def eliminate_identities(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Remove a layer whose output equals its input, such as a product with 1.

    Needs no other pass.
    """
    sources = [x for x in layer.inputs if x.info.size]
    if isinstance(layer.descriptor, Binary):
        a, b = layer.inputs
        function = layer.descriptor.function
        if function in ("multiply", "divide") and scalar(b) == 1:
            sources = [a]
        elif function == "multiply" and scalar(a) == 1:
            sources = [b]
        else:
            return None
    if len(sources) != 1 or len(layer.outputs) != 1 or not _alike(sources[0], layer.output):
        return None
    return None if _reorders(layer.descriptor) else Rewrite([layer], sources)


def _alike(a: Tensor, b: Tensor) -> bool:
    """Whether two tensors have the same type, quantization and shape in every run.

    Symbolic sizes that only happen to be equal in this run do not count, so no guard is added.
    """
    return (a.dtype, a.quantization) == (b.dtype, b.quantization) and same(a.shape, b.shape)


def _reorders(descriptor: Descriptor) -> bool:
    """Whether a Slice or Resize would change its input even with an output of the same shape.

    Examples are a reversing Slice, and a Resize with a scale other than 1. Other types give False.
    """
    if isinstance(descriptor, Slice):
        return any(descriptor.starts)
    return isinstance(descriptor, Resize) and any(scale != 1 for scale in descriptor.scales)


@rewrites(Cast)
def merge_casts(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Bypass a lossless cast that is followed by another cast, and drop both if they cancel.

    Run it after `sink_storage_casts`, which brings more such pairs together.
    """
    first = upstream.producer(layer.inputs[0], Cast)
    if not first or not _keeps_values((x := first.inputs[0]).dtype, first.output.dtype):
        return None
    result = x if _alike(x, layer.output) else net.apply(layer.descriptor, x)
    return Rewrite([layer, first], [result])


def _keeps_values(source: DType, target: DType) -> bool:
    # Integers wrap and floats saturate, so going by way of a float is not the same cast.
    return np.can_cast(source, target) and (source.kind in "iu") <= (target.kind in "iu")


@rewrites(Transpose)
def merge_transposes(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Compose two transposes in a row, and remove one that moves nothing.

    Needs no other pass.
    """
    (x,), order, matched = layer.inputs, layer.descriptor.permutation, [layer]
    if first := upstream.producer(x, Transpose):
        (x,), order = first.inputs, [first.descriptor.permutation[axis] for axis in order]
        matched.append(first)
    if list(order) == sorted(order):
        return Rewrite(matched, [x])
    return Rewrite(matched, [net.transpose(x, order)]) if first else None


@rewrites(Reshape)
def merge_reshapes(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Compose two reshapes in a row, and remove one that changes nothing.

    Needs no other pass.
    """
    (x,), matched = layer.inputs, [layer]
    if first := upstream.producer(x, Reshape):
        (x,) = first.inputs
        matched.append(first)
    if _alike(x, layer.output):
        return Rewrite(matched, [x])
    return Rewrite(matched, [net.reshape(x, layer.output.shape)]) if first else None


@rewrites(Slice)
def merge_slices(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Compose a slice of a slice into one.

    Needs no other pass.
    """
    if not (first := upstream.producer(layer.inputs[0], Slice)):
        return None
    outer, inner = first.descriptor, layer.descriptor
    starts = (a + s * b for a, s, b in zip(outer.starts, outer.steps, inner.starts, strict=True))
    axes = zip(outer.steps, inner.steps, inner.shape, strict=True)
    steps = (a * b if count > 1 else 1 for a, b, count in axes)
    merged = Slice(tuple(starts), tuple(steps), inner.shape)
    return Rewrite([layer, first], [net.apply(merged, first.inputs[0])])


@rewrites(Pad)
def merge_pads(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Compose two paddings with the same constant into one.

    Needs no other pass.
    """
    first, second = upstream.sole_producer(layer.inputs[0], Pad), layer.descriptor
    if not first or second.mode != "constant":
        return None
    if (first.descriptor.mode, first.descriptor.value) != (second.mode, second.value):
        return None
    merged = second.changed(padding=summed_padding(first.descriptor.padding, second.padding))
    return Rewrite([layer, first], [net.apply(merged, first.inputs[0])])


def summed_padding(
    first: Sequence[Sequence[int]], second: Sequence[Sequence[int]]
) -> tuple[tuple[int, int], ...]:
    return tuple((a[0] + b[0], a[1] + b[1]) for a, b in zip(first, second, strict=True))


@rewrites(Concat)
def merge_concats(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Flatten nested concats, drop empty parts, and cancel a concat of a split.

    Needs no other pass.
    """
    axis, result = layer.descriptor.axis, layer.output
    split = upstream.producer(layer.inputs[0], Split)
    if split and split.outputs == layer.inputs and split.descriptor.axis == axis:
        whole = split.inputs[0]
        return Rewrite([layer, split], [whole]) if whole.info == result.info else None
    if result.quantization:  # Each concat rounds to a scale of its own.
        return None
    parts: list[Tensor] = []
    matched = [layer]
    for x in layer.inputs:
        inner = upstream.sole_producer(x, Concat)
        if inner and inner.descriptor.axis == axis and len(inner.inputs) < _WIDEST_CONCAT:
            parts += inner.inputs
            matched.append(inner)
        elif x.info.size:
            parts.append(x)
    return None if tuple(parts) == layer.inputs else Rewrite(matched, [net.concat(parts, axis)])


@rewrites(MatMul)
def fold_matmul_transposes(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Fold a transpose of an operand's last two axes into `transpose_a` or `transpose_b`.

    Needs `merge_transposes` before it.
    """
    inputs, matched = list(layer.inputs), [layer]
    flags = [layer.descriptor.transpose_a, layer.descriptor.transpose_b]
    for index, x in enumerate(inputs[:2]):
        swap = (*range(x.rank - 2), x.rank - 1, x.rank - 2)
        if (source := upstream.producer(x, Transpose)) and source.descriptor.permutation == swap:
            inputs[index], flags[index] = source.inputs[0], not flags[index]
            matched.append(source)
    if len(matched) == 1:
        return None
    descriptor = layer.descriptor.changed(transpose_a=flags[0], transpose_b=flags[1])
    return Rewrite(matched, [net.apply_like(layer.output, descriptor, *inputs)])
