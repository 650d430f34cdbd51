"""What is launched for a network. `on_cl` checks each result too."""

import numpy as np
import pytest

import backend_core as bc
from backend_core.testing import Tolerance
from tests.backends.cl.families import noise_for, weights

COPIES = ("pointwise", "reshape")


@pytest.fixture
def net():
    return bc.Network()


def test_an_elementwise_chain_is_one_launch(net, on_cl, launched, schedule):
    x, row = net.input("x", (5, 37)), net.input("row", (37,))
    shifted = net.add(net.multiply(x, 2.0), row)
    net.output("y", net.subtract(net.activation(shifted, "gelu"), net.unary(shifted, "abs")))
    on_cl(net, schedule=schedule)
    assert launched == ["pointwise"]


def test_a_long_chain_splits_before_its_arguments_overflow(net, on_cl, launched):
    x = net.input("x", (5, 37))
    for step in range(40):
        x = net.add(x, net.input(f"term{step}", (5, 37)))
    net.output("y", x)
    on_cl(net)
    assert 1 < len(launched) <= 5


def test_views_launch_nothing(net, on_cl, launched, schedule):
    x = net.softmax(net.input("x", (6, 40)))
    left, right = net.split(net.transpose(net.reshape(x, (6, 2, 20)), (1, 0, 2)), 2, 0)
    net.output("y", net.reshape(net.add(left, net.slice(right, np.s_[:, ::-1])), (-1,)))
    on_cl(net, schedule=schedule)
    assert launched == ["rows", "pointwise"]


@pytest.mark.parametrize(("join", "axis"), [("concat", 0), ("concat", 1), ("stack", 1)])
def test_parts_are_written_in_place(net, on_cl, launched, join, axis):
    x = net.input("x", (6, 40))
    net.output("y", getattr(net, join)([net.softmax(x), net.relu(x)], axis))
    on_cl(net)
    assert sorted(launched) == ["pointwise", "rows"]


def test_a_part_that_is_used_twice_is_copied_once(net, on_cl, launched):
    part = net.softmax(net.input("x", (6, 40)))
    net.output("y", net.concat([part, part], 1))
    on_cl(net)
    assert launched == ["rows", "pointwise"]


def test_bias_activation_and_residual_fuse(net, on_cl, launched, schedule):
    x = net.input("x", (1, 6, 6, 16))
    y = net.convolution(x, weights(16, 16, 1, 1), weights(16), layout="channels_last")
    net.output("y", net.relu(net.add(net.activation(y, "hard_swish"), x)))
    on_cl(net, schedule=schedule)
    assert len(launched) == 1


@pytest.mark.parametrize(
    "anchor",
    [
        lambda n, x: n.pooling(x, "max", 1),
        lambda n, x: n.layer_normalization(x),
        lambda n, x: n.gather(x, n.constant(np.arange(7)[::-1]), 2),
    ],
    ids=["pooling", "normalization", "gather"],
)
def test_epilogues_fuse_into_other_kernels(net, on_cl, launched, anchor):
    x = net.input("x", (2, 3, 7, 20))
    net.output("y", net.compare(net.add(anchor(net, x), x), 0.5, "less"))
    on_cl(net)
    assert len(launched) == 1


def test_layouts_change_only_at_the_borders(net, on_cl, launched, schedule):
    x = net.relu(net.convolution(net.input("x", (1, 8, 12, 12)), weights(16, 8, 1, 1)))
    branches = [net.pooling(x, "max", 3, strides=1, padding=1), net.softmax(x, 1)]
    x = net.pad(net.concat(branches, 1), [(0, 0), (0, 0), (1, 1), (1, 1)], "edge")
    net.output("y", net.convolution(x, weights(16, 32, 1, 1)))
    on_cl(net, schedule=schedule)
    assert not [name for name in launched[1:-1] if name in COPIES]
    assert len([name for name in launched if name not in COPIES]) == 5


def test_nested_concats_share_one_buffer(net, on_cl, launched, schedule):
    features = [net.softmax(net.input(name, (6, 16))) for name in "ab"]
    for _ in range(12):
        features.append(net.relu(net.slice(net.softmax(net.concat(features, 1)), np.s_[:, :8])))
    net.output("y", net.softmax(net.concat(features, 1)))
    on_cl(net, schedule=schedule)
    assert launched == ["rows", "rows", *["rows", "pointwise"] * 12, "rows"]


def test_the_parts_of_a_concat_are_one_launch_on_a_gpu(net, on_cl, launched):
    parts = [net.input(f"x{size}", (3, size, 5)) for size in (1, 7, 4)]
    net.output("y", net.concat([*parts, net.slice(parts[1], np.s_[:, ::-2])], 1))
    on_cl(net, schedule="gpu")
    assert launched == ["gpu_concat"]


def rolled(net, x, axis, shift):
    before = (np.s_[:],) * axis
    return net.concat([net.slice(x, (*before, at)) for at in (np.s_[shift:], np.s_[:shift])], axis)


def test_shifted_windows_are_lookups_inside_their_neighbours(net, on_cl, launched, schedule):
    x = net.input("x", (2, 6, 6, 16))
    y = rolled(net, rolled(net, net.layer_normalization(x), 1, 1), 2, 2)
    y = net.transpose(net.reshape(y, (2, 2, 3, 2, 3, 16)), (0, 1, 3, 2, 4, 5))
    y = net.softmax(net.reshape(y, (8, 9, 16)), 1)
    y = net.transpose(net.reshape(y, (2, 2, 2, 3, 3, 16)), (0, 1, 3, 2, 4, 5))
    net.output("y", net.add(rolled(net, net.reshape(y, x.shape), 1, 5), x))
    on_cl(net, schedule=schedule)
    assert launched == ["rows", "rows", "take_rows"]


def test_neighbouring_rows_are_joined_by_one_lookup(net, on_cl, launched):
    x = net.input("x", (2, 4, 6, 8))
    corners = [net.slice(x, np.s_[:, i::2, j::2]) for i in (1, 0) for j in (0, 1)]
    net.output("y", net.concat(corners, 3))
    on_cl(net)
    assert launched == ["take_rows"]


def test_an_epilogue_reaches_through_views(net, on_cl, launched):
    y = net.transpose(net.softmax(net.input("x", (2, 5, 12))), (0, 2, 1))
    y = net.multiply(net.add(y, net.input("residual", (2, 12, 5))), weights(12, 1))
    net.output("y", net.softmax(net.relu(y), 1))
    on_cl(net)
    assert launched == ["rows", "rows"]


def test_elementwise_layers_fuse_into_the_loads_of_a_product(net, on_cl, launched):
    x = net.multiply(net.input("x", (2, 5, 5, 24)), net.input("gate", (2, 1, 1, 24)))
    net.output("y", net.convolution(net.relu(x), weights(16, 24, 1, 1), layout="channels_last"))
    on_cl(net, schedule="gpu")
    assert launched == ["gpu_gemm"]


def channels_last_in_memory(net, *shape):
    return net.softmax(net.transpose(net.input("x", shape), (0, 3, 1, 2)), 1)


@pytest.mark.parametrize(("order", "copies"), [((0, 1), 0), ((1, 0), 1)])
def test_a_split_that_is_joined_again_is_not_copied(net, on_cl, launched, order, copies):
    halves = net.split(net.softmax(net.input("x", (6, 40))), 2, 1)
    net.output("y", net.concat([*(halves[n] for n in order), net.softmax(halves[1])], 1))
    on_cl(net, schedule="gpu")
    assert launched == ["rows", "rows", *["gpu_concat"] * copies]


def test_a_reshape_that_copies_keeps_the_order_in_memory(net, on_cl, launched, schedule):
    """A pixel shuffle, whose activation moves in front of it, and which then lands in a concat."""
    x = net.reshape(channels_last_in_memory(net, 2, 5, 3, 32), (2, 2, 2, 8, 5, 3))
    x = net.reshape(net.transpose(x, (0, 3, 4, 1, 5, 2)), (2, 8, 10, 6))
    skip = net.softmax(net.transpose(net.input("skip", (2, 10, 6, 8)), (0, 3, 1, 2)), 1)
    joined = net.concat([skip, net.prelu(x, net.constant([0.25], np.float32))], 1)
    net.output("y", net.transpose(joined, (0, 2, 3, 1)))
    on_cl(net, schedule=schedule)
    assert sorted(launched) == ["pointwise", "rows", "rows"]


@pytest.mark.parametrize(("pixels", "reductions"), [((5, 3), 1), ((37, 41), 2), ((1, 1500), 2)])
def test_pytorchs_group_normalization_needs_no_copy(
    net, on_cl, launched, schedule, pixels, reductions
):
    x = channels_last_in_memory(net, 2, *pixels, 24)
    y = net.group_normalization(net.reshape(x, (2, 4, -1)), weights(4), weights(4), 4)
    y = net.relu(net.multiply(net.reshape(y, x.shape), weights(24, 1, 1)))
    net.output("y", net.transpose(y, (0, 2, 3, 1)))
    on_cl(net, schedule=schedule)
    assert launched == ["rows", *["rows"] * reductions, "rescale"]


@pytest.mark.parametrize("shape", [(2, 6, 10), (1, 8, 15), (2, 60), (2, 12, 5)])
def test_other_reshapes_around_a_normalization_keep_their_meaning(net, on_cl, shape):
    x = net.reshape(net.input("x", (8, 15)), (2, 4, 15))
    net.output("y", net.reshape(net.group_normalization(x, weights(4), weights(4), 2), shape))
    on_cl(net)


@pytest.mark.parametrize("groups", [10, 2, 1])
def test_pooled_statistics_survive_a_large_mean(net, on_cl, schedule, groups):
    """The mean of the squares, less the square of the mean, would keep no digit of the variance."""
    x = net.input("x", (2, 24, 50, 80))
    ones, zeros = np.ones(80, np.float32), np.zeros(80, np.float32)
    net.output("y", net.group_normalization(x, ones, zeros, groups, layout="channels_last"))
    values = np.random.default_rng(0).choice(np.float32([4095, 4097]), x.shape)
    y = on_cl(net, {"x": values}, Tolerance(absolute=2e-3), schedule=schedule)["y"]
    np.testing.assert_allclose(y, values - 4096, atol=0.05)


def test_a_broadcast_constant_is_not_written_out(net, runtime):
    table = net.constant(np.random.default_rng(0).integers(0, 64, (1, 64, 64)))
    x = net.input("x", (2500, 64, 64), np.int8)
    net.output("y", net.gather_elements(x, net.broadcast_to(table, x.shape), 2))
    values = noise_for(net)["x"]
    with bc.load(net, ["cl"], runtime=runtime) as model:
        actual = model.run({"x": values})["y"]
        assert model.memory_report.peak < 8 * values.size
    np.testing.assert_array_equal(actual, np.take_along_axis(values, table.value, 2))


@pytest.mark.parametrize("axes", [(2,), (1,), (0, 2)])
def test_elementwise_layers_fuse_into_the_loads_of_a_reduction(
    net, on_cl, launched, schedule, axes
):
    x = net.subtract(net.input("x", (3, 21, 40)), net.input("centre", (3, 1, 1)))
    net.output("y", net.unary(net.reduce(net.multiply(x, x), "sum", axes), "sqrt"))
    on_cl(net, schedule=schedule)
    assert launched == ["rows"]
