"""The implementations of each layer type. Importing a module here enters them in the table."""

from . import (
    copies,
    cpu,
    cumulative,
    decoder,
    direct,
    gpu,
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
    "indexing",
    "normalization",
    "pooling",
    "recurrent",
    "reduction",
    "sampling",
    "take_rows",
]
