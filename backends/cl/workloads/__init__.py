"""The implementations of each layer type. Importing a module here registers those in it."""

from . import (
    copies,
    cpu,
    cumulative,
    decoder,
    direct,
    gpu,
    group_normalization,
    indexing,
    normalization,
    pooling,
    recurrent,
    reduction,
    sampling,
    take_rows,
)

__all__ = [
    "copies",
    "cpu",
    "cumulative",
    "decoder",
    "direct",
    "gpu",
    "group_normalization",
    "indexing",
    "normalization",
    "pooling",
    "recurrent",
    "reduction",
    "sampling",
    "take_rows",
]
