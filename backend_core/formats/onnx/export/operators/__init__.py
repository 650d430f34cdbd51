"""A writer for each layer type that ONNX has operators for, registered on import."""

from . import (
    elementwise,
    indexing,
    movement,
    normalization,
    products,
    recurrent,
    selection,
    spatial,
)
from .table import WRITERS, LayerWriter

__all__ = [
    "WRITERS",
    "LayerWriter",
    "elementwise",
    "indexing",
    "movement",
    "normalization",
    "products",
    "recurrent",
    "selection",
    "spatial",
]
