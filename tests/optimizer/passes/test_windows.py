import numpy as np
import pytest

import backend_core as bc

SPATIAL = [(0, 0), (0, 0), (0, 1), (2, 1)]


def test_zero_padding_joins_a_convolutions_own(case, net):
    x = net.pad(case.input(1, 3, 8, 8), SPATIAL)
    y = net.convolution(x, case.data(4, 3, 3, 3), strides=2, padding=1)
    assert case.check(y) == ["Convolution"]
    assert case.layers[0].descriptor.padding == ((1, 2), (3, 2))


def test_quantized_padding_is_real_zero(case, net):
    x = case.input(1, 5, 5, 2, dtype="int8", quantization=bc.Quantization(0.1, -128))
    weights = net.constant(case.data(3, 2, 3, 3) * 20, "int8", bc.Quantization(0.01))
    x = net.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    y = net.convolution(x, weights, layout="channels_last", quantization=bc.Quantization(0.4))
    assert case.check(y, tolerance=0) == ["Convolution"]


@pytest.mark.parametrize(
    "pad",
    [
        {"padding": SPATIAL, "value": 1},
        {"padding": SPATIAL, "mode": "reflect"},
        {"padding": [(0, 0), (1, 0), (1, 1), (1, 1)]},
        {"padding": [(0, 1), (0, 0), (1, 1), (1, 1)]},
    ],
)
def test_other_padding_stays(case, net, pad):
    x = net.pad(case.input(1, 3, 6, 6), **pad)
    assert case.check(net.convolution(x, case.data(2, x.shape[1], 3, 3))) == ["Pad", "Convolution"]


@pytest.mark.parametrize(
    ("options", "folds"),
    [
        ({}, True),
        ({"padding": 1, "count_padding": True}, True),
        ({"padding": 1}, False),
        ({"ceil_mode": True, "window": 4, "strides": 3}, True),
        ({"ceil_mode": True, "window": 2}, False),
    ],
)
def test_padding_joins_a_mean_that_counts_it(case, net, options, folds):
    x = net.pad(case.input(1, 2, 6, 6), SPATIAL)
    y = net.pooling(x, "average", **{"window": 3, **options})
    assert ("Pad" not in case.check(y)) == folds


def test_padding_never_joins_a_maximum(case, net):
    x = case.input(1, 1, 2, 2)
    case.feed[x.name] = np.full(x.shape, -1, "float32")
    y = net.pooling(net.pad(x, [(0, 0), (0, 0), (0, 1), (0, 1)]), "max", 2, strides=1)
    assert case.check(y) == ["Pad", "Pooling"]
    assert case.results[0].ravel().tolist() == [-1, 0, 0, 0]


@pytest.mark.parametrize(
    ("crops", "options", "folds"),
    [
        ([(0, 1), (0, 0)], {}, True),
        ([(0, 1), (2, 0)], {"padding": 1, "dilations": (2, 1)}, True),
        ([(3, 0), (0, 0)], {}, False),
        ([(0, 0), (0, 0)], {"strides": 2}, False),
    ],
)
def test_space_to_batch_becomes_dilation(case, net, crops, options, folds):
    last = {"layout": "channels_last"}
    x = net.space_to_batch(case.input(2, 9, 9, 3), (2, 3), [(2, 3), (3, 3)], **last)
    y = net.relu(net.convolution(x, case.data(4, 3, 3, 3), **options, **last))
    kinds = case.check(net.batch_to_space(y, (2, 3), crops, **last))
    assert (kinds == ["Convolution", "Activation"]) == folds
