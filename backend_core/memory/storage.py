"""Describes tensors that a backend stores in a layout of its own, or inside another tensor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..graph.constant import Array
from ..graph.tensor import Tensor


@dataclass(frozen=True, kw_only=True)
class Storage:
    """Describes how a backend stores one tensor, where that is not the default dense buffer.

    The tensor may have a private layout, need more alignment, or lie inside another tensor.
    """

    nbytes: int
    """The tensor's extent from its first byte to its last, with any padding."""
    alignment: int = 1
    """The alignment in bytes, if the tensor needs more than its tensor handle factory gives."""
    form: Any = None
    """Any object by which the backend describes its private layout. None means dense row-major."""
    to_logical: Callable[[Array], Array] | None = None
    """Converts the stored bytes to an array of the tensor's shape. Required if `form` is set."""
    alias: Tensor | None = None
    """Another tensor, inside whose memory this one lies. That memory lives while either is used."""
    offset: int = 0
    """The tensor's distance in bytes from the start of `alias`."""
