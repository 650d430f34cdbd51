"""The conformance cases: small named networks, each with seeded inputs, to test a backend on."""

import functools

from . import (
    accumulators,
    chains,
    decoder,
    edge_values,
    elementwise,
    extents,
    fusions,
    indexing,
    linear,
    magnitudes,
    movement,
    multipliers,
    normalization,
    pairwise,
    parameters,
    recurrent,
    reduction,
    selection,
    siblings,
    signal,
    spatial,
    sweeps,
    symbolic,
    ties,
)
from .case import Case

__all__ = ["Case", "all_cases", "core_cases"]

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


_SYSTEMATIC = (
    accumulators,
    edge_values,
    extents,
    fusions,
    magnitudes,
    multipliers,
    pairwise,
    parameters,
    siblings,
    symbolic,
    ties,
)


@functools.cache
def core_cases() -> tuple[Case, ...]:
    """Return the basic conformance cases: those for each layer type, and for chains of layers.

    `all_cases` adds further data types, edge values and combinations of attributes.
    """
    return tuple(case for family in _FAMILIES for case in family.cases())


@functools.cache
def all_cases() -> tuple[Case, ...]:
    """Every case, in a fixed order. Nothing is built until a case is asked for its network."""
    rest = (case for family in _SYSTEMATIC for case in family.cases())
    return (*core_cases(), *sweeps.cases(core_cases()), *rest)
