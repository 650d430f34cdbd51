"""The builder, the visitor and views."""

import numpy as np
import pytest

import backend_core as bc
from backend_core import layers


@pytest.fixture
def net():
    return bc.Network()


@pytest.fixture
def diamond(net):
    x = net.input("x", (2, 3))
    top = net.relu(x, name="top")
    left, right = net.multiply(top, 2, name="left"), net.unary(top, "neg", name="right")
    net.output("y", net.add(left, right, name="bottom"))
    return bc.Graph(net.layers, net.outputs.values())


def _result(runtime, net, y, **inputs):
    net.output("result", y)
    with bc.load(net, ["ref"], runtime=runtime) as model:
        return model.run(inputs)["result"]


def test_layers_get_distinct_names(net):
    x = net.input("x", (2,))
    for options in ({}, {}, {"name": "a"}, {"name": "a#2"}, {"name": "a"}):
        net.relu(x, **options)
    assert [layer.name for layer in net] == ["activation", "activation#2", "a", "a#2", "a#3"]


def test_a_scope_names_layers_and_records_their_origins(net):
    with net.scope("block", ["node 1", "node 2"]):
        net.tile(net.input("x", (2,)), (2,))
    assert [layer.name for layer in net] == ["block", "block#2", "block#3"]
    assert {layer.origins for layer in net} == {("node 1", "node 2")}


def test_backends_see_defaults_filled_in_and_no_negative_axis(net):
    x = net.input("x", (1, 2, 5, 6))
    net.apply(layers.Convolution(), x, net.constant(np.ones((1, 2, 1, 1), np.float32)))
    net.reduce(x, "sum", (-1, 0))
    net.reshape(x, (-1, 6))
    assert [layer.descriptor for layer in net] == [
        layers.Convolution(strides=(1, 1), dilations=(1, 1), padding=((0, 0), (0, 0))),
        layers.Reduce("sum", (0, 3)),
        layers.Reshape((10, 6)),
    ]


def test_numpy_attributes_become_hashable(net):
    x = net.input("x", (1, 2, 6, 6))
    net.pad(x, np.ones((4, 2), np.int64))
    net.pooling(x, "max", np.int64(2), strides=np.array([2, 2]), padding=np.int64(1))
    net.softmax(x, np.int32(1))
    net.split(x, np.int64(2), 1)
    assert {layer.descriptor for layer in net} == {
        layers.Pad(((1, 1),) * 4),
        layers.Pooling("max", (2, 2), strides=(2, 2), dilations=(1, 1), padding=((1, 1),) * 2),
        layers.Softmax(1),
        layers.Split(1, (1, 1)),
    }


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int64"])
def test_numbers_take_the_type_beside_them(net, dtype):
    assert net.subtract(1, net.input("x", (2,), dtype)).dtype == dtype


@pytest.mark.parametrize("number", [0.5, 300, np.nan, [1, 2.5]])
def test_a_number_is_not_bent_to_fit_integers(net, number):
    with pytest.raises(bc.ModelError, match="uint8"):
        net.multiply(net.input("x", (2,), np.uint8), number)


def test_a_constant_is_a_copy(net):
    source = np.zeros(1000, np.float32)
    constant = net.constant(source)
    source[0] = 1
    assert not constant.value.any()
    assert not constant.value.flags.writeable


@pytest.mark.parametrize(
    "index",
    [np.s_[1], np.s_[::-1], np.s_[..., None, -1], np.s_[:, 9:], np.s_[-9:9:2, None, 3:0:-2]],
    ids=str,
)
def test_slices_index_as_numpy(runtime, net, index):
    x = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
    y = _result(runtime, net, net.slice(net.input("x", x.shape), index), x=x)
    np.testing.assert_array_equal(y, x[index], strict=True)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda net, x: net.permute(x, (1, 2, 0)), lambda x: np.moveaxis(x, (0, 1, 2), (1, 2, 0))),
        (lambda net, x: net.transpose(x), np.transpose),
        (lambda net, x: net.move_axis(x, -1, 0), lambda x: np.moveaxis(x, -1, 0)),
        (lambda net, x: net.reverse(x, (0, -1)), lambda x: np.flip(x, (0, -1))),
        (lambda net, x: net.tile(x, (2, 1, 3)), lambda x: np.tile(x, (2, 1, 3))),
        (lambda net, x: net.stack([x, x], -2), lambda x: np.stack([x, x], -2)),
        (lambda net, x: net.matmul(x, np.ones(4)), lambda x: x.sum(-1)),
        (lambda net, x: net.matmul(np.ones(3), x), lambda x: x.sum(-2)),
        (lambda net, x: net.rank(x), lambda x: np.int32(3)),
        (lambda net, x: net.fill((2,), 7), lambda x: np.float32([7, 7])),
    ],
)
def test_conveniences_mean_what_numpy_does(runtime, net, build, expected):
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    y = _result(runtime, net, build(net, net.input("x", x.shape)), x=x)
    np.testing.assert_array_equal(y, expected(x), strict=True)


def test_same_padding_puts_the_odd_place_last(net):
    y = net.convolution(
        net.input("x", (1, 1, 8, 7)), np.ones((1, 1, 3, 3)), strides=2, padding="same"
    )
    assert (y.shape, net.layers[0].descriptor.padding) == ((1, 1, 4, 4), ((0, 1), (1, 1)))


def test_scales_follow_their_axis(net):
    x = net.input("x", (2, 3, 4), np.int8, bc.Quantization([1, 2, 3], axis=-2))
    assert net.transpose(x, (1, 2, 0)).quantization.axis == 0
    assert net.reshape(x, (1, 2, 3, 2, 2)).quantization.axis == 2


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda net, x: net.input("x", (1,)), "input 'x': the name is taken"),
        (lambda net, x: net.input("z", (-1,)), "input 'z'.*negative"),
        (lambda net, x: net.input("z", (1.5,)), "input 'z'.*integers"),
        (lambda net, x: net.input("z", (1,), complex), "input 'z'.*complex128"),
        (lambda net, x: net.input("z", (), "float32", bc.Quantization(1)), "only integers"),
        (lambda net, x: net.input("z", (), "int8", bc.Quantization(1, 128)), "128 does not fit"),
        (lambda net, x: net.input("z", (3,), "int8", bc.Quantization([1, 2], 0, 0)), "do not fit"),
        (lambda net, x: bc.Quantization(0), "positive"),
        (lambda net, x: bc.Quantization(np.nan), "positive"),
        (lambda net, x: net.constant([[1], [2, 3]], name="ragged"), "constant 'ragged'"),
        (lambda net, x: net.constant(300, np.int8, name="large"), "constant 'large'"),
        (lambda net, x: net.output("y", np.ones(2)), "output 'y': expected a Tensor"),
        (lambda net, x: net.assign(x, x), "not a variable"),
        (lambda net, x: net.assign(net.variable("v", [0.0]), x), r"variable 'v'.*float32\[1\]"),
    ],
)
def test_impossible_declarations(net, declare, message):
    with pytest.raises(bc.ModelError, match=message):
        declare(net, net.input("x", (2,)))


def test_visitor_prefers_the_nearest_class(net):
    seen = []

    class Tour(bc.Visitor):
        def visit_Reshape(self, layer):
            seen.append("reshape")

        def visit_Movement(self, layer):
            seen.append("movement")

        def generic_visit(self, layer):
            seen.append(layer.type)

    net.relu(net.transpose(net.reshape(net.input("x", (4,)), (2, 2))))
    Tour().walk(net)
    assert seen == ["reshape", "movement", "Activation"]


def test_a_graph_knows_producers_and_consumers(diamond):
    top, left, right, bottom = diamond
    assert diamond.producer(top.output) is top
    assert diamond.producer(top.inputs[0]) is None
    assert list(diamond.consumers(top.output)) == [left, right]
    assert [diamond.sole_consumer(layer.output) for layer in diamond] == [
        None,
        bottom,
        bottom,
        None,
    ]


def test_a_view_has_the_tensors_that_cross_its_border(diamond):
    top, left, right, _ = diamond
    view = diamond.view([left, top])
    assert view.layers == (top, left)
    assert view.inputs == top.inputs
    assert view.outputs == (top.output, left.output)
    assert right not in view
    assert view.sole_consumer(top.output) is None


def test_a_view_runs_as_a_network(runtime, diamond):
    network = diamond.view(diamond.layers[1:]).to_network()
    with bc.load(network, ["ref"], runtime=runtime) as model:
        outputs = model.run({"top": np.full((2, 3), -3, np.float32)})
    assert list(outputs) == ["bottom"]
    assert (outputs["bottom"] == -3).all()


def test_an_exported_view_keeps_tensors_of_one_name_apart(net):
    parts = [bc.Tensor(name, bc.TensorInfo((1,))) for name in ("a", "a#2", "a")]
    joined = net.concat(parts, 0)
    network = bc.SubgraphView(net.layers, [joined]).to_network()
    assert list(network.inputs.values()) == parts
