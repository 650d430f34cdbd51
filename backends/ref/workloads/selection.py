"""Reference workloads for TopK, NonZero, non-maximum suppression and detection post-processing."""

import numpy as np

from backend_core import Layer, layers

from ..numerics import Array, to_real
from .registration import on_real, on_stored


@on_stored(layers.TopK)
def top_k(layer: Layer[layers.TopK], x: Array) -> tuple[Array, Array]:
    options, info = layer.descriptor, layer.inputs[0].info
    keys = np.moveaxis(x if info.quantization else to_real(x, info), options.axis, -1)
    order = _descending(keys) if options.largest else np.argsort(keys, stable=True)
    indices = np.moveaxis(order[..., : options.k], -1, options.axis)
    return np.take_along_axis(x, indices, options.axis), indices.astype(options.dtype)


@on_real(layers.NonZero)
def non_zero(layer: Layer[layers.NonZero], x: Array) -> tuple[Array, Array]:
    found = np.argwhere(x)
    return _padded(found, x.size), np.array(len(found))


@on_real(layers.NonMaxSuppression)
def non_max_suppression(
    layer: Layer[layers.NonMaxSuppression], boxes: Array, scores: Array
) -> tuple[Array, Array, Array]:
    options, room = layer.descriptor, layer.output.shape[0]
    first, second = boxes[..., :2], boxes[..., 2:]
    if options.boxes == "centre":
        corners = np.concatenate([first - second / 2, first + second / 2], axis=-1)
    else:
        corners = np.concatenate([np.minimum(first, second), np.maximum(first, second)], axis=-1)
    rows: list[tuple[int, int, int]] = []
    kept: list[float] = []
    for sample, kind in np.ndindex(scores.shape[:2] if room else (0, 0)):
        taken = _suppress(
            corners[sample],
            scores[sample, kind],
            options.max_per_class,
            options.iou_threshold,
            options.score_threshold,
            options.sigma,
        )
        rows += [(sample, kind, box) for box in taken]
        kept += taken.values()
    indices = np.array(rows, np.int64).reshape(-1, 3)
    return _padded(indices, room), _padded(np.array(kept, scores.dtype), room), np.array(len(rows))


@on_real(layers.DetectionPostProcess)
def detection_post_process(
    layer: Layer[layers.DetectionPostProcess], encodings: Array, scores: Array, anchors: Array
) -> tuple[Array, ...]:
    options = layer.descriptor
    offsets = encodings[..., :4].astype(np.float64) / options.scales
    centres = (offsets[..., :2] * anchors[:, 2:] + anchors[:, :2]).astype(scores.dtype)
    halves = (np.exp(offsets[..., 2:]) * anchors[:, 2:] / 2).astype(scores.dtype)
    corners = np.concatenate([centres - halves, centres + halves], axis=-1)
    outputs = boxes, classes, best, counts = [
        np.zeros(t.shape, scores.dtype) for t in layer.outputs
    ]
    detect = _detect_per_class if options.per_class else _detect_by_best_class
    for sample, table in enumerate(scores[..., -options.classes :]):
        found, counts[sample] = detect(options, corners[sample], table)
        for place, (box, kind) in found.items():
            boxes[sample, place] = corners[sample, box]
            classes[sample, place], best[sample, place] = kind, table[box, kind]
    return tuple(outputs)


Detections = tuple[dict[int, tuple[int, int]], int]
"""One sample's results in DetectionPostProcess, as (detections, count).

The dict maps an output row to its (box index, class). The count is the number of boxes kept.
"""


def _detect_per_class(
    options: layers.DetectionPostProcess, corners: Array, scores: Array
) -> Detections:
    limit = min(options.detections_per_class, options.max_detections)
    found = [
        (box, kind)
        for kind in range(options.classes)
        for box in _detect(options, corners, scores[:, kind], limit)
    ]
    best = sorted(found, key=lambda pair: -scores[pair])[: options.max_detections]
    return dict(enumerate(best)), len(best)


def _detect_by_best_class(
    options: layers.DetectionPostProcess, corners: Array, scores: Array
) -> Detections:
    boxes = _detect(options, corners, scores.max(axis=1), options.max_detections)
    each = options.classes_per_detection
    found = {
        place: (box, kind)
        for rank, box in enumerate(boxes)
        for place, kind in enumerate(_descending(scores[box])[:each], rank * each)
    }
    return found, len(boxes)


def _detect(
    options: layers.DetectionPostProcess, corners: Array, scores: Array, limit: int
) -> list[int]:
    eligible = np.where(scores >= options.score_threshold, scores, -np.inf)
    return list(_suppress(corners, eligible, limit, options.iou_threshold, -np.inf))


def _suppress(
    corners: Array, scores: Array, limit: int, overlap: float, floor: float, sigma: float = 0
) -> dict[int, float]:
    """Greedy non-maximum suppression: map each kept box's index to its score, in the order kept.

    It keeps at most `limit` boxes that score above `floor`, and drops those whose IoU with a kept
    one exceeds `overlap`. A nonzero `sigma` makes it soft: overlapping boxes' scores decay.
    """
    taken: dict[int, float] = {}
    left = np.flatnonzero(scores > floor)
    scores = scores[left]
    while left.size and len(taken) < limit:
        best = scores.argmax()
        taken[int(left[best])] = scores[best]
        shared = _intersection_over_union(corners[left[best]], corners[left])
        if sigma:
            scores = scores * np.exp(-0.5 / sigma * shared * shared)
        stays = ~(shared > overlap) & (scores > floor)
        stays[best] = False
        left, scores = left[stays], scores[stays]
    return taken


def _intersection_over_union(box: Array, others: Array) -> Array:
    """The intersection over union of `box` with each of `others`; 0 where either has no area."""
    area, areas = ((a[..., 2:] - a[..., :2]).prod(axis=-1) for a in (box, others))
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = np.maximum(sides, 0).prod(axis=-1)
    return np.where((area > 0) & (areas > 0), shared / (area + areas - shared), 0)


def _descending(keys: Array) -> Array:
    """A stable argsort of the last axis, largest first. Negating would overflow on integers."""
    return np.asarray(keys.shape[-1] - 1 - np.argsort(keys[..., ::-1], stable=True)[..., ::-1])


def _padded(rows: Array, room: int) -> Array:
    return np.pad(rows, [(0, room - len(rows))] + [(0, 0)] * (rows.ndim - 1))
