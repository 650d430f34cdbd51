"""Fuses elementwise layers into the GPU matmul or pointwise convolution that reads their result."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from backend_core import Layer, layers
from backend_core.sizes import known_factor, same, typical

from ...codegen.fused_op import FusedOp
from ...codegen.launch import Launch
from ...codegen.target import CLTarget
from ...selection.implementations import GroupLayers, Variant, implements
from ...selection.ranks import Rank
from . import costs
from .costs import TileCost, best_time, estimate
from .gemm import launch_gemm
from .product import GemmProblem, refuse_product
from .tensor_gemm import launch_tensor_gemm, operand_kind, refuse_tensor_gemm
from .tiles import GemmShape, TensorTile, Tile, WarpgroupTile
from .warpgroup_gemm import launch_warpgroup_gemm

_CHEAP = {"add", "subtract", "multiply", "relu", "clip", "leaky_relu", "hard_sigmoid", "linear"}
"""The elementwise functions cheap enough for each column tile of a GEMM to recompute."""
_LONGEST_PROLOGUE, _LONGEST_EPILOGUE = 3, 3
"""The most elementwise layers fused before a GEMM, and after it, so that their arguments fit."""
_LAUNCH, _UNIT_RATE = 3.0, 1.8e4
"""The microseconds that a separate launch adds, and a compute unit's bytes per microsecond."""


def _is_cheap(layer: Layer[Any]) -> bool:
    if any(x.quantization or not x.info.is_float for x in (*layer.inputs, layer.output)):
        return False
    if type(layer.descriptor) is layers.BatchNormalization:
        return all(x.constant for x in layer.inputs[1:])
    return getattr(layer.descriptor, "function", None) in _CHEAP


def _follows_elementwise(stages: Sequence[GroupLayers], target: CLTarget) -> bool:
    if len(stages) != 2:
        return False
    (first, prologue), (layer, epilogue) = stages
    if first or not layer or len(prologue) > _LONGEST_PROLOGUE or len(epilogue) > _LONGEST_EPILOGUE:
        return False
    data, weights = layer.inputs[:2]
    if type(layer.descriptor) is layers.MatMul:
        plain = not layer.descriptor.transpose_a and weights.rank == 2
        channels = data.shape[-1]
    else:
        strides, padding = layer.descriptor.strides, layer.descriptor.padding
        plain = math.prod((*weights.shape[2:], *strides, layer.descriptor.groups)) == 1
        plain, channels = plain and all(same(x, (0, 0)) for x in padding), weights.shape[1]
    floats = data.dtype in (np.float32, np.float16) and weights.info.is_float
    return plain and floats and known_factor(channels) % 8 == 0 and all(map(_is_cheap, prologue))


def _product(op: FusedOp) -> GemmProblem:
    return replace(GemmProblem.of(op), prologue=op.before)


def _on_tensor_cores(op: FusedOp) -> bool:
    return not refuse_tensor_gemm(op.layer, op.target)


def _streams(op: FusedOp) -> bool:
    """Whether the elementwise layers fused before a GEMM can load vectors along the channels.

    That needs contiguous channels in each of their inputs that is not broadcast.
    """
    assert op.before
    (axis,) = GemmProblem.of(op).data_index_map[-1]
    made = {layer.output for layer in op.before.epilogue}
    shape = op.before.output.shape
    large = [
        x for y in op.before.epilogue for x in y.inputs if same(x.shape, shape) and x not in made
    ]
    return all(op.layout(x).is_contiguous(axis) for x in large)


def _variants(op: FusedOp) -> list[Variant]:
    """The GEMM tiles with which fusing in the preceding elementwise layers is estimated to pay.

    The best comes first. There may be none.
    """
    sizes, target, itemsize = GemmShape(*map(typical, GemmProblem.of(op).sizes)), op.target, 4
    plain: Mapping[Any, TileCost] = costs.PORTABLE
    fused: Mapping[Any, TileCost] = costs.TABLES["portable_prologue"]
    traffic = 2 * sizes.rows * sizes.depth
    if _on_tensor_cores(op):
        if operand_kind(op.layer, target) != "f16":
            return []
        plain, fused = costs.tensor_core_tiles(target), costs.TABLES["tensor_prologue"]
        if target.warpgroups:
            fused = {**fused, **costs.TABLES["warpgroup_prologue"]}
        sizes, itemsize = sizes._replace(depth=2 * sizes.depth), 2
    if not _streams(op):
        return []
    apart = _LAUNCH + traffic * itemsize / (_UNIT_RATE * target.device.compute_units)
    apart += best_time(plain, sizes, target)
    tiles = costs.ranked(fused, sizes, target)
    return [asdict(tile) for tile in tiles if estimate(tile, fused[tile], sizes, target) < apart]


@implements(
    layers.Convolution,
    layers.MatMul,
    rank=Rank.MULTI_OP,
    check=refuse_product,
    variants=_variants,
    absorbs=_follows_elementwise,
)
def prologue_gemm(op: FusedOp, **variant: int) -> list[Launch]:
    product = _product(op)
    if not _on_tensor_cores(op):
        return [launch_gemm(product, Tile(**variant))]
    if "lines" in variant:
        return [launch_warpgroup_gemm(product, WarpgroupTile(**variant))]
    return [launch_tensor_gemm(product, TensorTile(**variant))]
