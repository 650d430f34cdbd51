"""Fuzzer steps that add a random compute layer. Each takes a tensor, and returns the result."""

from typing import Any, get_args

import numpy as np

from ... import layers
from ...graph.layers import elementwise, reduction
from ...graph.layers import spatial as sampling
from ...graph.layers.base import channel_axis, split_shape
from ...graph.tensor import Tensor
from ..cases.linear import convolve, multiply
from .growth import Growth
from .operands import (
    FLOATS,
    NUMBERS,
    QUANTIZED,
    REALS,
    TYPES,
    among,
    axis_of,
    converted,
    like,
    partner,
    reshaped,
    size,
    spatial,
    type_of,
)


def convolution(net: Growth, x: Tensor) -> Tensor:
    x, layout = spatial(net, among(net, x, REALS))
    _, channels, sizes = split_shape(x.shape, layout)
    groups = net.pick((1, 1, max(channels, 1), _divisor(net, channels)))
    outputs = net.pick((channels, size(net))) if groups == 1 else groups * net.pick((1, 1, 2, 3))
    window = _window(net, len(sizes))
    attributes = _sliding(net, len(sizes)) | _weighted(net, x)
    return convolve(net, x, outputs, window, layout, groups, **attributes)


def transpose_convolution(net: Growth, x: Tensor) -> Tensor:
    x, layout = spatial(net, among(net, x, REALS))
    _, channels, sizes = split_shape(x.shape, layout)
    groups, each = _divisor(net, channels), 1 + net.below(5)
    shape = (channels, each, *_window(net, len(sizes)))
    weights = net.weights(
        x, shape, 2 * channels // groups, net.pick((None, 1)), None, not net.one_in(6)
    )
    bias = None if net.one_in(3) else net.bias(x, weights, groups * each)
    attributes: dict[str, Any] = _sliding(net, len(sizes)) | {
        "padding": net.below(2),
        "output_padding": net.below(2),
    }
    return net.transpose_convolution(x, weights, bias, groups=groups, layout=layout, **attributes)


def matmul(net: Growth, x: Tensor) -> Tensor:
    x = among(net, x, REALS)
    x = x if x.rank > 1 else reshaped(net, x, 2)
    flips: dict[str, Any] = {"transpose_a": net.one_in(5), "transpose_b": net.one_in(2)}
    if net.one_in(5):
        return net.matmul(
            x, x, transpose_a=not flips["transpose_b"], transpose_b=flips["transpose_b"]
        )
    depth = x.shape[-2 if flips["transpose_a"] else -1]
    matrix = (depth, net.pick((depth, size(net))))[:: -1 if flips["transpose_b"] else 1]
    batch = [net.pick((n, 1)) for n in x.shape[:-2]] if net.one_in(4) else []
    return multiply(net, x, (*batch, *matrix), **flips, **_weighted(net, x))


def pooling(net: Growth, x: Tensor) -> Tensor:
    x, layout = spatial(net, among(net, x, REALS))
    function = net.pick(get_args(sampling.PoolingFunction))
    if net.one_in(5):
        return net.pooling(x, function, layout=layout)
    attributes = _sliding(net, x.rank - 2)
    attributes |= {"ceil_mode": net.one_in(3), "count_padding": net.one_in(3)}
    return net.pooling(x, function, _window(net, x.rank - 2), layout=layout, **attributes)


def resize(net: Growth, x: Tensor) -> Tensor:
    x, layout = spatial(net, among(net, x, REALS))
    kept = (0, channel_axis(layout, x.rank))
    shape = [n if axis in kept else net.pick((2 * n, size(net))) for axis, n in enumerate(x.shape)]
    kinds = (sampling.ResizeMode, sampling.Coordinates, sampling.NearestRule)
    mode, coordinates, nearest = (net.pick(get_args(kind)) for kind in kinds)
    return net.resize(x, shape, mode, coordinates, nearest)


def clamp(net: Growth, x: Tensor) -> Tensor:
    x = among(net, x, REALS)
    if net.one_in(2):
        return net.activation(x, "clip", net.pick((0, -1, 0.25)), net.pick((6, 1)))
    return net.relu(x)


def activation(net: Growth, x: Tensor) -> Tensor:
    x = among(net, x, REALS)
    if net.one_in(8):
        return net.prelu(x, partner(net, x))
    function = net.pick(get_args(elementwise.ActivationFunction))
    parameters = (net.pick((0.3, -1.5)), 0.7) if net.one_in(2) else ()
    return net.activation(x, function, *parameters)


def unary(net: Growth, x: Tensor) -> Tensor:
    if x.dtype == bool:
        return net.unary(x, "not")
    real = x.info.is_float or x.quantization
    functions = get_args(elementwise.UnaryFunction) if real else ("abs", "neg", "sign", "not")
    function = net.pick(functions)
    if function in ("log", "sqrt", "rsqrt", "reciprocal", "acosh"):
        x = net.activation(net.unary(x, "abs"), "linear", 1, 1)
    return net.unary(x, function)


def arithmetic(net: Growth, x: Tensor) -> Tensor:
    x = among(net, x, NUMBERS)
    combine = net.pick((net.add, net.multiply, net.add, net.subtract))
    a, b = [x, partner(net, x)][:: net.pick((1, -1))]
    return combine(a, b)


def binary(net: Growth, x: Tensor) -> Tensor:
    logical = ("and", "or", "xor")
    function = net.pick(logical if x.dtype == bool else get_args(elementwise.BinaryFunction))
    a, b = [x, partner(net, x, (1, 3))][:: net.pick((1, -1))]
    return net.binary(a, b, function)


def choice(net: Growth, x: Tensor) -> Tensor:
    condition = net.compare(x, partner(net, x), net.pick(get_args(elementwise.Relation)))
    return condition if net.one_in(4) else net.select(condition, x, like(net, x, x.shape[1:]))


def conversion(net: Growth, x: Tensor) -> Tensor:
    return converted(net, x, net.pick(TYPES))


def simulated_quantization(net: Growth, x: Tensor) -> Tensor:
    """Add a float layer between Dequantize and Quantize, as exporters write a quantized one."""
    x = among(net, x, QUANTIZED)
    step = net.pick((convolution, matmul, pooling, activation, softmax, reduce))
    y = step(net, net.dequantize(x))
    return converted(net, clamp(net, y) if net.one_in(3) else y, type_of(x))


def reduce(net: Growth, x: Tensor) -> Tensor:
    axes = [axis for axis in range(x.rank) if net.one_in(3)]
    function = net.pick(get_args(reduction.ReduceFunction))
    return net.reduce(x, function, axes or [axis_of(net, x)], not net.one_in(3))


def scan(net: Growth, x: Tensor) -> Tensor:
    if net.one_in(2):
        dtype = net.pick((np.int64, np.int32))
        return net.arg_min_max(x, net.pick(("max", "min")), axis_of(net, x), net.one_in(2), dtype)
    x = among(net, x, (*FLOATS, "int32", "int64"))
    return net.cumulative_sum(x, axis_of(net, x), net.one_in(2), net.one_in(2))


def softmax(net: Growth, x: Tensor) -> Tensor:
    x = among(net, x, REALS)
    if net.one_in(3):
        return net.l2_normalization(x, axis_of(net, x))
    return net.softmax(x, axis_of(net, x), net.pick((1, 0.5)), net.one_in(3))


def batch_normalization(net: Growth, x: Tensor) -> Tensor:
    x, layout = spatial(net, among(net, x, FLOATS))
    axis, spans = channel_axis(layout, x.rank), ((-2, 2), (-1, 1), (-1, 1), (0.5, 2))
    vectors = (net.data([x.shape[axis]], s, type_of(x), constant=not net.one_in(12)) for s in spans)
    return net.apply(layers.BatchNormalization(axis), x, *vectors)


def normalization(net: Growth, x: Tensor) -> Tensor:
    x = among(net, x, FLOATS)
    if not net.one_in(2):
        axis = axis_of(net, x) if net.one_in(3) else -1
        affine = [like(net, x, x.shape[axis:]) for _ in range(net.below(3))]
        return net.apply(layers.LayerNormalization(axis, 1e-3, net.one_in(3)), x, *affine)
    x, layout = spatial(net, x)
    if net.one_in(2):
        region = net.pick(("across", "within"))
        descriptor = layers.LocalResponseNormalization(1 + net.below(5), 0.2, layout=layout)
        return net.apply(descriptor.changed(region=region), x)
    channels = split_shape(x.shape, layout)[1]
    scale, offset = like(net, x, [channels]), like(net, x, [channels])
    return net.group_normalization(x, scale, offset, _divisor(net, channels), 1e-3, layout)


def attention(net: Growth, x: Tensor) -> Tensor:
    x = among(net, x, FLOATS)
    if x.dtype == np.float32 and x.info.size and net.one_in(4):
        return _decoder_block(net, x)
    x = x if x.rank > 1 else reshaped(net, x, 3)
    shape = (*x.shape[:-2], size(net), x.shape[-1])
    key = x if net.one_in(2) else like(net, x, shape)
    value = key if net.one_in(2) else like(net, x, (*key.shape[:-1], size(net)))
    return net.attention(x, key, value, like(net, x, key.shape[-2:-1]) if net.one_in(2) else None)


def _decoder_block(net: Growth, x: Tensor) -> Tensor:
    """Add a tiny transformer decoder step on a few elements of `x`, and return its result.

    It has a 4-bit embedding and matmul, a rotary embedding, a KV cache update and attention.
    """
    steps, codes = min(x.info.size, 1 + net.below(6)), np.arange(128) * 37 + net.below(256)
    weights = (
        net.constant(codes.astype(np.uint8).reshape(16, 8)),
        net.constant(np.full((16, 1), 1 / 32, np.float32)),
    )
    ids = net.constant(np.array([[[net.below(16) for _ in range(steps)]]], np.int32))
    first = net.slice_axis(net.reshape(x, (1, 1, x.info.size, 1)), 2, 0, steps)
    y = net.add(net.apply(layers.BlockQuantizedGather(4, 16, 16), ids, *weights), first)
    y = net.apply(layers.BlockQuantizedMatMul(4, 16), y, *weights)
    angles = np.arange(16 * steps, dtype=np.float32).reshape(steps, 16)
    tables = (net.constant(function(angles)) for function in (np.cos, np.sin))
    y = net.apply(layers.RotaryEmbedding(interleaved=net.one_in(2)), y, *tables)
    past = net.reshape(net.apply(layers.BlockDequantize(4, 16, 16), *weights), (1, 1, 16, 16))
    cache = net.apply(layers.CacheUpdate(16 + steps), y, past, net.constant([16], np.int32))
    return net.apply(layers.GroupedQueryAttention(0.25), y, cache, cache)


def _divisor(net: Growth, number: int) -> int:
    return net.pick([n for n in range(1, max(number, 1) + 1) if number % n == 0])


def _window(net: Growth, count: int) -> tuple[int, ...]:
    if net.one_in(3):
        return tuple(1 + net.below(4) for _ in range(count))
    return (net.pick((1, 3, 3, 2)),) * count


def _sliding(net: Growth, count: int) -> dict[str, Any]:
    uneven = [(net.below(3), net.below(3)) for _ in range(count)]
    return {
        "strides": [net.pick((1, 1, 1, 2, 3)) for _ in range(count)] if net.one_in(2) else 1,
        "dilations": [1 + net.below(2) for _ in range(count)] if net.one_in(4) else 1,
        "padding": net.pick((0, "same", "same", uneven)),
    }


def _weighted(net: Growth, x: Tensor) -> dict[str, Any]:
    return {
        "bias": not net.one_in(3),
        "constant": not net.one_in(6),
        "per_channel": not net.one_in(3),
        "weights": "qint8" if x.info.is_float and net.one_in(6) else None,
    }
