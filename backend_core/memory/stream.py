"""Streams: a backend's ordered queue of work, and the wait for its completion."""

from collections.abc import Callable, Sequence
from typing import NamedTuple


class DeviceTime(NamedTuple):
    """When a kernel or a transfer ran, in nanoseconds on the device's own clock."""

    name: str
    start: int
    end: int


class Stream:
    """A backend's in-order queue of work. Each concurrent run has its own for each backend.

    This base class is synchronous; an asynchronous backend subclasses it. Steps and transfers on a
    stream take effect in the order that they are called, and are complete when `finish` returns.
    The engine finishes a stream before another backend runs, before it returns outputs, and after a
    run that failed or was interrupted.
    """

    def finish(self) -> None:
        """Wait for all queued work, and raise any error that it met."""

    def time(self, step: Callable[[], object]) -> Sequence[DeviceTime]:
        """Call `step`, wait for its work, and return the device's kernel and transfer timings.

        Only the profiler calls it, on a stream that was created with `profiling`. By default there
        are no timings.
        """
        step()
        self.finish()
        return ()

    def close(self) -> None:
        """Release the queue. No work is pending."""
