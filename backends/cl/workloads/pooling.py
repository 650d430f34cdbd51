"""Layers that combine a sliding window: pooling, and local response normalization."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from backend_core import layers

from ..codegen.group import Job
from ..codegen.kernel import Kernel, Launch
from ..codegen.types import extreme, real_type
from ..selection.implementations import implements
from .products import Window, channel_axis
from .sweep import frame_around, launch_sweep, sizes, vector_width

_UNROLLED_TAPS = 27


class _Slide(NamedTuple):
    """The window along one axis."""

    window: int
    stride: int
    dilation: int
    padding: tuple[int, int]


@implements(layers.Pooling)
def pooling(job: Job) -> list[Launch]:
    descriptor = job.layer.descriptor
    kernel = Kernel(job, "pooling")
    kernel.integers(counts_padding=descriptor.count_padding)
    slides = map(
        _Slide, descriptor.window, descriptor.strides, descriptor.dilations, descriptor.padding
    )
    axes = Window.of(job.layer).spatial_axes
    return [_launch(kernel, descriptor.function, dict(zip(axes, slides, strict=True)))]


@implements(layers.LocalResponseNormalization)
def local_response_normalization(job: Job) -> list[Launch]:
    descriptor, channel = job.layer.descriptor, channel_axis(job.layer)
    kernel = Kernel(job, "pooling")
    kernel.floats(k=descriptor.k, alpha=descriptor.alpha, beta=descriptor.beta)
    across = descriptor.region == "across"
    axes = [axis for axis in range(1, job.output.rank) if (axis == channel) == across]
    slide = _Slide(descriptor.size, 1, 1, ((descriptor.size - 1) // 2, descriptor.size // 2))
    return [_launch(kernel, "response", dict.fromkeys(axes, slide))]


def _launch(kernel: Kernel, function: str, slides: Mapping[int, _Slide]) -> Launch:
    job, x = kernel.job, kernel.job.layer.inputs[0]
    forms, cpu = [job.form(x), job.form(job.output)], job.target.schedule == "cpu"
    # A CPU gains from vectors even if it must gather them. A GPU's neighbours must be adjacent.
    frame = frame_around(forms, list(slides), cpu or forms[0].order[-1] not in slides)
    axes = [axis for (axis,) in frame[1:-1]]
    for number, axis in enumerate(axes):
        window, stride, dilation, (before, after) = slides[axis]
        values = {"window": window, "stride": stride, "dilation": dilation, "padding": before}
        values |= {"input": x.shape[axis], "padded": x.shape[axis] + after}
        kernel.integers(**{f"{name}{number}": value for name, value in values.items()})
    windows, kind = tuple(slides[axis].window for axis in axes), real_type(x.info)
    unrolls = not cpu and x.info.size and math.prod(windows) <= _UNROLLED_TAPS
    kernel.define(function=function, kind=kind, axes=len(axes), fixed=windows if unrolls else ())
    identity = extreme(x.dtype, kind, highest=False) if function == "max" else 0
    kernel.define(identity=kernel.scalar(identity, kind))
    data = kernel.read("data", x, frame)
    kernel.result(frame)
    counts = sizes(job.output.shape, frame)
    width = vector_width(job.target, data, counts[-1])
    return launch_sweep(kernel, counts, width, math.prod(windows))
