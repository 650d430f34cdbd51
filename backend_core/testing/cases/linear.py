"""Conformance cases for convolutions and matrix multiplication."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ... import layers
from ...graph.tensor import Quantization, Shape, Tensor
from .builder import CaseBuilder, Span
from .case import Case, F, Q, each

LAST: layers.Layout = "channels_last"


def cases() -> Iterator[Case]:
    yield from _convolutions()
    yield from _depthwise_convolutions()
    yield from _transpose_convolutions()
    yield from _matmuls()


def _convolutions() -> Iterator[Case]:
    case = functools.partial(each, layers.Convolution)
    small = (convolution, (2, 5, 9, 7), 11)
    yield from case("same", f"{F} {Q} float32* float16*", *small, (3, 3), padding="same")
    yield from case(
        "same_last",
        f"{F} {Q} qint8*",
        *small,
        (3, 3),
        padding="same",
        layout=LAST,
        rounding="double",
    )
    yield from case("pointwise", "float32 qint8", *small, (1, 1))
    yield from case("pointwise_last", "float32* float16 quint8", *small, (1, 1), layout=LAST)
    yield from case("pointwise_strided", "float32", *small, (1, 1), strides=2)
    yield from case("pointwise_padded", "float32", *small, (1, 1), padding=1)
    yield from case("no_bias", "float32 qint8", *small, (2, 3), bias=False)
    yield from case(
        "uneven", "float32* quint8", *small, (3, 2), strides=(2, 3), padding=((0, 1), (2, 0))
    )
    yield from case("dilated", "float32* qint8", *small, (3, 2), dilations=(2, 3), padding=(2, 1))
    yield from case(
        "dilated_strided_last", "float32", *small, (2, 3), dilations=2, strides=2, layout=LAST
    )
    yield from case("padding_past_window", "float32", *small, (2, 2), padding=3)
    yield from case("whole_image", "float32", *small, (9, 7))
    yield from case("run_time_weights", "float32* float16 qint8", *small, (3, 3), constant=False)
    yield from case("run_time_weights_last", "float32", *small, (3, 3), constant=False, layout=LAST)
    yield from case(
        "per_tensor",
        f"{Q} quint8*",
        *small,
        (3, 3),
        padding=1,
        per_channel=False,
        rounding="double",
    )
    yield from case("single_rounding", "qint8 qint16", *small, (3, 3), rounding="single")
    yield from case("lowest_zero_point", "qint8", *small, (3, 3), padding=1, span=(0, 3))
    yield from case("int8_weights", "float32 float16", *small, (3, 3), weights="qint8")
    yield from case("integers", "uint8 int8", *small, (3, 3), padding=1)
    grouped = (convolution, (2, 6, 7, 8), 15, (3, 3))
    yield from case("grouped", "float32* float16 qint8", *grouped, groups=3, padding=1)
    yield from case("grouped_last", "float32", *grouped, groups=3, strides=2, layout=LAST)
    yield from case("grouped_run_time_weights", "float32", *grouped, groups=3, constant=False)
    yield from case("wide_groups", "float32", convolution, (1, 32, 6, 6), 64, (3, 3), groups=2)
    line = (convolution, (2, 3, 37), 7, (5,))
    yield from case("1d", "float32* qint8", *line, strides=2, dilations=2, padding=[(3, 1)])
    yield from case("1d_last", "float32", *line, padding="same", layout=LAST)
    volume = (convolution, (2, 3, 5, 6, 7), 5, (2, 3, 3))
    yield from case(
        "3d", f"float32* float16 {Q}", *volume, strides=(1, 2, 1), padding=((1, 0), 1, (0, 2))
    )
    yield from case("3d_last", "float32", *volume, dilations=(2, 1, 2), layout=LAST)
    stem = (convolution, (1, 3, 45, 45), 45, (7, 7))
    yield from case("stem", "float32 qint8", *stem, strides=2, padding=3)
    yield from case("one_channel", "float32", convolution, (1, 1, 13, 13), 1, (5, 5), padding=2)
    large = (convolution, (2, 67, 19, 21), 150)
    yield from case("tiles", "float32* float16 qint8* qint16", *large, (3, 3), padding=1)
    yield from case("tiles_last", "float32", *large, (3, 3), strides=2, layout=LAST)
    yield from case("whole_tiles", "float32 float16", convolution, (1, 64, 18, 18), 128, (3, 3))
    deep = (convolution, (1, 300, 17, 17), 270, (1, 1))
    yield from case("pointwise_tiles", "float32 float16 qint8", *deep, layout=LAST)
    yield from case("few_pixels", "float32", convolution, (1, 260, 3, 3), 200, (3, 3), padding=1)
    yield from case("empty_batch", "float32", convolution, (0, 3, 5, 5), 4, (3, 3))
    yield from case("no_input_channels", "float32", convolution, (1, 0, 5, 5), 4, (3, 3))
    yield from case("nan", "float32", _convolution_of_nan)
    for rounding in ("half_even", "single", "double"):
        yield from case(f"ties_{rounding}", "qint8", _ties, rounding, spatial=True)


def _depthwise_convolutions() -> Iterator[Case]:
    def case(variant: str, types: str, shape: Shape, *args: Any, **kw: Any) -> Iterator[Case]:
        name = f"depthwise{variant}"
        return each(
            layers.Convolution, name, types, convolution, shape, *args, groups=shape[1], **kw
        )

    small = ((2, 7, 9, 11), 7)
    yield from case("", f"{F} {Q} float32*", *small, (3, 3), padding=1)
    yield from case(
        "_last", "float32 qint8*", *small, (3, 3), padding=1, layout=LAST, rounding="double"
    )
    yield from case("_strided", "float32 qint8", *small, (3, 3), strides=2, padding=[(0, 1)] * 2)
    yield from case("_dilated", "float32", *small, (3, 2), dilations=(2, 3), bias=False)
    yield from case("_per_tensor", "quint8", *small, (5, 5), padding=2, per_channel=False)
    yield from case("_run_time_weights", "float32 qint8", *small, (3, 3), constant=False)
    yield from case("_int8_weights", "float32", *small, (3, 3), weights="qint8")
    yield from case("_multiplier", "float32* qint8", (2, 5, 8, 7), 15, (3, 3), padding=1)
    yield from case("_multiplier_last", "float32", (1, 32, 6, 6), 192, (3, 3), layout=LAST)
    yield from case("_1d", "float32", (2, 9, 33), 9, (7,), padding=3)
    yield from case("_3d", "float32", (1, 5, 4, 6, 5), 10, (3, 3, 3), padding=1)
    yield from case("_tiles", "float32 float16 qint8", (2, 100, 37, 35), 100, (3, 3), padding=1)


def _transpose_convolutions() -> Iterator[Case]:
    case = functools.partial(each, layers.TransposeConvolution)
    small = (_transpose_convolution, (2, 6, 5, 4), 9)
    yield from case("strided", f"{F} {Q} float32*", *small, (3, 3), strides=2, padding=1)
    yield from case(
        "strided_last", "float32 qint8*", *small, (4, 4), strides=2, layout=LAST, rounding="double"
    )
    yield from case("unit_stride", "float32", *small, (3, 2), bias=False)
    yield from case("gaps", "float32", *small, (2, 1), strides=3)
    yield from case("dilated", "float32", *small, (3, 2), strides=2, dilations=(2, 3))
    yield from case(
        "output_padding",
        "float32",
        *small,
        (3, 3),
        strides=(2, 3),
        padding=((1, 0), (0, 2)),
        output_padding=(1, 2),
    )
    yield from case("output_sizes", "float32", *small, (3, 3), strides=2, output_sizes=(10, 10))
    yield from case("grouped", "float32 qint8", *small, (3, 3), strides=2, groups=3)
    yield from case("run_time_weights", "float32", *small, (2, 2), strides=2, constant=False)
    recipe = _transpose_convolution
    yield from case("depthwise", "float32", recipe, (1, 5, 4, 4), 5, (4, 4), strides=2, groups=5)
    yield from case("1d", "float32", recipe, (2, 3, 17), 5, (5,), strides=3, padding=1)
    yield from case("3d", "float32", recipe, (1, 3, 3, 4, 2), 4, (2, 3, 2), strides=(2, 1, 2))
    yield from case("tiles", "float32", recipe, (1, 70, 13, 11), 67, (4, 4), strides=2, padding=1)


def _matmuls() -> Iterator[Case]:
    case = functools.partial(each, layers.MatMul)
    dense = functools.partial(matmul, transpose_b=True)
    small = (dense, (5, 37), (19, 37))
    yield from case("fully_connected", f"{F} {Q} float32* qint8*", *small, rounding="single")
    yield from case("double_rounding", "quint8", *small, rounding="double", per_channel=False)
    yield from case("half_even", f"{Q} qint16*", *small)
    yield from case("no_bias", "float32 qint8", *small, bias=False)
    yield from case("int8_weights", "float32* float16", *small, weights="qint8")
    yield from case("one_row", "float32 float16 qint8", dense, (1, 515), (203, 515))
    yield from case("one_column", "float32", dense, (67, 130), (1, 130))
    yield from case("rank_4_data", "float32", matmul, (2, 3, 5, 9), (9, 13))
    yield from case("run_time_bias", "float32", *small, constant=False)
    both = functools.partial(matmul, constant=False, bias=False, per_channel=False)
    yield from case("batched", f"{F} {Q} float32*", both, (3, 7, 13), (3, 13, 5))
    yield from case("transpose_a", "float32 qint8", both, (2, 13, 7), (2, 13, 5), transpose_a=True)
    yield from case("transpose_b", "float32 quint8", both, (2, 7, 13), (2, 5, 13), transpose_b=True)
    yield from case(
        "transpose_both", "float32", both, (13, 7), (5, 13), transpose_a=True, transpose_b=True
    )
    yield from case("broadcast", "float32* qint8", both, (2, 1, 3, 7, 6), (4, 1, 6, 5))
    yield from case("broadcast_a", "float32", both, (7, 6), (3, 6, 5))
    yield from case("rank_8", "float32", both, (2, 1, 2, 1, 2, 1, 3, 4), (1, 2, 1, 2, 1, 2, 4, 3))
    yield from case("batched_constant", "float32", matmul, (2, 3, 7, 6), (3, 6, 5))
    yield from case("outer_product", "float32", both, (9, 1), (1, 11))
    yield from case("constant_a", "float32", _constant_times_data)
    yield from case("integers", "uint8 int8 int32 int64", both, (7, 33), (33, 5))
    yield from case("tiles", f"{F} {Q} float32* float16*", dense, (261, 333), (275, 333))
    yield from case("run_time_tiles", "float32 float16 quint8", both, (2, 150, 270), (2, 270, 135))
    yield from case("whole_tiles", "float32 float16 qint8", matmul, (256, 256), (256, 384))
    yield from case("long_sum", "float32 float16 qint8", dense, (3, 12001), (17, 12001))
    yield from case("no_rows", "float32", dense, (0, 5), (3, 5))
    yield from case("no_depth", "float32 qint8", dense, (4, 0), (3, 0))
    yield from case("nan", "float32", _matmul_of_nan)
    yield from case("extreme_sums", "quint8 qint8 qint16", _extreme_sums)
    yield from case("ties_half_even", "qint8", _ties, "half_even")
    yield from case("ties_single", "qint8* qint16", _ties, "single")
    yield from case("ties_double", "qint8*", _ties, "double")
    yield from case("multiplier_above_one", "qint8", _ties, "double", scale=0.3)


def convolution(
    net: CaseBuilder,
    shape: Shape,
    outputs: int,
    window: Shape,
    layout: layers.Layout = "channels_first",
    span: Span | None = None,
    **attributes: Any,
) -> Tensor:
    return convolve(net, net.image(shape, layout, span), outputs, window, layout, **attributes)


def convolve(
    net: CaseBuilder,
    x: Tensor,
    outputs: int,
    window: Shape,
    layout: layers.Layout = "channels_first",
    groups: int = 1,
    **attributes: Any,
) -> Tensor:
    """Add a convolution of `x` to `outputs` channels, with random weights and bias."""
    shape = (outputs, x.shape[-1 if layout == LAST else 1] // groups, *window)
    operands = _operands(net, x, shape, math.prod(shape[1:]), 0, outputs, attributes)
    return net.convolution(x, *operands, groups=groups, layout=layout, **attributes)


def matmul(net: CaseBuilder, a: Shape, b: Shape, **attributes: Any) -> Tensor:
    return multiply(net, net.data(a), b, **attributes)


def multiply(net: CaseBuilder, x: Tensor, shape: Shape, **attributes: Any) -> Tensor:
    """Add a matmul of `x` by random weights of `shape`, with a random bias by default."""
    inner, outer = (-1, -2) if attributes.get("transpose_b") else (-2, -1)
    operands = _operands(net, x, shape, shape[inner], outer, shape[outer], attributes)
    return net.matmul(x, *operands, **attributes)


def _transpose_convolution(
    net: CaseBuilder,
    shape: Shape,
    outputs: int,
    window: Shape,
    layout: layers.Layout = "channels_first",
    **attributes: Any,
) -> Tensor:
    return transpose_convolve(net, net.image(shape, layout), outputs, window, layout, **attributes)


def transpose_convolve(
    net: CaseBuilder,
    x: Tensor,
    outputs: int,
    window: Shape,
    layout: layers.Layout = "channels_first",
    groups: int = 1,
    **attributes: Any,
) -> Tensor:
    """Add a transposed convolution of `x` to `outputs` channels, with random weights and bias."""
    channels = x.shape[-1 if layout == LAST else 1]
    filters = (channels, outputs // groups, *window)
    operands = _operands(net, x, filters, 2 * channels // groups, 1, outputs, attributes)
    return net.transpose_convolution(x, *operands, groups=groups, layout=layout, **attributes)


def _operands(
    net: CaseBuilder,
    x: Tensor,
    shape: Shape,
    depth: int,
    axis: int,
    outputs: int,
    attributes: dict[str, Any],
) -> tuple[Tensor, Tensor | None]:
    """Add random weights of `shape` for `x` and a bias of `outputs` values, and return both.

    `depth` is the length of each sum, and `axis` is the weights' output-channel axis. It pops
    "constant", "per_channel", "weights" and "bias" from `attributes`, and sets a default
    "quantization" there if `x` is quantized. The bias is None if "bias" is false.
    """
    constant = attributes.pop("constant", True)
    scaled_axis = axis if attributes.pop("per_channel", True) else None
    weights = net.weights(x, shape, depth, scaled_axis, attributes.pop("weights", None), constant)
    if x.quantization:
        attributes.setdefault("quantization", net.within(-3, 2.5)["quantization"])
    return weights, net.bias(x, weights, outputs, constant) if attributes.pop(
        "bias", True
    ) else None


def _constant_times_data(net: CaseBuilder) -> Tensor:
    return net.matmul(net.data((6, 11), constant=True), net.data((2, 11, 9)))


def _convolution_of_nan(net: CaseBuilder) -> Tensor:
    x = net.data((1, 3, 12, 12), special=[np.nan, np.inf])
    return convolve(net, x, 5, (3, 3), padding=1)


def _matmul_of_nan(net: CaseBuilder) -> Tensor:
    return multiply(net, net.data((9, 13), special=[np.nan, np.inf, -np.inf]), (13, 7))


def _extreme_sums(net: CaseBuilder) -> Tensor:
    """Add a quantized matmul of operands at their type's limits, to catch narrow accumulators.

    Two products together overflow 16 bits, and the partial sums are too large for float32 to hold
    exactly.
    """
    dtype, depth = np.dtype(net.type[1:]), 2051
    top = np.iinfo(dtype).max
    x = net.given(np.full((3, depth), top) - np.arange(3)[:, None], span=(0, 1))
    stored = np.full((5, depth), 127)
    stored[:, 1026:] = -127
    weights = net.constant(stored - np.eye(5, depth, dtype=int), np.int8, Quantization(1 / 256))
    return net.fully_connected(x, weights, np.arange(5), rounding="single")


def _ties(
    net: CaseBuilder, rounding: layers.Rounding, spatial: bool = False, scale: float = 4.0
) -> Tensor:
    """Add a layer that divides every integer from -128 to 127 by `scale`, under `rounding`.

    The rounding modes differ on the halves and quarters that result. It is a 1x1 convolution if
    `spatial`, or else a matmul.
    """
    sums = np.arange(-128, 128).reshape((1, 1, 16, 16) if spatial else (256, 1))
    info = net.constant(sums, net.type[1:], Quantization(1)).info
    x = net.drawn(info, lambda random: random.permutation(sums.ravel()))
    weights = net.constant(np.ones((1,) * x.rank), np.int8, Quantization(1))
    result = Quantization(scale, 0 if net.type == "qint16" else 3)
    if spatial:
        return net.convolution(x, weights, quantization=result, rounding=rounding)
    return net.matmul(x, weights, quantization=result, rounding=rounding)
