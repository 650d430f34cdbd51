"""Reads TFLite's pooling, resizing, and moves between space, depth and batch."""

import numpy as np

from ....frontend.imported import Node
from ....graph.builder.network import Network
from ....graph.constant import Array
from ....graph.layers.base import require
from ....graph.layers.spatial import Coordinates, PoolingFunction, Resize
from ....graph.tensor import Quantization, Tensor, TensorInfo
from .common import declared, derived, fused, integers, option, pairs, ranked, with_quantization
from .linear import WINDOWED, padding_of, per_axis
from .table import operator

_POOLS: dict[str, PoolingFunction] = {
    "AVERAGE_POOL_2D": "average",
    "MAX_POOL_2D": "max",
    "L2_POOL_2D": "l2",
}


@operator(*_POOLS, options=WINDOWED)
def pool_2d(node: Node) -> Tensor:
    net, x, function = node.network, ranked(node, 0, 4), _POOLS[node.type]
    height, width = option(node, "filter_height"), option(node, "filter_width")
    padding = padding_of(node, x, (height, width), (1, 1))
    can_tie = function == "average" and (any(map(any, padding)) or height * width % 2 == 0)
    y = net.pooling(
        _as_stored(net, x) if can_tie else x,
        function,
        (height, width),
        strides=per_axis(node, "stride_{}", 4),
        padding=padding,
        layout="channels_last",
        rounding="double",
    )
    return fused(node, with_quantization(net, y, declared(node).quantization))


@operator("RESIZE_BILINEAR")
def resize_bilinear(node: Node) -> Tensor:
    both = option(node, "align_corners") and option(node, "half_pixel_centers")
    require(not both, "align_corners and half_pixel_centers exclude each other")
    net, (x, shape), coordinates = node.network, _resized(node), _coordinates(node)
    if x.quantization and x.dtype != np.uint8:
        rule = Resize(shape, "linear", coordinates)
        rule.infer([x.info])
        # Floats give the same where the places are the same, and short enough to compute exactly.
        if x.dtype != np.int8 or not all(_is_exact(rule, axis, x.shape[axis]) for axis in (1, 2)):
            return _integer_bilinear(net, x, shape, coordinates)
    return net.resize(_as_stored(net, x), shape, "linear", coordinates, rounding="double")


def _places(size: int, count: int, coordinates: Coordinates) -> Array:
    """Return the input positions at which LiteRT's integer bilinear resize samples one axis.

    The axis has `size` input and `count` output elements, and positions are in 1024ths of a pixel.
    LiteRT rounds the step between them, so they drift from the exact positions.
    """
    ends = int(coordinates == "align_corners" and count > 1)
    step = (1024 * (size - ends) + (count - ends) // 2) // (count - ends)
    start = step // 2 - 512 if coordinates == "half_pixel" else 0
    return (start + step * np.arange(count)).clip(0, 1024 * (size - 1))


def _is_exact(rule: Resize, axis: int, size: int) -> bool:
    places = _places(size, rule.shape[axis], rule.coordinates)
    return not (places % 8).any() and np.array_equal(
        places / 1024, rule.source_positions(axis, size)
    )


def _taps(size: int, count: int, coordinates: Coordinates) -> Array:
    """Return the taps of LiteRT's integer bilinear resize of an axis from `size` to `count`.

    The result is [3, count]: each output element's lower input index, its upper input index, and
    the upper one's weight in 1024ths.
    """
    places = _places(size, count, coordinates)
    return np.array([places // 1024, -(-places // 1024), places % 1024], np.int64)


def _integer_bilinear(
    net: Network, x: Tensor, shape: tuple[int, ...], coordinates: Coordinates
) -> Tensor:
    y = net.cast(x, np.int32 if x.dtype == np.int8 else np.int64)
    for axis in (1, 2):
        info = TensorInfo((3, shape[axis]), np.int64)
        taps = derived(info, _taps, x.shape[axis], shape[axis], coordinates)
        below, above = (net.gather(y, net.slice(taps, row), axis) for row in (0, 1))
        share = net.cast(net.reshape(net.slice(taps, 2), (-1, *[1] * (3 - axis))), y.dtype)
        y = net.add(net.multiply(below, net.subtract(1024, share)), net.multiply(above, share))
    half = net.multiply(net.unary(y, "sign"), 2**19)
    return net.cast(net.divide(net.add(y, half), 2**20), x.dtype)


def _as_stored(net: Network, x: Tensor) -> Tensor:
    """Give a quantized `x` scale 1 and zero point 0, so that layers compute on its stored values.

    LiteRT averages the stored integers, which rounds halves differently from averaging real values.
    An `x` that is not quantized is returned unchanged.
    """
    return with_quantization(net, x, Quantization(1)) if x.quantization else x


@operator("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest_neighbor(node: Node) -> Tensor:
    net, (x, shape), coordinates = node.network, _resized(node), _coordinates(node)
    rule = Resize(
        shape, "nearest", coordinates, "floor" if coordinates == "asymmetric" else "half_up"
    )
    flags = bool(option(node, "align_corners")), bool(option(node, "half_pixel_centers"))
    rule.infer([x.info])
    if all(
        np.array_equal(
            rule.source_positions(axis, x.shape[axis]), _nearest(x.shape[axis], shape[axis], *flags)
        )
        for axis in (1, 2)
    ):
        return net.apply(rule, x)
    for axis in (1, 2):
        info = TensorInfo((shape[axis],), np.int32)
        x = net.gather(x, derived(info, _nearest, x.shape[axis], shape[axis], *flags), axis)
    return x


def _nearest(size: int, count: int, corners: bool, centres: bool) -> Array:
    """Return the input index of each output element in LiteRT's nearest-neighbour resize.

    The axis goes from `size` to `count` elements. `corners` and `centres` are the options
    `align_corners` and `half_pixel_centers`. As in LiteRT the ratio is float32, which can leave a
    position just short of a whole number.
    """
    ends = int(corners and count > 1)
    ratio = np.float32(size - ends) / np.float32(count - ends)
    places = (np.arange(count, dtype=np.float32) + np.float32(centres / 2)) * ratio
    whole: Array = np.floor(places.astype(np.float64) + corners / 2)
    return whole.clip(0, size - 1).astype(np.int32)


def _resized(node: Node) -> tuple[Tensor, tuple[int, ...]]:
    x, sizes = ranked(node, 0, 4), integers(node, 1)
    require(len(sizes) == 2 and min(sizes) > 0, f"expected a height and a width, not {sizes}")
    result = x.info.with_shape((x.shape[0], *sizes, x.shape[3]))
    node.limits.check("tensor_bytes", max(result.nbytes, 64 * max(sizes)), f"node {node.name!r}")
    return x, result.shape


def _coordinates(node: Node) -> Coordinates:
    if option(node, "align_corners"):
        return "align_corners"
    return "half_pixel" if option(node, "half_pixel_centers") else "asymmetric"


@operator("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def move_depth(node: Node) -> Tensor:
    net = node.network
    move = net.depth_to_space if node.type == "DEPTH_TO_SPACE" else net.space_to_depth
    return move(node.input(0), option(node, "block_size"), layout="channels_last")


@operator("BATCH_TO_SPACE_ND", "SPACE_TO_BATCH_ND")
def move_batch(node: Node) -> Tensor:
    net = node.network
    move = net.batch_to_space if node.type == "BATCH_TO_SPACE_ND" else net.space_to_batch
    return move(node.input(0), integers(node, 1), pairs(node, 2), "channels_last")
