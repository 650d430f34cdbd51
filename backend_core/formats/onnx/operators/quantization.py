"""Reads QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear.

In ONNX, integer tensors carry no quantization: each operator takes a scale and a zero point as
inputs. If those are constant, a Cast attaches them to the tensor, and the optimizer can fuse the
result into integer layers. A constant block-quantized matrix stays packed. In other cases, the
formula is built from arithmetic layers.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from ....frontend.imported import Node
from ....graph.adapting import reshaped, widened
from ....graph.builder.network import Network
from ....graph.constant import Array
from ....graph.layers.base import checked_axis, require
from ....graph.layers.block_quantized import CodeBits
from ....graph.layers.elementwise import Cast
from ....graph.tensor import DType, Quantization, Shape, Tensor
from ...blocks import can_pack, dequantized_blocks
from ..table import MICROSOFT, reads
from ..tensors import FourBitTensor, data_type
from .common import along, generated


@dataclass(frozen=True)
class Scaling:
    """Builds the layers that quantize or dequantize with an ONNX node's scale and zero point.

    These may be constant or computed in the run, and apply per tensor, per axis or per block.
    """

    node: Node
    scale: Tensor
    zero: Tensor | None
    axis: int
    block: int
    fixed: Quantization | None
    """The scale and zero point as a Quantization, or None if they are not constant.

    It is also None where a Quantization cannot express them, as with a scale for each block.
    """

    @classmethod
    def of(cls, node: Node, scale: int, zero: int, axis: int = 1, block: int = 0) -> Self:
        """Take the scale and zero point from the node's inputs at indices `scale` and `zero`."""
        scales, zeros = node.input(scale), node.optional(zero)
        fits = scales.info.is_float and (not zeros or zeros.info.size in (1, scales.info.size))
        require(fits, f"{scales.info} cannot be a scale with the zero point {zeros and zeros.info}")
        fixed = None
        if not block and scales.rank <= 1 and scales.info.size:
            values, offsets = node.constant(scale), node.constant(zero) if zeros else 0
            if values is not None and offsets is not None and _usable(values):
                fixed = Quantization(values, offsets, axis)
        return cls(node, scales, zeros, axis, block, fixed)

    def with_quantization(self, net: Network, x: Tensor) -> Tensor:
        return net.apply(Cast(x.dtype, self.fixed), x)

    def dequantized(self, net: Network, x: Tensor, dtype: DTypeLike | None = None) -> Tensor:
        require(x.dtype.kind in "iu", f"expected integers, not {x.dtype}")
        dtype = self.scale.dtype if dtype is None else dtype
        if self.fixed:
            return net.dequantize(self.with_quantization(net, x), dtype)
        if self.scale.rank == 2 and can_pack(x, self.block):
            zero, axis = self.zero, checked_axis(self.axis, 2)
            require(not zero or zero.dtype == x.dtype, f"the zero point must be {x.dtype}")
            bits: CodeBits = 4 if isinstance(x, FourBitTensor) else 8
            scale = self.scale if self.scale.dtype == dtype else widened(net, self.scale)
            real = dequantized_blocks(
                net, x, scale, zero, bits=bits, block_size=self.block, axis=axis
            )
            return net.cast(real, dtype)
        scale = self._spread(net, widened(net, self.scale), x.shape)
        real = net.cast(x, scale.dtype)
        if self.zero:
            real = net.subtract(real, self._spread(net, net.cast(self.zero, real.dtype), x.shape))
        return net.cast(net.multiply(real, scale), dtype)

    def quantized(self, net: Network, x: Tensor, dtype: DType) -> Tensor:
        """Quantize `x` to integers of the zero point's type, or of `dtype` if there is none.

        The result carries no quantization parameters.
        """
        dtype = self.zero.dtype if self.zero else dtype
        require(dtype.kind in "iu", f"cannot quantize to {dtype}")
        if self.fixed:
            return net.cast(net.quantize(x, dtype, self.fixed), dtype)
        return self.stored(
            net, net.divide(x, self._spread(net, self.scale, x.shape, x.dtype)), dtype
        )

    def stored(self, net: Network, steps: Tensor, dtype: DType) -> Tensor:
        """Finish quantizing `steps`, a tensor that is already divided by the scale.

        It adds layers that round it, add the zero point, and saturate to the integer `dtype`.
        """
        whole = widened(net, net.unary(steps, "round"))
        if self.zero:
            whole = net.add(whole, self._spread(net, self.zero, whole.shape, whole.dtype))
        return net.cast(whole, dtype)

    def _spread(
        self, net: Network, values: Tensor, shape: Shape, dtype: DType | None = None
    ) -> Tensor:
        """Reshape or repeat the scales or zero points so that they broadcast to `shape`."""
        values = values if dtype is None else net.cast(values, dtype)
        if values.info.size == 1:
            return reshaped(net, values, ())
        axis = checked_axis(self.axis, len(shape))
        size = shape[axis]
        if not self.block:
            require(values.shape == (size,), f"{values.info} does not fit axis {axis} of {shape}")
            return along(net, values, axis, len(shape))
        expected = (*shape[:axis], -(-size // self.block), *shape[axis + 1 :])
        require(values.shape == expected, f"{values.info} does not fit the blocks of {shape}")
        blocks = generated(self.node, (size,), np.int64, _blocks, size, self.block)
        return net.gather(values, blocks, axis)


def _usable(scales: Array) -> bool:
    values = scales.astype(np.float32)
    return bool((np.isfinite(values) & (values > 0)).all())


def _blocks(size: int, block: int) -> Array:
    return np.arange(size) // block


@reads("DequantizeLinear", f"{MICROSOFT}.DequantizeLinear")
def dequantize_linear(
    net: Network, node: Node, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    dtype = data_type(output_dtype) if output_dtype else None
    return Scaling.of(node, 1, 2, axis, block_size).dequantized(net, node.input(0), dtype)


# `saturate` concerns only the 8-bit floats, which are refused as types.
@reads("QuantizeLinear", f"{MICROSOFT}.QuantizeLinear")
def quantize_linear(
    net: Network,
    node: Node,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    x, scaling = node.input(0), Scaling.of(node, 1, 2, axis, block_size)
    dtype = data_type(output_dtype) if output_dtype else np.dtype(np.uint8)
    if precision and data_type(precision) != np.float32:
        # The Quantize layer divides in float32.
        x, scaling = net.cast(x, data_type(precision)), replace(scaling, fixed=None)
    elif not (x.info.is_float and scaling.fixed):
        x = widened(net, x) if x.info.is_float else net.cast(x, np.float32)
    return scaling.quantized(net, x, dtype)


@reads("DynamicQuantizeLinear")
def dynamic_quantize_linear(net: Network, node: Node) -> tuple[Tensor, Tensor, Tensor]:
    return quantized_dynamically(net, node.input(0))


def quantized_dynamically(net: Network, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Quantize `x` to uint8 over its own range; return the values, the scale and the zero point."""
    low, high = net.minimum(net.reduce(x, "min"), 0), net.maximum(net.reduce(x, "max"), 0)
    width = net.subtract(high, low)
    scale = net.select(net.compare(width, 0, "equal"), 1, net.divide(width, 255))
    zero = net.unary(net.divide(net.unary(low, "neg"), scale), "round")
    steps = net.add(net.unary(net.divide(x, scale), "round"), zero)
    return net.cast(steps, np.uint8), scale, net.cast(zero, np.uint8)
