"""The functions that lower TFLite operators to layers, by family. They register on import."""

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
