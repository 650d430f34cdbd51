"""Streams: a backend's ordered queue of work, and the wait for its completion."""

from collections.abc import Callable, Sequence
from typing import NamedTuple


class DeviceTime(NamedTuple):
    """When a kernel or a transfer ran, in nanoseconds on the device's own clock."""

    name: str
    start: int
    end: int


class Stream:
    """One backend's queue of work in one working memory. This base class is synchronous.

    Steps and transfers on a stream take effect in the order that they are called, and are
    complete when `finish` returns. The engine finishes a stream before another backend runs,
    before it returns outputs, and after a run that failed or was interrupted.
    """

    def finish(self) -> None:
        """Wait for all queued work, and raise any error that it met."""

    def time(self, step: Callable[[], object]) -> Sequence[DeviceTime]:
        """Call a step, finish, and return what the device measured of it, if anything.

        Only the profiler calls it, on a stream that was created with `profiling`.
        """
        step()
        self.finish()
        return ()

    def close(self) -> None:
        """Release the queue. No work is pending."""
