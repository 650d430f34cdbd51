"""Manages PoCL's cache folder, where it unpacks each program and loads the kernel as a library.

PoCL offers no device if it cannot create that folder, and aborts the process over a file that is
missing or truncated. The engine keeps the binaries itself, so PoCL is given a temporary folder. If
the user or the application chose another, damaged programs are removed from that one.
"""

import atexit
import contextlib
import functools
import os
import re
import shutil
import struct
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock

from backend_core import BackendError
from backend_core.plugin import cache_folder

from . import host

VARIABLE = "POCL_CACHE_DIR"
_PREFIX = "backend-core-pocl-"
_ROOM_BYTES = 8 << 20
"""The free space that the cache folder needs: several times what building one program writes."""
_MEMORY, _MEMORY_ROOM_BYTES = Path("/dev/shm"), 1 << 30
_PROGRAM_FOLDER = re.compile(rb"[A-P]{2}/[A-P]{16,}")
"""Matches the name of a program's cache subfolder in the header of its binary."""

_folder: Path | None = None


def folder() -> Path:
    """The cache folder that PoCL uses in this process."""
    return _folder or _pocls_choice()


@contextlib.contextmanager
def redirected() -> Iterator[None]:
    """Wrap the first listing of devices, so that PoCL takes a temporary folder for its cache.

    PoCL reads POCL_CACHE_DIR only then. The folder is removed at exit. This does nothing on later
    uses, if the user set that variable or banned the workaround, or if no such folder can be made.
    """
    global _folder
    if _folder:
        yield
        return
    _folder = _pocls_choice()
    if VARIABLE in os.environ or not host.allowed("pocl_cache") or not (root := _temporary()):
        yield
        return
    offered = root / "cache"
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, root, ignore_errors=True)
        cleanup.enter_context(filelock.FileLock(root / "lock", thread_local=False))
        with host.default_variable(VARIABLE, str(offered)):
            yield
        if offered.exists():  # Else there is no PoCL, or the host program started it before.
            _folder = offered
            host.announce("pocl_cache", f"PoCL's cache is {offered} until this process ends")
            atexit.register(_release, cleanup.pop_all(), os.getpid())


def require_writable() -> None:
    """Recreate the cache folder if it is gone; raise BackendError if it is full or unwritable.

    Call it before PoCL builds a program.
    """
    try:
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder()):
            problem = "it is full" if shutil.disk_usage(folder()).free < _ROOM_BYTES else None
    except OSError as error:
        problem = error.strerror
    if problem:
        raise BackendError(
            f"PoCL cannot write to its cache folder {folder()}: {problem}. "
            f"Make room there, or set {VARIABLE} to another folder"
        )


def unpacked(binary: bytes) -> Path | None:
    """The cache subfolder that PoCL unpacks a binary into, or None if its header names none."""
    name = _PROGRAM_FOLDER.search(binary, 0, 128)
    return folder() / name[0].decode() if name else None


def remove_if_damaged(binary: bytes) -> bool:
    """Delete PoCL's cached files for a binary if one is truncated, and return whether it did."""
    place = unpacked(binary)
    return bool(place and place.exists() and _remove_if_damaged(place))


@functools.cache
def remove_all_damaged() -> None:
    """Remove every cached program that has a truncated file, once in each process.

    Call it before building from source: PoCL may find the program here, and loads it at once.
    """
    for place in folder().glob("[A-P][A-P]/*"):
        _remove_if_damaged(place)


def _remove_if_damaged(place: Path) -> bool:
    """Remove a program's folder if a file in it is truncated, and return whether one was.

    PoCL moves a file into place when it is complete, so another process's work is safe.
    """
    try:
        damaged = not all(map(_is_whole, place.glob("*/*/*.so")))
        damaged = damaged or not (place / "program.bc").stat().st_size
    except OSError:
        return False
    if damaged:
        shutil.rmtree(place, ignore_errors=True)
    return damaged


def _is_whole(library: Path) -> bool:
    """Whether a shared library is complete, as opposed to truncated.

    A 64-bit ELF file must reach the end of its section table. Other formats need only a header.
    """
    with library.open("rb") as file:
        header = file.read(64)
    if len(header) < 64 or not header.startswith(b"\x7fELF\x02"):
        return len(header) == 64 and any(header)
    start, size, count = struct.unpack_from("=Q10xHH", header, 40)
    return bool(library.stat().st_size >= start + size * count)


def _pocls_choice() -> Path:
    if chosen := os.environ.get(VARIABLE):
        return Path(chosen).absolute()
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or tempfile.gettempdir(), "pocl")
    home = Path(os.environ["HOME"], ".cache") if "HOME" in os.environ else "/tmp"
    return Path(os.environ.get("XDG_CACHE_HOME") or home, "pocl", "kcache")


def _temporary() -> Path | None:
    """Create a temporary folder on a file system that is not `noexec`; None if there is none.

    PoCL loads libraries from it, which a container's /tmp may not allow.
    """
    for find_parent in (_in_memory, tempfile.gettempdir, cache_folder):
        with contextlib.suppress(OSError):
            parent = Path(find_parent()).absolute()
            parent.mkdir(parents=True, exist_ok=True)
            if sys.platform != "linux" or not os.statvfs(parent).f_flag & os.ST_NOEXEC:
                _remove_abandoned(parent)
                return Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    return None


def _in_memory() -> Path:
    """Return /dev/shm, or raise OSError if it has little room or the user has set `TMPDIR`.

    PoCL syncs each file that it unpacks, which on a disk takes longer than loading the program.
    """
    if "TMPDIR" in os.environ or shutil.disk_usage(_MEMORY).free < _MEMORY_ROOM_BYTES:
        raise OSError(f"{_MEMORY} is not to be used")
    return _MEMORY


def _remove_abandoned(parent: Path) -> None:
    """Delete the temporary PoCL cache folders that killed processes left in `parent`.

    A live process holds its folder's lock file, so a folder whose lock is free is abandoned.
    """
    for used in parent.glob(f"{_PREFIX}*/cache"):
        if used.parent.is_symlink():  # Anyone may put one in /tmp.
            continue
        with contextlib.suppress(OSError), filelock.FileLock(used.parent / "lock", timeout=0):
            shutil.rmtree(used.parent, ignore_errors=True)


def _release(cleanup: contextlib.ExitStack, owner: int) -> None:
    if os.getpid() == owner:
        cleanup.close()
