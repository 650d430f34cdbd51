"""The quantized operators that follow LiteRT to the bit, on every stored value.

Scales in simple ratios put many results on or next to a half, where roundings differ.
"""

import numpy as np
import pytest

from .building import Draw, check, const, given, out, single

EVERY = np.arange(-128, 128)


def quantizations(count):
    random = np.random.default_rng(count)
    for _ in range(25):
        yield [(random.integers(1, 30) / 127, random.integers(-60, 60)) for _ in range(count)]


@pytest.mark.parametrize("name", ["ADD", "SUB", "MUL"])
def test_every_pair(runtime, name):
    for a, b, y in quantizations(3):
        operands = [given(EVERY[:, None], "int8", *a), given(EVERY, "int8", *b)]
        check(runtime, single(name, operands, out("int8", *y), name.title()))


@pytest.mark.parametrize("name", ["QUANTIZE", "RELU", "RELU6", "HARD_SWISH", "LEAKY_RELU", "PRELU"])
def test_every_value(runtime, name):
    for x, y in quantizations(2):
        slope = [const(np.resize([3, -50, 99], 256), "int8", 0.01, 2)] * (name == "PRELU")
        options = {"options": "LeakyRelu", "alpha": 0.2} if name == "LEAKY_RELU" else {}
        check(runtime, single(name, [given(EVERY, "int8", *x), *slope], out("int8", *y), **options))


@pytest.mark.parametrize("name", ["MEAN", "SUM"])
@pytest.mark.parametrize("keep", [False, True])
def test_totals(runtime, name, keep):
    for size, (x, y) in enumerate(quantizations(2), 1):
        operands = [Draw(size).quantized("int8", (1, size, 2, 300), *x), const([1, 2])]
        check(runtime, single(name, operands, out("int8", *y), "Reducer", keepDims=keep))
