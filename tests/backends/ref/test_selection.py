"""The selection layers on `ref`, against values worked by hand."""

import numpy as np
import pytest

import backend_core as bc
from backend_core import layers


@pytest.fixture
def run(evaluate):
    def run(descriptor, *arrays):
        net, feed = bc.Network(), {str(i): array for i, array in enumerate(arrays)}
        outputs = net.layer(descriptor, *(net.input(n, a.shape, a.dtype) for n, a in feed.items()))
        values = evaluate(net, feed)
        return [values[tensor].tolist() for tensor in outputs]

    return run


def test_top_k_takes_the_lower_index_on_a_tie(run):
    x = np.array([3, -(2**63), 7, 3, 7])
    assert run(layers.TopK(3), x) == [[7, 7, 3], [2, 4, 0]]
    assert run(layers.TopK(3, largest=False), x) == [[-(2**63), 3, 3], [1, 0, 3]]


def test_top_k_counts_nan_as_the_largest(run):
    x = np.array([[np.inf], [np.nan], [1]], np.float16)
    assert run(layers.TopK(2, axis=0), x)[1] == [[1], [0]]


def test_non_zero_pads_with_zeros(run):
    x = np.array([[0, np.nan], [-0.0, 2]], np.float32)
    assert run(layers.NonZero(), x) == [[[0, 1], [1, 1], [0, 0], [0, 0]], 2]


def test_suppression_keeps_an_overlap_that_equals_the_threshold(run):
    """The second box is half of the first, and has its corners the other way round."""
    boxes = np.float32([[[0, 0, 2, 2], [2, 1, 0, 0], [5, 5, 6, 6]]])
    scores = np.float32([[[0.5, 0.75, 0.25], [1, 0.5, 0.5]]])
    rows, _, count = run(layers.NonMaxSuppression(2, 0.5, 0.25), boxes, scores)
    assert (rows, count) == ([[0, 0, 1], [0, 0, 0], [0, 1, 0], [0, 1, 1]], 4)
    assert run(layers.NonMaxSuppression(2, 0.49, 0.25), boxes, scores) == [
        [[0, 0, 1], [0, 1, 0], [0, 1, 2], [0, 0, 0]],
        [0.75, 1, 0.5, 0],
        3,
    ]


def test_suppression_of_boxes_by_their_centres(run):
    boxes, scores = np.float32([[[1, 1, 2, 2], [1, 1, 2, 1.5]]]), np.float32([[[1, 2]]])
    assert run(layers.NonMaxSuppression(2, 0.7, boxes="centre"), boxes, scores)[2] == 1
    assert run(layers.NonMaxSuppression(2, 0.8, boxes="centre"), boxes, scores)[2] == 2
