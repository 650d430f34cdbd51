"""The owner of plugins, devices and loaded networks."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterable, Sequence
from typing import Self

from ..cache.programs import FilePath, Programs
from ..errors import Error, OptionError
from ..optimizer.optimize import OptimizedNetwork
from ..registry.backend import Selection
from ..registry.registry import BackendOptions, BackendStatus, Registry
from .costs import fastest_choices
from .loaded import LoadedNetwork, Resources


class Runtime:
    """Knows the installed backends and those in `plugins`, and opens each device once.

    Models that share a runtime share its devices and compiled programs. Nothing is global.
    """

    def __init__(self, plugins: Iterable[object] = ()):
        self._registry = Registry(plugins)
        self._lock = threading.Lock()
        self._resources: dict[Selection, Resources] = {}
        self._closed = False

    def register(self, plugin: object) -> str:
        """Add a module or object that implements the hooks, and return its id."""
        return self._registry.register(plugin)

    def backends(self, *ids: str) -> list[BackendStatus]:
        """Those backends or else all, in the default order of preference. This imports them."""
        return self._registry.statuses(ids)

    def select(
        self,
        backends: Sequence[object] | None = None,
        options: BackendOptions | None = None,
        *,
        programs: FilePath | None = None,
    ) -> Selection:
        """Open backends for one model: ids or plugins in order of preference, or all that work."""
        if self._closed:
            raise Error("the runtime is closed")
        selection = self._registry.select(backends, options, Programs(programs))
        with self._lock:
            self._resources[selection] = Resources()
        selection._on_close(lambda: self._resources.pop(selection).close())
        selection._fastest = functools.partial(fastest_choices, self.load)
        return selection

    def load(self, optimized: OptimizedNetwork) -> LoadedNetwork:
        """Create the workloads and plan the memory."""
        if (resources := self._resources.get(optimized.backends)) is None:
            raise OptionError("the network's backends are closed, or belong to another runtime")
        return LoadedNetwork(optimized, resources)

    def close(self) -> None:
        """Close every model, and then the devices."""
        with self._lock:
            self._closed = True
            selections = list(self._resources)
        for selection in selections:
            selection.close()
        self._registry.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
