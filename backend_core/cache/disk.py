"""The automatic disk cache of compiled programs: a file for each, shared between processes."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path

from ..errors import OptionError
from .files import PARTIAL, cache_folder, write_atomically

log = logging.getLogger("backend_core.cache")

_DEFAULT_LIMIT = 1 << 30
_NAME = re.compile(r"(.+)-[0-9a-f]{64}\.v1")
_CHECKSUM_BYTES = 32
_ABANDONED_SECONDS = 3600


@dataclass(frozen=True)
class DiskEntry:
    """One file of the disk cache, as `DiskCache.entries` lists it."""

    path: Path
    backend: str
    nbytes: int
    used: float


class DiskCache:
    """A size-limited cache on disk that evicts the least recently used entries.

    Each file is a checksum and then the data. An unreadable or corrupt entry is only a miss.
    """

    def __init__(self, subfolder: str = "programs") -> None:
        self.folder = cache_folder().absolute() / subfolder
        text = os.environ.get("BACKEND_CORE_CACHE_BYTES") or str(_DEFAULT_LIMIT)
        if not text.isdecimal():
            raise OptionError(f"BACKEND_CORE_CACHE_BYTES must be a whole number, not {text!r}")
        self.limit = int(text)
        self._room = 0

    def get(self, backend: str, key: str) -> bytes | None:
        path = self._path(backend, key)
        try:
            with path.open("rb") as file:
                checksum, data = file.read(_CHECKSUM_BYTES), file.read(self._size(path))
        except OSError:
            return None
        if checksum != _checksum(path, data):
            log.info("The cache entry %s is corrupt, and will be rebuilt", path.name)
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return data

    def put(self, backend: str, key: str, data: bytes) -> bool:
        """Store an entry, and return whether that worked."""
        path, size = self._path(backend, key), _CHECKSUM_BYTES + len(data)
        if size > self.limit:
            return False
        try:
            # Entries are code that will run, so no other user may write here.
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if size > self._room:
                self._make_room(size)
            self._room -= size
            write_atomically(path, _checksum(path, data), data, durable=False)
        except OSError as error:
            log.debug("Cannot write to the cache in %s: %s", self.folder, error)
            return False
        return True

    def entries(self) -> list[DiskEntry]:
        """List the entries, least recently used first."""
        entries = []
        for path in self._files():
            if name := _NAME.fullmatch(path.name):
                with contextlib.suppress(OSError):  # Another process may have removed it.
                    status = path.stat()
                    entries.append(DiskEntry(path, name[1], status.st_size, status.st_mtime))
        return sorted(entries, key=lambda entry: entry.used)

    def clear(self) -> None:
        """Remove every entry and half-written file, but nothing else. It may raise OSError."""
        for path in self._files():
            if _NAME.fullmatch(path.name) or path.suffix == PARTIAL:
                path.unlink(missing_ok=True)

    def _make_room(self, size: int) -> None:
        for path in self._files():
            with contextlib.suppress(OSError):
                if (
                    path.suffix == PARTIAL
                    and time.time() - path.stat().st_mtime > _ABANDONED_SECONDS
                ):
                    path.unlink()
        entries = self.entries()
        room = self.limit - sum(entry.nbytes for entry in entries)
        for entry in entries:
            if room >= size:
                break
            entry.path.unlink(missing_ok=True)
            room += entry.nbytes
        # Other processes write here too, so look again long before the room is used up.
        self._room = max(size, room // 16)

    def _files(self) -> list[Path]:
        try:
            return list(self.folder.iterdir())
        except OSError:
            return []

    def _size(self, path: Path) -> int:
        return min(path.stat().st_size, self.limit)

    def _path(self, backend: str, key: str) -> Path:
        name = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()
        return self.folder / f"{backend}-{name}.v1"


def _checksum(path: Path, data: bytes) -> bytes:
    checksum = hashlib.sha256(path.name.encode())
    checksum.update(data)
    return checksum.digest()
