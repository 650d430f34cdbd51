"""Attention for decoding: one query at a time, with an online softmax over its visible keys.

Where few queries meet many keys, the keys are split among work-groups, and a second launch merges
their results. Layers with many queries are refused and left to the tiled kernels, except on a CPU
when sequence lengths are given, as it can then skip the hidden keys.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from backend_core import Layer, Tensor, layers
from backend_core.sizes import is_symbolic, maximum, minimum, same, typical

from ...codegen.fused_op import FusedOp
from ...codegen.kernel import KernelBuilder
from ...codegen.launch import DoesNotFit, Launch, Scratch
from ...codegen.target import CLTarget
from ...selection.implementations import LayoutRequirements, Variant, implements
from ...selection.ranks import Rank
from ..products import for_each_head
from .rotary import follows_rotation, pass_source

_TYPES = (layers.Attention, layers.GroupedQueryAttention)
_FEW_QUERIES = 4
_LARGEST_HEAD = 256
_SPLIT_KEYS, _MOST_SPLITS = 256, 16
"""The keys per work-group to aim for when a query's keys are split, and the most such splits.

Keys are never split in just two, which would not repay the launch that merges the results.
"""


def _lengths_and_mask(layer: Layer[Any]) -> tuple[Tensor | None, Tensor | None]:
    return layers.GroupedQueryAttention.lengths_and_mask(layer.inputs)


def _refuse(layer: Layer[Any], target: CLTarget) -> str | None:
    query, key, value = layer.inputs[:3]
    if any(size % 8 or not 0 < size <= _LARGEST_HEAD for size in (key.shape[-1], value.shape[-1])):
        return f"its heads are not multiples of 8 up to {_LARGEST_HEAD}"
    if query.shape[:-1] != layer.output.shape[:-1] or key.shape[-2] == 0:
        return "its queries are broadcast, or it has no keys"
    if target.schedule != "cpu" and target.max_work_group < 64:
        return "the device's work-groups are too small for it"
    if target.schedule == "cpu" and _lengths_and_mask(layer)[0]:
        return None
    queries = query.shape[-2]
    return "it has many queries" if is_symbolic(queries) or queries > _FEW_QUERIES else None


def _needs(layer: Layer[Any], target: CLTarget) -> LayoutRequirements:
    contiguous = {index: layer.inputs[index].rank - 1 for index in (1, 2)}
    return LayoutRequirements(contiguous=contiguous, output_axis=layer.output.rank - 1)


def _variants(op: FusedOp) -> list[Variant]:
    return [{"threads": n} for n in ((1,) if op.target.schedule == "cpu" else (256, 128, 64))]


@implements(*_TYPES, rank=Rank.FEW_ROWS, check=_refuse, needs=_needs, variants=_variants)
def query_attention(op: FusedOp, threads: int, rotates: bool = False) -> list[Launch]:
    layer, on_cpu = op.layer, op.target.schedule == "cpu"
    *heads, queries, width = layer.output.shape
    keys, depth = layer.inputs[1].shape[-2:]
    index_map = [range(len(heads)), [len(heads)], [len(heads) + 1]]
    kernel = KernelBuilder(op, f"decoder/{'cpu' if on_cpu else 'gpu'}_attention")
    if pass_source(kernel, op.chain[0] if rotates else op, index_map) < 8:
        raise DoesNotFit("the rotated part of a head is not whole vectors")
    for name, tensor in zip(("key", "value"), layer.inputs[1:], strict=False):
        layout = for_each_head(op, tensor)
        rank = len(layout.shape)
        kernel.read(name, tensor, [range(rank - 2), [rank - 2], [rank - 1]], layout)
        kernel.integers(**{f"{name}_step": layout.strides[-2]})
    lengths, mask = _lengths_and_mask(layer)
    if lengths:
        layout = op.layout(lengths).broadcast((heads[0], queries))
        strides = (layout.strides[0], 0, layout.strides[1])
        by_head = replace(layout, shape=(*heads, queries), strides=strides)
        kernel.read("lengths", lengths, index_map[:2], by_head)
        kernel.integers(window=min(layer.descriptor.window, 1 << 30))
    if mask:
        kernel.read("mask", mask, index_map, op.layout(mask).broadcast((*heads, queries, keys)))
    kernel.define(depth=depth, columns=width, threads=threads, undefined=_undefined(layer))
    kernel.integers(queries=queries, keys=keys)
    kernel.floats(scale=layer.descriptor.scale)
    rows, merges = math.prod(heads) * queries, []
    idles = typical(rows) < op.target.device.compute_units * (1 if on_cpu else 2)
    splits = _splits(keys) if idles else 1
    kernel.define(may_split=not same(splits, 1))
    kernel.result(index_map)
    if not same(splits, 1):
        partial = Scratch(4 * rows * _MOST_SPLITS * (width + 8))
        kernel.integers(splits=splits)
        kernel.pointer("partial", partial, np.float32, writes=True)
        merger = KernelBuilder(op, "decoder/merge_attention")
        merger.pointer("partial", partial, np.float32)
        merger.define(columns=width, undefined=_undefined(layer))
        merger.integers(queries=queries, splits=splits)
        merger.result(index_map)
        merges.append(merger.launch_over(minimum(splits - 1, 1) * rows * (width // 4), 64))
    if on_cpu:
        return [kernel.launch_over(rows * splits, 1 << 12), *merges]
    local_bytes = 40 * threads + 32
    return [kernel.launch([rows * splits], [threads], local_bytes=local_bytes), *merges]


@implements(
    *_TYPES, rank=Rank.MULTI_OP, check=_refuse, variants=_variants, absorbs=follows_rotation
)
def rotated_query_attention(op: FusedOp, threads: int) -> list[Launch]:
    return query_attention(op, threads, rotates=True)


def _splits(keys: int) -> int:
    """Return how many work-groups share one query's `keys` keys. It is symbolic if `keys` is."""
    shares = -(-keys // _SPLIT_KEYS)
    return minimum(minimum(shares, _MOST_SPLITS), 1 + 2 * maximum(shares - 2, 0))


def _undefined(layer: Layer[Any]) -> str:
    """Name the attention queries that output zeros instead of NaN, for the kernel template.

    It is "none"; "blind", for those whose keys are all masked; or "all", which adds those with a
    NaN among their scores.
    """
    if type(layer.descriptor) is layers.Attention:
        return "none"
    return "all" if layer.descriptor.nan_as_zero else "blind"
