"""What the profiler measured: nested events, a table by layer, and a Chrome trace."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class ProfileEvent:
    """A timed span. Runs contain partitions, which contain layers and copies, and then kernels."""

    name: str
    kind: Literal["run", "partition", "layer", "copy", "kernel"]
    start: int
    """The start time, in nanoseconds since profiling began."""
    duration: int
    backend: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)
    """A layer's or copy's type, origins, parameters, shapes, operations and bytes."""
    measurements: Mapping[str, float] = field(default_factory=dict)
    """The values that profiling instruments reported, by name."""
    children: Sequence[ProfileEvent] = ()

    def walk(self) -> Iterator[ProfileEvent]:
        """This event and all inside it, parents first."""
        yield self
        for child in self.children:
            yield from child.walk()


@dataclass(frozen=True)
class ProfileRow:
    """The profiled time and work of one layer, after backend fusion, or of one copy.

    Times and measurements are medians over runs.
    """

    layer: str
    type: str
    backend: str
    origins: Sequence[str]
    parameters: Mapping[str, Any]
    calls: int
    """The number of calls in one run. The figures below are totals over those calls."""
    wall_seconds: float
    device_seconds: float | None
    operations: int
    """The number of arithmetic operations. A multiply-add counts as two."""
    nbytes: int
    """The total size of the inputs, weights and outputs, each counted once per call."""
    measurements: Mapping[str, float]

    @property
    def seconds(self) -> float:
        """The device time if the backend measures it, otherwise the wall time."""
        return self.wall_seconds if self.device_seconds is None else self.device_seconds

    @property
    def gflops(self) -> float:
        """Billions of operations a second."""
        return self.operations / self.seconds / 1e9 if self.seconds else 0.0

    @property
    def gbps(self) -> float:
        """Gigabytes a second."""
        return self.nbytes / self.seconds / 1e9 if self.seconds else 0.0


@dataclass(frozen=True)
class Profile:
    """The result of `model.profile`. Profiled runs are slower, as they wait after each layer."""

    runs: Sequence[ProfileEvent]

    @property
    def rows(self) -> list[ProfileRow]:
        """One row for each layer or copy, in order of execution."""
        found: dict[tuple[str, ...], dict[int, list[ProfileEvent]]] = {}
        for index, run in enumerate(self.runs):
            for event in run.walk():
                if event.kind in ("layer", "copy"):
                    key = (event.name, event.backend, repr(event.details))
                    found.setdefault(key, {}).setdefault(index, []).append(event)
        return [_row(list(runs.values())) for runs in found.values()]

    def chrome_trace(self) -> dict[str, Any]:
        """Return the events in Trace Event Format, for Perfetto. Write them with `json.dump`."""
        events = [event for run in self.runs for event in run.walk()]
        devices = sorted({event.backend for event in events if event.kind == "kernel"})
        tracks = ["host", *(f"device of {backend}" for backend in devices)]
        names = [
            {"ph": "M", "name": "thread_name", "pid": 1, "tid": tid, "args": {"name": name}}
            for tid, name in enumerate(tracks, 1)
        ]
        slices = [
            {
                "ph": "X",
                "name": event.name,
                "cat": event.kind,
                "pid": 1,
                "tid": devices.index(event.backend) + 2 if event.kind == "kernel" else 1,
                "ts": event.start / 1e3,
                "dur": event.duration / 1e3,
                "args": {"backend": event.backend, **event.details, **event.measurements},
            }
            for event in events
        ]
        return {"traceEvents": [*names, *slices], "displayTimeUnit": "ms"}


def _row(runs: Sequence[Sequence[ProfileEvent]]) -> ProfileRow:
    first, calls = runs[0][0], len(runs[0])
    device = [sum(k.duration for event in run for k in event.children) for run in runs]
    totals: list[Counter[str]] = [Counter() for _ in runs]
    for total, run in zip(totals, runs, strict=True):
        for event in run:
            total.update(event.measurements)
    return ProfileRow(
        layer=first.name,
        type=first.details["type"],
        backend=first.backend,
        origins=first.details["origins"],
        parameters=first.details["parameters"],
        calls=calls,
        wall_seconds=statistics.median(sum(e.duration for e in run) for run in runs) / 1e9,
        device_seconds=statistics.median(device) / 1e9 if first.children else None,
        operations=calls * first.details["operations"],
        nbytes=calls * first.details["bytes"],
        measurements={name: statistics.median(t[name] for t in totals) for name in totals[0]},
    )
