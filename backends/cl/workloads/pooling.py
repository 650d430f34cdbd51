"""Sliding-window reductions: pooling, and local response normalization."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from backend_core import layers
from backend_core.sizes import is_symbolic

from ..codegen.fused_op import FusedOp
from ..codegen.kernel import KernelBuilder
from ..codegen.launch import Launch
from ..codegen.types import extreme, real_type
from ..selection.implementations import implements
from .products import SlidingWindow, channel_axis
from .sweep import index_map_around, launch_sweep, sizes, vector_width

_UNROLLED_TAPS = 27


class _Slide(NamedTuple):
    """A sliding window's size, stride, dilation and (before, after) padding along one axis."""

    window: int
    stride: int
    dilation: int
    padding: tuple[int, int]


@implements(layers.Pooling)
def pooling(op: FusedOp) -> list[Launch]:
    descriptor = op.layer.descriptor
    kernel = KernelBuilder(op, "pooling")
    kernel.integers(counts_padding=descriptor.count_padding)
    slides = map(
        _Slide, descriptor.window, descriptor.strides, descriptor.dilations, descriptor.padding
    )
    axes = SlidingWindow.of(op.layer).spatial_axes
    return [_launch(kernel, descriptor.function, dict(zip(axes, slides, strict=True)))]


@implements(layers.LocalResponseNormalization)
def local_response_normalization(op: FusedOp) -> list[Launch]:
    descriptor, channel = op.layer.descriptor, channel_axis(op.layer)
    kernel = KernelBuilder(op, "pooling")
    kernel.floats(k=descriptor.k, alpha=descriptor.alpha, beta=descriptor.beta)
    across = descriptor.region == "across"
    axes = [axis for axis in range(1, op.output.rank) if (axis == channel) == across]
    slide = _Slide(descriptor.size, 1, 1, ((descriptor.size - 1) // 2, descriptor.size // 2))
    return [_launch(kernel, "response", dict.fromkeys(axes, slide))]


def _launch(kernel: KernelBuilder, function: str, slides: Mapping[int, _Slide]) -> Launch:
    op, x = kernel.op, kernel.op.layer.inputs[0]
    layouts, cpu = [op.layout(x), op.layout(op.output)], op.target.schedule == "cpu"
    # A CPU gains from vectors even if it must gather them. A GPU's neighbours must be adjacent.
    index_map = index_map_around(layouts, list(slides), cpu or layouts[0].order[-1] not in slides)
    axes = [axis for (axis,) in index_map[1:-1]]
    for number, axis in enumerate(axes):
        window, stride, dilation, (before, after) = slides[axis]
        values = {"window": window, "stride": stride, "dilation": dilation, "padding": before}
        values |= {"input": x.shape[axis], "padded": x.shape[axis] + after}
        kernel.integers(**{f"{name}{number}": value for name, value in values.items()})
    windows, kind = tuple(slides[axis].window for axis in axes), real_type(x.info)
    unrolls = (
        not cpu
        and x.info.size
        and not is_symbolic(*windows)
        and math.prod(windows) <= _UNROLLED_TAPS
    )
    kernel.define(function=function, kind=kind, axes=len(axes), fixed=windows if unrolls else ())
    identity = extreme(x.dtype, kind, highest=False) if function == "max" else 0
    kernel.define(identity=kernel.scalar(identity, kind))
    data = kernel.read("data", x, index_map)
    kernel.result(index_map)
    counts = sizes(op.output.shape, index_map)
    width = vector_width(op.target, data, counts[-1])
    return launch_sweep(kernel, counts, width, math.prod(windows))
