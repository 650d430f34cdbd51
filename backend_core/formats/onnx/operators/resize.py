"""Reads ONNX's Resize and Upsample.

Common forms become one Resize layer. The others are resampled one axis at a time: each output
element gathers a few input elements, and sums them by weights that are known when the plan is made.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ....frontend.imported import Node
from ....graph.adapting import widened
from ....graph.builder.network import Network
from ....graph.constant import Array
from ....graph.layers.base import checked_axes, require
from ....graph.layers.spatial import Coordinates, NearestRule, Resize
from ....graph.tensor import Tensor
from ....sizes import is_symbolic, same
from ..table import Floats, Ints, reads
from .common import along, generated, integers

Mode = Literal["nearest", "linear", "cubic"]
Transformation = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
    "tf_half_pixel_for_nn", "tf_crop_and_resize",
]  # fmt: skip
Policy = Literal["stretch", "not_larger", "not_smaller"]

_RULES: dict[str, NearestRule] = {
    "round_prefer_floor": "half_down", "round_prefer_ceil": "half_up", "floor": "floor",
    "ceil": "ceil",
}  # fmt: skip
_COORDINATES: dict[str, Coordinates] = {
    "half_pixel": "half_pixel", "half_pixel_symmetric": "half_pixel",
    "pytorch_half_pixel": "half_pixel", "align_corners": "align_corners",
    "asymmetric": "asymmetric", "tf_half_pixel_for_nn": "half_pixel",
}  # fmt: skip


@dataclass(frozen=True)
class _Axis:
    """Computes the positions, input indices and filter weights by which Resize samples one axis.

    The axis has `size` input elements and `count` output elements.
    """

    size: int
    count: int
    given_scale: float | None
    """The axis's scale factor, or None if it is `count / size` and that may vary between runs."""
    region: tuple[float, float]
    mode: Mode
    transformation: Transformation
    rule: NearestRule
    cubic_a: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False

    @property
    def scale(self) -> float:
        return self.count / self.size if self.given_scale is None else self.given_scale

    @property
    def unchanged(self) -> bool:
        return same(self.count, self.size) and (self.given_scale, self.region) == (1, (0, 1))

    @property
    def stretch(self) -> float:
        """The factor by which antialiasing widens the filter when downsampling; otherwise 1."""
        return 1 / min(self.scale, 1) if self.antialias else 1

    @property
    def reach(self) -> int:
        """The number of input elements that the filter reads on each side of a sampled position."""
        return math.ceil((2 if self.mode == "cubic" else 1) * self.stretch)

    def positions(self) -> Array:
        """The coordinate in the input of each output element.

        Rounding depends on the last bit, so for "nearest" these are float32, as in other runtimes.
        """
        index: Array = np.arange(self.count, dtype="f4" if self.mode == "nearest" else "f8")
        scale, last = self.scale, self.size - 1
        result: Array
        match self.transformation:
            case "pytorch_half_pixel" | "align_corners" if self.count == 1:
                result = index
            case "half_pixel" | "pytorch_half_pixel":
                result = (index + 0.5) / scale - 0.5
            case "half_pixel_symmetric":
                result = (self.size - self.count / scale) / 2 + (index + 0.5) / scale - 0.5
            case "align_corners":
                result = index * last / (self.count - 1)
            case "asymmetric":
                result = index / scale
            case "tf_half_pixel_for_nn":
                result = (index + 0.5) / scale
            case "tf_crop_and_resize" if self.count == 1:
                result = index + sum(self.region) / 2 * last
            case "tf_crop_and_resize":
                start, end = self.region
                result = start * last + index * (end - start) * last / (self.count - 1)
        return result

    def outside(self) -> Array:
        positions = self.positions()
        return ~((positions >= 0) & (positions <= self.size - 1))

    def taps(self) -> Array:
        """Return the input indices that each output element reads, as whole-numbered floats.

        The result is [count] for "nearest", and [count, 2 * reach] for the other modes.
        """
        if self.mode != "nearest":
            return np.clip(self._neighbours(), 0, self.size - 1)
        shift = {"half_down": -0.5, "half_up": 0.5}.get(self.rule, 0)
        rounded = np.floor if self.rule in ("half_up", "floor") else np.ceil
        return np.asarray(rounded(self.positions().astype(float) + shift)).clip(0, self.size - 1)

    def weights(self) -> Array:
        neighbours = self._neighbours()
        x, a = np.abs(neighbours - self.positions()[:, None]) / self.stretch, self.cubic_a
        if self.mode == "linear":
            weights = np.maximum(1 - x, 0)
        else:
            near, far = ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4)
            weights = np.where(x <= 1, near, np.where(x < 2, far, 0))
        if self.exclude_outside:
            weights *= (neighbours >= 0) & (neighbours < self.size)
        result: Array = weights / weights.sum(1, keepdims=True)
        return result

    def _neighbours(self) -> Array:
        result: Array = np.floor(self.positions())[:, None] + np.arange(-self.reach, self.reach) + 1
        return result


@reads("Upsample")
def upsample(
    net: Network, node: Node, *, mode: Literal["nearest", "linear", "bilinear"], scales: Floats = ()
) -> Tensor:
    x, scales = node.input(0), scales or _floats(node, 1)
    require(len(scales) == x.rank, f"the scales {scales} do not fit {x.info}")
    kind: Mode = "nearest" if mode == "nearest" else "linear"
    axes = [
        _Axis(size, _count(size, s), s, (0, 1), kind, "asymmetric", "ceil" if s < 1 else "floor")
        for size, s in zip(x.shape, scales, strict=True)
    ]
    return _resized(net, node, axes, 0.0)


@reads("Resize")
def resize(
    net: Network,
    node: Node,
    *,
    version: int,
    mode: Mode,
    coordinate_transformation_mode: Transformation = "asymmetric",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "floor",
    keep_aspect_ratio_policy: Policy = "stretch",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Ints = (),
) -> Tensor:
    if version < 11:
        require(mode != "cubic", "opset 10 has no cubic mode")
        return upsample(net, node, mode="nearest" if mode == "nearest" else "linear")
    x = node.input(0)
    checked_axes(axes, x.rank)
    chosen = [axis % x.rank for axis in axes] or list(range(x.rank))
    counts, scales = _target(node, [x.shape[axis] for axis in chosen], keep_aspect_ratio_policy)
    cropping = coordinate_transformation_mode == "tf_crop_and_resize"
    roi = (cropping and _floats(node, 1)) or (0.0,) * len(chosen) + (1.0,) * len(chosen)
    fits = len(roi) == 2 * len(chosen) and all(map(math.isfinite, roi))
    require(fits, f"the region {roi} does not fit {len(chosen)} axes")
    regions = zip(roi, roi[len(chosen) :], strict=False)
    targets = dict(zip(chosen, zip(counts, scales, regions, strict=True), strict=True))
    sampling = [
        _Axis(
            size,
            *targets.get(axis, (size, 1.0, (0.0, 1.0))),
            mode,
            coordinate_transformation_mode,
            _RULES[nearest_mode],
            cubic_coeff_a,
            bool(antialias) and mode != "nearest",
            bool(exclude_outside),
        )
        for axis, size in enumerate(x.shape)
    ]
    return _resized(net, node, sampling, extrapolation_value)


def _target(node: Node, sizes: list[int], policy: Policy) -> tuple[Ints, Sequence[float | None]]:
    """Return (output sizes, scales) for the resized axes, from the node's scales or sizes input.

    `sizes` are those axes' input sizes, and `policy` is `keep_aspect_ratio_policy`. A scale is None
    if it is a ratio of sizes that may vary between runs.
    """
    scales, counts = _floats(node, 2), integers(node, 3)
    require(
        sorted((len(scales), len(counts))) == [0, len(sizes)],
        f"expected either scales or sizes for {len(sizes)} axes, not {scales} and {counts}",
    )
    if scales:
        return tuple(map(_count, sizes, scales)), scales
    if policy == "stretch":
        return counts, list(map(_ratio, counts, sizes))
    scales = tuple(count / size if size else 1.0 for count, size in zip(counts, sizes, strict=True))
    scale = min(scales) if policy == "not_larger" else max(scales)
    return tuple(math.floor(scale * size + 0.5) for size in sizes), (scale,) * len(sizes)


def _ratio(count: int, size: int) -> float | None:
    if not is_symbolic(count, size):
        return count / size if size else 1.0
    whole = size and count // size
    return float(whole) if size and not is_symbolic(whole) and same(whole * size, count) else None


def _count(size: int, scale: float) -> int:
    require(0 < scale < math.inf, f"a scale must be positive and finite, not {scale}")
    numerator, denominator = scale.as_integer_ratio()
    if is_symbolic(size) and denominator <= 256 and size * numerator < 1 << 24:
        return size * numerator // denominator  # The product is exact in float32.
    return int(np.float32(min(size * scale, 2.0**63)))


def _floats(node: Node, index: int) -> Floats:
    tensor = node.optional(index)
    if tensor is None or not tensor.info.size:
        return ()
    require(tensor.info.size <= 2 * node.input(0).rank, f"input {index} is too long: {tensor.info}")
    return tuple(node.value(index).astype(float).ravel().tolist())


def _resized(net: Network, node: Node, axes: list[_Axis], fill: float) -> Tensor:
    x, shape = node.input(0), tuple(axis.count for axis in axes)
    result = x.info.with_shape(shape)
    node.limits.check("tensor_bytes", result.nbytes, f"the output of node {node.name!r}")
    if not result.size:
        return net.fill(shape, 0, x.dtype)
    require(x.info.size, f"cannot resize the empty {x.info}")
    changed = {index: axis for index, axis in enumerate(axes) if not axis.unchanged}
    if not changed:
        return x
    if axes[0].mode != "nearest" and not x.info.is_float:
        x = net.cast(x, np.float32)
    if layer := _as_layer(axes, changed):
        return net.cast(net.apply(layer, x), result.dtype)
    for index, axis in changed.items():
        x = _sampled(net, node, x, index, axis)
    for index, axis in changed.items():
        if axis.transformation == "tf_crop_and_resize":
            outside = generated(node, (axis.count,), bool, _Axis.outside, axis)
            x = net.select(along(net, outside, index, x.rank), fill, x)
    return net.cast(x, result.dtype)


def _as_layer(axes: list[_Axis], changed: dict[int, _Axis]) -> Resize | None:
    """Return a Resize layer that samples as the ONNX node does, or None if none can.

    `axes` describes the sampling of every axis, and `changed` has the resized ones by index.
    """
    first = next(iter(changed.values()))
    if first.mode == "cubic" or first.transformation not in _COORDINATES:
        return None
    if any(is_symbolic(axis.size, axis.count) for axis in axes):
        return _as_layer_for_any_size(axes, changed)
    exact = all(axis.scale == axis.count / axis.size for axis in axes)
    shifted = (first.transformation, first.rule) == ("tf_half_pixel_for_nn", "floor")
    layer = Resize(
        tuple(axis.count for axis in axes),
        first.mode,
        _COORDINATES[first.transformation],
        "half_up" if shifted else first.rule,
        () if exact else tuple(axis.scale for axis in axes),
    )
    for index, axis in enumerate(axes):
        if axis.stretch != 1 or axis.count > 1 << 20:
            return None
        wanted = axis.taps() if axis.mode == "nearest" else axis.positions().clip(0, axis.size - 1)
        wanted = wanted if index in changed else np.arange(axis.size)
        if not np.allclose(layer.source_positions(index, axis.size), wanted, rtol=0, atol=1e-9):
            return None
    return layer


def _as_layer_for_any_size(axes: list[_Axis], changed: dict[int, _Axis]) -> Resize | None:
    """Return a Resize layer that matches the node at every value of its symbolic sizes, or None.

    It checks small stand-in sizes, which is valid in two cases. With a whole scale the positions
    repeat. With a scale that is the ratio of the sizes, linear interpolation is not sensitive to
    how a position rounds.
    """
    samples = []
    for axis in axes:
        periodic = axis.given_scale is not None and axis.given_scale.is_integer()
        if not is_symbolic(axis.size, axis.count):
            samples.append(axis)
        elif periodic and (
            axis.mode != "nearest" or axis.transformation != "align_corners" or axis.unchanged
        ):
            samples.append(replace(axis, size=5, count=5 * int(axis.scale)))
        elif (
            axis.given_scale is None
            and axis.mode == "linear"
            and not axis.antialias
            and axis.count > 1
        ):
            samples.append(replace(axis, size=5, count=7))
        else:
            return None
    layer = _as_layer(samples, {index: samples[index] for index in changed})
    if layer is None or layer.scales:
        return None
    return layer.changed(shape=tuple(axis.count for axis in axes))


def _sampled(net: Network, node: Node, x: Tensor, index: int, axis: _Axis) -> Tensor:
    if axis.mode == "nearest":
        return net.gather(x, generated(node, (axis.count,), np.int64, _Axis.taps, axis), index)
    x, shape = widened(net, x), (axis.count, 2 * axis.reach)
    taps = net.gather(x, generated(node, shape, np.int64, _Axis.taps, axis), index)
    weights = generated(node, shape + (1,) * (x.rank - index - 1), x.dtype, _Axis.weights, axis)
    return net.reduce(net.multiply(taps, weights), "sum", index + 1)
