"""Passes that merge layers with the same input: common subexpressions and parallel matmuls."""

from collections.abc import Hashable

from ...graph.instantiation import structural_key
from ...graph.layer import AnyLayer
from ...graph.layers import base
from ...graph.layers.linear import MatMul
from .rewriter import Draft, Rewrite, Upstream, rewrites

_OWN_TYPES = base.__name__.rpartition(".")[0]
_MOST_MATMULS = 8


@rewrites(base.Descriptor)
def eliminate_common_subexpressions(
    layer: AnyLayer, upstream: Upstream, net: Draft
) -> Rewrite | None:
    """Merge equal layers on the same inputs. Plugins' layer types may be impure, and are kept.

    Needs `eliminate_identities` before it, so that equal values are the same tensor.
    """
    if not type(layer.descriptor).__module__.startswith(_OWN_TYPES):
        return None
    inputs = tuple((x.constant, x.info) if x.constant else x for x in layer.inputs)
    earlier = upstream.first(layer, (inputs, structural_key((layer.descriptor, layer.output.info))))
    return None if earlier is layer else Rewrite([earlier, layer], earlier.outputs)


@rewrites(MatMul)
def fuse_parallel_matmuls(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Merge matmuls with the same input and constant weights into one wider matmul and a split.

    Needs `fold_scale_and_bias` before it, which cannot see through the split.
    """
    if _merge_key(layer) is None:
        return None
    group = upstream.alike(layer, _merge_key)
    if not 1 < len(group) <= _MOST_MATMULS or group[0] is not layer:
        return None
    x, widths = layer.inputs[0], [member.output.shape[-1] for member in group]
    axis = 0 if layer.descriptor.transpose_b else 1
    operands = [net.concat([member.inputs[1] for member in group], axis)]
    if any(len(member.inputs) > 2 for member in group):
        biases = [
            member.inputs[2] if len(member.inputs) > 2 else net.fill((width,), 0, x.dtype)
            for member, width in zip(group, widths, strict=True)
        ]
        operands.append(net.concat(biases, 0))
    parts = net.split(net.apply(layer.descriptor, x, *operands), widths, -1)
    return Rewrite(group, parts, siblings=group[1:])


def _merge_key(layer: AnyLayer) -> Hashable:
    """Return a key that is equal for matmuls that can be merged, or None if this one cannot be."""
    if not isinstance(layer.descriptor, MatMul) or layer.inputs[1].rank != 2:
        return None
    x, *operands = layer.inputs
    fixed = all(operand.constant and operand.info.is_float for operand in operands)
    return (x, layer.descriptor) if fixed and layer.output.info.size else None
