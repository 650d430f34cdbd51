"""Layers at sizes and in layouts that reach each kernel's vector paths.

The conformance cases are small and awkward, so a GPU schedule mostly runs them in scalars.
"""

import numpy as np

import backend_core as bc
from backend_core import layers

LAST = "channels_last"
STEPS = bc.Quantization((0.03,), (-7,))


def noise_for(net):
    random = np.random.default_rng(0)

    def draw(tensor):
        if tensor.info.is_float:
            return random.standard_normal(tensor.shape).astype(tensor.dtype)
        return random.integers(-128, 128, tensor.shape).astype(tensor.dtype)

    return {name: draw(tensor) for name, tensor in net.inputs.items()}


def weights(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32) / np.sqrt(shape[-1])


def places(n, size, *shape):
    return n.constant(np.random.default_rng(2).integers(-size, size, shape))


def depthwise(n, x, window, multiplier=1, **attributes):
    channels = x.shape[-1]
    kernel = weights(channels * multiplier, 1, *window)
    if x.quantization:
        kernel = n.constant(np.int8(kernel * 30), quantization=bc.Quantization((0.02,), (3,)))
    return n.convolution(x, kernel, groups=channels, padding="same", layout=LAST, **attributes)


def enlarged(n, x, more):
    return n.apply(layers.Resize(np.add(x.shape, more), "linear"), x)


def first(n, x):
    """Channels first in shape, and still last in memory."""
    return n.transpose(x, (0, 3, 1, 2))


def crossed_reshape(n, x):
    """Neither the input's strides nor those of the output, part of a concat, fit the other."""
    part = n.reshape(first(n, x), (-1, x.shape[1]))
    return n.concat([part, part], 1)


def regrouped_pixels(n, x):
    """As `crossed_reshape`, but the channels stay whole."""
    part = n.reshape(n.transpose(x, (0, 2, 1, 3)), x.shape)
    return n.concat([part, part], 2)


FAMILIES = {
    "max_pool": lambda n, x: n.pooling(x, "max", 3, strides=2, padding=1, layout=LAST),
    "average_pool": lambda n, x: n.pooling(first(n, x), "average", 6, strides=1, padding=2),
    "pool_reversed": lambda n, x: n.pooling(n.reverse(x, [0, 1]), "max", 2, layout=LAST),
    "global_pool": lambda n, x: n.pooling(first(n, x), "average"),
    "response": lambda n, x: n.apply(layers.LocalResponseNormalization(3, 0.1), x),
    "sum_of_all": lambda n, x: n.reduce(n.unary(x, "abs"), "mean", (0, 1, 2, 3)),
    "sum_of_squares": lambda n, x: n.reduce(n.multiply(x, x), "sum", (1, 2)),
    "weighted_max": lambda n, x: n.reduce(n.multiply(x, n.slice(x, np.s_[..., :1])), "max", 3),
    "choice": lambda n, x: n.select(n.compare(x, n.reverse(x, [1]), "less"), x, 0.5),
    "max_of_outer": lambda n, x: n.reduce(x, "max", (0, 2)),
    "arg_max": lambda n, x: n.arg_min_max(x, "max", 3),
    "arg_min_across": lambda n, x: n.arg_min_max(x, "min", 1),
    "softmax": lambda n, x: n.softmax(x),
    "softmax_across": lambda n, x: n.softmax(x, 2),
    "softmax_reversed": lambda n, x: n.softmax(n.reverse(x, [3])),
    "layer_norm": lambda n, x: n.layer_normalization(x, weights(*x.shape[2:]), weights(32), axis=2),
    "layer_norm_unaligned": lambda n, x: n.layer_normalization(n.slice(x, np.s_[..., 1:25])),
    "group_norm": lambda n, x: n.group_normalization(first(n, x), weights(32), weights(32), 4),
    "instance_norm": lambda n, x: n.group_normalization(first(n, x), weights(32), weights(32), 32),
    "unit_length": lambda n, x: n.l2_normalization(x, 1),
    "running_total": lambda n, x: n.cumulative_sum(n.reshape(x, (4, -1)), 1, True, True),
    "enlarge": lambda n, x: enlarged(n, x, (0, 3, 5, 0)),
    "enlarge_rows": lambda n, x: enlarged(n, x, (0, 0, 3, 16)),
    "pad_pixels": lambda n, x: n.pad(x, [(0, 0), (1, 2), (2, 1), (0, 0)], value=0.5),
    "pad_channels": lambda n, x: n.pad(x, [(0, 0), (1, 0), (0, 0), (3, 21)], "reflect"),
    "gather_rows": lambda n, x: n.gather(x, places(n, x.shape[1], 5, 7), 1),
    "gather_turned": lambda n, x: n.gather(first(n, x), places(n, x.shape[2], 30), 3),
    "gather_elements": lambda n, x: n.gather_elements(x, places(n, 32, *x.shape), 3),
    "scatter_rows": lambda n, x: n.scatter_nd(
        x, places(n, 2, 3, 1), n.gather(x, places(n, 2, 3)), "maximum"
    ),
    "convolution": lambda n, x: n.convolution(x, weights(32, 32, 3, 3), padding=1, layout=LAST),
    "matmul": lambda n, x: n.matmul(n.reshape(x, (-1, 64)), weights(64, 48)),
    "one_row": lambda n, x: n.matmul(
        n.slice(n.reshape(x, (1, -1)), np.s_[:, :2056]), weights(2056, 11) / 8
    ),
    "crossed_reshape": crossed_reshape,
    "regrouped_pixels": regrouped_pixels,
    "roll": lambda n, x: n.concat([n.slice(x, np.s_[:, 2:]), n.slice(x, np.s_[:, :2])], 1),
    "join": lambda n, x: n.concat([x, n.slice(x, np.s_[..., 3:])], 3),
    "depthwise": lambda n, x: depthwise(n, x, (3, 3)),
    "depthwise_strided": lambda n, x: depthwise(n, x, (5, 5), strides=2),
    "depthwise_multiplied": lambda n, x: depthwise(n, x, (2, 3), 3, dilations=2),
}
QUANTIZED = ("max_pool", "global_pool", "softmax", "arg_max", "pad_channels", "depthwise")
NAMES = [f"{name}-{dtype}" for name in FAMILIES for dtype in ("float32", "float16")]
NAMES += [f"{name}-int8" for name in QUANTIZED]


def network(name, pixels=(24, 28)):
    family, dtype = name.split("-")
    net = bc.Network()
    x = net.input("x", (2, *pixels, 32), dtype, STEPS if dtype == "int8" else None)
    net.output("y", FAMILIES[family](net, x))
    return net
