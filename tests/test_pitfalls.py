"""Inputs on which other engines went wrong, each against a value worked out without our code.

Each runs on one backend alone, and with every other layer on another backend.
"""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import parser

import backend_core as bc
from backend_core import layers
from backend_core.plugin import BackendInfo, WorkloadTable, hookimpl

LAYOUTS = ["channels_first", "channels_last"]


@pytest.fixture(params=["ref", "cl", "cl-ref", "ref-cl"])
def run(request, runtime):
    """Runs a network. Given two backends, its layers alternate between them."""
    backends = request.param.split("-")

    def run(net, **inputs):
        if len(backends) > 1:
            net = _between_copies(net)
        pins = dict(zip((layer.name for layer in net), itertools.cycle(backends)))
        with bc.load(net, backends, pin=pins if backends[1:] else {}, runtime=runtime) as model:
            outputs = model.run(inputs)
            assert {row.backend for row in model.placement} == set(backends)
        return outputs

    return run


def _between_copies(net):
    """Reverse each input and output twice, so that even a single layer has borders."""
    result = bc.Network()

    def copied(x):
        return result.reverse(result.reverse(x, range(x.rank)), range(x.rank))

    made = {
        x: copied(result.input(name, x.shape, x.dtype, x.quantization))
        for name, x in net.inputs.items()
    }
    for layer in net:
        inputs, first = [made.get(x, x) for x in layer.inputs], layer.output
        options = {"quantization": first.quantization, "stored_as": first.dtype}
        made.update(
            zip(layer.outputs, result.layer(layer.descriptor, *inputs, **options), strict=True)
        )
    for name, y in net.outputs.items():
        result.output(name, copied(made.get(y, y)))
    return result


def _noise(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def _one(run, x, build, quantization=None):
    net = bc.Network()
    net.output("y", build(net, net.input("x", x.shape, x.dtype, quantization)))
    return run(net, x=x)["y"]


def _close(actual, expected):
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    assert_allclose(actual, expected, rtol=0, atol=2e-5 * np.abs(expected).max())


def _convolved(x, w, stride=1):
    """Without padding, by the definition."""
    windows = np.lib.stride_tricks.sliding_window_view(np.float64(x), w.shape[2:], (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows[:, :, ::stride, ::stride], w)


def _laid_out(x, layout):
    return x if layout == "channels_first" else np.moveaxis(x, 1, -1)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("padding", [((0, 1), (0, 1)), ((1, 0), (0, 2))])
def test_uneven_padding(run, layout, padding):
    x, w = _noise(1, 3, 8, 8), _noise(5, 3, 3, 3)
    attributes = {"strides": 2, "padding": padding, "layout": layout}
    y = _one(run, _laid_out(x, layout), lambda net, x: net.convolution(x, w, **attributes))
    expected = _convolved(np.pad(x, ((0, 0), (0, 0), *padding)), w, 2)
    assert expected.shape == (1, 5, 4, 4)
    _close(y, _laid_out(expected, layout))


@pytest.mark.parametrize("stride", [1, 2])
def test_channels_that_fill_no_vector(run, stride):
    x, w = _noise(1, 3, 231, 231), _noise(45, 3, 3, 3)
    _close(
        _one(run, x, lambda net, x: net.convolution(x, w, strides=stride)), _convolved(x, w, stride)
    )


@pytest.mark.parametrize(("size", "channels", "multiplier"), [(64, 1, 32), (7, 32, 6)])
def test_depth_multiplier(run, size, channels, multiplier):
    x, w = _noise(1, channels, size, size), _noise(channels * multiplier, 1, 3, 3)
    attributes = {"groups": channels, "layout": "channels_last"}
    y = _one(run, np.moveaxis(x, 1, -1), lambda net, x: net.convolution(x, w, **attributes))
    planes = [_convolved(x[:, [o // multiplier]], w[[o]]) for o in range(len(w))]
    _close(y, np.moveaxis(np.concatenate(planes, 1), 1, -1))


@pytest.mark.parametrize(
    ("size", "window", "stride", "padding", "covered"),
    [(6, 3, 2, 0, [(0, 2), (2, 4), (4, 5)]), (9, 4, 4, 2, [(0, 1), (2, 5), (6, 8)])],
)
@pytest.mark.parametrize(("function", "combine"), [("max", np.max), ("average", np.mean)])
def test_ceiling_mode(run, size, window, stride, padding, covered, function, combine):
    x, attributes = _noise(1, 1, size, size), {"strides": stride, "padding": padding}
    y = _one(run, x, lambda net, x: net.pooling(x, function, window, ceil_mode=True, **attributes))
    expected = [[combine(x[0, 0, a : b + 1, c : d + 1]) for c, d in covered] for a, b in covered]
    _close(y[0, 0], expected)


@pytest.mark.parametrize(
    ("counted", "expected"), [(True, [1.2, 2.4, 4, 6, 5.6, 4.8]), (False, [2, 3, 4, 6, 7, 8])]
)
def test_padding_counted(run, counted, expected):
    x = np.float32([0, 2, 4, 6, 8, 10]).reshape(1, 1, 6, 1)
    attributes = {"strides": 1, "padding": "same", "count_padding": counted}
    y = _one(run, x, lambda net, x: net.pooling(x, "average", (5, 1), **attributes))
    _close(y.ravel(), expected)


@pytest.mark.parametrize(
    ("coordinates", "start"),
    [
        ("half_pixel", [5, 5, 5, 4.2]),
        ("asymmetric", [5, 4.2, 3.4]),
        ("align_corners", [5, 5 - 4 / 9, 5 - 8 / 9]),
    ],
)
def test_resize_coordinates(run, coordinates, start):
    x = np.float32([[[[5, 1], [1, 5]]]])
    y = _one(run, x, lambda net, x: net.resize(x, (1, 1, 10, 10), "linear", coordinates))
    _close(y[0, 0, 0, : len(start)], start)
    _close(y[0, 0, : len(start), 0], start)


@pytest.mark.parametrize(
    ("function", "rule", "first", "second"),
    [
        ("add", np.add, (2, 3, 4), (1, 1, 3, 4)),
        ("multiply", np.multiply, (1, 10, 1), (1, 10, 3)),
        ("subtract", np.subtract, (1, 10, 1), (1, 10, 3)),
        ("divide", np.divide, (3,), (1, 10, 3)),
    ],
)
@pytest.mark.parametrize("constant", ["", "a", "b"])
def test_mixed_ranks_and_broadcasts(run, function, rule, first, second, constant):
    net, arrays = bc.Network(), {"a": _noise(*first), "b": _noise(*second) + 2}
    operands = [x if name == constant else net.input(name, x.shape) for name, x in arrays.items()]
    net.output("y", net.binary(*operands, function))
    _close(run(net, **{name: arrays[name] for name in net.inputs})["y"], rule(*arrays.values()))


@pytest.mark.parametrize("axis", [-1, -2])
def test_negative_axis(run, axis):
    x = _noise(1, 23, 512)
    _close(_one(run, x, lambda net, x: net.reduce(x, "sum", axis)), np.float64(x).sum(axis))


def test_shrink_mask(run):
    y = _one(run, np.float32([1, 2, 3, 4]), lambda net, x: net.slice(x, -1))
    assert (y.shape, y.item()) == ((), 4)


@pytest.mark.parametrize("use", ["output", "skip"])
def test_fusing_away_a_needed_tensor(run, use):
    x, w, net = _noise(1, 3, 6, 6), _noise(4, 3, 3, 3), bc.Network()
    convolved = net.convolution(net.input("x", x.shape), w)
    middle = net.batch_normalization(convolved, [2] * 4, [-1] * 4, [0.5] * 4, [3] * 4, epsilon=1)
    top = net.relu(middle)
    net.output("top", top)
    net.output("other", middle if use == "output" else net.add(top, middle))
    outputs, expected = run(net, x=x), _convolved(x, w) - 1.5
    assert expected.min() < 0 < expected.max()
    _close(outputs["top"], expected.clip(0))
    _close(outputs["other"], expected if use == "output" else expected.clip(0) + expected)


def test_folding_padding(run):
    def build(net, x):
        return net.pooling(net.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1))), "max", 2)

    y = _one(run, np.full((1, 1, 4, 4), -5, np.float32), build)
    assert y[0, 0].tolist() == [[0, 0, 0], [0, -5, 0], [0, 0, 0]]


def test_input_as_output(run):
    x, net = np.float32([-1, 2]), bc.Network()
    given = net.input("x", x.shape)
    positive = net.relu(given)
    tensors = {"x": given, "a": positive, "b": positive, "constant": net.constant([7.0])}
    for name, tensor in tensors.items():
        net.output(name, tensor)
    outputs = run(net, x=x)
    assert [y.tolist() for y in outputs.values()] == [[-1, 2], [0, 2], [0, 2], [7]]
    assert all(y.flags.writeable for y in outputs.values())
    assert not any(
        np.shares_memory(*pair) for pair in itertools.combinations([x, *outputs.values()], 2)
    )


@pytest.mark.parametrize("backends", [["cl", "ref"], ["ref", "cl"]])
@pytest.mark.parametrize("length", [1, 3])
def test_partition_cycle(runtime, backends, length):
    """With longer arms, the cycle would close only through layers merged earlier."""
    x, net = _noise(5), bc.Network()
    a = b = net.unary(net.input("x", x.shape), "exp")
    expected = np.exp(x)
    for _ in range(length):
        b, expected = net.unary(b, "sin"), np.sin(expected)
    net.output("y", net.subtract(b, net.unary(a, "log", name="refused")))
    exclude = {backends[0]: ["refused"]}
    with runtime.select(backends) as selection:
        partitions = bc.optimize(net, selection, exclude=exclude).partitions
        assert [partition.backend.id for partition in partitions] == [*backends, backends[0]]
    with bc.load(net, backends, exclude=exclude, runtime=runtime) as model:
        _close(model.run({"x": x})["y"], expected - x)


@pytest.mark.parametrize(
    ("descriptor", "expected"),
    [
        (layers.Activation("gelu_tanh"), [0, 0, 1e4]),
        (layers.Activation("sigmoid"), [0, 1 / (1 + math.exp(13.24)), 1]),
        (layers.Activation("softplus"), [0, math.log1p(math.exp(-13.24)), 1e4]),
        (layers.Activation("tanh"), [-1, -1, 1]),
        (layers.Activation("silu"), [0, -13.24 / (1 + math.exp(13.24)), 1e4]),
        (layers.Softmax(), [0, 0, 1]),
        (layers.Softmax(log=True), [-2e4, -10013.24, 0]),
    ],
    ids=repr,
)
def test_large_arguments(run, descriptor, expected):
    y = _one(run, np.float32([-1e4, -13.24, 1e4]), lambda net, x: net.apply(descriptor, x))
    assert_allclose(y, expected, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("rounding", ["half_even", "single", "double"])
def test_per_channel_weights(run, rounding):
    def build(net, x):
        w = net.constant([[10, 20]] * 3, np.int8, bc.Quantization([0.01, 0.1, 1], axis=0))
        result = bc.Quantization(1, -3)
        return net.fully_connected(x, w, [0, 0, 0], quantization=result, rounding=rounding)

    # The real inputs are 2 and 4, so the real results are 1, 10 and 100.
    assert _one(run, np.int8([[5, 9]]), build, bc.Quantization(0.5, 1)).tolist() == [[-2, 7, 97]]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("groups", [1, 2])
def test_quantized_borders(run, layout, groups):
    def build(net, x):
        w = net.constant(np.ones((2, 2 // groups, 3, 3)), np.int8, bc.Quantization(groups / 2))
        return net.convolution(x, w, padding="same", groups=groups, layout=layout)

    ones = _laid_out(np.full((1, 2, 3, 3), -127, np.int8), layout)
    y = _one(run, ones, build, bc.Quantization(1, -128))
    neighbours = np.broadcast_to([[4, 6, 4], [6, 9, 6], [4, 6, 4]], (1, 2, 3, 3))
    assert_array_equal(y, _laid_out(neighbours - 128, layout))


def test_fixed_reshape(runtime, backend):
    model = parser.parse_model("""
        <ir_version: 9, opset_import: ["": 19]>
        flatten (float[N, 20, 20] x) => (float[1, 400] y) <int64[2] shape = {1, 400}> {
            [to_row] y = Reshape(x, shape)
        }""")
    with bc.load(model.SerializeToString(), [backend], runtime=runtime) as loaded:
        with pytest.raises(bc.InputError, match=r"to_row.*\[2, 20, 20\] to \[1, 400\]"):
            loaded.run({"x": _noise(2, 20, 20)})
        x = _noise(1, 20, 20)
        assert_array_equal(loaded.run({"x": x})["y"], x.reshape(1, 400))


class Brittle:
    """Accepts activations, and then cannot build them."""

    table = WorkloadTable()
    is_layer_supported, create_workload = table.is_layer_supported, table.create_workload

    @hookimpl
    def backend_info(self):
        return BackendInfo("brittle", (1, 0))

    @staticmethod
    @table.workload(layers.Activation)
    def build(layer):
        raise RuntimeError("out of registers")


def test_late_failure(backend, caplog):
    net = bc.Network()
    net.output("y", net.relu(net.input("x", (2,)), name="rectifier"))
    with bc.load(net, [Brittle(), backend]) as model:
        assert model.run({"x": np.float32([-1, 2])})["y"].tolist() == [0, 2]
        (row,) = model.placement
    ((refuser, reason),) = row.refusals
    assert (row.backend, refuser) == (backend, "brittle")
    assert "out of registers" in reason
    assert "rectifier" in caplog.text
