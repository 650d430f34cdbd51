"""Real runs for `placement="fastest"`, and the cache of what they decided."""

from __future__ import annotations

import functools
import hashlib
import importlib.metadata
import json
import logging
import math
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack

import numpy as np

from ..cache.digests import structure_digest
from ..cache.disk import DiskCache
from ..errors import InputError
from ..graph.constant import Array
from ..graph.layer import AnyLayer
from ..graph.tensor import Tensor, TensorInfo
from ..memory.handles import HOST_MEMORY, TensorHandle
from ..optimizer.optimize import OptimizedNetwork
from ..optimizer.partition.costs import Timing, Transfer, fastest
from ..optimizer.partition.partitioner import Distribution
from ..optimizer.partition.placement import Choices, Placer
from ..optimizer.partition.substitution import Task
from ..registry.backend import Backend
from ..registry.plugin import failure
from .execution.executable import Work
from .loaded_network import LoadedNetwork
from .scheduling.admission import Run

log = logging.getLogger("backend_core")

Load = Callable[[OptimizedNetwork], LoadedNetwork]

_SECTION = "placement"
_VERSION = 1
_LEAST_ROUNDS, _MOST_ROUNDS = 5, 200
_SECONDS = 0.2
"""For each rival. More rounds are run for as long as this lasts."""
_PROBE_BYTES = 1 << 21


def fastest_choices(load: Load, optimized: OptimizedNetwork) -> Choices:
    """What was decided earlier for this graph on these devices, or else what wins now."""
    distributor, disk = optimized._distributor, DiskCache()
    placer = distributor.placer
    key = _fingerprint(placer)
    if (choices := _decoded(disk.get(_SECTION, key), placer)) is not None:
        return choices
    bench = _Bench(load, optimized)
    try:
        choices = fastest(placer, distributor.distribute, bench)
    except InputError as error:
        log.warning(
            "Placing by preference, as the model cannot be timed on made-up input: %s", error
        )
        return {}
    if bench.has_run:
        disk.put(_SECTION, key, _encoded(choices, placer))
    return choices


class _Bench:
    def __init__(self, load: Load, optimized: OptimizedNetwork):
        self._load, self._optimized = load, optimized
        self.has_run = False

    def time(self, rivals: Sequence[Distribution]) -> Sequence[Timing]:
        """The rivals take turns, so that a busy spell on the machine slows them alike."""
        log.info("Timing %d placements", len(rivals))
        self.has_run = True
        with ExitStack() as cleanup:
            variants = map(self._optimized._variant, rivals)
            networks = [cleanup.enter_context(self._load(variant)) for variant in variants]
            inputs = {name: _sample(x) for name, x in networks[0]._plan.inputs.items()}
            runs = [functools.partial(each._compute, inputs, Run(each)) for each in networks]
            samples: list[list[float]] = [[] for _ in runs]
            totals = [0.0] * len(runs)
            deadline = time.perf_counter() + _SECONDS * len(runs)
            for done in range(_MOST_ROUNDS):
                if done >= _LEAST_ROUNDS and time.perf_counter() > deadline:
                    break
                for index, run in enumerate(runs):
                    if done < 2 or min(samples[index]) < 3 * min(totals):
                        run()  # Another backend's threads may still be spinning.
                        samples[index].append(_seconds(run))
                        totals[index] = statistics.median_low(samples[index])
            return [
                Timing(total, _layer_times(network, inputs, total))
                for network, total in zip(networks, totals, strict=True)
            ]

    def transfer(self, backend: Backend) -> Transfer:
        if backend.memory is HOST_MEMORY and not backend.plugin.implements("create_stream"):
            return Transfer(0, 0)
        size = min(_PROBE_BYTES, backend.memory.max_allocation or _PROBE_BYTES)
        try:
            small, large = _round_trip(backend, 1), _round_trip(backend, size)
        except Exception as error:
            raise failure(backend.id, "a copy", None, error) from error
        return Transfer(small, max(large - small, 0) / (2 * size))


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _sample(x: Tensor) -> Array:
    """Plain integers may be indices, of which only 0 is sure to be valid."""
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


def _layer_times(
    network: LoadedNetwork, inputs: Mapping[str, Array], total: float
) -> dict[AnyLayer, float]:
    """Waiting for each step slows a queue, so the steps are scaled to fit the whole run."""
    times: dict[Task | Tensor, float] = {}

    def observe(work: Work) -> None:
        if work.steps:
            start = time.perf_counter()
            with work.blamed():
                for step in work.steps:
                    step()
                work.stream.finish()
            seconds = time.perf_counter() - start
            times[work.subject] = min(times.get(work.subject, math.inf), seconds)

    for _ in range(_LEAST_ROUNDS if total < _SECONDS else 1):
        network._compute(inputs, Run(network, observer=observe))
    scale = min(total / (sum(times.values()) or 1), 1)
    result: dict[AnyLayer, float] = {}
    for subject, seconds in times.items():
        members = subject.originals if isinstance(subject, Task) else ()
        for member in members:
            result[member] = result.get(member, 0) + scale * seconds / len(members)
    return result


def _fingerprint(placer: Placer) -> str:
    """It covers all that the times depend on. Names and the values of weights do not count."""
    digest = hashlib.sha256()
    for fact in _facts(placer):
        digest.update(ascii(fact).encode())
    return digest.hexdigest()


def _facts(placer: Placer) -> Iterator[object]:
    yield _VERSION, importlib.metadata.version("backend-core"), np.__version__
    yield platform.node(), platform.machine(), os.cpu_count()
    for backend in placer.backends:
        instance = backend.instance
        yield backend.id, instance.description, instance.driver, sorted(backend.options.items())
    yield structure_digest(placer.graph)
    for rule in map(placer.settings.constraint, placer.graph):
        yield rule.pin, sorted(rule.excluded)


def _encoded(choices: Choices, placer: Placer) -> bytes:
    orders = (choices.get(layer, placer.backends) for layer in placer.graph)
    return json.dumps([[backend.id for backend in order] for order in orders]).encode()


def _decoded(data: bytes | None, placer: Placer) -> Choices | None:
    """None for an entry that is missing, or that does not fit."""
    known = {backend.id: backend for backend in placer.backends}
    try:
        orders = [[known[name] for name in order] for order in json.loads(data or b"")]
        choices = dict(zip(placer.graph, orders, strict=True))
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    return choices if all(len(set(order)) == len(known) for order in orders) else None
