"""Fused attention with an online softmax, in one launch: for any GPU, and for tensor cores.

The templates are `kernels/gpu/attention.cl` and `tensor_attention.cl`.
"""

import math
from typing import Any

import numpy as np

from backend_core import Layer, layers
from backend_core.sizes import known_factor, typical

from ...codegen.fused_op import FusedOp
from ...codegen.kernel import KernelBuilder
from ...codegen.launch import DoesNotFit, Launch
from ...codegen.target import CLTarget
from ...selection.implementations import LayoutRequirements, Variant, implements
from ...selection.ranks import Rank
from ..products import for_each_head

_TYPES = (layers.Attention, layers.GroupedQueryAttention)
_LARGEST_HEAD = 128
"""The largest head size supported, as a query's accumulators must stay in registers."""
_EMULATION_BYTES = 768
"""The extra bytes of local memory per warp when tensor cores are emulated, to exchange values."""


def _is_grouped(layer: Layer[Any]) -> bool:
    """Whether it is a GroupedQueryAttention. These kernels take one only with `nan_as_zero`."""
    return type(layer.descriptor) is layers.GroupedQueryAttention


def _head(layer: Layer[Any]) -> tuple[int, int]:
    """Return an attention layer's head sizes: that of its queries, and that of its values."""
    return layer.inputs[0].shape[-1], layer.inputs[2].shape[-1]


def _local_bytes(layer: Layer[Any], rows: int) -> int:
    depth, width = _head(layer)
    return 16 * ((rows + 32) * (-(-depth // 4) | 1) + 256 * -(-width // 32) + 12 * rows)


def _refuse(layer: Layer[Any], target: CLTarget) -> str | None:
    if target.schedule == "cpu":
        return "attention is fused only on the GPU schedules"
    if _is_grouped(layer):
        lengths, _ = layer.descriptor.lengths_and_mask(layer.inputs)
        if lengths or not layer.descriptor.nan_as_zero:
            return "it has many queries, and lengths or no guard against NaN"
    if not all(tensor.info.size for tensor in layer.inputs):
        return "an operand is empty"
    if max(_head(layer)) > _LARGEST_HEAD:
        return f"its heads are larger than {_LARGEST_HEAD}"
    fits = target.max_work_group >= 32 and _local_bytes(layer, 4) < target.device.local_bytes
    return None if fits else "the device's work-groups are too small for it"


def _needs(layer: Layer[Any], target: CLTarget) -> LayoutRequirements:
    last = {index: tensor.rank - 1 for index, tensor in enumerate(layer.inputs[:3])}
    return LayoutRequirements(contiguous=last, narrow=list(last))


def _queries_per_unit(op: FusedOp) -> float:
    return typical(math.prod(op.layer.output.shape[:-1])) / op.target.device.compute_units


def _variants(op: FusedOp) -> list[Variant]:
    shapes = [(16, 4), (8, 4), (16, 2), (16, 1), (8, 1), (4, 1)]
    most = min(max(_queries_per_unit(op) / 2, 16), 2 * typical(op.layer.output.shape[-2]))
    shapes.sort(key=lambda shape: math.prod(shape) > most)
    return [{"threads_m": threads_m, "item_rows": rows} for threads_m, rows in shapes]


@implements(*_TYPES, rank=Rank.TILED, check=_refuse, needs=_needs, variants=_variants)
def gpu_attention(op: FusedOp, threads_m: int, item_rows: int) -> list[Launch]:
    if (needed := _local_bytes(op.layer, threads_m * item_rows)) >= op.target.device.local_bytes:
        raise DoesNotFit(f"it needs {needed:,} bytes of local memory")
    depth, width = _head(op.layer)
    kernel, tiles = _start(op, "gpu/attention", threads_m, item_rows, threads_m * item_rows)
    kernel.define(quads=-(-depth // 4), ragged=bool(depth % 4 or width % 4))
    return [kernel.launch([tiles], [threads_m * 8], local_bytes=needed)]


def _refuse_tensor(layer: Layer[Any], target: CLTarget) -> str | None:
    if not target.tensor_cores:
        return "it is for tensor cores"
    if any(size % 8 for size in _head(layer)):
        return "its heads are not multiples of 8"
    return _refuse(layer, target)


def _tensor_variants(op: FusedOp) -> list[Variant]:
    for tensor in op.layer.inputs[:3]:
        layout, last = op.layout(tensor), tensor.rank - 1
        if (
            layout.dtype != np.float16
            or not layout.is_contiguous(last)
            or layout.alignment([last]) < 8
        ):
            return []
    (queries, keys), head = (
        (typical(x.shape[-2]) for x in op.layer.inputs[:2]),
        max(_head(op.layer)),
    )
    # Two blocks of queries share each load of the keys, but need work enough to fill the device.
    tall = _queries_per_unit(op) >= 256 and -queries % 128 < queries / 8
    tall = tall and (head <= 32 or (head <= 64 and keys >= 512))
    wasteful = -keys % 64 >= 32 and keys < 512
    warps, blocks = (
        4 if queries > 32 else 2 if queries > 16 else 1,
        4 if head > 64 or wasteful else 8,
    )
    shapes = [(warps, 1, blocks), (4, 1, 8), (4, 1, 4), (2, 1, 8), (1, 1, 4), (1, 1, 2)]
    if head <= 64:
        shapes.insert(0 if tall else 1, (4, 2, blocks))
    shapes = list(dict.fromkeys(shapes))
    return [dict(zip(("threads_m", "item_rows", "key_blocks"), s, strict=True)) for s in shapes]


@implements(
    *_TYPES,
    rank=Rank.TENSOR_CORES,
    check=_refuse_tensor,
    needs=_needs,
    variants=_tensor_variants,
)
def tensor_attention(op: FusedOp, threads_m: int, item_rows: int, key_blocks: int) -> list[Launch]:
    layer, (steps, panels) = op.layer, (-(-size // 32) for size in _head(op.layer))
    emulated = op.target.tensor_cores == "emulated"
    needed = 2 * key_blocks * 8 * (16 * (4 * steps + 4 * panels + 1) + 4)
    if needed + emulated * threads_m * _EMULATION_BYTES >= op.target.device.local_bytes:
        raise DoesNotFit(f"it needs {needed:,} bytes of local memory")
    rows = threads_m * item_rows * 16
    kernel, tiles = _start(op, "gpu/tensor_attention", threads_m, item_rows, rows)
    kernel.define(kinds=("f16", "f16"), emulated=emulated, key_blocks=key_blocks, steps=steps)
    masks_rows = any(math.prod(mask.shape[-2:-1]) > 1 for mask in layer.inputs[3:])
    kernel.define(
        masks_rows=masks_rows,
        even_keys=masks_rows and known_factor(layer.inputs[1].shape[-2]) % 2 == 0,
        scales_late=len(layer.inputs) == 3 and layer.descriptor.scale > 0,
    )
    return [kernel.launch([tiles], [threads_m * 32], local_bytes=needed)]


def _start(
    op: FusedOp, template: str, threads_m: int, item_rows: int, rows: int
) -> tuple[KernelBuilder, int]:
    """Make a KernelBuilder with the operands, sizes and output that GPU attention kernels share.

    Returns it, and the number of work-groups: one for each `rows` queries of each head and sample.
    """
    layer = op.layer
    *batch, queries, width = layer.output.shape
    keys, depth = layer.inputs[1].shape[-2:]
    index_map = [range(len(batch)), [len(batch)], [len(batch) + 1]]
    kernel = KernelBuilder(op, template)
    shapes = {"query": (queries, depth), "key": (keys, depth), "value": (keys, width)}
    shapes["mask"] = (queries, keys)
    for (name, shape), tensor in zip(shapes.items(), layer.inputs, strict=False):
        if name in ("key", "value"):
            layout = for_each_head(op, tensor)
        else:
            layout = op.layout(tensor).broadcast([*batch, *shape])
        last = len(layout.shape) - 1
        kernel.read(name, tensor, [range(last - 1), [last - 1], [last]], layout)
    tiles = -(-queries // rows)
    kernel.define(threads_m=threads_m, item_rows=item_rows, panels=-(-width // 32))
    kernel.define(unrolled=not op.target.device.is_cpu, guarded=_is_grouped(layer))
    kernel.integers(queries=queries, keys=keys, depth=depth, width=width, tiles=tiles)
    kernel.floats(scale=layer.descriptor.scale)
    kernel.result(index_map)
    return kernel, math.prod(batch) * tiles
