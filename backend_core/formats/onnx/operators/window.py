"""The attributes that convolutions and poolings share."""

import math
from dataclasses import dataclass
from typing import Literal, Self

from ....frontend.imported import Node
from ....graph.layers.base import Padding, require
from ....graph.layers.window import same_padding
from ....graph.tensor import Shape
from ..table import Ints

AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""]


@dataclass(frozen=True)
class WindowAttributes:
    """A sliding window's sizes, strides, dilations and padding, for each spatial axis."""

    sizes: Ints
    strides: Ints
    dilations: Ints
    padding: Padding

    @classmethod
    def of(
        cls,
        node: Node,
        spatial: Shape,
        sizes: Ints,
        strides: Ints = (),
        dilations: Ints = (),
        pads: Ints = (),
        auto_pad: AutoPad = "NOTSET",
    ) -> Self:
        """Build the window from a node's attributes, for an input with these `spatial` sizes.

        It fills in the defaults and turns `auto_pad` into amounts. A misfit raises ModelError.
        """
        count = len(spatial)
        strides, dilations = strides or (1,) * count, dilations or (1,) * count
        pads = pads or (0,) * 2 * count
        require(
            count
            and len(sizes) == len(strides) == len(dilations) == len(pads) / 2 == count
            and all(n > 0 for n in (*sizes, *strides, *dilations)),
            f"the window {list(sizes)}, strides {list(strides)}, dilations {list(dilations)} and "
            f"pads {list(pads)} do not fit the spatial sizes {list(spatial)}",
        )
        padding = tuple(zip(pads[:count], pads[count:], strict=True))
        if auto_pad == "VALID":
            padding = ((0, 0),) * count
        elif auto_pad == "SAME_UPPER":
            padding = same_padding(spatial, sizes, strides, dilations)
        elif auto_pad == "SAME_LOWER":
            padding = tuple((b, a) for a, b in same_padding(spatial, sizes, strides, dilations))
        padded = math.prod(size + sum(pair) for size, pair in zip(spatial, padding, strict=True))
        node.limits.check("tensor_bytes", padded, "one padded channel")
        return cls(sizes, strides, dilations, padding)

    @property
    def spans(self) -> Ints:
        """The extent of the dilated window along each axis."""
        return tuple((k - 1) * d + 1 for k, d in zip(self.sizes, self.dilations, strict=True))
