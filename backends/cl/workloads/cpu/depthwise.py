"""CPU depthwise convolution: alone, or fused with the pointwise convolution that feeds it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Constant, Layer, layers
from backend_core.sizes import is_symbolic, maximum, minimum, typical

from ...codegen.epilogue import sum_type
from ...codegen.fused_op import FusedOp
from ...codegen.kernel import KernelBuilder
from ...codegen.launch import DoesNotFit, Launch
from ...codegen.layout import StridedLayout
from ...codegen.target import CLTarget
from ...selection.implementations import GroupLayers, Variant, implements
from ...selection.ranks import Rank
from ..products import SlidingWindow, weight_zero_points, zero_point
from . import tile
from .common import (
    channels_last,
    pass_pixels,
    pass_weight_zeros,
    product_type,
    product_width,
    refuse_other_schedules,
)
from .gemm import convolution_weights, is_one_by_one
from .widening import widened_if_paired

_WIDEST_WINDOW = 32
"""The widest window supported, as each line of the window is unrolled."""
_HELD_BYTES = 256 << 10
"""How many bytes of the pointwise convolution's output one core keeps at a time."""


def is_depthwise(layer: Layer[Any]) -> bool:
    if not isinstance(layer.descriptor, layers.Convolution):
        return False
    return layer.inputs[1].shape[:2] == (layer.descriptor.groups, 1) != (1, 1)


def _refuse(layer: Layer[Any], target: CLTarget) -> str | None:
    if not is_depthwise(layer) or layer.inputs[1].shape[-1] > _WIDEST_WINDOW:
        return "it is not a small depthwise convolution"
    return refuse_other_schedules(layer, target)


def _spans(op: FusedOp) -> list[Variant]:
    return [
        {"span": span}
        for span in ((7, 4, 8) if typical(SlidingWindow.of(op.layer).output[2]) > 2 else (1,))
    ]


@implements(
    layers.Convolution, rank=Rank.DEPTHWISE, check=_refuse, needs=channels_last, variants=_spans
)
def cpu_depthwise(op: FusedOp, span: int) -> list[Launch]:
    layer, window = op.layer, SlidingWindow.of(op.layer)
    kernel = KernelBuilder(op, "cpu/depthwise")
    width = product_width(op.target, window.outputs, sum_type(layer))
    kernel.define(width=width)
    _pass_taps(kernel, span)
    pass_pixels(kernel, layer.inputs[0], op.layout(layer.inputs[0]), window)
    spans = -(-window.output[2] // span)
    kernel.integers(spans=spans, zero=zero_point(layer.inputs[0]))
    cost = span * window.taps * window.outputs // width * 4
    return [kernel.launch_over(window.pixels // window.output[2] * spans, cost)]


def _follows_expansion(stages: Sequence[GroupLayers], target: CLTarget) -> bool:
    (first, _), (last, _) = stages[0], stages[-1]
    if len(stages) != 2 or not (
        first and last and isinstance(first.descriptor, layers.Convolution)
    ):
        return False
    expansion = SlidingWindow.of(first)
    return (
        is_one_by_one(expansion)
        and first.descriptor.groups == 1
        and first.descriptor.layout == last.descriptor.layout
        and first.inputs[1].constant is not None
        and refuse_other_schedules(first, target) is None
        and expansion.outputs >= 2 * target.device.vector_width
        and len(expansion.spatial_axes) <= 2
        and product_type(last, SlidingWindow.of(last).taps) == "float"
        and (sum_type(first), bool(first.output.quantization)) in (("float", False), ("int", True))
        and (sum_type(first), bool(first.output.quantization))
        == (sum_type(last), bool(last.output.quantization))
    )


@implements(
    layers.Convolution,
    rank=Rank.MULTI_OP,
    check=_refuse,
    variants=_spans,
    absorbs=_follows_expansion,
)
def cpu_expand_depthwise(op: FusedOp, span: int) -> list[Launch]:
    assert op.before
    first, window, device = op.before, SlidingWindow.of(op.layer), op.target.device
    expansion, height = SlidingWindow.of(first.layer), 8 if device.vector_width == 16 else 5
    kernel = KernelBuilder(op, "cpu/expand_depthwise")
    panels, packed, layout, _ = tile.pack(
        kernel, first, convolution_weights(first), 2, sum_type(first.layer)
    )
    held_pixels = min(device.local_bytes, _HELD_BYTES) // (4 * panels.vectors * panels.width)
    bands = _bands(window, (held_pixels - height) // window.input[2], panels.count, op.target)
    tile.pass_panels(kernel, packed, layout, panels, height)
    tile.pass_fetching(
        kernel, layout, panels, maximum(expansion.pixels // (window.batch * bands * height), 1)
    )
    data = widened_if_paired(first)
    source = data.op.layout(first.layer.inputs[0])
    kernel.read("data", data.operand, expansion.output_index_map, source)
    kernel.inner_result(
        "expanded", first, expansion.output_index_map, "sums", expansion.channel_axis
    )
    kernel.define(held_pixels=held_pixels)
    kernel.integers(run=expansion.inputs, panels=panels.count, bands=bands)
    kernel.floats(held_zero=zero_point(first.output))
    window.declare(kernel)
    _pass_taps(kernel, span)
    cost = expansion.pixels // (window.batch * bands) * (expansion.inputs + window.taps) * 2
    return [*data.launches, kernel.launch_over(window.batch * bands * panels.count, cost)]


def _bands(window: SlidingWindow, lines: int, panels: int, target: CLTarget) -> int:
    """Choose how many horizontal strips a fused pointwise and depthwise convolution is done in.

    `window` is the depthwise one's, `lines` how many lines of its input one core can keep in cache,
    and `panels` how many blocks of channels there are. Raises DoesNotFit if the strips would be so
    thin that they mostly recompute each other's overlap.
    """
    reach, height = (window.window[1] - 1) * window.dilation[1] + 1, window.output[1]
    band = (lines - reach) // window.stride[1] + 1
    if is_symbolic(lines, height):
        # Only where far longer lines would still fit, since those that do not need another plan.
        if typical(band) < 3 * reach or lines < reach:
            raise DoesNotFit("its bands might mostly repeat each other")
        bands = -(-height // band)
        return minimum(height, bands + -bands % target.device.compute_units)
    band = height if lines >= window.input[1] else band
    if band < min(reach, height):
        raise DoesNotFit("its bands would mostly repeat each other")
    bands, each = -(-height // band), typical(window.batch) * panels
    # Each band repeats a few lines of the expansion, so add only those that the cores need.
    while bands < height // reach and not _balances(each * bands, target.device.compute_units):
        bands += 1
    return bands


def _balances(count: int, cores: int) -> bool:
    return -count % cores <= count // 8


def _pass_taps(kernel: KernelBuilder, span: int) -> None:
    """Pass a depthwise convolution's weights and window to the kernel, and declare its output.

    `span` is how many neighbouring outputs along x `kernels/cpu/taps.cl` computes together.
    """
    layer = kernel.op.layer
    window, weights = SlidingWindow.of(layer), layer.inputs[1]
    reach: dict[int, tuple[tuple[int, int], ...]] = {}
    for x, tap in np.ndindex(span, window.window[2]):
        place = x * window.stride[2] + tap * window.dilation[2]
        reach[place] = (*reach.get(place, ()), (x, tap))
    kernel.define(span=span, line_taps=window.window[2], reach=tuple(sorted(reach.items())))
    kernel.define(products=(products := product_type(layer, window.taps)))
    if weights.constant:
        # They are few, so they are stored ready to multiply: widened, and less their zero points.
        dtype = np.dtype({"float": np.float32, "int": np.int32, "long": np.int64}[products])
        zeros = weight_zero_points(weights, window.outputs) if weights.quantization else 0
        packed = Constant.derive(_channels_last, weights.constant, zeros, dtype)
        kernel.read(
            "taps", packed, [[0], [1]], StridedLayout.dense([window.taps, window.outputs], dtype)
        )
    else:
        kernel.read("taps", weights, [range(1, weights.rank), [0]])
        pass_weight_zeros(kernel, "tap_zeros", weights, window.outputs)
    kernel.integers(channels=window.outputs)
    kernel.result(window.output_index_map, "sums", window.channel_axis)


def _channels_last(weights: NDArray[Any], zeros: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    taps = weights.reshape(len(weights), -1).T.astype(dtype, order="C")
    taps -= np.asarray(zeros, dtype)
    return taps
