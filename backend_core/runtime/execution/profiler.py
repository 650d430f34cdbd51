"""The profiler, which times each layer and copy of a run. Unprofiled runs do not use it."""

from __future__ import annotations

import dataclasses
import itertools
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ...errors import OptionError
from ...graph.layer import AnyLayer
from ...graph.tensor import Tensor
from ...graph.work import count_operations
from ...optimizer.partition.substitution import Task
from ...plugin.instruments import Instrument
from ...registry.backend import Backend
from .profile import ProfileEvent
from .steps import StepGroup


class Profiler:
    """Runs each layer's steps alone, and records their times and the instruments' readings."""

    def __init__(self, instruments: Sequence[Instrument]):
        if not all(hasattr(x, "start") and hasattr(x, "stop") for x in instruments):
            raise OptionError("an instrument has the methods start and stop")
        self.runs: list[ProfileEvent] = []
        self._given = list(instruments)
        self._instruments: dict[Backend, list[Instrument]] = {}
        self._events: list[ProfileEvent] = []
        self._origin = time.perf_counter_ns()

    @contextmanager
    def timing_run(self) -> Iterator[None]:
        self._events, start = [], self._now()
        yield
        duration = self._now() - start
        runs = itertools.groupby(self._events, lambda event: event.backend)
        partitions = [_partition(backend, list(events)) for backend, events in runs]
        self.runs.append(ProfileEvent("run", "run", start, duration, children=partitions))

    def observe(self, group: StepGroup) -> None:
        if not group.steps:
            return
        backend, subject = group.backend, group.subject
        if backend not in self._instruments:
            own = backend.call("profiling_instruments", Sequence) or ()
            self._instruments[backend] = [*self._given, *own]
        for instrument in self._instruments[backend]:
            instrument.start()
        with group.blamed():
            start = self._now()
            times = [measured for step in group.steps for measured in group.stream.time(step)]
            end = self._now()
        results = [instrument.stop() for instrument in reversed(self._instruments[backend])]
        # The device's clock has an origin of its own. Its last kernel ended just before the wait.
        shift = end - max((measured.end for measured in times), default=0)
        kernels = [
            ProfileEvent(name, "kernel", began + shift, ended - began, backend.id)
            for name, began, ended in times
        ]
        self._events.append(
            ProfileEvent(
                subject.layer.name if isinstance(subject, Task) else subject.name,
                "layer" if isinstance(subject, Task) else "copy",
                start,
                end - start,
                backend.id,
                _describe(subject),
                {name: float(value) for result in results for name, value in result.items()},
                kernels,
            )
        )

    def _now(self) -> int:
        return time.perf_counter_ns() - self._origin


def _partition(backend: str, events: Sequence[ProfileEvent]) -> ProfileEvent:
    start, end = events[0].start, events[-1].start + events[-1].duration
    return ProfileEvent(backend, "partition", start, end - start, backend, children=events)


def _describe(subject: Task | Tensor) -> dict[str, Any]:
    if isinstance(subject, Tensor):
        copy = {"type": "Copy", "origins": [], "parameters": {}, "outputs": [str(subject.info)]}
        return copy | {"operations": 0, "bytes": subject.info.nbytes}
    # Where several layers replace a group, each says which of the group's results it makes.
    own = set(subject.layer.origins)
    layers = [x for x in subject.originals if not own or own.intersection(x.origins)]
    layers = layers or list(subject.originals)
    made = {tensor for layer in layers for tensor in layer.outputs}
    read = dict.fromkeys(t for layer in layers for t in layer.inputs if t not in made)
    return {
        "type": "+".join(layer.type for layer in layers),
        "origins": list(dict.fromkeys(name for layer in layers for name in layer.origins)),
        "parameters": {layer.name: _parameters(layer) for layer in layers},
        "inputs": [str(tensor.info) for tensor in read],
        "outputs": [str(tensor.info) for tensor in subject.layer.outputs],
        "operations": sum(map(count_operations, layers)),
        "bytes": sum(tensor.info.nbytes for tensor in (*read, *subject.layer.outputs)),
    }


def _parameters(layer: AnyLayer) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(layer.descriptor))
    return {name: _plain(getattr(layer.descriptor, name)) for name in names}


def _plain(value: object) -> object:
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    finite = not isinstance(value, float) or math.isfinite(value)
    return value if isinstance(value, str | int | float | None) and finite else str(value)
