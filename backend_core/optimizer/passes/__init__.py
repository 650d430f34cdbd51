"""The backend-neutral passes, in the order that they run."""

from ..rewriting import Pass
from . import movement

PASSES: tuple[Pass, ...] = (movement.MERGE_TRANSPOSES, movement.MERGE_RESHAPES)
