"""Conformance cases for short chains of layers, which a backend may fuse, alias or re-lay out.

In a quantized chain only the last layer may round differently from `ref`, so the tolerance for one
layer holds. The layers before it are integer sums, moves, or clamps that keep their scale.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ... import layers
from ...graph.layers.elementwise import ActivationFunction
from ...graph.tensor import Quantization, Tensor
from ..agreement import Tolerance, layer_tolerance
from .builder import CaseBuilder
from .case import Case, CaseRecipe, each
from .linear import LAST, convolve, multiply

FIRST: layers.Layout = "channels_first"


def cases() -> Iterator[Case]:
    def case(variant: str, types: str, recipe: CaseRecipe, *arguments: Any) -> Iterator[Case]:
        return each("chain", variant, types, strictly, recipe, *arguments)

    yield from case("convolution_relu", "float32* float16 qint8*", _activated, "relu")
    yield from case("convolution_clip_last", "float32 quint8", _activated, "clip", LAST)
    yield from case("convolution_hard_swish", "float32 qint8", _activated, "hard_swish")
    yield from case("convolution_prelu", "float32", _convolution_prelu)
    yield from case("convolution_normalization_relu", "float32*", _normalized, False)
    yield from case("needed_middle_results", "float32*", _normalized, True)
    yield from case("residual", "float32* float16 qint8", _residual, FIRST)
    yield from case("residual_last", "float32 quint8", _residual, LAST)
    yield from case("residual_subtracted", "float32", _residual_subtracted)
    yield from case("broadcast_after_convolution", "float32", _broadcast_after_convolution)
    yield from case("two_convolutions_added", "float32 qint8", _two_convolutions_added)
    yield from case("inverted_residual", "float32* float16 qint8*", _inverted_residual, FIRST)
    yield from case("inverted_residual_last", "float32", _inverted_residual, LAST)
    yield from case("squeeze_and_excite", "float32*", _squeeze_and_excite)
    yield from case("pad_convolution", "float32 qint8", _pad_convolution)
    yield from case("pad_max_pooling", "float32 qint8", _pad_pooling, "max")
    yield from case("pad_average_pooling", "float32", _pad_pooling, "average")
    yield from case("pad_quantize", "float32*", _pad_quantize)
    yield from case("pad_dequantize", "qint8* quint8", _pad_dequantize)
    yield from case("concat_between", "float32* float16 qint8", _concat_between, FIRST, 1, 5)
    yield from case("concat_between_last", "float32", _concat_between, LAST, 3, 5)
    yield from case("concat_whole_vectors", "float32", _concat_between, FIRST, 1, 16)
    yield from case("concat_rows_between", "float32", _concat_between, FIRST, 2, 5)
    yield from case("nested_concats", "float32*", _nested_concats)
    yield from case("split_between", "float32* qint8", _split_between, FIRST)
    yield from case("split_between_last", "float32", _split_between, LAST)
    yield from case("split_and_swap", "float32", _split_and_swap)
    yield from case("transposes_between", "float32*", _transposes_between)
    yield from case("shuffle_between", "float32", _shuffle_between)
    yield from case("upsampling_skip", "float32", _upsampling_skip)
    yield from case("pixel_shuffle", "float32", _pixel_shuffle)
    yield from case("space_to_batch_convolution", "float32", _through_batch)
    yield from case("classifier", "float32* float16 qint8", _classifier)
    yield from case("detection_heads", "float32", _detection_heads)
    yield from case("feed_forward", "float32* float16 bfloat16", _feed_forward)
    yield from case("attention_in_pieces", "float32* float16", _attention_in_pieces)
    yield from case("elementwise", "float32* float16", _elementwise)
    for function in ("add", "subtract", "multiply", "divide"):
        yield from case(f"{function}_relu", "float32", _binary_relu, function)
    yield from case("matmul_by_itself_relu", "float32", _matmul_by_itself)
    yield from case("elementwise_branches", "float32", _elementwise_branches)
    yield from case("long_elementwise", "float32", _long_elementwise)
    yield from case("mixed_types", "float32", _mixed_types)
    yield from case("half_between", "float32", _half_between)
    yield from case("moves", "float32* qint8 int64", _moves)
    yield from case("shared_weights", "float32", _shared_weights)
    yield from case("quantize_convolve_dequantize", "qint8", _quantized_island)
    yield from case("borders", "float32* qint8", _borders)


def strictly(net: CaseBuilder, recipe: CaseRecipe, *arguments: Any) -> Tensor | Sequence[Tensor]:
    """Add the layers of `recipe` to `net`, set a tight tolerance, and return the outputs.

    A quantized chain with an inexact layer may be off by one quantization step, and a 16-bit float
    chain by the sum of its layers' tolerances. Other chains, and any whose recipe sets a tolerance,
    are left as they are.
    """
    outputs: Tensor | Sequence[Tensor] = recipe(net, *arguments)
    if net.tolerance:
        return outputs
    if net.quantized and any(layer_tolerance(layer).absolute for layer in net):
        net.tolerance = Tolerance(absolute=1)
    elif net.type in ("float16", "bfloat16"):
        net.tolerance = Tolerance(relative=sum(layer_tolerance(layer).relative for layer in net))
    return outputs


_same = functools.partial(convolve, padding="same")


def batch_normalization(net: CaseBuilder, x: Tensor) -> Tensor:
    spans = ((-2, 2), (-1, 1), (-1, 1), (0.5, 2))
    scale, offset, mean, variance = (net.data(x.shape[1:2], s, constant=True) for s in spans)
    return net.batch_normalization(x, scale, offset, mean, variance)


def _activated(
    net: CaseBuilder, function: ActivationFunction, layout: layers.Layout = FIRST
) -> Tensor:
    y = _same(net, net.image((2, 5, 9, 7), layout), 11, (3, 3), layout)
    return net.activation(y, function, *((-0.5, 1.0) if function == "clip" else ()))


def _convolution_prelu(net: CaseBuilder) -> Tensor:
    y = _same(net, net.data((1, 5, 9, 7)), 11, (3, 3))
    return net.prelu(y, net.data((11, 1, 1), constant=True))


def _normalized(net: CaseBuilder, keep: bool) -> list[Tensor]:
    convolved = _same(net, net.data((2, 5, 9, 7)), 11, (3, 3))
    normal = batch_normalization(net, convolved)
    y = net.relu(normal)
    return [convolved, y, net.add(y, normal)] if keep else [y]


def _residual(net: CaseBuilder, layout: layers.Layout) -> Tensor:
    x = net.image((2, 10, 9, 7), layout)
    y = _same(net, net.relu(_same(net, x, 7, (3, 3), layout)), 10, (3, 3), layout)
    return net.relu(net.add(x, y, **net.within(-4, 5)))


def _residual_subtracted(net: CaseBuilder) -> Tensor:
    x = net.data((1, 6, 5, 7))
    return net.subtract(x, net.relu(_same(net, x, 6, (3, 3))))


def _broadcast_after_convolution(net: CaseBuilder) -> list[Tensor]:
    x = net.data((1, 6, 5, 5))
    narrow, wide = convolve(net, x, 1, (1, 1)), convolve(net, x, 5, (1, 1))
    by_column = net.multiply(wide, net.data((5,), constant=True))
    return [net.add(narrow, x), net.add(by_column, net.data((3, 5, 1, 1)))]


def _two_convolutions_added(net: CaseBuilder) -> Tensor:
    x = net.data((1, 6, 9, 9))
    a, b = _same(net, x, 9, (3, 3), strides=2), convolve(net, x, 9, (1, 1), strides=2)
    return net.add(a, b, **net.within(-4, 5))


def _inverted_residual(net: CaseBuilder, layout: layers.Layout) -> Tensor:
    x = net.image((1, 12, 14, 14), layout)
    y = net.activation(convolve(net, x, 72, (1, 1), layout, rounding="double"), "clip")
    y = net.activation(_same(net, y, 72, (3, 3), layout, 72, rounding="double"), "clip")
    return net.add(convolve(net, y, 12, (1, 1), layout, rounding="double"), x, **net.within(-4, 5))


def _squeeze_and_excite(net: CaseBuilder) -> Tensor:
    x = _same(net, net.data((2, 5, 7, 7)), 18, (3, 3))
    squeezed = net.relu(convolve(net, net.reduce(x, "mean", (2, 3), True), 5, (1, 1)))
    return net.multiply(net.activation(convolve(net, squeezed, 18, (1, 1)), "sigmoid"), x)


def _pad_convolution(net: CaseBuilder) -> list[Tensor]:
    x, amounts = net.data((1, 3, 8, 8)), ((0, 0), (0, 0), (0, 1), (2, 1))
    return [convolve(net, net.pad(x, amounts, value=v), 5, (3, 3), strides=2) for v in (0, 1)]


def _pad_pooling(net: CaseBuilder, function: Any) -> Tensor:
    x = net.pad(net.data((1, 3, 6, 6), (-3, -1)), ((0, 0), (0, 0), (1, 1), (1, 1)))
    return net.pooling(x, function, 3, strides=1, padding=1)


def _pad_quantize(net: CaseBuilder) -> Tensor:
    """Pad, then quantize. A fused kernel must read the pad value as a float, not as quantized."""
    x = net.pad(net.data((2, 5, 7)), ((0, 0), (1, 2), (2, 0)), value=1.0)
    return net.quantize(x, np.uint8, Quantization(0.02, 102))


def _pad_dequantize(net: CaseBuilder) -> list[Tensor]:
    x, padding = net.data((2, 5, 7)), ((0, 0), (1, 2), (2, 0))
    return [net.dequantize(net.pad(x, padding, value=1.0)), net.pad(net.dequantize(x), padding)]


def _concat_between(net: CaseBuilder, layout: layers.Layout, axis: int, width: int) -> Tensor:
    x = net.image((2, 4, 7, 6), layout)
    parts = [net.relu(_same(net, x, width, (k, k), layout)) for k in (1, 3)]
    return _same(net, net.concat(parts, axis), 7, (3, 3), layout)


def _nested_concats(net: CaseBuilder) -> list[Tensor]:
    x = net.data((1, 3, 5, 5))
    a = _same(net, x, 5, (3, 3))
    first = net.concat([x, a], 1)
    b = _same(net, first, 6, (3, 3))
    return [net.concat([first, b, a], 1), net.concat([b, b], 1), a]


def _split_between(net: CaseBuilder, layout: layers.Layout) -> list[Tensor]:
    y = _same(net, net.image((2, 4, 7, 6), layout), 13, (3, 3), layout)
    a, b, c = net.split(y, (3, 8, 2), 1 if layout == FIRST else 3)
    return [_same(net, a, 5, (3, 3), layout), _same(net, b, 8, (3, 3), layout, 8), c]


def _split_and_swap(net: CaseBuilder) -> list[Tensor]:
    y = net.relu(net.data((1, 9, 5)))
    a, b = net.split(y, (4, 5), 1)
    return [net.concat([b, a], 1), y]


def _transposes_between(net: CaseBuilder) -> Tensor:
    y = net.transpose(_same(net, net.data((2, 3, 7, 6)), 5, (3, 3)), (0, 2, 3, 1))
    y = net.transpose(_same(net, net.relu(y), 9, (3, 3), LAST), (0, 2, 1, 3))
    return _same(net, y, 4, (3, 3))


def _shuffle_between(net: CaseBuilder) -> Tensor:
    y = convolve(net, net.data((1, 6, 5, 5)), 12, (1, 1), groups=3)
    return _same(net, net.channel_shuffle(y, 3), 12, (3, 3), groups=12)


def _upsampling_skip(net: CaseBuilder) -> Tensor:
    skip = net.relu(_same(net, net.data((1, 3, 8, 10)), 6, (3, 3)))
    low = _same(net, net.pooling(skip, "max", 2), 9, (3, 3))
    return _same(net, net.concat([net.resize(low, (1, 9, 8, 10), "linear"), skip], 1), 2, (3, 3))


def _pixel_shuffle(net: CaseBuilder) -> Tensor:
    y = _same(net, net.data((1, 3, 5, 6)), 18, (3, 3))
    return net.activation(net.depth_to_space(y, 3, "channels_first"), "tanh")


def _through_batch(net: CaseBuilder) -> Tensor:
    y = net.space_to_batch(net.data((1, 7, 9, 3)), (2, 2), ((2, 3), (2, 3)), LAST)
    return net.batch_to_space(convolve(net, y, 5, (3, 3), LAST), (2, 2), ((0, 1), (0, 1)), LAST)


def _classifier(net: CaseBuilder) -> Tensor:
    y = net.pooling(net.relu(_same(net, net.data((2, 3, 8, 8)), 6, (3, 3))), "max", 2)
    logits = multiply(net, net.reshape(y, (2, -1)), (10, 96), transpose_b=True)
    return net.softmax(logits, **net.within(0, 1))


def _detection_heads(net: CaseBuilder) -> Tensor:
    x = net.data((1, 5, 6, 8))
    heads = [_same(net, x, 6, (3, 3), strides=stride) for stride in (1, 2)]
    rows = [net.reshape(net.transpose(head, (0, 2, 3, 1)), (1, -1, 2)) for head in heads]
    return net.softmax(net.concat(rows, 1))


def _feed_forward(net: CaseBuilder) -> Tensor:
    x = net.data((2, 9, 20))
    y = net.add(multiply(net, x, (20, 50), bias=False), net.data((50,), constant=True))
    y = net.add(multiply(net, net.activation(y, "gelu"), (50, 20)), x)
    return net.layer_normalization(
        y, net.data((20,), constant=True), net.data((20,), constant=True)
    )


def _attention_in_pieces(net: CaseBuilder) -> Tensor:
    x = net.data((2, 7, 12))
    query, key, value = (
        net.transpose(net.reshape(multiply(net, x, (12, 12)), (2, 7, 3, 4)), order)
        for order in ((0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3))
    )
    scores = net.add(net.divide(net.matmul(query, key), 2), net.data((2, 1, 1, 7)))
    mixed = net.matmul(net.softmax(scores), value)
    return net.reshape(net.transpose(mixed, (0, 2, 1, 3)), x.shape)


def _elementwise(net: CaseBuilder) -> Tensor:
    x = net.data((2, 3, 5, 7))
    y = net.subtract(net.data((3, 1, 1), constant=True), net.multiply(x, net.data((7,))))
    return net.divide(net.activation(y, "tanh"), net.add(net.unary(x, "abs"), 1))


def _binary_relu(net: CaseBuilder, function: Any) -> list[Tensor]:
    """Apply a binary function and ReLU to variable, constant and repeated operands.

    A fusion must keep its operands' order and number, whichever are constant or the same.
    """
    x, y = net.data((3, 7), (0.5, 3)), net.data((3, 7), (0.5, 3))
    constant = net.data((3, 7), (0.5, 3), constant=True)
    pairs = ((x, y), (x, constant), (constant, y), (x, x))
    return [net.relu(net.binary(a, b, function)) for a, b in pairs]


def _matmul_by_itself(net: CaseBuilder) -> Tensor:
    x = net.data((7, 7))
    return net.relu(net.matmul(x, x))


def _elementwise_branches(net: CaseBuilder) -> list[Tensor]:
    """Build a case in which three branches read one elementwise result, and return their outputs.

    One broadcasts it to a larger shape, one subtracts a reduction of that larger tensor from it,
    and one negates it.
    """
    shared = net.unary(net.data((5, 1)), "exp")
    wide = net.multiply(shared, net.data((3, 5, 7)))
    return [wide, net.subtract(shared, net.reduce(wide, "max", (0, 2))), net.unary(shared, "neg")]


def _long_elementwise(net: CaseBuilder) -> Tensor:
    """Build a chain of additions with more operands than a kernel can take as arguments."""
    y = net.data((3, 11))
    for _ in range(140):
        y = net.add(y, net.data((3, 11)))
    return y


def _mixed_types(net: CaseBuilder) -> list[Tensor]:
    x, counts = net.data((4, 9)), net.data((9,), (-3, 3), "int32")
    positive = net.compare(x, 0, "greater")
    chosen = net.select(positive, x, net.cast(net.multiply(counts, counts), "float32"))
    return [chosen, net.reduce(net.cast(positive, "int64"), "sum", 1)]


def _half_between(net: CaseBuilder) -> list[Tensor]:
    """Cast to narrower types and back. The casts lose precision, so they must not be removed."""
    x = net.data((4, 9), (-70000, 70000))
    return [net.cast(net.cast(x, narrow), "float32") for narrow in ("float16", "bfloat16", "int32")]


def _moves(net: CaseBuilder) -> Tensor:
    y = net.reshape(net.transpose(net.data((2, 3, 4, 5)), (2, 0, 3, 1)), (8, 15))
    y = net.pad(net.slice(y, np.s_[::-2, 1:]), ((1, 0), (2, 2)), "reflect")
    return net.transpose(net.tile(y, (2, 1)))


def _shared_weights(net: CaseBuilder) -> list[Tensor]:
    """Use one constant as MatMul weights, plain and transposed, and also in an addition."""
    x = net.data((5, 9))
    weights = net.weights(x, (9, 9), 9)
    y = net.matmul(net.matmul(x, weights), weights, transpose_b=True)
    return [y, net.add(net.data((9, 9)), weights)]


def _quantized_island(net: CaseBuilder) -> Tensor:
    # A power of two makes the first rounding exact, and so the whole chain.
    x = net.quantize(net.data((1, 3, 6, 7), type="float32"), np.int8, Quantization(2**-5, -9))
    y = net.dequantize(_same(net, x, 5, (3, 3)))
    net.tolerance = layer_tolerance(net.layers[-1])
    return y


def _borders(net: CaseBuilder) -> list[Tensor]:
    """Build a network with awkward outputs, and an input that is unused.

    Its outputs are an input, a reshaped input, a constant, and one result twice and reshaped.
    """
    x, _ = net.data((2, 5)), net.data((3,))
    y = net.relu(x)
    return [x, net.reshape(x, (10,)), net.data((3,), constant=True), y, y, net.reshape(y, (5, 2))]
