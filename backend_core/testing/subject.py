"""The backend under test, opened once for any number of cases."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, Unpack

from ..plugin.precision import Precision
from ..registry.backend import REFERENCE
from ..runtime.inspection import constant_folder
from ..runtime.selection import Selection
from ..runtime.settings import RuntimeOptions
from .environment import environment
from .isolation import TracedRuntime
from .locating import resolve


class Subject:
    """Opens the backend under test in a Runtime of its own, for many test cases to share.

    `precision` overrides the precision that the backend declares.
    """

    def __init__(
        self, backend: object, options: Mapping[str, Any], seed: int, precision: Precision | None
    ):
        self.runtime, self.seed, self.precision = TracedRuntime(), seed, precision
        with ExitStack() as on_error:
            on_error.callback(self.close)
            plugin = resolve(backend)
            name = plugin if isinstance(plugin, str) else self.runtime.register(plugin)
            self.id = name.removesuffix(":0")
            self.order = list(dict.fromkeys([self.id, REFERENCE]))
            """The order of preference: the backend, then `ref` for the layers that it refuses."""
            self.options = {self.id: options}
            with self.select() as selection:
                self.environment = environment(selection, seed)
            self.fold = constant_folder(self.runtime.select([REFERENCE]))
            on_error.pop_all()

    def select(self, **keywords: Unpack[RuntimeOptions]) -> Selection:
        return self.runtime.select(self.order, self.options, **keywords)

    def close(self) -> None:
        self.runtime.close()
