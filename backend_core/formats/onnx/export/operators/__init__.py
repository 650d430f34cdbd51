"""The functions that export each layer type as ONNX nodes, which register on import."""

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
