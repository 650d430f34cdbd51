"""Depthwise convolution for GPUs, in register tiles of outputs (`kernels/gpu/depthwise.cl`)."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Constant, Layer, Tensor, layers
from backend_core.sizes import typical

from ...codegen.epilogue import sum_type
from ...codegen.fused_op import FusedOp
from ...codegen.kernel import KernelBuilder
from ...codegen.launch import Launch
from ...codegen.layout import StridedLayout
from ...codegen.target import CLTarget
from ...selection.implementations import LayoutRequirements, Variant, implements
from ...selection.ranks import Rank
from ..products import SlidingWindow, channel_axis, weight_zero_points, zero_point
from ..weights import packed_type

_MOST_TAPS = 128
"""The most taps in the y-x plane of a window, as that plane is unrolled."""
_REGISTER_TAPS = 9
"""The most window positions for which the weights leave enough registers for wide vectors."""
_ITEMS_PER_UNIT = 384
"""The work-items that keep a compute unit busy. A tile shrinks until there are that many."""
_TILES = ((2, 7), (2, 4), (1, 7), (2, 2), (1, 2), (1, 1), (1, 4), (4, 2), (4, 4), (1, 8))
"""A work-item's output tiles as (height, width). Those after (1, 1) are only for the tuner."""


def _refuse(layer: Layer[Any], target: CLTarget) -> str | None:
    data, weights = layer.inputs[:2]
    if target.schedule == "cpu":
        return "it is for the GPU schedule"
    if weights.shape[1] != 1 or layer.descriptor.groups == 1:
        return "it is not depthwise"
    if not (data.info.size and weights.info.size) or data.constant:
        return "its data is empty or constant"
    return "its window is too large" if math.prod(weights.shape[-2:]) > _MOST_TAPS else None


def _needs(layer: Layer[Any], target: CLTarget) -> LayoutRequirements:
    return LayoutRequirements(contiguous={0: channel_axis(layer)}, output_axis=channel_axis(layer))


def _variants(op: FusedOp) -> Iterator[Variant]:
    window = SlidingWindow.of(op.layer)
    _, height, length = map(typical, window.output)
    small = window.window[1] * window.window[2] <= _REGISTER_TAPS
    # Sixteen bytes at a time, unless the weights would then crowd the registers.
    order = (8, 4, 2) if small and op.layout(op.layer.inputs[0]).dtype.itemsize == 2 else (4, 8, 2)
    widths = [w for w in order if window.outputs == window.inputs and window.outputs % w == 0]
    width = widths[0] if widths else 1
    busy = (_ITEMS_PER_UNIT if small else _ITEMS_PER_UNIT // 3) * op.target.device.compute_units

    def suits(lines: int, span: int) -> bool:
        tiles = -(-height // lines) * -(-length // span)
        items = (
            max(typical(window.pixels) // (height * length), 1) * tiles * window.outputs // width
        )
        wasteful = tiles * lines * span > 1.35 * height * length
        fits = span <= 2 and lines * span * width <= 16 if small else lines * span * width <= 64
        return items >= busy and fits and not wasteful

    first = next(tile for tile in _TILES if tile == (1, 1) or suits(*tile))
    tiles = [first, *(t for t in _TILES if t != first and t[0] <= height and t[1] <= length)]
    for each in widths or [1]:
        for lines, span in tiles:
            if lines * span * each <= 64:
                yield {"lines": lines, "span": span, "width": each}


@implements(
    layers.Convolution, rank=Rank.DEPTHWISE, check=_refuse, needs=_needs, variants=_variants
)
def gpu_depthwise(op: FusedOp, lines: int, span: int, width: int) -> list[Launch]:
    layer, window = op.layer, SlidingWindow.of(op.layer)
    (depth, height, length), (_, taps_y, taps_x) = window.output, window.window
    kernel = KernelBuilder(op, "gpu/depthwise")
    kernel.define(sum=sum_type(layer), width=width, lines=lines, span=span)
    kernel.define(taps_y=taps_y, taps_x=taps_x, multiplies=window.outputs != window.inputs)
    kernel.define(lines_used=_users(window, 1, lines), columns_used=_users(window, 2, span))
    kernel.define(deep=len(window.spatial_axes) == 3)
    window.declare(kernel)
    kernel.read("data", layer.inputs[0], window.input_index_map)
    pass_taps(kernel, "weights", layer.inputs[1], window)
    vectors, tiles_y, tiles_x = window.outputs // width, -(-height // lines), -(-length // span)
    kernel.integers(vectors=vectors, tiles_y=tiles_y, tiles_x=tiles_x)
    kernel.integers(multiplier=window.outputs // window.inputs, zero=zero_point(layer.inputs[0]))
    kernel.result(window.output_index_map, "sums", window.channel_axis)
    count = window.batch * depth * tiles_y * tiles_x * vectors
    kernel.integers(origin=count - 1 if op.backwards else 0)
    return [kernel.launch_over(count)]


def _users(window: SlidingWindow, axis: int, outputs: int) -> tuple[Any, ...]:
    """List the inputs that `outputs` neighbouring outputs read along one spatial axis.

    Returns sorted (input offset, ((output, window position), ...)), so that each input can be
    loaded once for all its uses. `axis` is 1 for y and 2 for x.
    """
    users: dict[int, tuple[tuple[int, int], ...]] = {}
    for output, tap in np.ndindex(outputs, window.window[axis]):
        place = output * window.stride[axis] + tap * window.dilation[axis]
        users[place] = (*users.get(place, ()), (output, tap))
    return tuple(sorted(users.items()))


def pass_taps(kernel: KernelBuilder, name: str, weights: Tensor, window: SlidingWindow) -> None:
    """Pass a depthwise convolution's weights to the kernel as `name`: [window position, channel].

    Constants are repacked in that order. Nonzero zero points are passed as `weight_zeros`.
    """
    if weights.constant:
        dtype = packed_type(weights, kernel.target)
        packed = Constant.derive(_by_tap, weights.constant, dtype)
        layout = StridedLayout.dense([window.taps, window.outputs], dtype)
        kernel.read(name, packed, [[0], [1]], layout)
    else:
        kernel.read(name, weights, [range(1, weights.rank), [0]])
    if weights.quantization and any(weights.quantization.zero_points):
        zeros = weight_zero_points(weights, window.outputs)
        kernel.read(
            "weight_zeros", zeros, [[0]], StridedLayout.dense([window.outputs], np.dtype(np.int32))
        )


def _by_tap(weights: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    return weights.reshape(len(weights), -1).T.astype(dtype, order="C")
