"""Reads ONNX's integer and QLinear operators, with those that ONNX Runtime's quantizer writes."""

import numpy as np

from ....frontend.imported import Node
from ....graph.adapting import reshaped
from ....graph.builder.network import Network
from ....graph.layers.base import require
from ....graph.tensor import Tensor
from ..table import MICROSOFT, Ints, reads
from .common import along, scalar
from .convolution import convolved, kernel
from .normalization import softmax_rows
from .pooling import from_first_window, pooled_globally, pooling, whole_window_mean
from .quantization import Scaling, quantized_dynamically
from .window import AutoPad, WindowAttributes


@reads("ConvInteger")
def integer_convolution(
    net: Network,
    node: Node,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
) -> Tensor:
    x, w = node.input(0), node.input(1)
    window = WindowAttributes.of(
        node, x.shape[2:], kernel(w, kernel_shape), strides, dilations, pads, auto_pad
    )
    x, w = _centred(net, x, zero_point(node, 2)), _centred(net, w, zero_point(node, 3))
    return convolved(net, x, w, None, window, group)


@reads("QLinearConv", f"{MICROSOFT}.QLinearConv")
def linear_convolution(
    net: Network,
    node: Node,
    *,
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    channels_last: int = 0,
) -> Tensor:
    x, w, bias = _channels_first(net, node.input(0), channels_last), node.input(3), node.optional(8)
    window = WindowAttributes.of(
        node, x.shape[2:], kernel(w, kernel_shape), strides, dilations, pads, auto_pad
    )
    data, weights, result = (
        Scaling.of(node, 1, 2),
        Scaling.of(node, 4, 5, 0),
        Scaling.of(node, 6, 7),
    )
    dtype = node.input(7).dtype
    if data.fixed and weights.fixed and result.fixed:
        x, w = data.with_quantization(net, x), weights.with_quantization(net, w)
        y = convolved(net, x, w, bias, window, group, quantization=result.fixed, stored_as=dtype)
    else:
        x, w = _centred(net, x, zero_point(node, 2)), _centred(net, w, zero_point(node, 5))
        sums = convolved(net, x, w, bias, window, group)
        scales = scalar(net, data.scale), along(net, weights.scale, 1, sums.rank)
        y = _requantized(net, sums, *scales, result)
    return _channels_back(net, net.cast(y, dtype), channels_last)


@reads("MatMulInteger")
def integer_matmul(net: Network, node: Node) -> Tensor:
    return integer_sums(net, node.input(0), zero_point(node, 2), node.input(1), zero_point(node, 3))


@reads("QLinearMatMul")
def linear_matmul(net: Network, node: Node) -> Tensor:
    a, b, dtype = node.input(0), node.input(3), node.input(7).dtype
    left, right, result = Scaling.of(node, 1, 2), Scaling.of(node, 4, 5, -1), Scaling.of(node, 6, 7)
    if left.fixed and left.fixed.axis is None and right.fixed and result.fixed:
        a, b = left.with_quantization(net, a), right.with_quantization(net, b)
        return net.cast(net.matmul(a, b, quantization=result.fixed, stored_as=dtype), dtype)
    sums = integer_sums(net, a, zero_point(node, 2), b, zero_point(node, 5))
    return _requantized(net, sums, _per_row(net, left.scale), _per_column(net, right.scale), result)


@reads(f"{MICROSOFT}.QGemm")
def linear_gemm(
    net: Network, node: Node, *, alpha: float = 1.0, transA: int = 0, transB: int = 0
) -> Tensor:
    a = net.transpose(node.input(0)) if transA else node.input(0)
    b, c = node.input(3), node.optional(6)
    require(a.rank == b.rank == 2, f"expected matrices, not {a.info} and {b.info}")
    left, right = Scaling.of(node, 1, 2), Scaling.of(node, 4, 5, 0 if transB else 1)
    result = Scaling.of(node, 7, 8) if node.optional(7) else None
    plain = alpha == 1 and (not c or c.shape == (b.shape[0 if transB else 1],))
    if plain and left.fixed and right.fixed and result and result.fixed:
        a, b, dtype = (
            left.with_quantization(net, a),
            right.with_quantization(net, b),
            node.input(8).dtype,
        )
        y = net.matmul(
            a, b, c, transpose_b=bool(transB), quantization=result.fixed, stored_as=dtype
        )
        return net.cast(y, dtype)
    sums = integer_sums(
        net, a, zero_point(node, 2), net.transpose(b) if transB else b, zero_point(node, 5)
    )
    sums, scale = net.add(sums, c) if c else sums, net.multiply(left.scale, alpha)
    if result:
        return _requantized(net, sums, scale, right.scale, result)
    return scaled_sums(net, sums, scale, right.scale, None)


@reads(f"{MICROSOFT}.MatMulIntegerToFloat")
def integer_matmul_to_float(net: Network, node: Node) -> Tensor:
    sums = integer_sums(net, node.input(0), zero_point(node, 4), node.input(1), zero_point(node, 5))
    return scaled_sums(net, sums, _per_row(net, node.input(2)), node.input(3), node.optional(6))


@reads(f"{MICROSOFT}.DynamicQuantizeMatMul")
def dynamic_matmul(net: Network, node: Node) -> Tensor:
    a, scale, zero = quantized_dynamically(net, node.input(0))
    sums = integer_sums(net, a, zero, node.input(1), zero_point(node, 3))
    return scaled_sums(net, sums, scale, node.input(2), node.optional(4))


def zero_point(node: Node, index: int) -> Tensor | None:
    """The zero point at input `index`, or None if it is left out or is a constant zero."""
    known = node.constant(index)
    return None if known is not None and not known.any() else node.optional(index)


def _centred(net: Network, x: Tensor, zero: Tensor | None) -> Tensor:
    """Subtract from 8-bit integers their zero point, which is per tensor or along axis 0."""
    require(x.dtype.itemsize == 1, f"expected 8-bit integers, not {x.dtype}")
    if zero is None:
        return x
    return net.subtract(net.cast(x, np.int16), along(net, net.cast(zero, np.int16), 0, x.rank))


def integer_sums(
    net: Network, a: Tensor, a_zero: Tensor | None, b: Tensor, b_zero: Tensor | None
) -> Tensor:
    """Add layers for the int32 product `(a - a_zero) @ (b - b_zero)`. None is a zero point of 0.

    The matmul takes the 8-bit operands as they are, and the zero points' terms are subtracted from
    its result.
    """
    require(a.dtype.itemsize == b.dtype.itemsize == 1, f"expected 8 bits: {a.info}, {b.info}")
    dropped = [-2] * (a.rank == 1) + [-1] * (b.rank == 1)
    a = net.reshape(a, (1, *a.shape)) if a.rank == 1 else a
    b = net.reshape(b, (*b.shape, 1)) if b.rank == 1 else b
    sums, depth = net.matmul(a, b), a.shape[-1]
    b_zero = b_zero and _per_column(net, net.cast(b_zero, np.int32))
    if b_zero:
        rows = net.reduce(net.cast(a, np.int32), "sum", -1, keep_dims=True)
        sums = net.subtract(sums, net.multiply(rows, b_zero))
    if a_zero:
        columns = net.matmul(net.fill((1, depth), 1, b.dtype), b)
        columns = net.subtract(columns, net.multiply(b_zero, depth)) if b_zero else columns
        sums = net.subtract(sums, net.multiply(_per_row(net, net.cast(a_zero, np.int32)), columns))
    return reshaped(net, sums, np.delete(sums.shape, dropped).tolist()) if dropped else sums


def _per_column(net: Network, values: Tensor) -> Tensor:
    return scalar(net, values) if values.info.size == 1 else values


def _per_row(net: Network, values: Tensor) -> Tensor:
    values = _per_column(net, values)
    return along(net, values, 0, 2) if values.rank == 1 else values


def scaled_sums(
    net: Network, sums: Tensor, left: Tensor, right: Tensor, bias: Tensor | None
) -> Tensor:
    scale = net.multiply(net.cast(left, np.float32), net.cast(_per_column(net, right), np.float32))
    result = net.cast(net.multiply(net.cast(sums, np.float32), scale), right.dtype)
    return net.add(result, bias) if bias else result


def _requantized(net: Network, sums: Tensor, left: Tensor, right: Tensor, to: Scaling) -> Tensor:
    left, right, scale = (net.cast(x, np.float32) for x in (left, right, _per_row(net, to.scale)))
    steps = net.multiply(net.cast(sums, np.float32), net.divide(net.multiply(left, right), scale))
    require(to.zero, "the output has no zero point")
    assert to.zero
    return to.stored(net, steps, to.zero.dtype)


# The rest are a float operator between a Dequantize and a Quantize, which the optimizer joins.


def _operand(net: Network, node: Node, index: int) -> Tensor:
    """Dequantize the node's input `index`, by the scale and zero point in the next two inputs."""
    return Scaling.of(node, index + 1, index + 2).dequantized(net, node.input(index))


def _result(net: Network, node: Node, y: Tensor, scale: int, like: int = 0) -> Tensor:
    return Scaling.of(node, scale, scale + 1).quantized(net, y, node.input(like).dtype)


@reads(f"{MICROSOFT}.QLinearAdd", f"{MICROSOFT}.QLinearMul")
def linear_binary(net: Network, node: Node) -> Tensor:
    combine = net.add if node.type.endswith("Add") else net.multiply
    return _result(net, node, combine(_operand(net, node, 0), _operand(net, node, 3)), 6)


@reads(f"{MICROSOFT}.QLinearSigmoid")
def linear_sigmoid(net: Network, node: Node) -> Tensor:
    return _result(net, node, net.activation(_operand(net, node, 0), "sigmoid"), 3)


@reads(f"{MICROSOFT}.QLinearLeakyRelu")
def linear_leaky_relu(net: Network, node: Node, *, alpha: float = 0.01) -> Tensor:
    return _result(net, node, net.activation(_operand(net, node, 0), "leaky_relu", alpha), 3)


@reads(f"{MICROSOFT}.QLinearSoftmax")
def linear_softmax(net: Network, node: Node, *, opset: int, axis: int = -1) -> Tensor:
    rows, axis = softmax_rows(net, node.input(0), axis, opset)
    y = net.softmax(Scaling.of(node, 1, 2).dequantized(net, rows), axis)
    return reshaped(net, _result(net, node, y, 3), node.input(0).shape)


@reads(f"{MICROSOFT}.QLinearConcat")
def linear_concat(net: Network, node: Node, *, axis: int) -> Tensor:
    parts = [_operand(net, node, index) for index in range(2, len(node.inputs), 3)]
    return _result(net, node, net.concat(parts, axis), 0, like=2)


@reads(f"{MICROSOFT}.QLinearWhere")
def linear_where(net: Network, node: Node) -> Tensor:
    y = net.select(node.input(0), _operand(net, node, 1), _operand(net, node, 4))
    return _result(net, node, y, 7, like=1)


@reads(f"{MICROSOFT}.QLinearGlobalAveragePool")
def linear_global_pool(net: Network, node: Node, *, channels_last: int = 0) -> Tensor:
    x = Scaling.of(node, 1, 2).dequantized(net, _channels_first(net, node.input(0), channels_last))
    y = _result(net, node, pooled_globally(net, x, "average"), 3)
    return _channels_back(net, y, channels_last)


@reads(f"{MICROSOFT}.QLinearAveragePool")
def linear_pool(
    net: Network,
    node: Node,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    count_include_pad: int = 0,
    ceil_mode: int = 0,
    strides: Ints = (),
    pads: Ints = (),
    channels_last: int = 0,
) -> Tensor:
    x = Scaling.of(node, 1, 2).dequantized(net, _channels_first(net, node.input(0), channels_last))
    window = WindowAttributes.of(node, x.shape[2:], kernel_shape, strides, (), pads, auto_pad)
    x = from_first_window(net, x, window, auto_pad)
    # Unlike AveragePool, this counts what a window overhangs as padding.
    whole = count_include_pad and whole_window_mean(x, window, ceil_mode)
    y = net.apply(whole or pooling("average", window, ceil_mode), x)
    return _channels_back(net, _result(net, node, y, 3), channels_last)


def _channels_first(net: Network, x: Tensor, channels_last: int) -> Tensor:
    return net.move_axis(x, -1, 1) if channels_last else x


def _channels_back(net: Network, y: Tensor, channels_last: int) -> Tensor:
    return net.move_axis(y, 1, -1) if channels_last else y
