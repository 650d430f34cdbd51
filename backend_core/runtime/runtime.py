"""The owner of plugins, devices and loaded networks."""

from __future__ import annotations

import functools
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Self, Unpack

from ..cache.programs import Programs
from ..errors import Error, OptionError
from ..optimizer.optimize import OptimizedNetwork
from ..registry.backend import Backend, Selection
from ..registry.registry import BackendOptions, BackendStatus, Registry
from .loaded_network import LoadedNetwork
from .scheduling.admission import forked
from .session import Resources
from .settings import RuntimeOptions, RuntimeSettings, require_seconds
from .timing import fastest_choices


class Runtime:
    """Knows the installed backends and those in `plugins`, and opens each device once.

    Models that share a runtime share its devices and compiled programs. Nothing is global.
    """

    def __init__(self, plugins: Iterable[object] = ()):
        self._registry = Registry(plugins)
        self._lock = threading.RLock()
        self._resources: dict[Selection, Resources] = {}
        self._process = os.getpid()
        self._closed = False

    def register(self, plugin: object) -> str:
        """Add a module or object that implements the hooks, and return its id."""
        self._require_open()
        return self._registry.register(plugin)

    def backends(self, *ids: str) -> list[BackendStatus]:
        """Those backends or else all, in the default order of preference. This imports them."""
        self._require_open()
        return self._registry.statuses(ids)

    def select(
        self,
        backends: Sequence[object] | None = None,
        options: BackendOptions | None = None,
        **keywords: Unpack[RuntimeOptions],
    ) -> Selection:
        """Open backends for one model: ids or plugins in order of preference, or all that work."""
        self._require_open()
        settings = RuntimeSettings.of(keywords)
        programs = Programs(settings.programs)
        with self._lock, ExitStack() as on_error:
            self._require_open()
            selection = on_error.enter_context(self._registry.select(backends, options, programs))
            resources = self._resources[selection] = Resources(selection, settings, self._lose)
            on_error.pop_all()
        selection._on_close(resources.close)

        def when_idle(release: Callable[[], None], timeout: float | None) -> None:
            def release_and_forget() -> None:
                try:
                    release()
                finally:
                    self._resources.pop(selection, None)

            resources.when_idle(release_and_forget, timeout)

        selection._when_idle = when_idle
        selection._fastest = functools.partial(fastest_choices, self.load)
        return selection

    def load(self, optimized: OptimizedNetwork) -> LoadedNetwork:
        """Create the workloads and plan the memory."""
        if not isinstance(optimized, OptimizedNetwork):
            raise OptionError(f"load takes what `optimize` returns, not {type(optimized).__name__}")
        return LoadedNetwork(optimized, self._resources_of(optimized.backends))

    def close(self, timeout: float | None = None) -> None:
        """Close every model, and then the devices. `timeout` is for all the runs in flight."""
        require_seconds("timeout", timeout)
        if os.getpid() != self._process:
            return
        deadline = None if timeout is None else time.monotonic() + timeout

        def close(selection: Selection) -> None:
            selection.close(None if deadline is None else max(deadline - time.monotonic(), 0))

        with self._lock:
            self._closed = True
        with ExitStack() as steps:
            steps.callback(self._close_devices)
            for selection in list(self._resources):
                steps.callback(close, selection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _require_open(self) -> None:
        if os.getpid() != self._process:
            raise forked("runtime")
        if self._closed:
            raise Error("the runtime is closed")

    def _resources_of(self, selection: Selection) -> Resources:
        if (resources := self._resources.get(selection)) is None:
            raise OptionError("the network's backends are closed, or belong to another runtime")
        return resources

    def _close_devices(self) -> None:
        """A device on which a failed run still computes is closed if that ever ends."""

        def close_later() -> None:
            for resources in busy:
                resources.released.wait()
            self._registry.close()

        if busy := list(self._resources.values()):
            threading.Thread(target=close_later, name="backend-core close", daemon=True).start()
        else:
            self._registry.close()

    def _lose(self, backends: Sequence[Backend], reason: str | None) -> None:
        for backend in backends:
            self._registry.retire(backend)
        for resources in list(self._resources.values()) if reason else ():
            if any(own.shares_device(lost) for own in resources.backends for lost in backends):
                resources.lose(str(reason))
