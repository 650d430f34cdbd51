"""Guards: the conditions on sizes under which a plan is valid, and the node that caused each."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from .polynomial import Interval

CAUSE: ContextVar[object] = ContextVar("cause", default="")
"""The node name or layer that is being planned, to which new guards are attributed."""


@contextmanager
def caused_by(subject: object) -> Iterator[None]:
    """Return a context in which new guards on sizes are attributed to `subject`.

    `subject` is a layer or a node's name. `explain` and warnings show it as the guards' cause.
    """
    token = CAUSE.set(subject)
    try:
        yield
    finally:
        CAUSE.reset(token)


def current_cause() -> str:
    subject = CAUSE.get()
    return next(iter(getattr(subject, "origins", ())), str(getattr(subject, "name", subject)))


@dataclass(frozen=True)
class Guard:
    """A condition on a run's sizes or inputs, which must hold for a plan to be used."""

    condition: str
    node: str
    """The name of the file's node that caused the guard, or "" if the inputs alone led to it."""


@dataclass
class AllowedValues:
    """The values that guards allow for one expression: a range, less some excluded values.

    Each bound and exclusion records the node that caused it.
    """

    low: float = -math.inf
    high: float = math.inf
    low_cause: str = ""
    high_cause: str = ""
    excluded: dict[int, str] = field(default_factory=dict)

    @property
    def interval(self) -> Interval:
        return self.low, self.high

    def restrict(self, low: float, high: float) -> None:
        if low > self.low:
            self.low, self.low_cause = low, current_cause()
        if high < self.high:
            self.high, self.high_cause = high, current_cause()

    def broken_by(self, value: int) -> str | None:
        """Return the name of the node whose guard rules `value` out, or None if it is allowed."""
        if value < self.low:
            return self.low_cause
        return self.high_cause if value > self.high else self.excluded.get(value)

    def describe(self, expression: str) -> list[Guard]:
        if self.low == self.high:
            return [Guard(f"{expression} == {self.low}", self.high_cause)]
        bounds = [(">=", self.low, self.low_cause), ("<=", self.high, self.high_cause)]
        bounds += [("!=", x, why) for x, why in self.excluded.items() if self.low <= x <= self.high]
        return [
            Guard(f"{expression} {relation} {bound}", cause)
            for relation, bound, cause in bounds
            if abs(bound) != math.inf
        ]
