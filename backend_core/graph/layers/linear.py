"""Sums of products: convolutions and matrix multiplication.

Convolution, TransposeConvolution and MatMul all take data, weights and an optional bias with one
value for each output channel. Weights need not be constant. The operands' types select the
arithmetic:

| data | weights | bias | result |
|---|---|---|---|
| float | the same float, or quantized | the same float | the same, summed in float32 or wider |
| quantized | quantized | int32 or int64, in units of the two scales' product | quantized |
| plain integers | plain integers | the result's type | int32, or the operands' wider type |

Quantized weights have one scale, or one for each output channel. Quantized data is summed in
integers, as `(data - zero point) * (weights - zero point)`, so padding is real zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..tensor import INTEGERS, Shape, TensorInfo
from .base import Arithmetic, broadcast, join_shape, require, require_real, split_shape
from .window import Windowed


@dataclass(frozen=True, kw_only=True)
class Convolution(Windowed):
    """A convolution over one to three spatial axes.

    The weights are [output channels, input channels / groups, *window] in either layout.
    With as many groups as input channels it is depthwise: each input channel is read by its own
    run of consecutive output channels.
    """

    operands = (2, 3)
    groups: int = 1

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        data, weights = inputs[:2]
        batch, channels, spatial = split_shape(data.shape, self.layout)
        require(
            weights.rank == data.rank
            and self.groups > 0
            and weights.shape[1] * self.groups == channels
            and weights.shape[0] % self.groups == 0,
            f"weights {list(weights.shape)} do not fit {channels!r} channels in {self.groups} "
            "groups; expected [output channels, input channels / groups, *window]",
        )
        sizes = self.positions(spatial, weights.shape[2:])
        shape = join_shape(batch, weights.shape[0], sizes, self.layout)
        return [_result(inputs, shape, weights.shape[0], weight_axis=0)]


@dataclass(frozen=True, kw_only=True)
class TransposeConvolution(Windowed):
    """A transposed convolution over one to three spatial axes.

    The weights are [input channels, output channels / groups, *window] in either layout.
    `padding` is cut from the full result, and `output_padding` then lengthens each axis at its
    end. Scales along axis 1 of the weights repeat for each group.
    """

    operands = (2, 3)
    groups: int = 1
    output_padding: tuple[int, ...] = ()

    def resolve(self, inputs: Sequence[TensorInfo]) -> Self:
        filled = super().resolve(inputs)
        extra = self.output_padding or (0,) * len(filled.strides)
        fits = len(extra) == len(filled.strides) and all(n >= 0 for n in extra)
        require(fits, f"output_padding {extra} must be one size for each spatial axis")
        return filled.changed(output_padding=extra)

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        data, weights = inputs[:2]
        batch, channels, spatial = split_shape(data.shape, self.layout)
        require(
            weights.rank == data.rank
            and self.groups > 0
            and weights.shape[0] == channels
            and channels % self.groups == 0,
            f"weights {list(weights.shape)} do not fit {channels!r} channels in {self.groups} "
            "groups; expected [input channels, output channels / groups, *window]",
        )
        spans = self.spans(weights.shape[2:])
        sizes = [
            (size - 1) * stride + span - sum(cut) + extra if size else 0
            for size, stride, span, cut, extra in zip(
                spatial, self.strides, spans, self.padding, self.output_padding, strict=True
            )
        ]
        outputs = weights.shape[1] * self.groups
        return [_result(inputs, join_shape(batch, outputs, sizes, self.layout), outputs, 1)]

    def reaching(self, sizes: Sequence[int], inputs: Sequence[TensorInfo]) -> Self:
        """Return a copy whose `padding` and `output_padding` give the output these spatial sizes.

        Where an odd amount must be cut, the extra element comes off the end.
        """
        bare = self.changed(padding=(), output_padding=()).resolve(inputs)
        full = split_shape(bare.infer(inputs)[0].shape, self.layout)[2]
        require(len(sizes) == len(full), f"expected {len(full)} output sizes, not {list(sizes)}")
        cuts = [have - want for have, want in zip(full, sizes, strict=True)]
        return bare.changed(
            padding=tuple((cut // 2, cut - cut // 2) if cut > 0 else (0, 0) for cut in cuts),
            output_padding=tuple(max(-cut, 0) for cut in cuts),
        )


@dataclass(frozen=True)
class MatMul(Arithmetic):
    """`a @ b + bias` on the last two axes; the axes before them broadcast.

    A fully connected layer is this with `transpose_b`.
    """

    operands = (2, 3)
    transpose_a: bool = False
    transpose_b: bool = False

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        a, b = inputs[:2]
        require(a.rank >= 2 and b.rank >= 2, f"expected matrices, not {a} and {b}")
        rows, depth = a.shape[-2:][:: -1 if self.transpose_a else 1]
        other_depth, columns = b.shape[-2:][:: -1 if self.transpose_b else 1]
        require(
            depth == other_depth,
            f"cannot multiply {list(a.shape)} by {list(b.shape)}: "
            f"the inner sizes are {depth!r} and {other_depth!r}",
        )
        shape = (*broadcast(a.shape[:-2], b.shape[:-2]), rows, columns)
        return [_result(inputs, shape, columns, b.rank - (2 if self.transpose_b else 1))]


def _result(
    inputs: Sequence[TensorInfo], shape: Shape, channels: int, weight_axis: int
) -> TensorInfo:
    data, weights, *bias = inputs
    mismatch = f"{weights.dtype} weights cannot go with {data}"
    if weights.quantization:
        axis = weights.quantization.axis
        require(axis in (None, weight_axis), f"weight scales must lie along axis {weight_axis}")
    if data.quantization:
        require_real(data)
        require(weights.quantization, f"quantized data needs quantized weights, not {weights}")
        result, bias_types = data.with_shape(shape), [np.dtype(np.int32), np.dtype(np.int64)]
    elif data.is_float:
        require(weights.quantization or weights.dtype == data.dtype, mismatch)
        result, bias_types = data.with_shape(shape), [data.dtype]
    else:
        require({data.dtype, weights.dtype} <= INTEGERS and not weights.quantization, mismatch)
        narrow = max(data.dtype.itemsize, weights.dtype.itemsize) < 4
        require(narrow or data.dtype == weights.dtype, mismatch)
        result = TensorInfo(shape, np.int32 if narrow else data.dtype)
        bias_types = [result.dtype]
    for info in bias:
        require(
            info.shape == (channels,) and info.dtype in bias_types and not info.quantization,
            f"the bias must be plain {bias_types[0]}[{channels!r}], not {info}",
        )
    return result
