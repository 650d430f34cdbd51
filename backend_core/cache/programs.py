"""A model's compiled programs, looked up in its saved file and then in the disk cache."""

from __future__ import annotations

import logging
import os
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..errors import Error, OptionError
from . import saved
from .disk import DiskCache
from .progress import CompileClock

log = logging.getLogger("backend_core.cache")

FilePath = str | os.PathLike[str]

_SIZES = "the model's sizes"
"""The name of the section, in a file of saved programs, that records which input sizes varied.

The other sections are named by plugin id, and no plugin can have this one.
"""
_HELD_BYTES = 4 << 20
"""The largest entry that is kept in memory as well as on disk. Larger ones may hold weights."""


@dataclass(frozen=True)
class CacheReport:
    """How many of a model's programs were compiled, and how many came from each cache."""

    compiled: int = 0
    from_disk: int = 0
    """The number of programs found in the automatic disk cache."""
    from_file: int = 0
    """The number of programs found in the saved file that was passed as `load(programs=...)`."""
    reused: int = 0
    """The number of programs that another model of the same runtime had already built."""
    stale: int = 0
    """The number of programs that were needed, but missing from the `load(programs=...)` file.

    They also count in `compiled` or `from_disk`.
    """


Progress = Callable[[CacheReport], object]


class ProgramCache:
    """A backend's persistent cache of compiled programs, as bytes under string keys.

    `create_model_context` gets it as `cache`. A key must cover all that the data depends on: make
    it with `digest`. Each plugin has keys of its own. Every entry that is found or stored here is
    also written by `model.save_programs`. It is thread-safe.
    """

    def __init__(self, programs: ProgramStore, plugin: str, device: str):
        self._programs, self._plugin, self._device = programs, plugin, device
        self._entries: dict[str, bytes | None] = {}
        self._origins: dict[str, str] = {}
        self._stale: set[str] = set()
        self._lock = threading.Lock()

    def get(self, key: str) -> bytes | None:
        """Return the data that any process put under `key`, or None.

        If the data turns out to be unusable, compile again and `put` the result.
        """
        if (data := self._entries.get(key)) is not None:
            return data
        section = self._programs._file.get(self._plugin)
        if section and key in section.entries and key not in self._stale:
            data = section.entries[key]
            self._record(key, data, "from_file")
        elif (data := self._programs._disk.get(self._plugin, key)) is not None:
            self._record(key, data, self._origins.get(key, "from_disk"), on_disk=True)
        else:
            self._programs._clock.missed(key)
        log.debug("Cache %s for %s: %s", "miss" if data is None else "hit", self._plugin, key)
        return data

    def put(self, key: str, data: bytes) -> None:
        """Store a newly compiled program under `key`. Failing to write to disk is no error."""
        data = _checked(key, data)
        stored = self._programs._disk.put(self._plugin, key, data)
        self._programs._clock.compiled(self._plugin, key)
        self._record(key, data, "compiled", on_disk=stored)

    def keep(self, key: str, data: bytes) -> None:
        """Record a program reused from another model, so that `save_programs` includes it.

        Unlike `put`, it writes nothing to the disk cache.
        """
        if key not in self._origins:
            self._record(key, _checked(key, data), "reused")

    def _record(self, key: str, data: bytes, origin: str, on_disk: bool = False) -> None:
        with self._lock:
            self._entries[key] = None if on_disk and len(data) > _HELD_BYTES else data
            changed, self._origins[key] = self._origins.get(key) != origin, origin
            if self._programs._path and origin in ("compiled", "from_disk"):
                if not self._stale:
                    self._warn()
                self._stale.add(key)
        if changed:
            self._programs._notify()

    def _warn(self) -> None:
        section = self._programs._file.get(self._plugin)
        reason = "they were saved for another model, shape, options or version"
        if section is None:
            reason = "it holds none for that backend"
        elif section.device != self._device:
            reason = f"they were saved for {section.device}, and this is {self._device}"
        log.warning(
            "The programs in %s are stale for backend %r: %s. Rebuilding what is missing.",
            self._programs._path,
            self._plugin,
            reason,
        )

    def _contents(self) -> dict[str, bytes]:
        with self._lock:
            keys = sorted(self._entries)
        contents = {}
        for key in keys:
            if (data := self.get(key)) is None:
                raise Error(
                    f"a program of backend {self._plugin!r} has left the cache since the model "
                    "was loaded; load it again, and then save"
                )
            contents[key] = data
        return contents


class ProgramStore:
    """Creates the `ProgramCache` of each of a model's backends, and saves them all to one file.

    `path` is such a file from an earlier save, in which the caches look first. `progress` is called
    with the counts of programs so far, whenever they change.
    """

    def __init__(self, path: FilePath | None = None, progress: Progress | None = None):
        self._disk = DiskCache()
        self._progress, self._clock = progress, CompileClock(self._disk.folder)
        self._path = None if path is None else _as_path(path)
        self._file = saved.read(self._path) if self._path else {}
        self._caches: list[ProgramCache] = []

    def cache(self, plugin: str, device: str) -> ProgramCache:
        self._caches.append(cache := ProgramCache(self, plugin, device))
        return cache

    def report(self) -> CacheReport:
        origins = Counter(origin for c in self._caches for origin in list(c._origins.values()))
        return CacheReport(**origins, stale=sum(len(cache._stale) for cache in self._caches))

    @property
    def size_history(self) -> bytes | None:
        """The `programs` file's record of which input sizes varied between runs, or None.

        A model that starts from it makes the same sizes symbolic, and so needs the same kernels.
        """
        section = self._file.get(_SIZES)
        return section.entries.get("history") if section else None

    def save(self, path: FilePath, size_history: bytes | None = None) -> None:
        sections = {_SIZES: saved.Section("", {"history": size_history})} if size_history else {}
        for cache in self._caches:
            if contents := cache._contents():
                first = sections.get(cache._plugin, saved.Section(cache._device, {}))
                sections[cache._plugin] = saved.Section(first.device, {**first.entries, **contents})
        saved.write(_as_path(path), sections)

    def close(self) -> None:
        """Free the programs held in memory. `report` still works afterwards."""
        self._file = {}
        for cache in self._caches:
            cache._entries.clear()

    def _notify(self) -> None:
        try:
            if self._progress:
                self._progress(self.report())
        except Exception:  # It is called from inside a backend, which would get the blame.
            log.exception("The progress callback failed, and is not called again")
            self._progress = None


def _as_path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"programs are kept at a path, not in {type(path).__name__}")
    return Path(path)


def _checked(key: str, data: bytes) -> bytes:
    if not isinstance(key, str) or not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"the cache maps str to bytes, not {type(key)} to {type(data)}")
    return bytes(data)
