"""Conformance cases for TopK, NonZero, non-maximum suppression and detection post-processing."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ... import layers
from ...graph.tensor import Shape, Tensor
from ..agreement import IDENTICAL
from .builder import CaseBuilder, info_of
from .case import INT, Case, F, Q, each


def cases() -> Iterator[Case]:
    case = functools.partial(each, layers.TopK)
    yield from case("last_axis", f"{F} {Q} {INT} float32*", _top, (3, 41), 5)
    yield from case("smallest_inner", "float32 int32", _top, (2, 9, 3), 9, axis=1, largest=False)
    yield from case("int32_indices", "float32", _top, (1031,), 70, dtype=np.int32)
    yield from case("nan", "float32", _top, (2, 9), 4, (np.nan, np.inf, -np.inf))
    yield from case("none", "float32", _top, (2, 9), 0)

    case = functools.partial(each, layers.NonZero)
    yield from case("rank_3", "float32* float16 qint8 int64 bool", _non_zero, (3, 4, 5))
    yield from case("scalar", "int32", _non_zero, ())
    yield from case("empty", "float32", _non_zero, (2, 0))

    case = functools.partial(each, layers.NonMaxSuppression)
    yield from case("corners", "float32*", _suppression, 6, score_threshold=0.2)
    yield from case("centre", "float32", _suppression, 99, boxes="centre")
    yield from case("soft", "float32", _suppression, 9, score_threshold=0.3, sigma=0.5)
    yield from case("none", "float32", _suppression, 0)

    case = functools.partial(each, layers.DetectionPostProcess)
    yield from case("best_class", "float32*", _detection)
    yield from case("two_classes", "float32", _detection, classes_per_detection=2)
    yield from case("per_class", "float32", _detection, per_class=True, detections_per_class=2)


def _top(
    net: CaseBuilder, shape: Shape, k: int, special: Sequence[float] = (), **attributes: Any
) -> Sequence[Tensor]:
    net.tolerance = IDENTICAL
    return net.layer(layers.TopK(k, **attributes), net.data(shape, (-9, 9), special=special))


def _non_zero(net: CaseBuilder, shape: Shape) -> Sequence[Tensor]:
    info = info_of(shape, net.type)
    zero = info.quantization.zero_point if info.quantization else 0
    x = net.drawn(info, lambda random: zero + random.choice([0, 0, 1, -1], shape))
    return net.layer(layers.NonZero(), x)


def _suppression(net: CaseBuilder, count: int, **attributes: Any) -> Sequence[Tensor]:
    boxes, scores = net.data((2, 30, 4), (0, 1)), net.data((2, 3, 30), (0, 1))
    return net.layer(layers.NonMaxSuppression(count, 0.3, **attributes), boxes, scores)


def _detection(net: CaseBuilder, **attributes: Any) -> Sequence[Tensor]:
    descriptor = layers.DetectionPostProcess(
        classes=4,
        max_detections=7,
        scales=(10, 10, 5, 5),
        score_threshold=0.5,
        iou_threshold=0.4,
        **attributes,
    )
    encodings, scores = net.data((2, 50, 4)), net.data((2, 50, 5), (0, 1))
    return net.layer(descriptor, encodings, scores, net.data((50, 4), (0.1, 0.9), constant=True))
