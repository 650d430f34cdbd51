"""Finds the fastest kernel variant for one op, by timing candidates and checking their results."""

from __future__ import annotations

import logging
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from ..codegen.fused_op import FusedOp
from ..codegen.launch import DoesNotFit
from ..compiler.dispatch import Choice, Dispatcher
from .bench import BoundCandidate, KernelBench

log = logging.getLogger("backend_core.cl.tuning")

_HOPELESS = 3
"""A candidate kernel is dropped if it takes over this many times as long as the best so far."""
_MARGIN = 0.97
"""A candidate wins only if it takes under this fraction of the default kernel's time.

The margin keeps timing noise from choosing the winner.
"""
_FINALISTS = 3
_TOLERANCES = {"float32": 1e-4, "float16": 4e-3, "bfloat16": 2e-2}
"""How far a candidate's results may be from the default kernel's, by the op's least precise type.

Each is a fraction of the largest output.
"""


@dataclass(frozen=True)
class SearchEffort:
    variants: int | None
    """How many variants of the default implementation to try; None for all."""
    others: int | None
    """How many variants to try of each implementation other than the default one.

    None tries them all, and also the general fallback implementation, which is otherwise skipped.
    """
    rounds: int


EFFORTS = {
    "rapid": SearchEffort(4, 1, rounds=5),
    "normal": SearchEffort(12, 4, rounds=9),
    "exhaustive": SearchEffort(None, None, rounds=21),
}


@dataclass(frozen=True)
class SearchOutcome:
    winner: Choice
    microseconds: float
    default_microseconds: float


@dataclass(frozen=True)
class _TimedCandidate:
    choice: Choice
    trial: BoundCandidate
    microseconds: float


def shortlist(choices: Sequence[Choice], effort: SearchEffort) -> list[Choice]:
    """Cut an op's (implementation, variant) choices down to those that `effort` allows timing.

    The first is the default, and stays first. Each implementation keeps its first few variants.
    The general fallback is dropped, unless it is the default or the search is exhaustive.
    """
    listed: list[Choice] = []
    for implementation, group in groupby(choices, key=lambda choice: choice[0]):
        if not listed:
            listed += islice(group, effort.variants)
        elif implementation.rank or effort.others is None:
            listed += islice(group, effort.others)
    return listed


def search(
    op: FusedOp, dispatcher: Dispatcher, candidates: Sequence[Choice], effort: SearchEffort
) -> SearchOutcome:
    """Benchmark an op's kernel candidates, and return the fastest with its and the default's times.

    The first candidate is the default. Another wins only if its results agree and it is clearly
    faster. Each is timed alone, and the best then run in turns, which evens out any drift.
    """
    bench = KernelBench(op, dispatcher.device)
    trial = bench.bind(dispatcher.build_choice(op, candidates[0]))
    expected, _ = bench.results(trial)
    default = _TimedCandidate(candidates[0], trial, min(bench.time(trial) for _ in range(3)))
    finalists: list[_TimedCandidate] = []
    for choice in candidates[1:]:
        best = min(entrant.microseconds for entrant in (default, *finalists))
        if entrant := _screen(op, dispatcher, bench, choice, expected, best):
            finalists = sorted([*finalists, entrant], key=lambda e: e.microseconds)[:_FINALISTS]
    entrants = [default, *finalists]
    rounds = [[bench.time(entrant.trial) for entrant in entrants] for _ in range(effort.rounds)]
    times = [statistics.median(column) for column in zip(*rounds, strict=True)]
    place = times.index(min(times)) if min(times) < _MARGIN * times[0] else 0
    return SearchOutcome(entrants[place].choice, times[place], times[0])


def _screen(
    op: FusedOp,
    dispatcher: Dispatcher,
    bench: KernelBench,
    choice: Choice,
    expected: Sequence[NDArray[Any]],
    best: float,
) -> _TimedCandidate | None:
    label = f"{choice[0].name} {dict(choice[1])} for layer {op.layer.name!r}"
    try:
        trial = bench.bind(dispatcher.build_choice(op, choice))
        actual, first = bench.results(trial)
    except DoesNotFit as error:
        log.debug("%s does not fit: %s", label, error)
        return None
    except (RuntimeError, cl.Error) as error:
        log.warning("Leaving out %s, which failed: %s", label, error)
        return None
    for tensor, ours, theirs in zip(op.outputs, actual, expected, strict=True):
        if not _agree(ours, theirs, _tolerance(op), steps=1 if tensor.quantization else 0):
            log.warning("Leaving out %s, whose result is not the default's", label)
            return None
    # A driver may still be compiling in the first run, so even a slow candidate gets a second.
    again = 1 if first > _HOPELESS * best else 3
    microseconds = min(first, *(bench.time(trial) for _ in range(again)))
    log.debug("%s takes %.1f us", label, microseconds)
    return (
        _TimedCandidate(choice, trial, microseconds) if microseconds <= _HOPELESS * best else None
    )


def _tolerance(op: FusedOp) -> float:
    types = {tensor.dtype.name for stage in op.chain for tensor in stage.outputs}
    types |= {"float16"} if op.target.fp16 or op.target.tf32 else set()
    return max(_TOLERANCES.get(name, 0) for name in ("float32", *types))


def _agree(actual: NDArray[Any], expected: NDArray[Any], tolerance: float, steps: int) -> bool:
    if expected.dtype.kind in "iub":
        apart = np.abs(actual.astype(np.int64) - expected.astype(np.int64))
        return bool(apart.max() <= steps)
    with np.errstate(invalid="ignore"):
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        return np.allclose(actual, expected, rtol=0, atol=tolerance * largest, equal_nan=True)
