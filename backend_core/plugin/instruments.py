"""The interface for measuring things other than time, such as energy, in a profiled run."""

from collections.abc import Mapping
from typing import Protocol


class Instrument(Protocol):
    """Measures each layer and copy of a profiled run, such as by reading an energy counter.

    Both calls are made in the running thread, while no work of that run is pending.
    """

    def start(self) -> None: ...

    def stop(self) -> Mapping[str, float]:
        """Return the measurements since `start`, by name."""
