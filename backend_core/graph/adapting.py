"""Adapts a tensor's shape or type in a network, adding a layer only where something changes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..sizes import same
from .tensor import Tensor

if TYPE_CHECKING:
    from .builder.network import Network


def reshaped(net: Network, x: Tensor, shape: Sequence[int]) -> Tensor:
    """Return `x` reshaped to `shape`, or `x` itself if it has that shape in every run."""
    return x if same(x.shape, shape) else net.reshape(x, shape)


def widened(net: Network, x: Tensor) -> Tensor:
    """Cast a float16 or bfloat16 tensor to float32, and return any other tensor as it is.

    Decompositions use it so that a chain of layers rounds only once, at its end.
    """
    return net.cast(x, "float32") if x.info.is_float and x.dtype.itemsize < 4 else x
