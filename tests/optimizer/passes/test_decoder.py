import numpy as np
import pytest

from backend_core import layers


def rotate_half(net, x, sign=-1, swap=True):
    half = x.shape[-1] // 2
    first, second = net.slice_axis(x, -1, 0, half), net.slice_axis(x, -1, half, None)
    first, second = (first, second) if swap else (second, first)
    return net.concat(
        [net.unary(second, "neg") if sign < 0 else net.multiply(second, 2), first], -1
    )


@pytest.mark.parametrize("flip", [1, -1])
def test_rotation_in_any_order_of_operands(case, net, flip):
    x, cos, sin = case.input(2, 3, 4, 8), case.input(2, 1, 4, 8), case.input(2, 1, 4, 8)
    terms = [net.multiply(*pair[::flip]) for pair in ((x, cos), (rotate_half(net, x), sin))]
    assert case.check(net.add(*terms[::flip])) == ["RotaryEmbedding"]


def test_rotation_of_part_of_a_head(case, net):
    x, cos, sin = net.slice_axis(case.input(3, 4, 16), -1, 0, 8), case.input(4, 8), case.input(4, 8)
    y = net.add(net.multiply(x, cos), net.multiply(rotate_half(net, x), sin))
    assert case.check(y) == ["Slice", "RotaryEmbedding"]


@pytest.mark.parametrize(
    ("partners", "table"),
    [
        (lambda case, x: rotate_half(case.net, x, sign=1), (4, 8)),
        (lambda case, x: rotate_half(case.net, x, swap=False), (4, 8)),
        (lambda case, x: rotate_half(case.net, case.input(3, 4, 8)), (4, 8)),
        (lambda case, x: rotate_half(case.net, x), (4, 1)),
        (lambda case, x: rotate_half(case.net, x), (2, 1, 4, 8)),
    ],
)
def test_a_look_alike_of_rotation_stays(case, net, partners, table):
    x, cos, sin = case.input(3, 4, 8), case.input(*table), case.input(*table)
    y = net.add(net.multiply(x, cos), net.multiply(partners(case, x), sin))
    assert "RotaryEmbedding" not in case.check(y)


def repeated(net, x, axis=2):
    batch, heads, *matrix = x.shape
    shape = [batch, heads, *matrix]
    shape.insert(axis, 1)
    wide = net.broadcast_to(net.reshape(x, shape), [*shape[:axis], 3, *shape[axis + 1 :]])
    return net.reshape(wide, (batch, 3 * heads, *matrix))


def attention(case, guarded, axis=2):
    net, query, mask = case.net, case.input(2, 6, 3, 8), case.input(2, 1, 3, 5)
    case.feed[mask.name][0, 0, 1] = -np.inf
    key, value = (repeated(net, case.input(2, 2, 5, 8), axis) for _ in range(2))
    scores = net.matmul(query, net.multiply(net.transpose(key, (0, 1, 3, 2)), 0.3))
    weights = net.softmax(net.add(scores, mask))
    if guarded:
        weights = net.select(net.compare(weights, weights, "not_equal"), 0, weights)
    return net.matmul(weights, value)


def test_repeated_heads_are_shared(case):
    assert case.check(attention(case, guarded=True)) == ["GroupedQueryAttention"]


def test_without_the_guard_they_are_broadcast(case):
    assert set(case.check(attention(case, guarded=False))) == {"Reshape", "Attention"}


def test_heads_that_are_tiled_stay(case):
    assert "BroadcastTo" in case.check(attention(case, guarded=True, axis=1))


def test_parallel_block_products_merge_and_their_weights_are_held_once(case, net):
    x, parts = case.input(2, 64), []
    for rows in (80, 40):
        codes = net.constant(case.random.integers(0, 256, (rows, 32)), np.uint8)
        parts.append([codes, net.constant(case.data(rows, 2))])
    products = [net.apply(layers.BlockQuantizedMatMul(4, 32), x, *each) for each in parts]
    before = [[part.value.copy() for part in each] for each in parts]
    assert case.check(*products) == ["BlockQuantizedMatMul", "Split"]
    for each, values in zip(parts, before, strict=True):
        for part, value, merged in zip(each, values, case.layers[0].inputs[1:], strict=True):
            assert np.array_equal(part.value, value)
            assert np.shares_memory(part.value, merged.value)
