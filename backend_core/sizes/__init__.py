"""Sizes that differ from run to run, for a backend with the capability `dynamic_shapes`.

Each function takes plain integers too, and none records a guard.
"""

from .guards import caused_by
from .size import Size, is_symbolic, known_factor, maximum, minimum, same, typical

__all__ = [
    "Size",
    "caused_by",
    "is_symbolic",
    "known_factor",
    "maximum",
    "minimum",
    "same",
    "typical",
]
