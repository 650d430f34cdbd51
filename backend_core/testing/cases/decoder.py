"""Conformance cases for decoders: block-quantized weights, rotary embedding, cache, attention."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ... import layers
from ...graph.layers.block_quantized import CodeBits
from ...graph.tensor import Shape, Tensor
from .builder import CaseBuilder, info_of
from .case import Case, F, each
from .chains import strictly


def cases() -> Iterator[Case]:
    case = functools.partial(each, layers.BlockDequantize)
    yield from case("4_bits", f"{F} float32*", _dequantize, 5, 96)
    yield from case("8_bits_partial_block", "float32", _dequantize, 3, 37, bits=8, zeros="uint8")
    yield from case("2_bits_float_zeros", "float32", _dequantize, 3, 40, bits=2, zeros="float")

    case = functools.partial(each, layers.BlockQuantizedGather)
    yield from case("4_bits", f"{F} float32*", _gather, (2, 3), 96)
    yield from case("8_bits_zeros", "float32", _gather, (7,), 37, bits=8, zeros="uint8")
    yield from case("one_index", "float32", _gather, (), 64)

    case = functools.partial(each, layers.BlockQuantizedMatMul)
    yield from case("one_row", f"{F} float32*", _matmul, (1, 1, 576), 72)
    yield from case("few_rows_zeros", "float32", _matmul, (3, 256), 37, size=128, zeros="uint8")
    yield from case("8_bits", "float32", _matmul, (2, 96), 20, bits=8, size=16, zeros="float")
    yield from case("2_bits", "float32", _matmul, (1, 256), 8, bits=2)
    yield from case("partial_block", "float32", _matmul, (2, 45), 5)
    yield from case("many_rows", "float32 float16", _matmul, (2, 71, 320), 64)
    yield from case("many_rows_8_bits", "float32", _matmul, (13, 80), 21, bits=8, zeros="uint8")
    yield from case("run_time_weights", "float32", _matmul, (3, 64), 9, constant=False)
    yield from case("int8_one_row", "float32", _matmul, (1, 576), 72, int8=True)
    yield from case("int8_zeros", "float32", _matmul, (2, 128), 7, True, size=16, zeros="uint8")
    yield from case("int8_many_rows", "float32", _matmul, (137, 576), 48, int8=True)
    yield from case(
        "int8_many_zeros", "float32", _matmul, (9, 128), 19, True, size=64, zeros="uint8"
    )

    case = functools.partial(each, layers.RotaryEmbedding)
    yield from case("halves", f"{F} float32*", _rotary, (2, 3, 5, 32), (2, 1, 5, 32))
    yield from case("interleaved_part", "float32", _rotary, (2, 3, 5, 24), (5, 16), True)
    yield from case("odd_part", "float32", _rotary, (4, 7), (4, 6))
    yield from case("interleaved_odd", "float32", _rotary, (4, 7), (6,), True)

    case = functools.partial(each, layers.CacheUpdate)
    yield from case("grows", f"{F} float32*", _cache, [5, 2], 5, 1, 6)
    yield from case("has_room", "float32", _cache, [0, 3, 6], 8, 2, 8, depth=5)
    yield from case("first_steps", "float32", _cache, [0], 0, 3, 3)

    case = functools.partial(each, layers.GroupedQueryAttention)
    yield from case("one_query", f"{F} float32*", _attention, 1, 150, [[150], [9]])
    yield from case("causal", "float32 float16", _attention, 70, 140, [range(71, 141)])
    yield from case("window", "float32", _attention, 3, 40, [[2, 3, 4], [38, 39, 45]], window=5)
    yield from case("no_keys_seen", "float32", _attention, 2, 9, [[0, 1], [-1, 9]])
    yield from case("masked", "float32", _attention, 2, 21, None, masked=True)
    yield from case("masked_lengths", "float32", _attention, 3, 21, [[19, 20, 21]], masked=True)
    yield from case("nan_as_zero", "float32", _attention, 2, 9, None, True, nan_as_zero=True)
    yield from case("long_cache", "float32", _attention, 1, 1100, [[1093]], heads=(1, 1))
    yield from case("long_room", "float32", _attention, 1, 1100, [[40]], heads=(1, 1))
    yield from case("large_heads", "float32", _attention, 1, 19, [[17]], depth=128, width=72)
    yield from case("odd_heads", "float32", _attention, 2, 7, [[6, 7]], depth=5, width=3)

    case = functools.partial(each, "chain")
    yield from case("gated_block_matmuls", "float32* float16", strictly, _gated_matmuls)
    yield from case("decoder_step", "float32* float16", strictly, _decoder_step)


def _matrix(
    net: CaseBuilder,
    rows: int,
    columns: int,
    bits: CodeBits = 4,
    size: int = 32,
    zeros: str = "",
    constant: bool = True,
) -> tuple[tuple[CodeBits, int], list[Tensor]]:
    """Add a random block-quantized matrix, and return ((bits, block size), its tensors).

    The tensors are the packed codes, the scales, and zero points if `zeros` is set: "uint8" for
    integer ones, or any other text for floats. The scales keep a product about as large as its
    data.
    """
    blocks, limit = -(-columns // size), 4 / 2**bits / columns**0.5
    parts = [
        net.data((rows, blocks * size * bits // 8), (0, 255), "uint8", constant=constant),
        net.data((rows, blocks), (-limit, limit), constant=constant),
    ]
    if zeros:
        type = "uint8" if zeros == "uint8" else None
        parts.append(net.data((rows, blocks), (0, 2**bits - 1), type, constant=constant))
    return (bits, size), parts


def _dequantize(net: CaseBuilder, rows: int, columns: int, **form: Any) -> Tensor:
    blocks, parts = _matrix(net, rows, columns, constant=False, **form)
    return net.apply(layers.BlockDequantize(*blocks, columns), *parts)


def _gather(net: CaseBuilder, shape: Shape, columns: int, **form: Any) -> Tensor:
    blocks, parts = _matrix(net, 11, columns, **form)
    return net.apply(layers.BlockQuantizedGather(*blocks, columns), net.indices(shape, 11), *parts)


def _matmul(
    net: CaseBuilder, shape: Shape, outputs: int, int8: bool = False, **form: Any
) -> Tensor:
    x = net.data(shape)
    blocks, parts = _matrix(net, outputs, shape[-1], **form)
    return net.apply(layers.BlockQuantizedMatMul(*blocks, int8), x, *parts)


def _rotary(net: CaseBuilder, shape: Shape, angles: Shape, interleaved: bool = False) -> Tensor:
    tables = (net.data(angles, (-1, 1)) for _ in range(2))
    return net.apply(layers.RotaryEmbedding(interleaved), net.data(shape), *tables)


def _cache(
    net: CaseBuilder, starts: Sequence[int], past: int, steps: int, length: int, depth: int = 16
) -> Tensor:
    new, cache = (net.data((len(starts), 3, count, depth)) for count in (steps, past))
    return net.apply(layers.CacheUpdate(length), new, cache, net.given(starts, "int32"))


def _attention(
    net: CaseBuilder,
    queries: int,
    keys: int,
    lengths: Sequence[Sequence[int]] | None,
    masked: bool = False,
    heads: tuple[int, int] = (6, 2),
    depth: int = 16,
    width: int = 16,
    **attributes: Any,
) -> Tensor:
    batch = len(lengths) if lengths else 2
    operands = [
        net.data((batch, heads[0], queries, depth), (-2, 2)),
        net.data((batch, heads[1], keys, depth)),
        net.data((batch, heads[1], keys, width)),
    ]
    if lengths:
        operands.append(net.given(lengths, "int64" if masked else "int32"))
    if masked:
        info = info_of((batch, 1, queries, keys), net.type)
        rows = np.zeros((batch, 1, queries, 1))
        rows[0, 0, 0] = -np.inf
        if attributes.get("nan_as_zero"):
            rows[-1, 0, -1] = np.nan
        operands.append(
            net.drawn(info, lambda random: random.choice([0, 0, -1, -np.inf], info.shape) + rows)
        )
    return net.apply(layers.GroupedQueryAttention(depth**-0.5, **attributes), *operands)


def _gated_matmuls(net: CaseBuilder) -> Tensor:
    """Add a Llama feed-forward block: RMS norm, three 4-bit matmuls, a SiLU gate and a residual."""

    def product(x: Tensor, outputs: int) -> Tensor:
        blocks, parts = _matrix(net, outputs, x.shape[-1])
        return net.apply(layers.BlockQuantizedMatMul(*blocks), x, *parts)

    x = net.data((1, 2, 128))
    normal = net.layer_normalization(x, net.data((128,), constant=True), rms=True)
    gated = net.multiply(net.activation(product(normal, 192), "silu"), product(normal, 192))
    return net.add(x, product(gated, 128))


def _decoder_step(net: CaseBuilder) -> list[Tensor]:
    """Rotate queries and keys, add keys and values to their caches, and attend to those."""
    packed = net.move_axis(net.data((2, 1, 8, 16)), 2, 1)
    query, key, value = net.split(packed, (4, 2, 2), 1)
    tables = [net.data((2, 1, 1, 16), (-1, 1)) for _ in range(2)]
    query, key = (net.apply(layers.RotaryEmbedding(), x, *tables) for x in (query, key))
    starts = net.given([6, 2], "int32")
    caches = [
        net.apply(layers.CacheUpdate(7), new, net.data((2, 2, 6, 16)), starts)
        for new in (key, value)
    ]
    lengths = net.reshape(net.add(starts, 1), (2, 1))
    return [net.apply(layers.GroupedQueryAttention(0.25), query, *caches, lengths), *caches]
