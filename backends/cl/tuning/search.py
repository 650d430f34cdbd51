"""Checks and times the candidates for one job."""

from __future__ import annotations

import logging
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, islice

import numpy as np
import pyopencl as cl

from ..codegen.group import Job
from ..compiler.dispatch import Choice, launches_for
from ..selection.implementations import DoesNotFit
from .bench import Array, Bench, Trial

log = logging.getLogger("backend_core.cl.tuning")

_HOPELESS = 3
"""A candidate that takes this many times the best so far is dropped early."""
_MARGIN = 0.97
"""The share of the default's time that another must beat, so that noise does not decide."""
_FINALISTS = 3
_TOLERANCES = {"float32": 1e-4, "float16": 4e-3, "bfloat16": 2e-2}
"""Of the largest magnitude, by the coarsest type that a job computes with."""


@dataclass(frozen=True)
class Effort:
    variants: int | None
    """Of the default implementation; None for all."""
    others: int | None
    """The variants of each other one. The general fallbacks are left out, unless this is None."""
    rounds: int


EFFORTS = {
    "rapid": Effort(4, 1, rounds=5),
    "normal": Effort(12, 4, rounds=9),
    "exhaustive": Effort(None, None, rounds=21),
}


@dataclass(frozen=True)
class Outcome:
    winner: Choice
    microseconds: float
    default_microseconds: float


@dataclass(frozen=True)
class _Entrant:
    choice: Choice
    trial: Trial
    microseconds: float


def shortlist(choices: Sequence[Choice], effort: Effort) -> list[Choice]:
    """The candidates worth that effort. The first of `choices` is the default, and stays first."""
    listed: list[Choice] = []
    for implementation, group in groupby(choices, key=lambda choice: choice[0]):
        if not listed:
            listed += islice(group, effort.variants)
        elif implementation.rank or effort.others is None:
            listed += islice(group, effort.others)
    return listed


def search(job: Job, candidates: Sequence[Choice], effort: Effort) -> Outcome:
    """Screen each candidate alone. The best then run in turns, which evens out any drift."""
    bench = Bench(job)
    trial = bench.bind(launches_for(job, *candidates[0]))
    expected, _ = bench.results(trial)
    default = _Entrant(candidates[0], trial, min(bench.time(trial) for _ in range(3)))
    finalists: list[_Entrant] = []
    for choice in candidates[1:]:
        best = min(entrant.microseconds for entrant in (default, *finalists))
        if entrant := _screen(job, bench, choice, expected, best):
            finalists = sorted([*finalists, entrant], key=lambda e: e.microseconds)[:_FINALISTS]
    entrants = [default, *finalists]
    rounds = [[bench.time(entrant.trial) for entrant in entrants] for _ in range(effort.rounds)]
    times = [statistics.median(column) for column in zip(*rounds, strict=True)]
    place = times.index(min(times)) if min(times) < _MARGIN * times[0] else 0
    return Outcome(entrants[place].choice, times[place], times[0])


def _screen(
    job: Job, bench: Bench, choice: Choice, expected: Sequence[Array], best: float
) -> _Entrant | None:
    label = f"{choice[0].name} {dict(choice[1])} for layer {job.layer.name!r}"
    try:
        trial = bench.bind(launches_for(job, *choice))
        actual, first = bench.results(trial)
    except DoesNotFit as error:
        log.debug("%s does not fit: %s", label, error)
        return None
    except (RuntimeError, cl.Error) as error:
        log.warning("Leaving out %s, which failed: %s", label, error)
        return None
    for tensor, ours, theirs in zip(job.outputs, actual, expected, strict=True):
        if not _agree(ours, theirs, _tolerance(job), steps=1 if tensor.quantization else 0):
            log.warning("Leaving out %s, whose result is not the default's", label)
            return None
    # A driver may still be compiling in the first run, so even a slow candidate gets a second.
    again = 1 if first > _HOPELESS * best else 3
    microseconds = min(first, *(bench.time(trial) for _ in range(again)))
    log.debug("%s takes %.1f us", label, microseconds)
    return _Entrant(choice, trial, microseconds) if microseconds <= _HOPELESS * best else None


def _tolerance(job: Job) -> float:
    types = {tensor.dtype.name for stage in job.chain for tensor in stage.outputs}
    types |= {"float16"} if job.target.fp16 or job.target.tf32 else set()
    return max(_TOLERANCES.get(name, 0) for name in ("float32", *types))


def _agree(actual: Array, expected: Array, tolerance: float, steps: int) -> bool:
    if expected.dtype.kind in "iub":
        apart = np.abs(actual.astype(np.int64) - expected.astype(np.int64))
        return bool(apart.max() <= steps)
    with np.errstate(invalid="ignore"):
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        return np.allclose(actual, expected, rtol=0, atol=tolerance * largest, equal_nan=True)
