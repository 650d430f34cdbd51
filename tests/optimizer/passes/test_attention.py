import numpy as np
import pytest

SWAP = (0, 1, 3, 2)


@pytest.fixture
def operands(case):
    return case.input(2, 3, 5, 8), case.input(2, 3, 6, 8), case.input(2, 3, 6, 4)


@pytest.mark.parametrize("scaled", ["nothing", "query", "key", "both", "scores"])
@pytest.mark.parametrize("mask", ["none", "before", "after", "constant"])
def test_attention_becomes_one_layer(case, net, operands, scaled, mask):
    q, k, v = operands
    q = net.multiply(0.6, q) if scaled in ("query", "both") else q
    k = net.transpose(net.divide(k, 3) if scaled == "key" else k, SWAP)
    scores = net.matmul(q, net.multiply(k, 0.6) if scaled == "both" else k)
    scores = net.divide(scores, 8**0.5) if scaled == "scores" else scores
    if mask != "none":
        term = case.data(6) if mask == "constant" else case.input(2, 1, 1, 6)
        scores = net.add(term, scores) if mask == "before" else net.add(scores, term)
    assert case.check(net.matmul(net.softmax(scores), v)) == ["Attention"]


@pytest.mark.parametrize("mask_shape", [(2, 1, 5, 6), (5, 6)])
def test_a_mask_added_with_the_heads_apart(case, net, mask_shape):
    q, k, v = case.input(6, 5, 8), case.input(6, 6, 8), case.input(6, 6, 4)
    scores = net.reshape(net.matmul(q, k, transpose_b=True), (2, 3, 5, 6))
    scores = net.reshape(net.add(scores, case.input(*mask_shape)), (6, 5, 6))
    kinds = case.check(net.matmul(net.softmax(scores), v))
    assert kinds[-1] == "Attention"
    assert "MatMul" not in kinds


@pytest.mark.parametrize("value", [1, np.inf, np.nan])
def test_pytorchs_guard_keeps_its_meaning(case, net, operands, value):
    q, k, v = operands
    mask = case.input(2, 1, 5, 6)
    case.feed[mask.name][0, 0, 2] = case.feed[mask.name][1, 0, :, 3] = -np.inf
    case.feed[v.name][:, 1, 3, 0] = value
    weights = net.softmax(net.add(net.matmul(q, k, transpose_b=True), mask))
    weights = net.select(net.compare(weights, weights, "not_equal"), 0, weights)
    kinds = case.check(net.matmul(weights, v))
    assert "GroupedQueryAttention" in kinds
    assert "Softmax" not in kinds
    assert not case.results[0][0, 0, 2].any()


@pytest.mark.parametrize(
    "weights",
    [
        lambda c, s: c.net.softmax(s, axis=-2),
        lambda c, s: c.net.softmax(s, log=True),
        lambda c, s: c.net.softmax(c.net.add(s, c.input(6)), beta=2),
        lambda c, s: c.net.softmax(c.net.multiply(c.net.add(s, c.input(6)), 2)),
        lambda c, s: c.net.softmax(c.net.add(s, c.input(7, 1, 1, 1, 6))),
        lambda c, s: c.net.softmax(c.net.reshape(s, (3, 2, 5, 6))),
    ],
)
def test_a_look_alike_stays(case, net, operands, weights):
    q, k, _ = operands
    y = net.matmul(weights(case, net.matmul(q, k, transpose_b=True)), case.input(6, 4))
    assert "Attention" not in case.check(y)


def test_weights_that_are_an_output_are_not_computed_twice(case, net, operands):
    q, k, v = operands
    weights = net.softmax(net.matmul(q, k, transpose_b=True))
    assert case.check(net.matmul(weights, v), weights) == ["MatMul", "Softmax", "MatMul"]


def test_a_bias_and_a_mask_for_each_window(case, net):
    q, k, v = (case.input(8, 3, 5, 4) for _ in range(3))
    scores = net.add(net.matmul(q, k, transpose_b=True), case.data(1, 3, 5, 5))
    scores = net.add(net.reshape(scores, (2, 4, 3, 5, 5)), case.data(1, 4, 1, 5, 5))
    kinds = case.check(net.matmul(net.softmax(net.reshape(scores, (8, 3, 5, 5))), v))
    assert [kind for kind in kinds if kind != "Reshape"] == ["Attention"]


@pytest.mark.parametrize(("fill", "fuses"), [(-np.inf, True), (-3e38, True), (-2.0, False)])
@pytest.mark.parametrize("inverted", [False, True])
def test_scores_that_are_hidden_by_a_select(case, net, operands, fill, fuses, inverted):
    q, k, v = operands
    scores, visible = net.matmul(q, k, transpose_b=True), np.tri(5, 6, dtype=bool)
    branches = [scores, net.constant(fill, "float32")]
    scores = net.select(net.constant(visible ^ inverted), *branches[:: -1 if inverted else 1])
    kinds = case.check(net.matmul(net.softmax(net.add(scores, case.input(2, 1, 1, 6))), v))
    assert ("Attention" in kinds) == fuses


@pytest.mark.parametrize(("shape", "fuses"), [((3, 1, 1), True), ((5, 1), True), ((6,), False)])
def test_a_scale_for_each_head_or_query_but_not_for_each_key(case, net, operands, shape, fuses):
    q, k, v = operands
    scores = net.multiply(net.matmul(q, k, transpose_b=True), case.data(*shape))
    weights = net.softmax(net.add(scores, case.input(5, 6)))
    assert ("Attention" in case.check(net.matmul(weights, v))) == fuses


def test_repeated_heads_are_shared_straight_from_a_projection(case, net):
    def repeated():
        heads = net.transpose(net.reshape(case.input(2, 6, 16), (2, 6, 2, 8)), (0, 2, 1, 3))
        copies = net.broadcast_to(net.reshape(heads, (2, 2, 1, 6, 8)), (2, 2, 3, 6, 8))
        return net.reshape(copies, (2, 6, 6, 8))

    weights = net.softmax(net.matmul(case.input(2, 6, 5, 8), repeated(), transpose_b=True))
    assert set(case.check(net.matmul(weights, repeated()))) == {"Reshape", "Transpose", "Attention"}


@pytest.mark.parametrize(
    ("spread", "queries"),
    [
        (lambda n, seen: n.broadcast_to(seen, (2, 1, 5, 6)), 1),
        (lambda n, seen: n.binary(n.constant(np.ones((5, 1), bool)), seen, "and"), 1),
        (lambda n, seen: n.binary(seen, n.constant(np.tri(5, 6, dtype=bool)), "and"), 5),
    ],
)
def test_a_padding_mask_is_made_once_and_not_spread(case, net, operands, spread, queries):
    (y, k, _), seen = operands, net.compare(case.input(2, 1, 1, 6), -0.5, "greater")
    mask = net.select(spread(net, seen), net.constant(0, np.float32), -1e9)
    for _ in range(2):
        y = net.matmul(net.softmax(net.add(net.matmul(y, k, transpose_b=True), mask)), k)
    assert case.check(y).count("Select") == 1
    assert case.layers[-1].inputs[3].shape == (2, 1, queries, 6)
