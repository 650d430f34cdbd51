"""The values that a model keeps from one run to the next."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping

from ..graph.constant import Array, Constant


def next_name(variable: str) -> str:
    """The name of the hidden output that carries a variable's next value."""
    return f"{variable}\0next"


class State:
    """One stream's variables. Runs that share a state take turns."""

    def __init__(self, initial: Mapping[str, Constant]):
        self._initial = dict(initial)
        self._lock = threading.Lock()
        self.reset()

    def reset(self) -> None:
        """Go back to the values before the first run."""
        with self._lock:
            self._values = {name: constant.value.copy() for name, constant in self._initial.items()}

    @property
    def values(self) -> dict[str, Array]:
        """A copy of each variable."""
        with self._lock:
            return {name: value.copy() for name, value in self._values.items()}

    def _advance(
        self, run: Callable[[Mapping[str, Array]], dict[str, Array]], inputs: Mapping[str, Array]
    ) -> dict[str, Array]:
        """Run with the variables as further inputs. A failed run leaves them as they were."""
        if not self._initial:
            return run(inputs)
        with self._lock:
            outputs = run({**inputs, **self._values})
            self._values = {name: outputs.pop(next_name(name)) for name in self._initial}
        return outputs
