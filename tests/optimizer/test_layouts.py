import numpy as np
import pytest

import backend_core as bc

FIRST, LAST = "channels_first", "channels_last"


def data(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


def agreed(plan, net, backends, **options):
    """The placement, once the result is known to be that of the network as it was written."""
    feed = {name: data(*x.shape) for name, x in net.inputs.items()}
    loaded = plan(net, backends, **options).load()
    actual = loaded.run(feed)
    for name, expected in plan(net, ["ref"], passes=False).load().run(feed).items():
        np.testing.assert_allclose(actual[name], expected, 0, 2e-5 * np.abs(expected).max())
    return loaded.placement


def transposes(rows):
    return sum(row.type == "Transpose" for row in rows)


def layouts(layers):
    return {layer.descriptor.layout for layer in layers if hasattr(layer.descriptor, "layout")}


def two_convolutions(between=lambda net, y: net.relu(y), layout=FIRST, shape=(2, 4, 4, 4)):
    net = bc.Network()
    window = (1,) * (len(shape) - 2)
    y = net.convolution(net.input("x", shape), data(4, 4, *window), layout=layout, name="first")
    y = between(net, y)
    channels = y.shape[1 if layout == FIRST else -1]
    net.output("y", net.convolution(y, data(3, channels, *window), layout=layout, name="second"))
    return net


@pytest.mark.parametrize(
    "between",
    [
        lambda n, y: n.add(n.relu(y), y),
        lambda n, y: n.prelu(y, data(4, 1, 1)),
        lambda n, y: n.multiply(n.relu(y), data(4)),
        lambda n, y: n.select(n.compare(y, 0, "less"), 1, y),
        lambda n, y: n.concat([y, n.relu(y)], 1),
        lambda n, y: n.subtract(*n.split(y, 2, 2)),
        lambda n, y: n.slice(y, np.s_[:, 1:, ::-1, :3]),
        lambda n, y: n.pad(y, [(0, 0), (0, 0), (1, 0), (0, 2)], "edge"),
        lambda n, y: n.resize(y, (2, 4, 6, 8), "linear"),
        lambda n, y: n.multiply(y, n.reduce(y, "mean", (2, 3), keep_dims=True)),
        lambda n, y: n.softmax(y, 1),
        lambda n, y: n.batch_normalization(n.relu(y), *data(4, 4) ** 2),
        lambda n, y: n.channel_shuffle(y, 2),
        lambda n, y: n.pooling(y, "max", (2, 1)),
        lambda n, y: n.depth_to_space(y, 2),
        lambda n, y: n.group_normalization(y, data(4), data(4), 2),
        lambda n, y: n.dequantize(n.quantize(n.unary(y, "sign"), "int8", bc.Quantization(1))),
    ],
)
def test_transposes_stand_only_at_the_borders(plan, fake, between):
    one = fake("one", layout=LAST)
    rows = agreed(plan, two_convolutions(between), [one])
    assert rows[0].type == rows[-1].type == "Transpose"
    assert transposes(rows) == 2
    assert layouts(one.offered) == {LAST}


@pytest.mark.parametrize("shape", [(2, 4, 4), (2, 4, 4, 4), (1, 4, 3, 2, 4)])
@pytest.mark.parametrize("given", [FIRST, LAST])
@pytest.mark.parametrize("wanted", [FIRST, LAST, None])
def test_either_layout_at_each_rank(plan, fake, shape, given, wanted):
    one = fake("one", layout=wanted)
    rows = agreed(plan, two_convolutions(layout=given, shape=shape), [one])
    assert layouts(one.created) == {wanted or given}
    assert transposes(rows) == (0 if wanted in (given, None) else 2)


def test_the_models_own_transposes_cancel(plan, fake):
    net = bc.Network()
    y = net.transpose(net.input("x", (1, 5, 6, 3)), (0, 3, 1, 2))
    net.output("y", net.transpose(net.relu(net.convolution(y, data(2, 3, 3, 3))), (0, 2, 3, 1)))
    rows = agreed(plan, net, [fake("one", ["Convolution", "Activation"], layout=LAST)])
    assert [row.type for row in rows] == ["Convolution", "Activation"]


def test_a_global_mean_needs_no_way_back(plan, fake):
    net = bc.Network()
    y = net.convolution(net.input("x", (2, 3, 4, 5)), data(6, 3, 1, 1))
    net.output("mean", net.reduce(y, "mean", (2, 3)))
    assert transposes(agreed(plan, net, [fake("one", layout=LAST)])) == 1
    net.output("rows", net.reduce(y, "mean", 3))
    assert transposes(agreed(plan, net, [fake("one", layout=LAST)])) == 2


def test_another_backend_transposes_for_one_that_cannot(plan, fake):
    one = fake("one", ["Convolution"], layout=LAST)
    rows = agreed(plan, two_convolutions(), [one, "ref"], pin={"first": "one"})
    assert [row.backend for row in rows] == ["ref", "one", "ref", "one", "ref"]


@pytest.mark.parametrize("fault", [{"takes": ["first", "Transpose"]}, {"broken": ["second"]}])
def test_what_a_backend_does_not_run_goes_on_in_the_files_layout(plan, fake, fault):
    one, two = fake("one", layout=LAST, **fault), fake("two")
    agreed(plan, two_convolutions(), [one, two])
    assert (layouts(one.created), layouts(two.created)) == ({LAST}, {FIRST})


def test_an_unknown_layout_is_the_backends_fault(plan, fake, chain):
    with pytest.raises(bc.BackendError, match=r"'one' gave a wrong answer.*'NHWC'"):
        plan(chain, [fake("one", layout="NHWC")])


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_on_backends_with_opposite_layouts(plan, fake, seed):
    random, net = np.random.default_rng(seed), bc.Network()
    tensors = [net.input("x", (3, 3, 3, 3))]
    builders = [
        lambda a, b: net.convolution(a, data(3, 3, 1, 1) / 2, layout=FIRST),
        lambda a, b: net.pooling(a, "max", 2, strides=1, padding="same", layout=LAST),
        lambda a, b: net.transpose(a, (0, 2, 3, 1)),
        lambda a, b: net.transpose(a, (0, 3, 1, 2)),
        lambda a, b: net.softmax(a, 1),
        net.add,
    ]
    for _ in range(20):
        a, b = (tensors[-1 - i % len(tensors)] for i in random.geometric(0.5, 2) - 1)
        tensors.append(random.choice(builders)(a, b))
    for index, tensor in enumerate(tensors[::-5]):
        net.output(f"y{index}", tensor)
    backends = [fake(name, lambda _: random.random() < 0.6, layout=name) for name in (FIRST, LAST)]
    rows = agreed(plan, net, [*backends, "ref"], passes=bool(seed % 2))
    assert all(layouts(backend.offered) <= {backend.id} for backend in backends)
    assert len({row.layer for row in rows}) == len(rows)
