"""Checks, vector widths and arguments shared by the CPU's convolution and matmul kernels."""

from typing import Any

import numpy as np

from backend_core import Layer, Tensor, layers
from backend_core.sizes import is_symbolic

from ...codegen.epilogue import sum_type
from ...codegen.kernel import KernelBuilder
from ...codegen.launch import KernelOperand
from ...codegen.layout import StridedLayout
from ...codegen.target import CLTarget
from ...selection.implementations import LayoutRequirements
from ..products import SlidingWindow, channel_axis, weight_zero_points


def refuse_other_schedules(layer: Layer[Any], target: CLTarget) -> str | None:
    if target.schedule != "cpu":
        return "it is for the CPU schedule"
    if layer.inputs[0].constant and not isinstance(layer.descriptor, layers.MatMul):
        return "its data is constant"
    return None if all(tensor.info.size for tensor in layer.inputs) else "an operand is empty"


def channels_last(layer: Layer[Any], target: CLTarget) -> LayoutRequirements:
    return LayoutRequirements(contiguous={0: channel_axis(layer)}, output_axis=channel_axis(layer))


def product_width(target: CLTarget, columns: int, sums: str = "float") -> int:
    """How many columns a CPU convolution or matmul kernel puts in one SIMD vector.

    It is the device's width, halved if the C type `sums` is "long". If `columns` cannot fill that,
    it is a smaller power of two, or 1 if `columns` is symbolic.
    """
    widest = target.device.vector_width // (2 if sums == "long" else 1)
    if is_symbolic(columns):  # Two classes of size: a whole vector, or less.
        return widest if columns >= widest else 1
    return min(widest, 1 << (columns.bit_length() - 1))


def product_type(layer: Layer[Any], terms: int) -> str:
    """The C type in which to accumulate `terms` products: float for bytes, where that is exact.

    Floats hold the sum of up to 256 products of bytes exactly, and multiply faster than integers.
    """
    data, weights = layer.inputs[:2]
    small = (
        data.dtype.itemsize == weights.dtype.itemsize == 1
        and not is_symbolic(terms)
        and terms <= 256
    )
    return "float" if small else sum_type(layer)


def pass_pixels(
    kernel: KernelBuilder, data: KernelOperand, layout: StridedLayout, window: SlidingWindow
) -> None:
    """Pass a convolution's channels-last input to the kernel as `data`, with its window geometry.

    The input's strides are passed too, as `step_batch`, `step_z`, `step_y` and `step_x`.
    """
    kernel.read("data", data, [[window.channel_axis]], layout)
    steps = [0] * (3 - len(window.spatial_axes)) + [layout.strides[a] for a in window.spatial_axes]
    kernel.integers(step_batch=layout.strides[0], step_z=steps[0], step_y=steps[1], step_x=steps[2])
    window.declare(kernel)


def pass_weight_zeros(kernel: KernelBuilder, name: str, weights: Tensor, channels: int) -> None:
    """Pass the weights' zero points as `name`, one for each output channel, unless all are 0."""
    if weights.quantization and any(weights.quantization.zero_points):
        layout = StridedLayout.dense([channels], np.dtype(np.int32))
        kernel.read(name, weight_zero_points(weights, channels), [[0]], layout)
