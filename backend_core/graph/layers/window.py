"""The geometry of a window that slides over spatial axes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from ...sizes import maximum
from ..tensor import Shape, TensorInfo
from .base import Arithmetic, Layout, Padding, require, split_shape


@dataclass(frozen=True, kw_only=True)
class Windowed(Arithmetic):
    """The base of convolution and pooling: strides, dilations and padding for each spatial axis.

    Left empty, strides and dilations are 1 and padding is 0. Backends see them filled in.
    """

    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    padding: Padding = ()
    layout: Layout = field(default="channels_first")

    def resolve(self, inputs: Sequence[TensorInfo]) -> Self:
        count = len(split_shape(inputs[0].shape, self.layout)[2])
        require(count <= 3, f"expected 1 to 3 spatial axes, not {count}")
        filled = self.changed(
            strides=self.strides or (1,) * count,
            dilations=self.dilations or (1,) * count,
            padding=self.padding or ((0, 0),) * count,
        )
        for name in ("strides", "dilations", "padding"):
            values = getattr(filled, name)
            require(len(values) == count, f"{name} {values} do not fit {count} spatial axes")
        require(
            all(n > 0 for n in filled.strides), f"strides must be positive, not {filled.strides}"
        )
        require(
            all(n > 0 for n in filled.dilations),
            f"dilations must be positive, not {filled.dilations}",
        )
        require(
            all(n >= 0 for pair in filled.padding for n in pair),
            f"padding {filled.padding} is negative",
        )
        return filled

    def spans(self, window: Shape) -> Shape:
        """The extent of the dilated window along each axis."""
        fits = len(window) == len(self.dilations) and all(size > 0 for size in window)
        require(fits, f"the window {list(window)} does not fit {len(self.dilations)} spatial axes")
        return tuple((k - 1) * d + 1 for k, d in zip(window, self.dilations, strict=True))

    def positions(self, spatial: Shape, window: Shape, ceil: bool = False) -> Shape:
        """Return the number of window positions along each spatial axis: the output's sizes."""
        counts = []
        for size, span, stride, (before, after) in zip(
            spatial, self.spans(window), self.strides, self.padding, strict=True
        ):
            room = size + before + after - span + (stride - 1 if ceil else 0)
            require(
                room >= 0 or size == 0,
                f"a window spanning {span!r} does not fit size {size!r} "
                f"padded by {before!r}, {after!r}",
            )
            count = max(room // stride + 1, 0)
            starts_in_end_padding = ceil and count and (count - 1) * stride >= size + before
            counts.append(count - 1 if starts_in_end_padding else count)
        return tuple(counts)


def same_padding(
    spatial: Sequence[int], window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Padding:
    """Return "same" padding: (before, after) pairs that make each output `ceil(size / stride)`.

    Where an axis needs an odd amount, the extra element goes at the end.
    """
    require(
        len(spatial) == len(window) == len(strides) == len(dilations) and 0 not in strides,
        f"window {list(window)}, strides {list(strides)} and dilations {list(dilations)} "
        f"do not fit the spatial sizes {list(spatial)}",
    )
    totals = (
        maximum((-(-size // stride) - 1) * stride + (k - 1) * dilation + 1 - size, 0)
        for size, k, stride, dilation in zip(spatial, window, strides, dilations, strict=True)
    )
    return tuple((total // 2, total - total // 2) for total in totals)
