"""How a workload learns what its symbolic sizes come to in a run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


class RunSizes:
    """`Buffers.sizes`. This base class serves a plan that has no symbolic size."""

    def evaluate(self, value: T) -> T:
        """A size, shape, tensor, descriptor or layer, with the plain sizes of the coming run."""
        return value

    def watch(self, sizes: Sequence[int], update: Callable[[Sequence[int]], object]) -> None:
        """Call `update` with the values of `sizes` now, and before each run in which they differ.

        It is for a workload that `resizes`. No step is pending at the time, and `evaluate` already
        gives the coming run's sizes.
        """
        update(sizes)
