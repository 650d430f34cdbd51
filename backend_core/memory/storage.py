"""How a tensor lies in memory, where that is not its logical form."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..graph.constant import Array
from ..graph.tensor import Tensor


@dataclass(frozen=True, kw_only=True)
class Storage:
    """A backend's own memory layout for a tensor, in place of the dense row-major one."""

    nbytes: int
    """The extent from its first byte to its last, with any padding."""
    alignment: int = 1
    """In bytes, where it needs more than its tensor handle factory gives."""
    form: Any = None
    """The backend's description of the layout, or None for the logical form."""
    to_logical: Callable[[Array], Array] | None = None
    """Turns its `nbytes` bytes into the logical array. A private form must have one."""
    alias: Tensor | None = None
    """The tensor whose memory it lies in. That memory lives as long as either is needed."""
    offset: int = 0
    """Its distance in bytes from the start of `alias`."""
