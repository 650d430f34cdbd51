"""A depthwise convolution computed inside the pointwise one that reads it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from backend_core import layers

from ...codegen.kernel import Launch
from ...device import Target
from ...implementations import Stage, Variant, implements
from ...job import Job
from ..products import Window
from .gemm import launch_gemm
from .product import Product, refuse_product
from .tensor_gemm import launch_tensor_gemm, operand_kind, refuse_tensor_gemm
from .tiles import TensorTile, Tile

_MOST_TAPS = 25
"""The window is unrolled for each row that an item reads."""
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
    return []


@implements(
    layers.Convolution, rank=30, check=refuse_product, variants=_variants, absorbs=_is_separable
)
def gpu_separable(job: Job, **variant: int) -> list[Launch]:
    if _on_tensor_cores(job):
        return [launch_tensor_gemm(_product(job), TensorTile(**variant))]
    return [launch_gemm(_product(job), Tile(**variant))]
