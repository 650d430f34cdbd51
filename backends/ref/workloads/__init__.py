"""The reference workloads, a module for each family of layers. They register on import."""

from . import (  # noqa: F401
    block_quantized,
    blocks,
    decoder,
    elementwise,
    indexing,
    linear,
    movement,
    normalization,
    recurrent,
    reduction,
    rescaling,
    selection,
    signal,
    spatial,
)
from .registration import table

__all__ = ["table"]
