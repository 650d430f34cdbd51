"""The values that a model keeps from one run to the next."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping

import numpy as np

from ..graph.constant import Array, Constant
from .execution.context import RunContext
from .plan.plan import next_name

_PATIENCE = 0.05
"""How often a run that waits its turn looks whether it has been failed, in seconds."""


Compute = Callable[[Mapping[str, Array], RunContext], dict[str, Array]]
"""Runs a model on checked inputs and variables."""


class State:
    """One stream's variables. They stay on their device. Runs that share a state take turns."""

    def __init__(self, initial: Mapping[str, Constant]):
        self._initial = initial
        self._lock = threading.RLock()
        self.reset()

    def reset(self) -> None:
        """Go back to the values before the first run."""
        with self._lock:
            self._values = {name: constant.value.copy() for name, constant in self._initial.items()}

    @property
    def values(self) -> dict[str, Array]:
        """A copy of each variable, as the last run that ended left it."""
        return {name: np.array(value) for name, value in self._values.items()}

    def _fits(self, other: State) -> bool:
        """Whether it can stand in for `other`, as that of another load of the same model can."""

        def kinds(state: State) -> dict[str, object]:
            return {name: (value.shape, value.dtype) for name, value in state._values.items()}

        return self._initial is other._initial or kinds(self) == kinds(other)

    def _advance(
        self,
        compute: Compute,
        inputs: Mapping[str, Array],
        run: RunContext,
    ) -> dict[str, Array]:
        """Run with the variables as further inputs. A failed run leaves them as they were."""
        if not self._initial:
            return compute(inputs, run)
        while not self._lock.acquire(timeout=_PATIENCE):
            run.check()
        try:
            outputs = compute({**inputs, **self._values}, run)
            if run.claim():
                self._values = {name: outputs.pop(next_name(name)) for name in self._initial}
            return outputs
        finally:
            self._lock.release()
