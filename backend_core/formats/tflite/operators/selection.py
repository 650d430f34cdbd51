"""Reads TFLite's top-k, WHERE, UNIQUE, non-maximum suppression and detection post-processing."""

import numpy as np

from ....frontend.imported import Node
from ....graph.layers.selection import DetectionPostProcess, NonMaxSuppression, NonZero, TopK
from ....graph.tensor import Tensor
from .common import declared, integer, number, positions, ranked, real, scalar, with_quantization
from .table import operator


@operator("TOPK_V2")
def topk_v2(node: Node) -> list[Tensor]:
    net = node.network
    values, indices = net.layer(TopK(integer(node, 1), dtype=np.dtype(np.int32)), node.input(0))
    return [values, net.cast(indices, declared(node, 1).dtype)]


@operator("WHERE", counted=True)
def where(node: Node) -> tuple[Tensor, ...]:
    return node.network.layer(NonZero(), with_quantization(node.network, node.input(0), None))


@operator("UNIQUE", counted=True)
def unique(node: Node) -> list[Tensor]:
    """Read UNIQUE: return the distinct values, each element's index among them, and their count.

    The values are in order of first appearance, padded to the input's length.
    """
    net, x = node.network, ranked(node, 0, 1)
    (size,), dtype = x.shape, declared(node, 1).dtype
    if not size:
        return [x, net.fill((0,), 0, dtype), net.constant(0, np.int64)]
    same = net.compare(net.reshape(x, (size, 1)), x, "equal")
    first = net.arg_min_max(net.cast(same, np.uint8), "max", 1, dtype=np.int32)
    is_first = net.compare(first, positions(node, size), "equal")
    places, count = net.layer(NonZero(), is_first)
    earlier = net.cumulative_sum(net.cast(is_first, dtype), 0, exclusive=True)
    return [net.gather(x, net.reshape(places, (size,))), net.gather(earlier, first), count]


@operator("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(node: Node) -> list[Tensor]:
    net, boxes, scores = node.network, ranked(node, 0, 2), ranked(node, 1, 1)
    soft, room = node.type.endswith("5"), integer(node, 2)
    # LiteRT also drops a box whose overlap equals the threshold.
    overlap = float(np.nextafter(np.float32(scalar(node, 3)), np.float32(-np.inf)))
    rule = NonMaxSuppression(room, overlap, scalar(node, 4), sigma=scalar(node, 5) if soft else 0.0)
    rows, kept, count = net.layer(
        rule, net.reshape(boxes, (1, *boxes.shape)), net.reshape(scores, (1, 1, *scores.shape))
    )
    results = [net.cast(net.slice(rows, np.s_[:, 2]), np.int32), *[kept] * soft]
    padded = [net.pad(result, [(0, room - result.shape[0])]) for result in results]
    return [*padded, net.cast(count, np.int32)]


@operator("TFLite_Detection_PostProcess", custom=True)
def detection_post_process(node: Node) -> tuple[Tensor, ...]:
    descriptor = DetectionPostProcess(
        classes=int(number(node, "num_classes")),
        max_detections=int(number(node, "max_detections")),
        scales=tuple(float(np.float32(number(node, f"{letter}_scale"))) for letter in "yxhw"),
        score_threshold=float(number(node, "nms_score_threshold")),
        iou_threshold=float(number(node, "nms_iou_threshold")),
        per_class=bool(number(node, "use_regular_nms", False)),
        detections_per_class=int(number(node, "detections_per_class", 100)),
        classes_per_detection=int(number(node, "max_classes_per_detection")),
    )
    net = node.network
    return net.layer(descriptor, *(real(net, node.input(index)) for index in range(3)))
