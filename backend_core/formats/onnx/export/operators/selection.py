"""Exports the layers that pick elements by value, such as TopK and NonMaxSuppression, to ONNX.

Where ONNX gives a result of data-dependent size, it is padded to the layer's fixed size.
"""

import math
from collections.abc import Sequence

import numpy as np

from ..... import layers
from .....graph.layer import Layer
from ..conversions import widened
from ..nodes import NodeList, OnnxValue, int64s, literal
from ..non_finite import may_be_non_finite
from .table import refuse_unless, writes


@writes(layers.ArgMinMax, on_real=False)
def _arg_min_max(add: NodeList, layer: Layer[layers.ArgMinMax], x: OnnxValue) -> OnnxValue:
    axis, keep_dims, x = layer.descriptor.axis, layer.descriptor.keep_dims, widened(add, x)
    operator = f"Arg{layer.descriptor.function.capitalize()}"
    found = add(operator, x, dtype=np.int64, axis=axis, keepdims=keep_dims)
    if may_be_non_finite(add, layer.inputs[0]):
        marks = add.cast(add.test("IsNaN", x), np.float32)
        first = add("ArgMax", marks, dtype=np.int64, axis=axis, keepdims=keep_dims)
        any_nan = add.cast(add.reduce("ReduceMax", marks, [axis], keep_dims), bool)
        return add.where(any_nan, first, found)
    return found


@writes(layers.TopK, on_real=False)
def _top_k(add: NodeList, layer: Layer[layers.TopK], x: OnnxValue) -> Sequence[OnnxValue]:
    top, x = layer.descriptor, widened(add, x)
    operands, dtypes = [x, int64s([top.k])], [x.dtype, np.dtype(np.int64)]
    return add.several("TopK", operands, dtypes, axis=top.axis, largest=top.largest)


@writes(layers.NonZero)
def _non_zero(add: NodeList, layer: Layer[layers.NonZero], x: OnnxValue) -> Sequence[OnnxValue]:
    room, rank = layer.output.shape
    found = add("NonZero", add.cast(x if rank else add.reshape(x, [1]), bool), dtype=np.int64)
    rows = add.transpose(found, [1, 0])
    return [add.reshape(_filled(add, rows, (room, rank or 1)), (room, rank)), _count(add, rows)]


@writes(layers.NonMaxSuppression)
def _non_max_suppression(
    add: NodeList, layer: Layer[layers.NonMaxSuppression], boxes: OnnxValue, scores: OnnxValue
) -> Sequence[OnnxValue]:
    options, room = layer.descriptor, layer.output.shape[0]
    refuse_unless(not options.sigma, "NonMaxSuppression has no soft form, with sigma")
    refuse_unless(0 <= options.iou_threshold <= 1, "NonMaxSuppression needs an overlap in [0, 1]")
    if not room:
        return [literal(np.zeros(tensor.shape), tensor.dtype) for tensor in layer.outputs]
    limits = int64s([options.max_per_class]), [options.iou_threshold], [options.score_threshold]
    centred = options.boxes == "centre"
    rows = add(
        "NonMaxSuppression", boxes, scores, *limits, dtype=np.int64, center_point_box=centred
    )
    kept = add("GatherND", scores, rows)
    return [_filled(add, rows, (room, 3)), _filled(add, kept, (room,)), _count(add, rows)]


@writes(layers.DetectionPostProcess)
def _detection_post_process(
    add: NodeList,
    layer: Layer[layers.DetectionPostProcess],
    encodings: OnnxValue,
    scores: OnnxValue,
    anchors: OnnxValue,
) -> Sequence[OnnxValue]:
    options, (batch, _, columns) = layer.descriptor, layer.inputs[1].shape
    offsets = add("Div", add.slice(encodings, 2, 0, 4), options.scales)
    sizes = add.slice(anchors, 1, 2, 4)
    centres = add(
        "Add", add("Mul", add.slice(offsets, 2, 0, 2), sizes), add.slice(anchors, 1, 0, 2)
    )
    halves = add("Mul", add("Mul", add("Exp", add.slice(offsets, 2, 2, 4)), sizes), 0.5)
    corners = add("Concat", add("Sub", centres, halves), add("Add", centres, halves), axis=2)
    scores = add.slice(scores, 2, columns - options.classes, columns)
    samples = []
    for sample in range(batch):
        own = (add.slice(x, 0, sample, sample + 1) for x in (corners, scores))
        *found, count = _detections(add, options, *own)
        filled = [_filled(add, x, y.shape[1:]) for x, y in zip(found, layer.outputs, strict=False)]
        samples.append([add("Unsqueeze", x, int64s([0])) for x in (*filled, count)])
    return [add("Concat", *parts, axis=0) for parts in zip(*samples, strict=True)]


def _detections(
    add: NodeList, options: layers.DetectionPostProcess, corners: OnnxValue, scores: OnnxValue
) -> list[OnnxValue]:
    """Add the nodes for one sample's non-maximum suppression in a DetectionPostProcess.

    `corners` is [1, boxes, 4] and `scores` is [1, boxes, classes]. Returns the kept boxes, their
    classes and their scores, not yet padded to a fixed size, and the number of boxes kept.
    """
    # ONNX keeps the scores above its threshold, and the layer also those that equal it.
    floor = np.nextafter(np.float32(options.score_threshold), np.float32(-math.inf))

    def suppressed(by_class: OnnxValue, most: int) -> OnnxValue:
        limits = int64s([most]), [options.iou_threshold], [floor]
        return add("NonMaxSuppression", corners, by_class, *limits, dtype=np.int64)

    def column(rows: OnnxValue, index: int) -> OnnxValue:
        return add("Gather", rows, int64s(index), axis=1)

    by_class, pair = add.transpose(scores, [0, 2, 1]), [scores.dtype, np.dtype(np.int64)]
    if options.per_class:
        rows = suppressed(by_class, min(options.detections_per_class, options.max_detections))
        count = add("Min", _count(add, rows), options.max_detections)
        operands = [add("GatherND", by_class, rows), add.reshape(count, [1])]
        best, order = add.several("TopK", operands, pair)
        rows = add("Gather", rows, order)
        boxes, classes = column(rows, 2), column(rows, 1)
    else:
        each = options.classes_per_detection
        refuse_unless(each <= options.classes, "there are fewer classes than each box reports")
        rows = suppressed(add.reduce("ReduceMax", by_class, [1], True), options.max_detections)
        boxes, count = column(rows, 2), _count(add, rows)
        table = add("Gather", add("Squeeze", scores, int64s([0])), boxes)
        best, classes = add.several("TopK", [table, int64s([each])], pair)
        boxes = add("Expand", add("Unsqueeze", boxes, int64s([1])), int64s([1, each]))
        boxes, classes, best = (add.reshape(x, [-1]) for x in (boxes, classes, best))
    return [add("Gather", add("Squeeze", corners, int64s([0])), boxes), classes, best, count]


def _filled(add: NodeList, rows: OnnxValue, shape: Sequence[int]) -> OnnxValue:
    """Pad `rows` with rows of zeros to the fixed `shape`."""
    joined = add("Concat", rows, np.zeros(shape), axis=0)
    return add.reshape(add.slice(joined, 0, 0, shape[0]), shape)


def _count(add: NodeList, rows: OnnxValue) -> OnnxValue:
    return add("Gather", add("Shape", rows, dtype=np.int64), 0)
