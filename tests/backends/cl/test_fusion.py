"""What is launched for a network. `on_cl` checks each result too."""

import numpy as np
import pytest

import backend_core as bc
from tests.backends.cl.families import weights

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
