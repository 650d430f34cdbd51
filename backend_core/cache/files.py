"""Where cached files go, and how they are written."""

import contextlib
import os
import secrets
from pathlib import Path

import platformdirs

PARTIAL = ".partial"
"""The suffix of a file that is being written, or whose writer was killed."""


def cache_folder() -> Path:
    """Return the cache folder: the environment's `BACKEND_CORE_CACHE`, or the platform's default.

    The folder may be missing, read-only or full.
    """
    if folder := os.environ.get("BACKEND_CORE_CACHE"):
        return Path(os.path.expanduser(folder))
    return platformdirs.user_cache_path("backend-core", appauthor=False)


def write_atomically(path: Path, *parts: bytes, durable: bool = True) -> None:
    """Write `parts` to `path` atomically: readers see the old or new file, even after a crash.

    With `durable`, that also holds through a loss of power. It may raise OSError.
    """
    path = Path(os.path.realpath(path))
    partial = path.with_name(f".{secrets.token_hex(8)}{PARTIAL}")
    try:
        with partial.open("xb") as file:
            file.writelines(parts)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial, path)
    except BaseException:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise
