"""Layers that pick elements by their values: top-k, non-zero and non-maximum suppression.

Output shapes cannot depend on data. Where the data decides how many elements are picked, the
outputs are sized for the most possible and padded with zeros, and one more output gives the count.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...sizes import minimum
from ..tensor import DType, TensorInfo, as_dtype
from .base import Descriptor, require, require_alike, require_float, require_indices


@dataclass(frozen=True)
class TopK(Descriptor):
    """The `k` largest or smallest elements along `axis`, best first, and their indices.

    On a tie the lower index comes first. NaN is larger than any number.
    """

    k: int
    axis: int = -1
    largest: bool = True
    dtype: DType = as_dtype("int64")  # noqa: RUF009

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "dtype", as_dtype(self.dtype))

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        (x,) = inputs
        require_alike(x)
        require(0 <= self.k <= x.shape[self.axis], f"axis {self.axis} of {x} has no top {self.k!r}")
        shape = (*x.shape[: self.axis], self.k, *x.shape[self.axis + 1 :])
        indices = TensorInfo(shape, self.dtype)
        require_indices(indices)
        return [x.with_shape(shape), indices]


@dataclass(frozen=True)
class NonZero(Descriptor):
    """The coordinates of the elements that are not zero, in row-major order.

    The outputs are int64: the coordinates, [input elements, rank], padded with rows of zeros, and
    the number of rows that are used, a scalar.
    """

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        (x,) = inputs
        require_alike(x)
        return [TensorInfo((x.size, x.rank), np.int64), TensorInfo((), np.int64)]


@dataclass(frozen=True)
class NonMaxSuppression(Descriptor):
    """For each sample and class, keep the best boxes that do not overlap a better one.

    The inputs are boxes, [batch, boxes, 4], and scores, [batch, classes, boxes]. A box is two
    opposite corners, or its centre and then its sizes. Boxes that score above `score_threshold`
    are taken best first, the lower index on a tie. Each one that is taken drops those whose
    intersection over union with it is above `iou_threshold`. With `sigma`, it also multiplies the
    others' scores by `exp(-iou ** 2 / (2 * sigma))`.

    The outputs are int64 rows of (sample, class, box), by sample, class and order of taking; their
    scores; and their count, an int64 scalar.
    """

    operands = (2, 2)
    max_per_class: int
    iou_threshold: float = 0.0
    score_threshold: float = -math.inf
    boxes: Literal["corners", "centre"] = "corners"
    sigma: float = 0.0

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        boxes, scores = inputs
        require_float(boxes, scores)
        fits = scores.rank == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4)
        require(fits, f"expected [batch, boxes, 4] and [batch, classes, boxes]: {boxes}, {scores}")
        require(self.max_per_class >= 0, f"max_per_class {self.max_per_class!r} is negative")
        require(self.sigma >= 0, f"sigma {self.sigma} is negative")
        batch, classes, count = scores.shape
        room = batch * classes * minimum(count, self.max_per_class)
        rows = TensorInfo((room, 3), np.int64)
        return [rows, scores.with_shape((room,)), TensorInfo((), np.int64)]


@dataclass(frozen=True, kw_only=True)
class DetectionPostProcess(Descriptor):
    """The post-processing of a single-shot detector (SSD): decode its boxes, and keep the best.

    The inputs are encodings, [batch, boxes, 4 or more]; scores, [batch, boxes, classes], optionally
    with an extra background class first; and anchors, [boxes, 4], as (y, x, height, width). Divided
    by `scales`, an encoding is the centre's offset in anchor sizes, and the logarithms of the sizes
    over the anchor's. Scores below `score_threshold` are dropped.

    With `per_class`, each class is suppressed on its own, down to `detections_per_class`, and the
    best of all are kept. Without, boxes are suppressed by their best class, and each one that is
    kept gives a detection for each of its best `classes_per_detection` classes.

    The outputs are floats, with room for `max_detections * classes_per_detection`: boxes, [batch,
    room, 4], as (top, left, bottom, right); classes and scores, [batch, room]; and the number of
    boxes kept, [batch].
    """

    operands = (3, 3)
    classes: int
    max_detections: int
    scales: tuple[float, ...]
    score_threshold: float
    iou_threshold: float
    per_class: bool = False
    detections_per_class: int = 100
    classes_per_detection: int = 1

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        encodings, scores, anchors = inputs
        require_float(*inputs)
        require(
            encodings.rank == scores.rank == 3
            and encodings.shape[:2] == scores.shape[:2]
            and encodings.shape[2] >= 4
            and anchors.shape == (encodings.shape[1], 4),
            f"encodings {encodings}, scores {scores} and anchors {anchors} do not fit",
        )
        fits = self.classes > 0 and scores.shape[2] - self.classes in (0, 1)
        require(fits, f"scores {scores} do not fit {self.classes} classes")
        counts = self.max_detections, self.detections_per_class, self.classes_per_detection
        require(min(counts) > 0, f"the numbers of detections must be positive, not {counts}")
        fits = len(self.scales) == 4 and all(scale > 0 for scale in self.scales)
        require(fits, f"expected four positive scales, not {self.scales}")
        require(0 < self.iou_threshold <= 1, f"iou_threshold {self.iou_threshold} is not in (0, 1]")
        batch, room = scores.shape[0], self.max_detections * self.classes_per_detection
        shapes = (batch, room, 4), (batch, room), (batch, room), (batch,)
        return [scores.with_shape(shape) for shape in shapes]
