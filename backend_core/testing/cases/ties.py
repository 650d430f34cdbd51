"""Conformance cases for values that are equal to each other, or exactly on a threshold."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ... import layers
from ...graph.tensor import Tensor
from ..agreement import IDENTICAL
from .builder import CaseBuilder, info_of
from .case import Case, each
from .recurrent import lstm

# As (top, left, bottom, right). Every overlap is a ratio of small whole numbers.
_BOXES = np.array(
    [
        [0, 0, 2, 2],
        [0, 0, 2, 1],  # Its overlap with the first is a half, which is the threshold.
        [0, 0, 2, 2],
        [1, 1, 1, 1],  # It has no area, and nor has the next.
        [1, 1, 1, 1],
        [4, 4, 6, 6],
        [7, 7, 9, 9],  # Apart from the one before on both axes.
        [4, 0, 6, 2],
    ]
)
_SCORES = np.array([0.75, 0.625, 0.75, 0.875, 0.5, 0.5, 0.375, 0.25])
"""The detection score of each of `_BOXES`. Some tie, and the last equals the score threshold."""


def cases() -> Iterator[Case]:
    for largest in (True, False):
        variant = "ties" if largest else "ties_smallest"
        yield from each(layers.TopK, variant, "float32", _top, largest)
    yield from each(layers.NonMaxSuppression, "ties", "float32", _suppression)
    case = functools.partial(each, layers.DetectionPostProcess)
    yield from case("ties", "float32", _detection)
    yield from case("ties_per_class", "float32", _detection, per_class=True)
    case = functools.partial(each, layers.QLstm)
    yield from case("silent", "qint8", lstm, layers.QLstm, silent=True)
    normalized: dict[str, Any] = {"silent": True, "layer_normalization": True}
    yield from case("silent_normalized", "qint8", lstm, layers.QLstm, **normalized)
    for rms in (False, True):
        variant = "zero_rows_rms" if rms else "equal_rows"
        yield from each(layers.LayerNormalization, variant, "float32", _flat_rows, rms)
    yield from each(layers.Unary, "nearly_halves_round", "float32", _nearly_halves)


def _top(net: CaseBuilder, largest: bool) -> Sequence[Tensor]:
    net.tolerance = IDENTICAL
    x = net.drawn(info_of((3, 70), net.type), lambda random: random.integers(0, 5, (3, 70)))
    return net.layer(layers.TopK(20, largest=largest), x)


def _suppression(net: CaseBuilder) -> Sequence[Tensor]:
    descriptor = layers.NonMaxSuppression(len(_BOXES), 0.5, score_threshold=0.25)
    return net.layer(descriptor, net.given(_BOXES[None]), net.given(_SCORES[None, None]))


def _detection(net: CaseBuilder, per_class: bool = False) -> Sequence[Tensor]:
    """Add a DetectionPostProcess whose scores and overlaps tie, or lie exactly on its thresholds.

    The box offsets are zero, so the boxes are the anchors. The outputs have more slots than boxes.
    """
    descriptor = layers.DetectionPostProcess(
        classes=1,
        max_detections=len(_BOXES) + 2,
        scales=(10, 10, 5, 5),
        score_threshold=0.25,
        iou_threshold=0.5,
        per_class=per_class,
    )
    near, far = _BOXES[:, :2], _BOXES[:, 2:]
    anchors = net.constant(np.hstack([(near + far) / 2, far - near]), net.type)
    encodings = net.given(np.zeros((1, len(_BOXES), 6)))
    return net.layer(descriptor, encodings, net.given(_SCORES[None, :, None]), anchors)


def _flat_rows(net: CaseBuilder, rms: bool) -> Tensor:
    """Add a layer normalization of three rows: all zeros, all twos, and an ordinary one.

    Only epsilon keeps a row with no variance from a division by zero.
    """
    x = net.given([[0] * 8, [2] * 8, range(8)])
    return net.layer_normalization(x, net.data((8,), constant=True), rms=rms)


def _nearly_halves(net: CaseBuilder) -> Tensor:
    """Add a rounding layer whose inputs are the floats just above and below 0.5, 1.5 and so on.

    A backend that adds 0.5 and rounds down gets some of them wrong.
    """
    halves = np.arange(-3.5, 4, dtype=np.float32)
    beside = [np.nextafter(halves, np.float32(end)) for end in (-9, 9)]
    return net.unary(net.given(beside), "round")
