"""Repacks an image of few channels, so that tensor cores can read it sixteen bytes at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from backend_core import TensorInfo, layers

from ...codegen.fused_op import FusedOp
from ...codegen.kernel import KernelBuilder
from ...codegen.launch import Launch
from ...selection.implementations import LayoutRequirements, implements

PACKED_CHANNELS = 8


@dataclass(frozen=True)
class PackPixels(layers.Descriptor):
    """An internal layer that repacks an image of few channels into 8 channels, for tensor cores.

    Each output pixel holds the zero-padded channels of `pixels` (1 or 2) neighbours along x. The
    output is `length` pixels wide.
    """

    channel_axis: int
    pixels: int
    padding: int
    """The pixels of zeros before each line. Those after it follow from `length`."""
    length: int

    def spatial_axes(self, rank: int) -> list[int]:
        return [axis for axis in range(1, rank) if axis != self.channel_axis]

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        shape = list(inputs[0].shape)
        x = self.spatial_axes(len(shape))[-1]
        shape[self.channel_axis], shape[x] = PACKED_CHANNELS, self.length
        return [inputs[0].with_shape(shape)]


@implements(
    PackPixels,
    needs=lambda layer, target: LayoutRequirements(output_axis=layer.descriptor.channel_axis),
)
def pack_pixels(op: FusedOp) -> list[Launch]:
    descriptor, (image,) = op.layer.descriptor, op.layer.inputs
    (*y, x), channel = descriptor.spatial_axes(image.rank), descriptor.channel_axis
    height = math.prod(image.shape[axis] for axis in y)
    kernel = KernelBuilder(op, "gpu/tensor_pixels")
    kernel.define(pixels=descriptor.pixels, channels=image.shape[channel])
    kernel.integers(length=descriptor.length, padding=descriptor.padding)
    kernel.integers(height=height, input_x=image.shape[x])
    kernel.read("data", image, [[0], [], y, [x], [channel]])
    kernel.result([[0, *y, x], [channel]], "stored")
    return [kernel.launch_over(image.shape[0] * height * descriptor.length)]
