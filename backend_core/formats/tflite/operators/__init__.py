"""The readers of operators, by family. Importing a family enters it in `OPERATORS`."""

from . import (  # noqa: F401
    elementwise,
    indexing,
    linear,
    mediapipe,
    movement,
    recurrent,
    reduction,
    selection,
    signal,
    spatial,
    warping,
)
from .table import OPERATORS, Operator

__all__ = ["OPERATORS", "Operator"]
