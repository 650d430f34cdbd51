"""Attention through `kernels/cpu/attention.cl`. One that does not fit the cache runs in pieces."""

import math
from typing import Any

from backend_core import Layer, layers

from ...codegen.group import Job
from ...codegen.kernel import Kernel, Launch
from ...runtime.device import Target
from ...selection.implementations import Needs, implements
from .common import refuse_other_schedules, vector_width

_HELD_BYTES = 512 << 10
_TALLEST = 8


def _held_vectors(layer: Layer[Any], target: Target) -> int:
    width = vector_width(target, max(layer.output.shape[-2], 1))
    return min(target.device.local_bytes, _HELD_BYTES) // (4 * width)


def _refuse(layer: Layer[Any], target: Target) -> str | None:
    keys, depth = layer.inputs[1].shape[-2:]
    if 2 * (keys + depth + 2 * _TALLEST) > _held_vectors(layer, target):
        return f"{keys} keys of depth {depth} do not fit local memory"
    return refuse_other_schedules(layer, target)


def _needs(layer: Layer[Any], target: Target) -> Needs:
    contiguous = {index: layer.inputs[index].rank - 1 for index in (1, 2)}
    return Needs(contiguous=contiguous, output_axis=layer.output.rank - 1)


@implements(layers.Attention, rank=10, check=_refuse, needs=_needs)
def cpu_attention(job: Job) -> list[Launch]:
    layer, target = job.layer, job.target
    *batch, queries, columns = layer.output.shape
    keys, depth = layer.inputs[1].shape[-2:]
    outer, rows, inner = range(len(batch)), [len(batch)], [len(batch) + 1]
    matrices = {
        "query": (queries, depth),
        "key": (keys, depth),
        "value": (keys, columns),
        "mask": (queries, keys),
    }
    kernel = Kernel(job, "cpu/attention")
    for (name, sizes), tensor in zip(matrices.items(), layer.inputs, strict=False):
        frame = [outer, inner, rows] if name == "mask" else [outer, rows, inner]
        kernel.read(name, tensor, frame, job.form(tensor).broadcast((*batch, *sizes)))
    width = vector_width(target, queries)
    height = min(vector_width(target, columns), _TALLEST if target.device.vector_width == 16 else 4)
    kernel.define(width=width, height=height, held_vectors=_held_vectors(layer, target))
    tiles = -(-queries // (2 * width))
    kernel.integers(queries=queries, keys=keys, depth=depth, columns=columns, tiles=tiles)
    kernel.integers(value_step=job.form(layer.inputs[2]).strides[-2])
    kernel.floats(scale=layer.descriptor.scale)
    kernel.result([outer, rows, inner])
    return [kernel.launch_over(math.prod(batch) * tiles, 2 * keys * (depth + columns))]
