"""Warns the user when compiling a model's programs takes more than a few seconds."""

import logging
import threading
import time
from pathlib import Path

log = logging.getLogger("backend_core.progress")

_PATIENCE = 5.0
"""The total seconds of compiling after which the user is told why loading is slow."""


class CompileClock:
    """Adds up compile time, from each cache miss to its `put`, and warns once if it is long."""

    def __init__(self, folder: Path):
        self._folder = folder
        self._missed: dict[str, float] = {}
        self._counted_until = self._seconds = 0.0
        self._lock = threading.Lock()

    def missed(self, key: str) -> None:
        self._missed[key] = time.monotonic()

    def compiled(self, plugin: str, key: str) -> None:
        with self._lock:
            before, now = self._seconds, time.monotonic()
            # Programs may be compiled side by side, and that time counts once.
            self._seconds += now - max(self._missed.pop(key, now), self._counted_until)
            self._counted_until = now
            if before <= _PATIENCE < self._seconds:
                log.warning(
                    "Backend %r is compiling this model's programs, which takes a while. "
                    "They are kept in %s, so later loads are quick.",
                    plugin,
                    self._folder,
                )
