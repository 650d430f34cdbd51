"""Times real runs, for `placement="fastest"`."""

from __future__ import annotations

import functools
import logging
import math
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack

import numpy as np

from ...graph.constant import Array
from ...graph.layer import AnyLayer
from ...graph.tensor import Tensor, TensorInfo
from ...memory.handles import HOST_MEMORY, TensorHandle
from ...optimizer.partition.costs import Timing, TransferCost
from ...optimizer.partition.partitioner import PartitionedGraph
from ...optimizer.partition.substitution import Task
from ...registry.backend import Backend
from ...registry.plugin import failure
from .steps import Observer, StepGroup

log = logging.getLogger("backend_core")

Trial = Callable[[Observer | None], object]
"""A function that runs one candidate placement once, with an optional per-layer observer."""

_LEAST_ROUNDS, _MOST_ROUNDS = 5, 200
_SECONDS = 0.2
"""The seconds to spend on timing each candidate placement, unless the fewest rounds take longer."""
_PROBE_BYTES = 1 << 21


class RunTimer:
    """Measures the run times of candidate placements and of transfers, for the optimizer.

    Its argument `load` takes a candidate and returns a context manager. Entering that compiles the
    candidate, and gives a function that runs it once.
    """

    def __init__(self, load: Callable[[PartitionedGraph], AbstractContextManager[Trial]]):
        self._load = load
        self.has_run = False

    def time(self, candidates: Sequence[PartitionedGraph]) -> Sequence[Timing]:
        """Return each placement's median run time, and its time by layer.

        The candidates take turns, so that background load slows all alike.
        """
        log.info("Timing %d placements", len(candidates))
        self.has_run = True
        with ExitStack() as cleanup:
            trials = [cleanup.enter_context(self._load(candidate)) for candidate in candidates]
            samples: list[list[float]] = [[] for _ in trials]
            totals = [0.0] * len(trials)
            deadline = time.perf_counter() + _SECONDS * len(trials)
            for done in range(_MOST_ROUNDS):
                if done >= _LEAST_ROUNDS and time.perf_counter() > deadline:
                    break
                for index, trial in enumerate(trials):
                    if done < 2 or min(samples[index]) < 3 * min(totals):
                        trial(None)  # Another backend's threads may still be spinning.
                        samples[index].append(_seconds(functools.partial(trial, None)))
                        totals[index] = statistics.median_low(samples[index])
            return [
                Timing(total, _layer_times(trial, total))
                for trial, total in zip(trials, totals, strict=True)
            ]

    def transfer(self, backend: Backend) -> TransferCost:
        if backend.memory is HOST_MEMORY and not backend.plugin.implements("create_stream"):
            return TransferCost(0, 0)
        size = min(_PROBE_BYTES, backend.memory.max_allocation or _PROBE_BYTES)
        try:
            small, large = _round_trip(backend, 1), _round_trip(backend, size)
        except Exception as error:
            raise failure(backend.id, "a copy", None, error) from error
        return TransferCost(small, max(large - small, 0) / (2 * size))


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def sample_input(x: Tensor) -> Array:
    """Return made-up data for timing input `x`: random if it is a float, and otherwise zeros.

    Integers may be indices, and zero is the likeliest to be in range.
    """
    if x.info.is_float:
        return np.asarray(np.random.default_rng(0).uniform(0, 1, x.shape), x.dtype)
    return np.zeros(x.shape, x.dtype)


def _round_trip(backend: Backend, nbytes: int) -> float:
    memory, data = backend.memory, np.zeros(nbytes, np.uint8)
    with ExitStack() as cleanup:
        handle = TensorHandle(memory, memory.allocate(nbytes), 0, TensorInfo((nbytes,), np.uint8))
        cleanup.callback(memory.free, handle.block)
        cleanup.callback((stream := backend.create_stream()).close)

        def there_and_back() -> None:
            memory.upload(handle, data, stream)
            memory.download(handle, data, stream)
            stream.finish()

        return min(_seconds(there_and_back) for _ in range(5))


def _layer_times(trial: Trial, total: float) -> dict[AnyLayer, float]:
    """Run `trial` one layer at a time, and return the seconds that each layer takes.

    Waiting after each layer adds time, so the results are scaled to sum to at most `total`, the
    time of a normal run. Layers that were fused share their time equally.
    """
    times: dict[Task | Tensor, float] = {}

    def observe(work: StepGroup) -> None:
        if work.steps:
            start = time.perf_counter()
            with work.blamed():
                for step in work.steps:
                    step()
                work.stream.finish()
            seconds = time.perf_counter() - start
            times[work.subject] = min(times.get(work.subject, math.inf), seconds)

    for _ in range(_LEAST_ROUNDS if total < _SECONDS else 1):
        trial(observe)
    scale = min(total / (sum(times.values()) or 1), 1)
    result: dict[AnyLayer, float] = {}
    for subject, seconds in times.items():
        members = subject.originals if isinstance(subject, Task) else ()
        for member in members:
            result[member] = result.get(member, 0) + scale * seconds / len(members)
    return result
