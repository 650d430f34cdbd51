"""The file of a model's saved programs.

It is a line with the format's name and version, a line of JSON that lists the entries, their
data one after another, and the SHA-256 of all that.
"""

from __future__ import annotations

import hashlib
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ..errors import OptionError
from .files import write_atomically

_MAGIC = b"backend-core programs "
_VERSION = b"1\n"
_CHECKSUM_BYTES = 32


@dataclass(frozen=True)
class Section:
    """One plugin's part of a file of saved programs: their bytes by cache key, and their device."""

    device: str
    """The device that the programs were compiled for. It is used only to word a warning."""
    entries: Mapping[str, bytes]


def read(path: Path) -> dict[str, Section]:
    """Read a file of saved programs into sections by plugin id. Raises OptionError if invalid."""
    try:
        with path.open("rb") as file:
            if file.read(len(_MAGIC)) != _MAGIC:
                raise OptionError(f"{path} is not a file of saved programs")
            if (version := file.readline(16)) != _VERSION:
                raise OptionError(
                    f"the programs in {path} have the format version "
                    f"{version.strip().decode(errors='replace')!r}, and this engine reads 1"
                )
            data = file.read()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise OptionError(f"cannot read the programs in {path}: {reason}") from None
    body, checksum = data[:-_CHECKSUM_BYTES], data[-_CHECKSUM_BYTES:]
    try:
        if checksum != _checksum([_MAGIC, _VERSION, body]):
            raise ValueError
        return _sections(io.BytesIO(body))
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        raise OptionError(f"the programs in {path} are corrupt or truncated") from None


def write(path: Path, sections: Mapping[str, Section]) -> None:
    """Write a file of saved programs, replacing a valid earlier one or an empty file at `path`.

    Raises OptionError if any other file is there, or if writing fails.
    """
    index = {
        name: {"device": s.device, "sizes": {key: len(data) for key, data in s.entries.items()}}
        for name, s in sections.items()
    }
    parts = [_MAGIC, _VERSION, json.dumps(index).encode() + b"\n"]
    parts += [data for section in sections.values() for data in section.entries.values()]
    try:
        if path.exists() and (path.stat().st_size or not path.is_file()):
            _require_ours(path)
        write_atomically(path, *parts, _checksum(parts))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise OptionError(f"cannot save the programs to {path}: {reason}") from None


def _require_ours(path: Path) -> None:
    try:
        read(path)
    except OptionError as error:
        raise OptionError(f"{error}. It is left as it is; remove it or choose another") from None


def _sections(body: io.BytesIO) -> dict[str, Section]:
    sections = {}
    for name, listed in json.loads(body.readline()).items():
        entries = {key: body.read(size) for key, size in listed["sizes"].items()}
        if [len(data) for data in entries.values()] != list(listed["sizes"].values()):
            raise ValueError
        sections[name] = Section(str(listed["device"]), entries)
    return sections


def _checksum(parts: list[bytes]) -> bytes:
    checksum = hashlib.sha256()
    for part in parts:
        checksum.update(part)
    return checksum.digest()
