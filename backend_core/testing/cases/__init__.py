"""The conformance kit as data: small named networks, each with seeded inputs."""

import functools

from . import (
    chains,
    decoder,
    elementwise,
    indexing,
    linear,
    movement,
    normalization,
    recurrent,
    reduction,
    selection,
    signal,
    spatial,
)
from .case import Case

__all__ = ["Case", "all_cases"]

_FAMILIES = (
    linear,
    spatial,
    elementwise,
    normalization,
    recurrent,
    reduction,
    movement,
    indexing,
    selection,
    signal,
    decoder,
    chains,
)


@functools.cache
def all_cases() -> tuple[Case, ...]:
    """Every case, in a fixed order. Nothing is built until a case is asked for its network."""
    return tuple(case for family in _FAMILIES for case in family.cases())
