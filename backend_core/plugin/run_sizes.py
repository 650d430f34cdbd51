"""Gives a workload the values that its symbolic sizes have in each run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


class RunSizes:
    """Tells a workload the values of its symbolic sizes in the next run, as `Buffers.sizes`.

    This base class serves plans that have no symbolic sizes, and returns every value unchanged.
    """

    def evaluate(self, value: T) -> T:
        """Return `value` with each symbolic size replaced by its value in the next run.

        `value` is a size, a shape, a tensor, a descriptor or a layer.
        """
        return value

    def watch(self, sizes: Sequence[int], update: Callable[[Sequence[int]], object]) -> None:
        """Call `update` with the values of `sizes` now, and before each run in which they differ.

        Use it in a Workload with `resizes=True`. When `update` is called, no step is pending, and
        `evaluate` already gives the coming run's sizes.
        """
        update(sizes)
