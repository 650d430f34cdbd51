"""Fused attention for CPUs, with one query in each SIMD lane (`kernels/cpu/attention.cl`).

A layer whose scores do not fit the cache is refused, and so decomposed.
"""

import math
from typing import Any

from backend_core import Layer, layers
from backend_core.sizes import is_symbolic

from ...codegen.fused_op import FusedOp
from ...codegen.kernel import KernelBuilder
from ...codegen.launch import Launch
from ...codegen.target import CLTarget
from ...selection.implementations import LayoutRequirements, implements
from ...selection.ranks import Rank
from .common import product_width, refuse_other_schedules

_HELD_BYTES = 512 << 10
_TALLEST = 8


def _width(layer: Layer[Any], target: CLTarget) -> int:
    """How many queries the attention kernel puts in one SIMD vector, one in each lane.

    A symbolic number of queries gets the device's full width. Spare lanes repeat the last query.
    """
    queries = layer.output.shape[-2]
    return product_width(
        target, target.device.vector_width if is_symbolic(queries) else max(queries, 1)
    )


def _held_vectors(layer: Layer[Any], target: CLTarget) -> int:
    width = _width(layer, target)
    return min(target.device.local_bytes, _HELD_BYTES) // (4 * width)


def _refuse(layer: Layer[Any], target: CLTarget) -> str | None:
    keys, depth = layer.inputs[1].shape[-2:]
    if 2 * (keys + depth + 2 * _TALLEST) > _held_vectors(layer, target):
        return f"{keys!r} keys of depth {depth!r} do not fit local memory"
    return refuse_other_schedules(layer, target)


def _needs(layer: Layer[Any], target: CLTarget) -> LayoutRequirements:
    contiguous = {index: layer.inputs[index].rank - 1 for index in (1, 2)}
    return LayoutRequirements(contiguous=contiguous, output_axis=layer.output.rank - 1)


@implements(layers.Attention, rank=Rank.TILED, check=_refuse, needs=_needs)
def cpu_attention(op: FusedOp) -> list[Launch]:
    layer, target = op.layer, op.target
    *batch, queries, columns = layer.output.shape
    keys, depth = layer.inputs[1].shape[-2:]
    outer, rows, inner = range(len(batch)), [len(batch)], [len(batch) + 1]
    matrices = {
        "query": (queries, depth),
        "key": (keys, depth),
        "value": (keys, columns),
        "mask": (queries, keys),
    }
    kernel = KernelBuilder(op, "cpu/attention")
    for (name, sizes), tensor in zip(matrices.items(), layer.inputs, strict=False):
        index_map = [outer, inner, rows] if name == "mask" else [outer, rows, inner]
        kernel.read(name, tensor, index_map, op.layout(tensor).broadcast((*batch, *sizes)))
    width = _width(layer, target)
    height = min(
        product_width(target, columns), _TALLEST if target.device.vector_width == 16 else 4
    )
    kernel.define(width=width, height=height, held_vectors=_held_vectors(layer, target))
    kernel.define(short=is_symbolic(queries))
    tiles = -(-queries // (2 * width))
    kernel.integers(queries=queries, keys=keys, depth=depth, columns=columns, tiles=tiles)
    kernel.integers(value_step=op.layout(layer.inputs[2]).strides[-2])
    kernel.floats(scale=layer.descriptor.scale)
    kernel.result([outer, rows, inner])
    return [kernel.launch_over(math.prod(batch) * tiles, 2 * keys * (depth + columns))]
