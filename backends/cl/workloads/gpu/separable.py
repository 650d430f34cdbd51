"""Fuses a depthwise convolution into the GPU kernel of the pointwise convolution that reads it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from backend_core import layers
from backend_core.sizes import same, typical

from ...codegen.fused_op import FusedOp
from ...codegen.launch import Launch
from ...codegen.target import CLTarget
from ...selection.implementations import GroupLayers, Variant, implements
from ...selection.ranks import Rank
from ..products import SlidingWindow
from . import costs
from .costs import TileCost, best_time, estimate, ranked
from .gemm import launch_gemm
from .product import GemmProblem, refuse_product
from .tensor_gemm import launch_tensor_gemm, operand_kind, refuse_tensor_gemm
from .tiles import GemmShape, TensorTile, Tile

_MOST_TAPS = 25
"""The most positions in the depthwise window, as the kernel's loop over them is unrolled."""
_LAUNCH, _MERGED_LAUNCH, _TAP = 5.0, 3.2, 3e-5
"""Estimates of an unfused depthwise convolution's cost, in microseconds.

They are for its own launch, for a launch inside a merged kernel, and for each multiplication on one
compute unit.
"""
_LONGEST_EPILOGUES = 5
"""The most elementwise layers after the two convolutions together, so that their arguments fit."""


def _is_separable(stages: Sequence[GroupLayers], target: CLTarget) -> bool:
    if len(stages) != 2:
        return False
    (first, first_epilogue), (second, second_epilogue) = stages
    if not (first and second and type(first.descriptor) is layers.Convolution):
        return False
    (data, taps, *_), inner, outer = first.inputs, SlidingWindow.of(first), SlidingWindow.of(second)
    return (
        first.descriptor.groups == inner.inputs == inner.outputs
        and inner.inputs % 8 == 0
        and data.rank == 4
        and inner.taps <= _MOST_TAPS
        and data.dtype == taps.dtype == second.inputs[0].dtype
        and data.dtype in (np.float32, np.float16)
        and not data.constant
        and inner.channel_axis == outer.channel_axis
        and outer.taps == math.prod(outer.stride) == second.descriptor.groups == 1
        and same(outer.input, outer.output)
        and len(first_epilogue) + len(second_epilogue) <= _LONGEST_EPILOGUES
    )


def _product(op: FusedOp) -> GemmProblem:
    assert op.before
    window, data = SlidingWindow.of(op.before.layer), op.before.layer.inputs[0]
    index_map, layout = window.input_index_map, op.layout(data)
    return replace(
        GemmProblem.of(op),
        depthwise=op.before,
        window=window,
        data=layout,
        data_index_map=index_map,
    )


def _on_tensor_cores(op: FusedOp) -> bool:
    target = op.target
    return not refuse_tensor_gemm(op.layer, target) and operand_kind(op.layer, target) == "f16"


def _variants(op: FusedOp) -> list[Variant]:
    """The tiles with which a fused depthwise and pointwise convolution should beat two launches.

    The best comes first. There may be none, as each tile along the columns repeats the depthwise
    work.
    """
    product, target = _product(op), op.target
    if product.gathers(8, aligned=True):
        return []
    sizes, window = GemmShape(*map(typical, product.sizes)), SlidingWindow.of(op.chain[0].layer)
    apart = _MERGED_LAUNCH if target.merges_launches else _LAUNCH
    apart += _TAP * window.taps * sizes.rows * sizes.depth / target.device.compute_units
    plain: Mapping[Any, TileCost] = costs.PORTABLE
    fused: Mapping[Any, TileCost] = costs.TABLES["portable_separable"]
    if _on_tensor_cores(op):
        plain, fused = costs.tensor_core_tiles(target), costs.TABLES["tensor_separable"]
        sizes = sizes._replace(depth=2 * sizes.depth)
    apart += best_time(plain, sizes, target)
    # The fits are for nine taps.
    slower = max(window.taps / 9, 1)
    tiles = ranked(fused, sizes, target)
    return [asdict(t) for t in tiles if slower * estimate(t, fused[t], sizes, target) < apart]


@implements(
    layers.Convolution,
    rank=Rank.MULTI_OP,
    check=refuse_product,
    variants=_variants,
    absorbs=_is_separable,
)
def gpu_separable(op: FusedOp, **variant: int) -> list[Launch]:
    if _on_tensor_cores(op):
        return [launch_tensor_gemm(_product(op), TensorTile(**variant))]
    return [launch_gemm(_product(op), Tile(**variant))]
