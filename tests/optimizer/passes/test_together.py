"""The patterns of all passes, tangled: sharing tensors, with outputs and pins in their middle."""

import numpy as np
import pytest

import backend_core as bc

SHAPE = (2, 4, 4)


def normalized(n, x):
    centred = n.subtract(x, n.reduce(x, "mean", -1, keep_dims=True))
    variance = n.reduce(n.multiply(centred, centred), "mean", -1, keep_dims=True)
    return n.divide(centred, n.unary(n.add(variance, 0.1), "sqrt"))


def attended(n, q, k, v):
    scores = n.matmul(n.multiply(q, 0.1), n.transpose(k, (0, 2, 1)))
    return n.matmul(n.softmax(n.add(scores, v)), v)


def requantized(n, x):
    """The signs are exact, so no rounding can tip a step."""
    signs = n.quantize(n.unary(x, "sign"), "int8", bc.Quantization(0.5))
    moved = n.concat(n.split(n.dequantize(signs), 2, 1)[::-1], 1)
    return n.dequantize(n.quantize(n.relu(moved), "int8", bc.Quantization(0.25)))


PATTERNS = [
    lambda c, a, b: c.net.matmul(a, c.data(4, 4) / 2),
    lambda c, a, b: c.net.convolution(c.net.pad(a, [(0, 0), (0, 0), (1, 0)]), c.data(4, 4, 2) / 3),
    lambda c, a, b: c.net.batch_normalization(a, *c.data(3, 4), c.data(4) ** 2 + 1),
    lambda c, a, b: c.net.add(c.data(4), a),
    lambda c, a, b: c.net.multiply(a, c.data(4, 1)),
    lambda c, a, b: c.net.multiply(a, 1),
    lambda c, a, b: c.net.add(a, b),
    lambda c, a, b: c.net.transpose(a, (0, 2, 1)),
    lambda c, a, b: c.net.reshape(c.net.transpose(c.net.reshape(a, (4, 8))), SHAPE),
    lambda c, a, b: c.net.concat(c.net.split(a, 2, 1), 1),
    lambda c, a, b: c.net.reverse(a, [2]),
    lambda c, a, b: c.net.multiply(c.net.activation(a, "sigmoid"), a),
    lambda c, a, b: normalized(c.net, a),
    lambda c, a, b: attended(c.net, a, b, a),
    lambda c, a, b: requantized(c.net, c.input(*SHAPE)),
]


@pytest.mark.parametrize(
    ("first", "count"), [(0, 40), pytest.param(40, 600, marks=pytest.mark.long)]
)
def test_tangled_patterns_keep_their_results(fresh, first, count):
    written = kept = 0
    for seed in range(first, first + count):
        case, random = fresh(), np.random.default_rng(seed)
        net, tensors = case.net, [case.input(*SHAPE)]
        for _ in range(12):
            a, b = (tensors[-1 - i % len(tensors)] for i in random.geometric(0.6, 2) - 1)
            random.choice(PATTERNS)(case, a, b)
            made = (y for layer in net for y in layer.outputs)
            tensors[1:] = [y for y in made if y.info == tensors[0].info]
        extra = [layer.output for layer in random.choice(net.layers, 3)]
        pin = {layer.name: "ref" for layer in random.choice(net.layers, seed % 3)}
        case.check(tensors[-1], *extra, tolerance=1e-4, pin=pin)
        names = [layer.name for layer in case.layers]
        assert len(set(names)) == len(names)
        assert all(layer.origins for layer in case.layers)
        written, kept = written + len(net.layers), kept + len(names)
    assert kept < 0.6 * written
