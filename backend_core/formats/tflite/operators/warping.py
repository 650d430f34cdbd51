"""MediaPipe's custom operators that crop around landmarks and sample between pixels.

A transform is a 4 x 4 matrix, of which the first two rows take (x, y, 0, 1) to (x, y).
"""

import numpy as np

from ....frontend.imported import Node
from ....graph.builder.network import Network
from ....graph.constant import Array
from ....graph.layers.base import require
from ....graph.tensor import Tensor, TensorInfo
from .common import derived, number, ranked
from .table import operator

_SECOND = "version 2"


@operator("Landmarks2TransformMatrix", custom=True, note=_SECOND)
def landmarks_to_transform_matrix(node: Node) -> Tensor:
    """Add layers that compute the [1, 4, 4] matrix that maps a crop's pixels to the image's.

    The crop is the rotated bounding box of a subset of the landmarks.
    """
    net, points = node.network, node.network.reshape(node.input(0), (-1, 3))
    points = net.slice_axis(points, 1, 0, 2)
    left, right = (net.slice(points, number(node, f"{s}_rotation_idx")) for s in ("left", "right"))
    across, down = net.split(net.subtract(right, left), 2, 0)
    angle = net.subtract(net.binary(down, across, "atan2"), number(node, "target_rotation_radians"))
    turn = net.add(
        net.multiply(net.unary(angle, "cos"), np.eye(2)),
        net.multiply(net.unary(angle, "sin"), [[0, -1], [1, 0]]),
    )
    subset = net.constant(node.attributes.get("subset_idxs", ()), np.int32)
    require(subset.rank == 1 and subset.info.size, "the option subset_idxs must list landmarks")
    upright = net.matmul(net.gather(points, subset), turn)
    low, high = net.reduce(upright, "min", 0), net.reduce(upright, "max", 0)
    sizes = np.array([number(node, "output_width"), number(node, "output_height")], np.float32)
    require(sizes.min() > 0, f"the output's sizes must be positive, not {sizes}")
    zoom = np.array([number(node, "scale_x"), number(node, "scale_y")]) / sizes
    linear = net.multiply(turn, net.multiply(net.subtract(high, low), zoom))
    centre = net.matmul(turn, net.multiply(net.add(low, high), 0.5))
    shift = net.reshape(net.subtract(centre, net.matmul(linear, sizes / 2)), (2, 1))
    rows = net.concat([linear, net.fill((2, 1), 0), shift], 1)
    return net.reshape(net.concat([rows, net.constant(np.eye(4)[2:], np.float32)], 0), (1, 4, 4))


@operator("TransformLandmarks", custom=True, note=_SECOND, options={"scale": (0, 1)})
def transform_landmarks(node: Node) -> Tensor:
    net, landmarks = node.network, ranked(node, 0, 3)
    require(landmarks.shape[2] in (2, 3), f"expected 2 or 3 coordinates, not {landmarks.info}")
    moved = _transformed(net, net.slice_axis(landmarks, 2, 0, 2), node.input(1))
    return net.concat([moved, net.slice_axis(landmarks, 2, 2, None)], 2)


@operator("TransformTensorBilinear", custom=True, note=_SECOND)
def transform_tensor_bilinear(node: Node) -> Tensor:
    net, x = node.network, ranked(node, 0, 4)
    info = TensorInfo((1, number(node, "output_height"), number(node, "output_width"), 2))
    node.limits.check("tensor_bytes", info.nbytes, f"node {node.name!r}")
    centres = derived(info, _pixel_centres, *info.shape[1:3])
    places = net.subtract(_transformed(net, centres, node.input(1)), 0.5)
    last = [x.shape[2] - 1, x.shape[1] - 1]
    inside = net.compare(net.minimum(places, net.subtract(last, places)), 0, "greater_equal")
    return net.select(net.reduce(inside, "min", 3, keep_dims=True), _sampled(net, x, places), 0)


@operator("Resampler", custom=True)
def resampler(node: Node) -> Tensor:
    return _sampled(node.network, ranked(node, 0, 4), ranked(node, 1, 4))


def _pixel_centres(height: int, width: int) -> Array:
    grid = np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5)
    return np.stack(grid, -1).astype(np.float32)[None]


def _transformed(net: Network, points: Tensor, transform: Tensor) -> Tensor:
    matrix = net.reshape(transform, (4, 4))
    linear, shift = net.slice(matrix, np.s_[:2, :2]), net.slice(matrix, np.s_[:2, 3])
    return net.fully_connected(points, linear, shift)


def _sampled(net: Network, image: Tensor, places: Tensor) -> Tensor:
    """Sample `image` bilinearly at the (x, y) pixel coordinates in `places`, with zeros outside.

    `image` is [batch, height, width, channels] and `places` is [batch, rows, columns, 2]. The
    result is [batch, rows, columns, channels].
    """
    require(places.shape[3] == 2, f"expected pairs of coordinates, not {places.info}")
    batch, height, width, channels = image.shape
    framed = net.pad(image, [(0, 0), (1, 2), (1, 2), (0, 0)])
    pixels = net.reshape(framed, (batch, (height + 3) * (width + 3), channels))
    places = net.minimum(net.maximum(net.add(places, 1), 0), [width + 1, height + 1])
    whole = net.unary(places, "floor")
    column, row = net.split(net.cast(whole, np.int32), 2, 3)
    across, down = net.split(net.subtract(places, whole), 2, 3)
    corner = net.reshape(net.add(net.multiply(row, width + 3), column), places.shape[:3])

    def at(offset: int) -> Tensor:
        return net.gather(pixels, net.add(corner, offset), 1, batch_dims=1)

    def between(a: Tensor, b: Tensor, share: Tensor) -> Tensor:
        return net.add(a, net.multiply(net.subtract(b, a), share))

    upper, lower = (between(at(start), at(start + 1), across) for start in (0, width + 3))
    return between(upper, lower, down)
