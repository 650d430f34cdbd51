"""Joins the narrow groups of a convolution, so that they fill the tiles of tensor cores."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Constant, Layer, Tensor, layers
from backend_core.sizes import is_symbolic, typical

from ...codegen.target import CLTarget
from ...workloads.gpu.costs import best_time, tensor_core_tiles
from ...workloads.gpu.tensor_gemm import CHUNKS, operand_kind, refuse_tensor_gemm
from ...workloads.gpu.tiles import GemmShape
from ...workloads.products import SlidingWindow
from .editor import GraphEditor, layer_like

_FEWEST_PRODUCTS = 2**22
"""The fewest multiplications in a convolution whose groups are joined. Below it nothing is won."""
_WIDEST = 64
"""The most input channels in a joined group."""


def widen_groups(editor: GraphEditor, target: CLTarget) -> None:
    """Run neighbouring groups of a convolution as one, whose filters are block-diagonal.

    That multiplies by more zeros, but loads whole vectors, and each of them only for one tile.
    """
    for layer in editor.graph:
        if type(layer.descriptor) is layers.Convolution and (count := _joined(layer, target)) > 1:
            (data, weights, *bias), groups = layer.inputs, layer.descriptor.groups
            outputs, channels, *window = weights.shape
            zero = weights.quantization.zero_points[0] if weights.quantization else 0
            filters = Tensor(
                weights.name,
                weights.info.with_shape((outputs, channels * count, *window)),
                Constant.derive(_block_diagonal, weights.constant, groups, count, zero),
            )
            descriptor = layer.descriptor.changed(groups=groups // count)
            wider = layer_like(layer, descriptor, [data, filters, *bias], layer.output)
            editor.replace(layer, {wider: [layer]})
    editor.commit()


def _joined(layer: Layer[Any], target: CLTarget) -> int:
    """How many of a convolution's groups to run as one, by their estimated time. It may be 1."""
    weights, groups = layer.inputs[1], layer.descriptor.groups
    if groups == 1 or refuse_tensor_gemm(layer, target) or is_symbolic(*weights.shape):
        return 1
    pixels, (outputs, channels, *window) = SlidingWindow.of(layer).pixels, weights.shape
    by_input = weights.quantization and weights.quantization.axis not in (None, 0)
    if by_input or typical(pixels) * weights.info.size < _FEWEST_PRODUCTS:
        return 1
    chunk = CHUNKS[operand_kind(layer, target) or ""]

    def time(count: int) -> float:
        parts, depth = groups // count, math.prod(window) * channels * count * 16 // chunk
        sizes = GemmShape(parts, pixels, depth, outputs // parts)
        return best_time(tensor_core_tiles(target), sizes, target)

    counts = range(1, _WIDEST // channels + 1)
    whole = (count for count in counts if groups % count == 0 and count * channels % chunk == 0)
    return min(whole, key=time, default=1)


def _block_diagonal(filters: NDArray[Any], groups: int, count: int, zero: int) -> NDArray[Any]:
    """Widen `filters` to the channels of `count` groups, with `zero` for all but their own."""
    outputs, channels, *window = filters.shape
    wide = np.full((outputs, count, channels, *window), zero, filters.dtype)
    each = np.arange(outputs)
    wide[each, each // (outputs // groups) % count] = filters
    return wide.reshape(outputs, count * channels, *window)
