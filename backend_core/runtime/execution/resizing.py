"""Brings the steps of an executable up to date with the sizes of a run."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from ...graph.instantiation import Instantiation
from ...plugin.run_sizes import RunSizes
from ...registry.plugin import failure
from ...sizes import Size
from ...sizes.values import SizeValues
from .steps import StepGroup

T = TypeVar("T")


Update = Callable[[Sequence[int]], object]


@dataclass(eq=False, slots=True)
class _ResizingWorkload:
    """A record for a workload that adapts its own steps when symbolic sizes change.

    `pick` selects the sizes that it depends on, and `update` is called if they differ from `last`.
    """

    group: StepGroup
    pick: Callable[[Sequence[int]], tuple[int, ...]]
    update: Update
    last: tuple[int, ...]


@dataclass(eq=False)
class _Rebinding:
    """A record for a workload or copy whose steps must be made anew when symbolic sizes change.

    `bind` makes the steps. It is called again when the values of `sizes` differ from `last`.
    """

    bind: Callable[[GroupSizes], None]
    sizes: Sequence[int]
    last: tuple[int, ...] | None


@dataclass(eq=False)
class _Current:
    sizes: SizeValues


class GroupSizes(RunSizes):
    """Gives a workload or copy the values of symbolic sizes, and records which ones it reads.

    Steps may keep this object, so it must not refer to them: a reference cycle would delay freeing
    their memory until garbage collection.
    """

    def __init__(self, current: _Current):
        self._current = current
        self.evaluated: dict[int, Any] = {}
        self.watches: list[tuple[Sequence[int], Update]] | None = None
        """The (sizes, callback) pairs that `watch` has collected; None when not collecting."""

    def evaluate(self, value: T) -> T:
        if type(value) is Size and self._current.sizes.scope.variables:
            return cast(T, self._value_of(value))
        symbolic = self._current.sizes.scope.variables
        return Instantiation(self._value_of)(value) if symbolic else value

    def watch(self, sizes: Sequence[int], update: Update) -> None:
        update(tuple(map(self._value_of, sizes)))
        if sizes and self.watches is not None:
            self.watches.append((sizes, update))

    def _value_of(self, size: Any) -> int:
        if isinstance(size, Size):
            self.evaluated[id(size)] = size
        return self._current.sizes.of(size)


class Resizer:
    """Updates an executable's steps when the values of symbolic sizes change between runs.

    It evaluates each watched size once per run, and touches only the workloads and copies that use
    a changed one.
    """

    def __init__(self, sizes: SizeValues):
        self.sizes: SizeValues | None = sizes
        """The sizes that the steps are set for. None during a resize, or after one that failed."""
        self._current = _Current(sizes)
        self._watched: list[int] = []
        self._places: dict[int, int] = {}
        self._watches: list[_ResizingWorkload] = []
        self._rebindings: list[_Rebinding] = []

    def bind(self, group: StepGroup, bind: Callable[[GroupSizes], None], resizes: bool) -> None:
        """Create a group's steps by calling `bind`, and record which sizes they depend on.

        If `resizes`, the steps update themselves when those sizes change. Otherwise `bind` is then
        called again.
        """
        given = GroupSizes(self._current)
        given.watches = [] if resizes else None
        bind(given)
        watches, given.watches = given.watches, None
        for sizes, update in watches or ():
            self._watches.append(
                _ResizingWorkload(group, self._picker(sizes), update, self._now(sizes))
            )
        if not resizes and (sizes := list(given.evaluated.values())):
            self._rebindings.append(_Rebinding(bind, sizes, self._now(sizes)))

    def resize(self, sizes: SizeValues) -> bool:
        """Update the steps for `sizes`, and return whether any group's steps were replaced."""
        self.sizes, self._current.sizes = None, sizes
        values, watch, rebound = list(map(sizes.of, self._watched)), None, False
        try:
            for watch in self._watches:
                if (picked := watch.pick(values)) != watch.last:
                    watch.last = ()
                    watch.update(picked)
                    watch.last = picked
        except Exception as error:
            assert watch
            layer = getattr(watch.group.subject, "layer", None)
            raise failure(watch.group.backend.id, "resizing", layer, error) from error
        for rebinding in self._rebindings:
            if self._now(rebinding.sizes) != rebinding.last:
                rebinding.last, rebound = None, True
                rebinding.bind(given := GroupSizes(self._current))
                rebinding.sizes = list(given.evaluated.values())
                rebinding.last = self._now(rebinding.sizes)
        self.sizes = sizes
        return rebound

    def _now(self, sizes: Sequence[int]) -> tuple[int, ...]:
        return self._current.sizes.shape(sizes)

    def _picker(self, sizes: Sequence[int]) -> Callable[[Sequence[int]], tuple[int, ...]]:
        """Add `sizes` to the list of sizes that each resize evaluates, and return a getter.

        Given the values of that whole list, the getter returns those of `sizes` as a tuple.
        """
        for size in sizes:
            if self._places.setdefault(id(size), len(self._watched)) == len(self._watched):
                self._watched.append(size)
        first, *rest = (self._places[id(size)] for size in sizes)
        return operator.itemgetter(first, *rest) if rest else lambda values: (values[first],)
