"""A network on NaN and infinity, with its results worked by hand, for `strict_nan`."""

import numpy as np

import backend_core as bc
from backend_core import layers

NAN, INF = np.nan, np.inf
INPUTS = {"x": np.float32([[NAN, 1], [1, NAN], [-INF, -INF], [INF, INF], [0, -INF]])}
EXPECTED = {
    "relu": [[NAN, 1], [1, NAN], [0, 0], [INF, INF], [0, 0]],
    "clip": [[NAN, 1], [1, NAN], [0, 0], [6, 6], [0, 0]],
    "hard_sigmoid": [[NAN, 0.75], [0.75, NAN], [0, 0], [1, 1], [0.5, 0]],
    "gelu": [INF, INF],
    "exp": [[NAN, np.e], [np.e, NAN], [0, 0], [INF, INF], [1, 0]],
    "maximum": [[NAN, 2], [2, NAN], [2, 2], [INF, INF], [2, 2]],
    "minimum": [[NAN, 1], [1, NAN], [-INF, -INF], [2, 2], [0, -INF]],
    "max": [NAN, NAN, -INF, INF, 0],
    "min": [NAN, NAN, -INF, INF, -INF],
    "pooled": [NAN, NAN, -INF, INF, 0],
    "scattered": [NAN, NAN, -INF, INF, 0],
    "softmax": [[NAN, NAN], [NAN, NAN], [NAN, NAN], [NAN, NAN], [1, 0]],
}


def network():
    net = bc.Network()
    x = net.input("x", (5, 2))
    scatter = layers.ScatterElements(axis=1, reduction="maximum")
    lowest, first = net.constant(np.full((5, 1), -INF, np.float32)), np.zeros((5, 2), np.int64)
    outputs = {
        "relu": net.relu(x),
        "clip": net.activation(x, "clip", 0, 6),
        "hard_sigmoid": net.activation(x, "hard_sigmoid", 0.25, 0.5),
        "gelu": net.activation(net.gather(x, net.constant(3, np.int64)), "gelu"),
        "exp": net.unary(x, "exp"),
        "maximum": net.maximum(x, 2),
        "minimum": net.minimum(2, x),
        "max": net.reduce(x, "max", 1),
        "min": net.reduce(x, "min", 1),
        "pooled": net.reshape(net.pooling(net.reshape(x, (1, 5, 1, 2)), "max", (1, 2)), (5,)),
        "scattered": net.reshape(net.apply(scatter, lowest, net.constant(first), x), (5,)),
        "softmax": net.softmax(x),
    }
    for name, tensor in outputs.items():
        net.output(name, tensor)
    return net


def check(outputs):
    for name, expected in EXPECTED.items():
        np.testing.assert_allclose(outputs[name], expected, rtol=1e-6, atol=1e-30, err_msg=name)
