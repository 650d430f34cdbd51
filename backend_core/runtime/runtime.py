"""`Runtime`, which owns the backend plugins, their open devices and the loaded networks."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Self, Unpack

from ..cache.programs import ProgramStore
from ..errors import Error, OptionError
from ..registry.registry import BackendOptions, BackendStatus, Registry
from .loaded_network import LoadedNetwork
from .scheduling.admission import forked
from .selection import OptimizedNetwork, Selection
from .session import Session
from .settings import RuntimeOptions, RuntimeSettings, require_seconds


class Runtime:
    """Finds the installed backends and those in `plugins`, and owns the devices that they open.

    Models that share a runtime share its devices and compiled programs. Nothing is global.
    """

    def __init__(self, plugins: Iterable[object] = ()):
        self._registry = Registry(plugins)
        self._lock = threading.RLock()
        self._sessions: dict[Session, None] = {}
        self._process = os.getpid()
        self._closed = False

    def register(self, plugin: object) -> str:
        """Add a module or object that implements the hooks, and return its id."""
        self._require_open()
        return self._registry.register(plugin)

    def backends(self, *ids: str) -> list[BackendStatus]:
        """Return the status of the backends `ids`, or of all, in the default order of preference.

        This imports them.
        """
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
        programs = ProgramStore(settings.programs, settings.progress)
        with self._lock, ExitStack() as on_error:
            self._require_open()
            opened = self._registry.select(backends, options, programs)
            on_error.callback(opened.close)
            session = Session(opened, settings, self._sessions)
            on_error.pop_all()
        return Selection(session)

    def load(self, optimized: OptimizedNetwork) -> LoadedNetwork:
        """Compile an optimized network: create its workloads and plan its memory."""
        if not isinstance(optimized, OptimizedNetwork):
            raise OptionError(f"load takes what `optimize` returns, not {type(optimized).__name__}")
        if (session := optimized.backends._session) not in self._sessions:
            raise OptionError("the network's backends are closed, or belong to another runtime")
        return LoadedNetwork(optimized._partitioned, session)

    def close(self, timeout: float | None = None) -> None:
        """Close every model, and then the devices.

        Waits up to `timeout` seconds in total for the runs in flight, and then fails them and
        raises RunTimeoutError.
        """
        require_seconds("timeout", timeout)
        if os.getpid() != self._process:
            return
        deadline = None if timeout is None else time.monotonic() + timeout

        def close(session: Session) -> None:
            session.close(None if deadline is None else max(deadline - time.monotonic(), 0))

        with self._lock:
            self._closed = True
        with ExitStack() as steps:
            steps.callback(self._close_devices)
            for session in list(self._sessions):
                steps.callback(close, session)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _require_open(self) -> None:
        if os.getpid() != self._process:
            raise forked("runtime")
        if self._closed:
            raise Error("the runtime is closed")

    def _close_devices(self) -> None:
        """Close the devices now, or in the background once failed runs stop computing on them."""

        def close_later() -> None:
            for session in busy:
                session.released.wait()
            self._registry.close()

        if busy := list(self._sessions):
            threading.Thread(target=close_later, name="backend-core close", daemon=True).start()
        else:
            self._registry.close()
