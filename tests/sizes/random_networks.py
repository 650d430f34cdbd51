"""Random ONNX networks with symbolic inputs, whose shape arithmetic is as exporters write it."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

_FAR = 2**63 - 1


class Builder:
    """Each step takes a tensor, which is [N, channels, H, W] or else [N, L, channels]."""

    def __init__(self, rng):
        self.rng, self.nodes, self.weights = rng, [], []
        self.channels = self.pick(3, 8, 12, 16)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def op(self, kind, *inputs, outputs=1, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        made = [f"{kind}{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(kind, names, made, made[0], **attributes))
        return made[0] if outputs == 1 else made

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def noise(self, *shape):
        return self.rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))

    def size(self, x, axis):
        return self.op("Gather", self.op("Shape", x), [axis])

    def shape(self, *sizes):
        return self.op("Concat", *(x if isinstance(x, str) else [x] for x in sizes), axis=0)

    def activation(self, x):
        return self.op(self.pick("Relu", "Tanh", "Sigmoid", "HardSwish", "Erf"), x)

    def convolution(self, x):
        k, stride, depthwise = self.pick(1, 3, 3, 5), self.pick(1, 1, 2), self.pick(False, True)
        groups = self.channels if depthwise else 1
        before, self.channels = self.channels, groups if depthwise else self.pick(4, 16, 24, 32)
        padding = self.pick({"pads": [k // 2] * 4}, {"auto_pad": "SAME_UPPER"})
        weights = self.noise(self.channels, before // groups, k, k), self.noise(self.channels)
        return self.op("Conv", x, *weights, strides=[stride] * 2, group=groups, **padding)

    def transposed_convolution(self, x):
        before, self.channels, k = self.channels, self.pick(4, 8), self.pick(2, 3)
        return self.op("ConvTranspose", x, self.noise(before, self.channels, k, k), strides=[2, 2])

    def pooling(self, x):
        window = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [self.pick(1, 2)] * 2}
        return self.op(self.pick("MaxPool", "AveragePool"), x, ceil_mode=self.pick(0, 1), **window)

    def squeeze_and_excite(self, x):
        return self.op("Mul", x, self.op("Sigmoid", self.op("GlobalAveragePool", x)))

    def pyramid(self, x):
        small = self.op("MaxPool", x, kernel_shape=[1, 1], strides=[2, 2])
        mode = self.pick("nearest", "linear")
        large = self.op("Resize", small, "", "", self.op("Shape", x), mode=mode)
        self.channels *= 2
        return self.op("Concat", x, large, axis=1)

    def upsampling(self, x):
        return self.op("Resize", x, "", [1.0, 1.0, 2.0, 1.0], mode=self.pick("nearest", "linear"))

    def margins(self, x):
        padded = self.op("Pad", x, [0, 0, 1, 2, 0, 0, 2, 0], mode=self.pick("constant", "edge"))
        return self.op("Slice", padded, [self.pick(0, 1)], [-1], [2], [self.pick(1, 2)])

    def instance_normalization(self, x):
        scale, shift = self.noise(self.channels), self.noise(self.channels)
        return self.op("InstanceNormalization", x, scale, shift, epsilon=0.1)

    def flatten(self, x):
        rows = self.op("Reshape", x, self.shape(self.size(x, 0), self.channels, -1))
        return self.op("Transpose", rows, perm=[0, 2, 1])

    def dense(self, x):
        before, self.channels = self.channels, self.pick(8, 20, 32, 48)
        product = self.op("MatMul", x, self.noise(self.channels, before).T.copy())
        return self.op("Add", product, self.noise(self.channels))

    def normalization(self, x):
        return self.op("LayerNormalization", x, self.noise(self.channels), epsilon=0.1)

    def attention(self, x):
        heads = 2 - self.channels % 2
        split = self.shape(self.size(x, 0), self.size(x, 1), heads, self.channels // heads)
        parts = self.op("Transpose", self.op("Reshape", x, split), perm=[0, 2, 1, 3])
        keys = self.pick(parts, self.op("Concat", parts, self.op("Neg", parts), axis=2))
        scores = self.op("MatMul", parts, self.op("Transpose", keys, perm=[0, 1, 3, 2]))
        if self.pick(False, True):
            ones = self.op("Expand", -9.0, self.shape(self.size(x, 1), self.size(keys, 2)))
            scores = self.op("Add", scores, self.op("Trilu", ones, 1))
        mixed = self.op("MatMul", self.op("Softmax", self.op("Mul", scores, 0.3)), keys)
        return self.op(
            "Reshape", self.op("Transpose", mixed, perm=[0, 2, 1, 3]), self.op("Shape", x)
        )

    def positions(self, x):
        steps = self.op("Range", 0, self.op("Squeeze", self.size(x, 1)), 1)
        angles = self.op("Sin", self.op("Cast", steps, to=TensorProto.FLOAT))
        return self.op("Add", x, self.op("Unsqueeze", angles, [1]))

    def shift(self, x):
        start = self.pick([1], [-3], self.op("Div", self.size(x, 1), [2]))
        return self.op("Concat", self.op("Slice", x, start, [_FAR], [1]), x, axis=1)

    def over_length(self, x):
        if (kind := self.pick("Softmax", "CumSum", "ReduceMean", "ReduceSum")) == "Softmax":
            return self.op(kind, x, axis=1)
        return self.op("Sub", x, self.op("Tanh", self.op(kind, x, 1 if kind == "CumSum" else [1])))

    def selection(self, x):
        """As many rows as there are positive values in a second input."""
        kept = self.op("Squeeze", self.op("NonZero", self.op("Greater", "keep", 0.0)), [0])
        rows = self.op("Gather", x, self.op("Mod", kept, self.size(x, 1)), axis=1)
        return self.op("Concat", x, rows, axis=1)

    def recurrence(self, x):
        before, self.channels = self.channels, 8
        steps = self.op("Transpose", x, perm=[1, 0, 2])
        kind, gates = self.pick(("LSTM", 4), ("GRU", 3))
        weights = self.noise(8 * gates, before)[None], self.noise(8 * gates, 8)[None]
        hidden = self.op("Squeeze", self.op(kind, steps, *weights, hidden_size=8), [1])
        return self.op("Transpose", hidden, perm=[1, 0, 2])


_IMAGE_STEPS = """convolution convolution convolution activation transposed_convolution pooling
    squeeze_and_excite pyramid upsampling margins instance_normalization"""
_TEXT_STEPS = """dense dense activation normalization attention attention positions shift
    over_length selection recurrence"""


def draw(seed, count=10, largest=24):
    """A model, and `count` sets of inputs, whose sizes grow, shrink, repeat, and are 0 and 1."""
    rng = np.random.default_rng(seed)
    net, kind = Builder(rng), ("image", "text", "both")[seed % 3]
    declared = ["N", "L", net.channels] if kind == "text" else ["N", net.channels, "H", "W"]
    steps = [] if kind == "text" else list(rng.choice(_IMAGE_STEPS.split(), 4 - seed % 3))
    steps += ["flatten"] * (kind == "both")
    steps += [] if kind == "image" else list(rng.choice(_TEXT_STEPS.split(), 5 - seed % 3))
    x = "x"
    for step in steps:
        x = getattr(net, step)(x)
    inputs = {"x": declared, "keep": ["K"]} if "selection" in steps else {"x": declared}
    graph = helper.make_graph(
        net.nodes,
        " ".join(steps),
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, s) for name, s in inputs.items()],
        [helper.make_tensor_value_info(x, TensorProto.FLOAT, None)],
        net.weights,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    longest = {"text": 3 * largest, "image": largest, "both": largest // 2}[kind]

    def feeds():
        sizes = {name: rng.integers(1, longest + 1) for name in "LHWK"}
        sizes["N"] = net.pick(1, 1, 2, 2, 3, 3, 4, 0)
        shapes = {name: [sizes.get(n, n) for n in shape] for name, shape in inputs.items()}
        return {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}

    sequence = [feeds() for _ in range(count - 1)]
    return model, [*sequence, sequence[1]]
