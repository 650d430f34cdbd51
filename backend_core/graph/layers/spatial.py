"""Pooling and resizing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..constant import Array
from ..tensor import TensorInfo
from .base import Arithmetic, join_shape, require, require_alike, require_real, split_shape
from .window import Windowed

PoolingFunction = Literal["max", "average", "l2"]
ResizeMode = Literal["nearest", "linear"]
Coordinates = Literal["half_pixel", "asymmetric", "align_corners"]
NearestRule = Literal["half_down", "half_up", "floor", "ceil"]


@dataclass(frozen=True)
class Pooling(Windowed):
    """The maximum, the mean, or the root of the mean square ("l2") of each window.

    Padding is never a candidate for the maximum; a window that holds only padding gives the
    type's lowest value (minus infinity for floats), or 0 for the means. With `count_padding`, the
    means count padded places as zeros, but not what a window overhangs under `ceil_mode`.
    `ceil_mode` keeps a last, partial window unless it starts in the end padding.
    """

    function: PoolingFunction
    window: tuple[int, ...]
    ceil_mode: bool = False
    count_padding: bool = False

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        (data,) = inputs
        require(data.dtype != bool, "cannot pool bool")
        (require_alike if self.function == "max" else require_real)(data)
        batch, channels, spatial = split_shape(data.shape, self.layout)
        sizes = self.positions(spatial, self.window, self.ceil_mode)
        return [data.with_shape(join_shape(batch, channels, sizes, self.layout))]


@dataclass(frozen=True)
class Resize(Arithmetic):
    """Resample the input to `shape`, by nearest neighbour or interpolation. Any axis may change.

    `source_positions` says where each output element is sampled, and positions outside the input
    take its edge. `scales`, if given, has each axis's scale factor for computing those positions,
    in place of output size over input size.
    """

    shape: tuple[int, ...]
    mode: ResizeMode = "nearest"
    coordinates: Coordinates = "half_pixel"
    nearest: NearestRule = "half_up"
    scales: tuple[float, ...] = ()

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        (data,) = inputs
        (require_alike if self.mode == "nearest" else require_real)(data)
        result = data.with_shape(self.shape)
        require(result.rank == data.rank, f"cannot resize {data} to {list(self.shape)}")
        require(data.size or not result.size, f"cannot resize the empty {data}")
        fits = not self.scales or (len(self.scales) == data.rank and min(self.scales) > 0)
        require(fits, f"scales {self.scales} must be one positive number for each axis")
        return [result]

    def source_positions(self, axis: int, size: int) -> Array:
        """Return the input coordinate at which each output index along `axis` is sampled.

        `size` is the input's size on that axis. The coordinates are floats in [0, size - 1], and
        whole numbers in "nearest" mode.
        """
        count = self.shape[axis]
        index = np.arange(count, dtype=np.float64)
        # The ratio stays a fraction until last, so that exact halves come out exact.
        inner, outer = (1, self.scales[axis]) if self.scales else (size, max(count, 1))
        if self.coordinates == "align_corners":
            places = index * (size - 1) / max(count - 1, 1)
        elif self.coordinates == "half_pixel":
            places = (index + 0.5) * inner / outer - 0.5
        else:
            places = index * inner / outer
        if self.mode == "nearest":
            shift = {"half_down": -0.5, "half_up": 0.5}.get(self.nearest, 0)
            places = (np.floor if self.nearest in ("half_up", "floor") else np.ceil)(places + shift)
        return np.clip(places, 0, max(size - 1, 0))
