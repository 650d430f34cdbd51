"""3 x 3 convolution by Winograd's minimal filtering, in half to a quarter of the products.

Patches of the input are transformed, multiplied by transformed weights in one GEMM for each place
in the patch, and transformed back. A NaN or an infinity in the input spreads over its whole tile.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Constant, Layer, layers
from backend_core.sizes import is_symbolic, maximum, minimum, typical

from ...codegen.fused_op import FusedOp
from ...codegen.kernel import KernelBuilder
from ...codegen.launch import Launch, Scratch
from ...codegen.layout import StridedLayout
from ...codegen.result import Epilogue
from ...codegen.target import CLTarget
from ...selection.implementations import Variant, implements
from ...selection.ranks import Rank
from ..products import SlidingWindow
from . import tile
from .common import channels_last, pass_pixels, refuse_other_schedules
from .panels import Panels

_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
"""Winograd's interpolation points, by output tile size.

Those for size 4 lose less precision than the usual 0, 1, -1, 2 and -2.
"""
_SCRATCH_BYTES = 8 << 20
"""The scratch memory to aim for. A large image runs in parts, so its transforms stay in cache."""
_FLOAT = np.dtype(np.float32)


def refuse(layer: Layer[Any], target: CLTarget) -> str | None:
    window, (data, weights, *_) = SlidingWindow.of(layer), layer.inputs
    plain = window.stride == window.dilation == (1, 1, 1) and layer.descriptor.groups == 1
    if not (plain and weights.shape[2:] == (3, 3) and weights.constant):
        return "it is not a plain 3 x 3 convolution with constant weights"
    if data.dtype != _FLOAT or weights.dtype != _FLOAT or target.fp16:
        return "it is not in float32"
    if min(window.inputs, window.outputs) < 32 or min(map(typical, window.output[1:])) < 6:
        return "it is too small to gain"
    return refuse_other_schedules(layer, target)


def _variants(op: FusedOp) -> list[Variant]:
    """The variants to try, best guess first: Winograd output tile `size`, and GEMM register tile.

    A size of 4 quadruples the weights, which pays only where many tiles share them.
    """
    window = SlidingWindow.of(op.layer)
    vectors = -(-window.outputs // op.target.device.vector_width)
    sizes = (4, 2) if typical(window.pixels // window.batch) >= 400 else (2, 4)
    shapes = tile.shapes(op.target, window.pixels, vectors)[:3]
    return [{"size": size, **shape} for size in sizes for shape in shapes]


@implements(
    layers.Convolution, rank=Rank.WINOGRAD, check=refuse, needs=channels_last, variants=_variants
)
def cpu_winograd(op: FusedOp, size: int, height: int, vectors: int) -> list[Launch]:
    window, places = SlidingWindow.of(op.layer), (size + 2) ** 2
    down, across = (-(-extent // size) for extent in window.output[1:])
    total = window.batch * down * across
    parts = -(-typical(total) * places * (window.inputs + window.outputs) * 4 // _SCRATCH_BYTES)
    most = maximum(-(-total // parts), minimum(total, 8 * height))
    parts = parts if is_symbolic(total) else -(-total // most)
    panels = Panels(window.outputs, op.target.device.vector_width, vectors)
    weights = Constant.derive(_transformed, op.layer.inputs[1].constant, size, panels)
    packed = StridedLayout.dense(
        (places, panels.count, window.inputs * vectors * panels.width), _FLOAT
    )
    # An odd number of vectors between places keeps them from falling into one set of the cache.
    steps = [
        (-(-most * count // 16) // 2 * 2 + 1) * 16 for count in (window.inputs, window.outputs)
    ]
    before, after = (Scratch(4 * places * step) for step in steps)

    def transform(template: str, matrix: NDArray[Any], channels: int, first: int) -> KernelBuilder:
        kernel = KernelBuilder(op, template)
        kernel.define(matrix=tuple(map(tuple, matrix.tolist())), size=size, width=panels.width)
        kernel.integers(first=first, down=down, across=across, channels=channels)
        return kernel

    launches = []
    for first in (part * most for part in range(parts)):
        count = maximum(minimum(most, total - first), 0)
        sources, products = (
            StridedLayout((places, most, channels), (step, channels, 1), _FLOAT)
            for channels, step in zip((window.inputs, window.outputs), steps, strict=True)
        )
        index_map = [[0], [1], [2]]

        kernel = transform("cpu/winograd_input", _matrices(size)[0], window.inputs, first)
        pass_pixels(kernel, op.layer.inputs[0], op.layout(op.layer.inputs[0]), window)
        kernel.write("transformed", before, index_map, sources)
        launches.append(kernel.launch_over(count, places * window.inputs))

        kernel = KernelBuilder(op, "cpu/gemm")
        kernel.read("data", before, index_map, sources)
        output = kernel.write("output", after, index_map, products)
        kernel.define(
            windowed=False, sum="float", result=Epilogue("float", (), "source_", output, True)
        )
        kernel.integers(run=window.inputs, group_columns=0)
        launches.append(tile.launch_gemm(kernel, weights, packed, panels, count, height))

        kernel = transform("cpu/winograd_output", _matrices(size)[2], window.outputs, first)
        kernel.read("transformed", after, index_map, products)
        kernel.integers(output_y=window.output[1], output_x=window.output[2])
        kernel.result(window.output_index_map, "sums", window.channel_axis)
        launches.append(kernel.launch_over(count, places * window.outputs))
    return launches


@functools.cache
def _matrices(size: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return Winograd's (B^T, G, A^T) for F(`size`, 3), by Toom and Cook's construction.

    They transform the input, the weights and the output.
    """
    points = np.array(_POINTS[size], float)
    others = [np.delete(points, index) for index in range(len(points))]
    inputs = np.array(
        [*(np.append(np.poly(rest)[::-1], 0) for rest in others), np.poly(points)[::-1]]
    )
    spreads = [np.prod(point - rest) for point, rest in zip(points, others, strict=True)]
    weights = np.vstack([np.vander(points, 3, True) / np.c_[spreads], np.eye(3)[-1]])
    outputs = np.vstack([np.vander(points, size, True), np.eye(size)[-1]]).T
    return inputs, weights, outputs


def _transformed(weights: NDArray[Any], size: int, panels: Panels) -> NDArray[Any]:
    matrix = _matrices(size)[1]
    taps = weights.reshape(len(weights), -1, 9).transpose(2, 1, 0)
    packed = panels.pack(taps, _FLOAT)
    return np.asarray(np.kron(matrix, matrix).astype(_FLOAT) @ packed.reshape(9, -1))
