"""An impossible layer is refused when it is added, by name, and leaves the network as it was."""

import dataclasses
import types

import numpy as np
import pytest

import backend_core as bc
from backend_core import layers
from backend_core.testing import all_cases

ONE = bc.Quantization(1)
FILTERS = np.ones((4, 3, 3, 3))


def _tensors(net):
    return types.SimpleNamespace(
        image=net.input("image", (1, 3, 8, 8)),
        matrix=net.input("matrix", (2, 3)),
        empty=net.input("empty", (2, 0)),
        half=net.input("half", (2, 3), np.float16),
        ints=net.input("ints", (2, 3), np.int32),
        flags=net.input("flags", (2, 3), bool),
        quantized=net.input("quantized", (2, 3), np.int8, ONE),
        per_row=net.input("per_row", (2, 3), np.int8, bc.Quantization([1, 2], axis=0)),
    )


IMPOSSIBLE = [
    ("convolution", "image", (np.ones((4, 2, 3, 3)),), {}, "do not fit 3 channels"),
    ("convolution", "image", (FILTERS, np.ones(3)), {}, r"bias must be plain float32\[4\]"),
    ("convolution", "image", (FILTERS,), {"strides": 0}, "strides must be positive"),
    ("convolution", "image", (FILTERS,), {"strides": 1.5}, "strides.*integers"),
    ("convolution", "image", (FILTERS,), {"strides": (1, 1, 1)}, "do not fit 2 spatial axes"),
    ("convolution", "image", (FILTERS,), {"strides": 0, "padding": "same"}, "strides"),
    ("convolution", "image", (FILTERS,), {"dilations": 4}, "spanning 9 does not fit size 8"),
    ("convolution", "image", (FILTERS,), {"padding": -1}, "negative"),
    ("convolution", "image", (FILTERS,), {"padding": [(1, 1, 1), (1, 1, 1)]}, "padding"),
    ("convolution", "image", (FILTERS,), {"padding": "valid"}, "'same' or sizes"),
    ("convolution", "image", (FILTERS,), {"groups": 0}, "0 groups"),
    ("convolution", "image", (FILTERS,), {"layout": "nhwc"}, "unknown layout 'nhwc'"),
    ("convolution", "matrix", (FILTERS,), {}, "a spatial axis"),
    ("transpose_convolution", "image", (FILTERS,), {}, "do not fit 3 channels"),
    ("transpose_convolution", "image", (FILTERS[:3],), {"padding": 6}, "negative size"),
    ("transpose_convolution", "image", (FILTERS[:3],), {"output_padding": -1}, "output_padding"),
    ("matmul", "matrix", (np.ones((2, 3)),), {}, "inner sizes are 3 and 2"),
    ("matmul", "matrix half", (), {"transpose_b": True}, "float16 weights"),
    ("matmul", "quantized matrix", (), {"transpose_b": True}, "needs quantized weights"),
    ("matmul", "quantized per_row", (), {"transpose_a": True}, "along axis 1"),
    ("pooling", "image", ("max", 9), {}, "does not fit size 8"),
    ("pooling", "image", ("max", 0), {"strides": 1}, r"window \[0, 0\]"),
    ("pooling", "image", ("mean", 2), {}, "unknown function 'mean'"),
    ("resize", "image", ((8, 8),), {}, "cannot resize"),
    ("resize", "empty", ((2, 2),), {}, "empty"),
    ("resize", "ints", ((4, 4), "linear"), {}, "expected floats"),
    ("activation", "matrix", ("rellu",), {}, "Did you mean 'relu'"),
    ("relu", "ints", (), {}, "expected floats"),
    ("relu", "matrix", (), {"quantization": ONE}, "only integers"),
    ("relu", "quantized", (), {"rounding": "up"}, "unknown rounding"),
    ("relu", "matrix", (), {"nmae": "x"}, "unknown keyword 'nmae'"),
    ("unary", "ints", ("exp",), {}, "expected floats"),
    ("unary", "matrix", ("not",), {}, "bool or integers"),
    ("add", "matrix image", (), {}, "do not broadcast"),
    ("add", "matrix half", (), {}, "one type"),
    ("add", "flags flags", (), {}, "cannot take bool"),
    ("add", "quantized per_row", (), {}, "one scale"),
    ("binary", "matrix matrix", ("xor",), {}, "xor cannot take"),
    ("select", "ints matrix matrix", (), {}, "must be bool"),
    ("quantize", "ints", (np.int8, ONE), {}, "plain"),
    ("quantize", "matrix", (np.float16, ONE), {}, "to float16"),
    ("dequantize", "ints", (), {}, "cannot dequantize"),
    ("reduce", "matrix", ("sum", 2), {}, "axis 2 is out of range for rank 2"),
    ("reduce", "matrix", ("sum", (1, -1)), {}, "twice"),
    ("arg_min_max", "empty", ("max", 1), {}, "is empty"),
    ("arg_min_max", "matrix", ("max", 1), {"dtype": np.int8}, "int32 or int64"),
    ("cumulative_sum", "flags", (0,), {}, "cannot sum"),
    ("softmax", "matrix", (-3,), {}, "axis -3"),
    ("softmax", "matrix", (), {"beta": "1"}, "beta"),
    ("batch_normalization", "matrix", ([1, 1],) * 4, {}, "expected 3 values"),
    ("layer_normalization", "matrix", (np.ones((4, 2, 3)),), {}, "must broadcast"),
    ("group_normalization", "image", ([1] * 3, [1] * 3, 2), {}, "2 groups"),
    ("l2_normalization", "matrix", (), {"epsilon": 0}, "positive"),
    ("attention", "matrix matrix image", (), {}, "do not fit"),
    ("reshape", "matrix", ((4, -1),), {}, "cannot reshape"),
    ("reshape", "matrix", ((-2, -3),), {}, "cannot reshape"),
    ("reshape", "per_row", ((6,),), {}, "loses its quantized axis"),
    ("reshape", "quantized", ((6,),), {"quantization": bc.Quantization(2)}, "requantized"),
    ("transpose", "matrix", ((0, 0),), {}, "not a permutation"),
    ("permute", "matrix", ((1, 2),), {}, "not a permutation"),
    ("slice", "matrix", (np.s_[::0],), {}, "step cannot be 0"),
    ("slice", "matrix", (2,), {}, "index 2 is out of range"),
    ("slice", "matrix", ((0, 0, 0),), {}, "cannot index"),
    ("slice", "matrix", ([0, 1],), {}, "cannot index"),
    ("broadcast_to", "matrix", ((1, 3),), {}, "cannot broadcast"),
    ("tile", "matrix", ((2,),), {}, "expected 2 repeats"),
    ("pad", "matrix", ([(1, 1)],), {}, "each axis"),
    ("pad", "matrix", ([1, 1],), {}, "padding"),
    ("pad", "matrix", ([(0, 0), (-1, 0)],), {}, "negative"),
    ("pad", "empty", ([(0, 0), (1, 0)], "edge"), {}, "empty axis"),
    ("split", "matrix", (2, 1), {}, "do not add up"),
    ("split", "matrix", ((4, -1), 1), {}, "negative"),
    ("gather", "matrix matrix", (), {}, "int32 or int64"),
    ("gather_nd", "matrix ints", (), {}, "cannot index"),
    ("gather_elements", "image ints", (), {}, "must fit inside"),
    ("scatter_elements", "matrix ints half", (), {}, "updates must be"),
    ("depth_to_space", "image", (2,), {}, "do not fill blocks"),
    ("space_to_depth", "image", (3,), {}, "does not divide"),
    ("space_to_batch", "image", ((3, 2),), {}, "do not divide"),
    ("batch_to_space", "image", ((2, 2),), {}, "does not fill"),
    ("channel_shuffle", "image", (2,), {}, "2 groups"),
]


@pytest.mark.parametrize(
    ("method", "operands", "arguments", "keywords", "message"),
    IMPOSSIBLE,
    ids=[f"{row[0]}-{row[-1]}" for row in IMPOSSIBLE],
)
def test_impossible_layer(method, operands, arguments, keywords, message):
    net = bc.Network()
    tensors = _tensors(net)
    inputs = [getattr(tensors, name) for name in operands.split()]
    with pytest.raises(bc.ModelError, match=f"layer 'culprit' .*{message}"):
        getattr(net, method)(*inputs, *arguments, name="culprit", **keywords)
    assert not net.layers
    assert net.relu(tensors.matrix, name="culprit").name == "culprit"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda net, t: net.concat([], 0), "1 to any number of inputs"),
        (lambda net, t: net.concat([t.matrix, t.empty], 0), "differ outside axis 0"),
        (lambda net, t: net.concat([t.matrix, t.ints], 0), "one type"),
        (lambda net, t: net.stack([t.matrix, t.empty]), "cannot stack"),
        (lambda net, t: net.apply(layers.Prelu(), t.matrix), "expected 2 inputs, not 1"),
        (lambda net, t: net.relu(np.ones(2)), "expected a Tensor"),
        (lambda net, t: net.apply(layers.Slice((1, 0), (1, 1), (2, 3)), t.matrix), "do not fit"),
    ],
)
def test_wrong_operands(build, message):
    net = bc.Network()
    with pytest.raises(bc.ModelError, match=message):
        build(net, _tensors(net))


def test_a_plugin_brings_a_layer_type_of_its_own():
    @dataclasses.dataclass(frozen=True)
    class Repeat(layers.Descriptor):
        axis: int
        times: int

        def infer(self, inputs):
            shape = list(inputs[0].shape)
            shape[self.axis] *= self.times
            return [inputs[0].with_shape(shape)]

    net = bc.Network()
    assert net.apply(Repeat(-1, 2), net.input("x", (2, 3))).shape == (2, 6)
    assert (net.layers[0].type, net.layers[0].descriptor) == ("Repeat", Repeat(1, 2))


def test_a_resolved_descriptor_resolves_to_itself():
    """Rewrites and decompositions add layers from the descriptors of others."""
    for case in all_cases():
        for layer in case.network():
            descriptor = layer.descriptor
            assert descriptor.resolve([x.info for x in layer.inputs]) == descriptor
            assert hash(dataclasses.replace(descriptor)) == hash(descriptor)
