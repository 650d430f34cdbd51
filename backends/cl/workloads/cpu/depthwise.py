"""Depthwise convolution through `kernels/cpu/depthwise.cl`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Constant, Layer, layers

from ...codegen.epilogue import sum_type
from ...codegen.kernel import Kernel, Launch
from ...device import Target
from ...forms import Form
from ...implementations import Variant, implements
from ...job import Job
from ..products import Window, zero_point
from ..weights import packed_type
from .common import (
    channels_last,
    pass_pixels,
    pass_weight_zeros,
    refuse_other_schedules,
    vector_width,
)

_WIDEST_WINDOW = 32
"""A line of the window is unrolled."""


def is_depthwise(layer: Layer[Any]) -> bool:
    if not isinstance(layer.descriptor, layers.Convolution):
        return False
    return layer.inputs[1].shape[:2] == (layer.descriptor.groups, 1) != (1, 1)


def _refuse(layer: Layer[Any], target: Target) -> str | None:
    if not is_depthwise(layer) or layer.inputs[1].shape[-1] > _WIDEST_WINDOW:
        return "it is not a small depthwise convolution"
    return (
        "its data is constant"
        if layer.inputs[0].constant
        else refuse_other_schedules(layer, target)
    )


def _variants(job: Job) -> list[Variant]:
    return [{"span": span} for span in ((7, 4, 8) if Window.of(job.layer).output[2] > 2 else (1,))]


@implements(layers.Convolution, rank=11, check=_refuse, needs=channels_last, variants=_variants)
def cpu_depthwise(job: Job, span: int) -> list[Launch]:
    layer, window = job.layer, Window.of(job.layer)
    data, sums = layer.inputs[0], sum_type(layer)
    kernel = Kernel(job, "cpu/depthwise")
    width = vector_width(job.target, window.outputs, sums)
    kernel.define(sum=sums, width=width)
    pass_taps(kernel, "weights", job, span)
    pass_pixels(kernel, data, window)
    pass_weight_zeros(kernel, layer.inputs[1], window.outputs)
    spans = -(-window.output[2] // span)
    kernel.integers(channels=window.outputs, spans=spans, zero=zero_point(data))
    kernel.result(window.output_frame, "sums", window.channel_axis)
    cost = span * window.taps * window.outputs // width * 4
    return [kernel.launch_over(window.pixels // window.output[2] * spans, cost)]


def pass_taps(kernel: Kernel, name: str, job: Job, span: int) -> None:
    """Pass the weights as [tap, channel], and define how `span` outputs share a line's inputs.

    `reach` pairs each input's place with the outputs that use it, and through which tap.
    """
    window, weights = Window.of(job.layer), job.layer.inputs[1]
    taps, stride, dilation = window.window[2], window.stride[2], window.dilation[2]
    reach: dict[int, tuple[tuple[int, int], ...]] = {}
    for x, tap in np.ndindex(span, taps):
        place = x * stride + tap * dilation
        reach[place] = (*reach.get(place, ()), (x, tap))
    kernel.define(span=span, taps=taps, stride=stride, reach=tuple(sorted(reach.items())))
    if weights.constant:
        dtype = packed_type(weights, job.target)
        packed = Constant.derive(_channels_last, weights.constant, dtype)
        kernel.read(name, packed, [[0], [1]], Form.dense([window.taps, window.outputs], dtype))
    else:
        kernel.read(name, weights, [range(1, weights.rank), [0]])


def _channels_last(weights: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    return weights.reshape(len(weights), -1).T.astype(dtype, order="C")
