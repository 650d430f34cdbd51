"""Symbolic sizes: tensor dimensions that differ between the runs of one plan.

A backend sees them if it has the capability `dynamic_shapes`. The functions here take plain
integers too. None of these functions records a guard, which is a condition that limits the runs
that a plan serves.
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
