"""Attention in one launch, through `kernels/gpu/attention.cl` and `tensor_attention.cl`."""

import math
from typing import Any

import numpy as np

from backend_core import Layer, layers

from ...codegen.group import Job
from ...codegen.kernel import Kernel, Launch
from ...runtime.device import Target
from ...selection.implementations import DoesNotFit, Needs, Variant, implements

_LARGEST_HEAD = 128
"""The sums for a query stay in registers."""


def _head(layer: Layer[Any]) -> tuple[int, int]:
    """The depth of the queries and the width of the values."""
    return layer.inputs[0].shape[-1], layer.inputs[2].shape[-1]


def _local_bytes(layer: Layer[Any], rows: int) -> int:
    depth, width = _head(layer)
    return 16 * ((rows + 32) * (-(-depth // 4) | 1) + 256 * -(-width // 32) + 12 * rows)


def _refuse(layer: Layer[Any], target: Target) -> str | None:
    if target.schedule == "cpu":
        return "attention is fused only on the GPU schedules"
    if not all(tensor.info.size for tensor in layer.inputs):
        return "an operand is empty"
    if max(_head(layer)) > _LARGEST_HEAD:
        return f"its heads are larger than {_LARGEST_HEAD}"
    fits = target.max_work_group >= 32 and _local_bytes(layer, 4) < target.device.local_bytes
    return None if fits else "the device's work-groups are too small for it"


def _needs(layer: Layer[Any], target: Target) -> Needs:
    last = {index: tensor.rank - 1 for index, tensor in enumerate(layer.inputs[:3])}
    return Needs(contiguous=last, narrow=list(last))


def _queries_per_unit(job: Job) -> float:
    return math.prod(job.layer.output.shape[:-1]) / job.target.device.compute_units


def _variants(job: Job) -> list[Variant]:
    shapes = [(16, 4), (8, 4), (16, 2), (16, 1), (8, 1), (4, 1)]
    most = min(max(_queries_per_unit(job) / 2, 16), 2 * job.layer.output.shape[-2])
    shapes.sort(key=lambda shape: math.prod(shape) > most)
    return [{"down": down, "item_rows": rows} for down, rows in shapes]


@implements(layers.Attention, rank=10, check=_refuse, needs=_needs, variants=_variants)
def gpu_attention(job: Job, down: int, item_rows: int) -> list[Launch]:
    if (needed := _local_bytes(job.layer, down * item_rows)) >= job.target.device.local_bytes:
        raise DoesNotFit(f"it needs {needed:,} bytes of local memory")
    depth, width = _head(job.layer)
    kernel, tiles = _start(job, "gpu/attention", down, item_rows, down * item_rows)
    kernel.define(quads=-(-depth // 4), ragged=bool(depth % 4 or width % 4))
    return [kernel.launch([tiles], [down * 8])]


def _refuse_tensor(layer: Layer[Any], target: Target) -> str | None:
    if not target.tensor_cores:
        return "it is for tensor cores"
    if any(size % 8 for size in _head(layer)):
        return "its heads are not multiples of 8"
    return _refuse(layer, target)


def _tensor_variants(job: Job) -> list[Variant]:
    for tensor in job.layer.inputs[:3]:
        form, last = job.form(tensor), tensor.rank - 1
        if form.dtype != np.float16 or not form.is_contiguous(last) or form.alignment([last]) < 8:
            return []
    shapes = [(4, 1, 4), (1, 1, 4)]
    if max(_head(job.layer)) <= 64:
        # Many queries share each load of the keys. A few are bound by the number of rounds.
        busy = _queries_per_unit(job) >= 128
        shapes = [(4, 2, 4), (1, 1, 8), *shapes] if busy else [(1, 1, 8), (4, 2, 4), *shapes]
    return [dict(zip(("down", "item_rows", "key_blocks"), s, strict=True)) for s in shapes]


@implements(
    layers.Attention, rank=20, check=_refuse_tensor, needs=_needs, variants=_tensor_variants
)
def tensor_attention(job: Job, down: int, item_rows: int, key_blocks: int) -> list[Launch]:
    kernel, warps = _start(job, "gpu/tensor_attention", down, item_rows, item_rows * 16)
    kernel.define(
        kinds=("f16", "f16"),
        emulated=job.target.tensor_cores == "emulated",
        key_blocks=key_blocks,
        steps=-(-_head(job.layer)[0] // 32),
        masks_rows=any(math.prod(mask.shape[-2:-1]) > 1 for mask in job.layer.inputs[3:]),
    )
    kernel.integers(warps=warps)
    return [kernel.launch([-(-warps // down)], [down * 32])]


def _start(job: Job, template: str, down: int, item_rows: int, rows: int) -> tuple[Kernel, int]:
    """A kernel with its operands, and how many tiles of `rows` queries there are."""
    layer = job.layer
    *batch, queries, width = layer.output.shape
    keys, depth = layer.inputs[1].shape[-2:]
    frame = [range(len(batch)), [len(batch)], [len(batch) + 1]]
    kernel = Kernel(job, template)
    shapes = {"query": (queries, depth), "key": (keys, depth), "value": (keys, width)}
    shapes["mask"] = (queries, keys)
    for (name, shape), tensor in zip(shapes.items(), layer.inputs, strict=False):
        kernel.read(name, tensor, frame, job.form(tensor).broadcast([*batch, *shape]))
    tiles = -(-queries // rows)
    kernel.define(down=down, item_rows=item_rows, panels=-(-width // 32))
    kernel.define(unrolled=not job.target.device.is_cpu)
    kernel.integers(queries=queries, keys=keys, depth=depth, width=width, tiles=tiles)
    kernel.floats(scale=layer.descriptor.scale)
    kernel.result(frame)
    return kernel, math.prod(batch) * tiles
