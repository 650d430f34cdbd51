"""Attention through `kernels/cpu/attention.cl`. One that does not fit the cache runs in pieces."""

import math
from typing import Any

from backend_core import Layer, layers

from ...codegen.kernel import Kernel, Launch
from ...device import Target
from ...implementations import Needs, implements
from ...job import Job
from .common import refuse_other_schedules, vector_width

_HELD_BYTES = 512 << 10


def _height(target: Target) -> int:
    return 8 if target.device.vector_width == 16 else 6


def _held_floats(target: Target) -> int:
    return min(target.device.local_bytes, _HELD_BYTES) // 4


def _refuse(layer: Layer[Any], target: Target) -> str | None:
    keys, depth = layer.inputs[1].shape[-2:]
    if (keys + 2 * target.device.vector_width) * (depth + _height(target)) > _held_floats(target):
        return f"{keys} keys of depth {depth} do not fit local memory"
    return refuse_other_schedules(layer, target)


def _needs(layer: Layer[Any], target: Target) -> Needs:
    return Needs(contiguous={2: layer.inputs[2].rank - 1}, output_axis=layer.output.rank - 1)


@implements(layers.Attention, rank=10, check=_refuse, needs=_needs)
def cpu_attention(job: Job) -> list[Launch]:
    layer, target = job.layer, job.target
    *batch, queries, columns = layer.output.shape
    keys, depth = layer.inputs[1].shape[-2:]
    frame = [range(len(batch)), [len(batch)], [len(batch) + 1]]
    matrices = {
        "query": (queries, depth),
        "key": (keys, depth),
        "value": (keys, columns),
        "mask": (queries, keys),
    }
    kernel = Kernel(job, "cpu/attention")
    for (name, sizes), tensor in zip(matrices.items(), layer.inputs, strict=False):
        kernel.read(name, tensor, frame, job.form(tensor).broadcast((*batch, *sizes)))
    width, height = target.device.vector_width, _height(target)
    kernel.define(width=width, height=height, value_width=vector_width(target, columns))
    kernel.define(held_vectors=_held_floats(target) // width)
    tiles = -(-queries // height)
    kernel.integers(queries=queries, keys=keys, depth=depth, columns=columns, tiles=tiles)
    kernel.floats(scale=layer.descriptor.scale)
    kernel.result(frame)
    # Each work-group transposes the keys again, so have no more than keeps the cores level.
    count, heads = math.prod(batch) * tiles, math.prod(batch)
    kernel.integers(each_count=count)
    return [kernel.launch([heads * min(-(-12 * target.device.compute_units // heads), tiles)])]
