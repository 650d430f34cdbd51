"""The values that a model keeps from one run to the next."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..errors import OptionError
from ..graph.constant import Array, Constant
from .carry import CarriedTensor
from .execution.context import RunContext
from .execution.resident import ResidentArray
from .plan.plan import next_name

_PATIENCE = 0.05
"""The seconds between checks for failure while a run waits for its state's lock."""


Compute = Callable[[Mapping[str, Array], RunContext], dict[str, Array]]
"""A function that runs a model on checked inputs and state variables, and returns its outputs."""


Variables = Mapping[str, Constant | CarriedTensor]
"""A model's variables by name: each is an initial value, or a CarriedTensor from `carry=`."""


class State:
    """The variables, such as a KV cache, that a model keeps between the runs of one sequence.

    They stay on their device. Runs that share a state execute one at a time.
    """

    def __init__(self, initial: Variables):
        self._initial = initial
        self._carried = {name: x for name, x in initial.items() if isinstance(x, CarriedTensor)}
        self._next_names = {name: next_name(name) for name in initial}
        self._lock = threading.RLock()
        self.reset()

    def __copy__(self) -> State:
        """Return an independent State with a copy of each value, to branch the sequence."""
        fork = State(self._initial)
        with self._lock:
            fork._values = {name: np.array(value) for name, value in self._values.items()}
        return fork

    def reset(self) -> None:
        """Go back to the values before the first run."""
        with self._lock:
            self._values = {
                name: x.value.copy() for name, x in self._initial.items() if isinstance(x, Constant)
            }

    def truncate(self, length: int) -> None:
        """Cut each growing carried tensor, such as a key-value cache, to `length` steps."""
        with self._lock:
            values = self._given({})
            names = [name for name, x in self._carried.items() if x.growing_axis is not None]
            if not names:
                raise OptionError("this state has no carried tensor that grows")
            held = min(values[name].shape[0] for name in names)
            whole = isinstance(length, int | np.integer) and not isinstance(length, bool)
            if not whole or not 0 <= length <= held:
                raise OptionError(f"the state holds {held} steps, and cannot be cut to {length!r}")
            if held:
                self._values = values | {name: _head(values[name], int(length)) for name in names}

    @property
    def values(self) -> dict[str, Array]:
        """A copy of each variable, as the last run that ended left it."""
        copies = {}
        for name, value in self._given({}).items():
            x = self._carried.get(name)
            copies[x.input if x else name] = x.logical(value) if x else np.array(value)
        return copies

    def _given(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Return the variables' current values by name, to add to a run's `inputs`.

        A `carry=` tensor that has no value yet is zeros, with sizes taken from `inputs`.
        """
        if len(values := self._values) == len(self._initial):
            return values
        return values | {name: x.zeros(inputs) for name, x in self._carried.items()}

    def _fits(self, other: State) -> bool:
        """Whether this state has the same variables as `other`, as two loads of a model do."""

        def kinds(state: State) -> dict[str, object]:
            values = state._given({}).items()
            return {name: state._carried.get(name, (x.shape, x.dtype)) for name, x in values}

        return self._initial is other._initial or kinds(self) == kinds(other)

    def _advance(
        self,
        compute: Compute,
        inputs: Mapping[str, Array],
        run: RunContext,
    ) -> dict[str, Array]:
        """Call `compute` with the variables as extra inputs, update them, and return the outputs.

        A failed run leaves the variables as they were.
        """
        while not self._lock.acquire(timeout=_PATIENCE):
            run.check()
        try:
            last = self._given(inputs)
            outputs = compute({**inputs, **last}, run)
            values = {name: outputs.pop(output) for name, output in self._next_names.items()}
            for name, x in self._carried.items():
                new: Any = values[name]
                extended = type(new) is ResidentArray and new.memory.variable == name
                if not extended or x.growing_axis is None:  # Else it has the shape that it should.
                    values[name] = x.next_value(last[name], new)
            if run.claim():
                self._values = values
            return outputs
        finally:
            self._lock.release()


def _head(value: Array, length: int) -> Array:
    return value.head(length) if isinstance(value, ResidentArray) else value[:length]
