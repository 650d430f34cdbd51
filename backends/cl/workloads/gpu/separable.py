"""A depthwise convolution computed inside the pointwise one that reads it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from backend_core import layers

from ...codegen.group import Job
from ...codegen.kernel import Launch
from ...runtime.device import Target
from ...selection.implementations import Stage, Variant, implements
from ..products import Window
from . import costs
from .costs import Cost, estimate, ranked
from .gemm import launch_gemm
from .product import Product, refuse_product
from .tensor_gemm import operand_kind, refuse_tensor_gemm, start_tensor_gemm
from .tiles import TensorTile, Tile

_MOST_TAPS = 25
"""The window is unrolled for each row that an item reads."""
_LAUNCH, _TAP = 7.5, 3e-5
"""The microseconds that a depthwise launch takes, and a compute unit for each of its products."""
_LONGEST_TAILS = 5
"""Both tails' arguments must fit in one kernel."""


def _is_separable(stages: Sequence[Stage], target: Target) -> bool:
    if len(stages) != 2:
        return False
    (first, first_tail), (second, second_tail) = stages
    if not (first and second and type(first.descriptor) is layers.Convolution):
        return False
    (data, taps, *_), inner, outer = first.inputs, Window.of(first), Window.of(second)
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
        and outer.input == outer.output
        and len(first_tail) + len(second_tail) <= _LONGEST_TAILS
    )


def _product(job: Job) -> Product:
    assert job.before
    window, data = Window.of(job.before.layer), job.before.layer.inputs[0]
    frame, form = window.input_frame, job.form(data)
    return replace(
        Product.of(job), depthwise=job.before, window=window, data=form, data_frame=frame
    )


def _on_tensor_cores(job: Job) -> bool:
    target = job.target
    return not refuse_tensor_gemm(job.layer, target) and operand_kind(job.layer, target) == "f16"


def _variants(job: Job) -> list[Variant]:
    """None where two launches would be quicker: each tile across repeats the depthwise work."""
    product, target = _product(job), job.target
    if product.gathers(8, aligned=True):
        return []
    sizes, window = product.sizes, Window.of(job.chain[0].layer)
    apart = _LAUNCH + _TAP * window.taps * sizes.rows * sizes.depth / target.device.compute_units
    plain: Mapping[Any, Cost] = costs.PORTABLE
    fused: Mapping[Any, Cost] = costs.PORTABLE_SEPARABLE
    if _on_tensor_cores(job):
        plain, fused = costs.TENSOR, costs.TENSOR_SEPARABLE
        sizes = sizes._replace(depth=2 * sizes.depth)
    apart += min(estimate(tile, cost, sizes, target) for tile, cost in plain.items())
    # The fits are for nine taps.
    slower = max(window.taps / 9, 1)
    tiles = ranked(fused, sizes, target)
    return [asdict(t) for t in tiles if slower * estimate(t, fused[t], sizes, target) < apart]


@implements(
    layers.Convolution, rank=30, check=refuse_product, variants=_variants, absorbs=_is_separable
)
def gpu_separable(job: Job, **variant: int) -> list[Launch]:
    if _on_tensor_cores(job):
        product, tile = _product(job), TensorTile(**variant)
        return [product.launch(start_tensor_gemm(product, tile), tile)]
    return [launch_gemm(_product(job), Tile(**variant))]
