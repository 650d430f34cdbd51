"""Merges and cancels layers that only move data."""

from ...graph.layer import AnyLayer
from ...graph.layers.movement import Reshape, Transpose
from ...graph.network import Network
from ..rewriting import Pass, Rewrite, Upstream


def merge_transposes(layer: AnyLayer, upstream: Upstream, net: Network) -> Rewrite | None:
    """Two transposes in a row become one, and one that moves nothing goes."""
    (x,), order, matched = layer.inputs, layer.descriptor.permutation, [layer]
    if first := upstream.producer(x, Transpose):
        (x,), order = first.inputs, [first.descriptor.permutation[axis] for axis in order]
        matched.append(first)
    if list(order) == sorted(order):
        return Rewrite(matched, [x])
    return Rewrite(matched, [net.transpose(x, order)]) if first else None


def merge_reshapes(layer: AnyLayer, upstream: Upstream, net: Network) -> Rewrite | None:
    """Two reshapes in a row become one, and one that changes nothing goes."""
    (x,), matched = layer.inputs, [layer]
    if first := upstream.producer(x, Reshape):
        (x,) = first.inputs
        matched.append(first)
    if x.info == layer.output.info:
        return Rewrite(matched, [x])
    return Rewrite(matched, [net.reshape(x, layer.output.shape)]) if first else None


MERGE_TRANSPOSES = Pass("merge_transposes", (Transpose,), merge_transposes)
MERGE_RESHAPES = Pass("merge_reshapes", (Reshape,), merge_reshapes)
