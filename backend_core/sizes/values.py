"""The concrete values of a plan's symbolic sizes in one run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from . import polynomial as poly
from .size import Size, SizeScope, maximum, simplest


class SizeValues:
    """Evaluates a plan's symbolic sizes and guards for one run, and caches the sizes.

    `value_of` gives a symbol's value from the `source` key that it was declared with. A symbol's
    value may be a size of another scope, and the results then are too.
    """

    def __init__(self, scope: SizeScope, value_of: Callable[[Hashable], int]):
        self.scope, self.value_of = scope, value_of
        self._variables: dict[int, int] = {}
        self._sizes: dict[int, int] = {}

    @property
    def symbols(self) -> tuple[int, ...]:
        """This run's value of each symbol, in order of declaration. They determine every size."""
        return tuple(map(self.value_of, self.scope.symbols))

    def of(self, size: Any) -> int:
        if type(size) is not Size:
            return size  # type: ignore[no-any-return]
        if (value := self._sizes.get(size._number)) is None:
            if not self.scope.variables:  # A plan is static too if guards have fixed all its sizes.
                return simplest(size)  # type: ignore[no-any-return]
            value = self._sizes[size._number] = poly.evaluate(size._polynomial, self._variable)
        return value

    def shape(self, sizes: Iterable[int]) -> tuple[int, ...]:
        return tuple(map(self.of, sizes))

    def broken_guard(self) -> str | None:
        """Return the name of the node behind the first guard that this run breaks, or None.

        The name is "" for a guard that no node caused.
        """
        for base, allowed in self.scope.guards.items():
            if (cause := allowed.broken_by(poly.evaluate(base, self._variable))) is not None:
                return cause
        return None

    def _variable(self, number: int) -> int:
        if (value := self._variables.get(number)) is None:
            variable = self.scope.variables[number]
            if variable.kind == "symbol":
                value = self.value_of(variable.source)
            else:
                a, b = (poly.evaluate(part, self._variable) for part in (variable.a, variable.b))
                # A guard rules out a divisor of 0, but another may be looked at before it.
                value = maximum(a, b) if variable.kind == "maximum" else a // b if b else 0
            self._variables[number] = value
        return value


NO_SIZES = SizeValues(SizeScope(), dict[Hashable, int]().__getitem__)
"""The values for a static plan, which has no symbolic sizes."""


def planned_values(scope: SizeScope) -> SizeValues:
    """Return a SizeValues for the run that `scope` was planned for."""
    pairs = zip(scope.variables, scope._values, strict=False)
    return SizeValues(scope, {variable.source: value for variable, value in pairs}.__getitem__)


def sources_of(sizes: Iterable[object]) -> frozenset[Hashable]:
    """Return a key for each symbol that `sizes` depend on. Plain integers add none.

    The key is the symbol's `source`: where a run finds its value, such as an axis of an input.
    """
    found: set[Hashable] = set()
    for size in {id(size): size for size in map(simplest, sizes) if type(size) is Size}.values():
        found |= size._scope.sources(size._polynomial)
    return frozenset(found)


def key_of(size: Any) -> Hashable:
    """Return a dictionary key for a size. Hashing the size itself would guard it to one value."""
    size = simplest(size)
    return ("size", size._number) if type(size) is Size else size


def text_of(size: Any) -> str:
    """Format a size as an expression over the symbols' names, such as `2 * length + 1`."""
    size = simplest(size)
    return size._scope.text(size._polynomial) if type(size) is Size else str(size)
