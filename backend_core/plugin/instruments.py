"""The interface for measuring things other than time, such as energy, in a profiled run."""

from collections.abc import Mapping
from typing import Protocol


class Instrument(Protocol):
    """A backend's own meter for the profiler, such as an energy counter.

    The profiler calls `start` before each layer or copy, and `stop` after it. Both calls are made
    in the running thread, while no work of that run is pending.
    """

    def start(self) -> None: ...

    def stop(self) -> Mapping[str, float]:
        """Return the measurements since `start`, by name."""
