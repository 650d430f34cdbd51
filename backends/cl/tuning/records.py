"""The tuning file: JSON that holds, for one device, the fastest variant found for each op."""

from __future__ import annotations

import json
import logging
import re
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from backend_core import OptionError
from backend_core.plugin import cache_folder, write_atomically

from . import LEVELS

log = logging.getLogger("backend_core.cl.tuning")

_FORMAT, _VERSION = "backend-core cl tuning", 1
_MOST_BYTES = 2**26
_LOCK_SECONDS = 60


@dataclass(frozen=True)
class TuningRecord:
    implementation: str
    variant: Mapping[str, int]
    microseconds: float
    default_microseconds: float
    level: str
    driver: str
    kernels: str
    """A digest of the kernels' source at tuning time. If that changes, the record is stale."""


class Unreadable(Exception):
    """Raised if a file is not a valid tuning file for this device. The message says why."""


class TuningFile:
    """Reads and updates one device's tuning records on disk.

    `named` is the user's path, or "" for the default file in the cache folder. An unreadable
    default file is rebuilt; an unreadable named one raises OptionError and is left untouched.
    """

    def __init__(self, device: str, named: str, writes: bool):
        slug = re.sub(r"[^a-z0-9]+", "-", device.lower()).strip("-")[:120]
        automatic = cache_folder() / "tuning" / f"cl-v{_VERSION}-{slug}.json"
        self.path = (Path(named).expanduser() if named else automatic).absolute()
        self._device, self._named, self._warned = device, bool(named), False
        self.records: dict[str, TuningRecord] = {}
        try:
            self.records = self._read(missing_is_empty=writes or not named)
        except Unreadable as error:
            if named:
                raise OptionError(f"cannot use the tuning file {self.path}: {error}") from error
            remedy = "It will be rebuilt" if writes else "Tune again to rebuild it"
            log.warning("Ignoring the tuning file %s: %s. %s", self.path, error, remedy)
        if named and writes:
            try:  # Better to fail now than after a long search.
                self._merge({})
            except (OSError, Unreadable) as error:
                raise OptionError(f"cannot write the tuning file {self.path}: {error}") from error

    def put(self, problem: str, record: TuningRecord) -> None:
        """Save a record under the key `problem`, keeping those that other processes have saved.

        If the file cannot be written, it warns once and keeps the record in memory.
        """
        try:
            self._merge({problem: record})
        except (OSError, Unreadable) as error:
            self.records[problem] = record
            if not self._warned:
                log.warning("Tuning results are not being saved to %s: %s", self.path, error)
            self._warned = True

    def _merge(self, new: Mapping[str, TuningRecord]) -> None:
        from filelock import FileLock

        if not self._named:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        elif not self.path.parent.is_dir():
            raise Unreadable("its folder does not exist")
        with FileLock(f"{self.path.resolve()}.lock", timeout=_LOCK_SECONDS):
            try:
                saved = self._read(missing_is_empty=True)
            except Unreadable:
                if self._named:
                    raise
                saved = {}
            self.records = {**self.records, **saved, **new}
            write_atomically(self.path, encode(self._device, self.records))

    def _read(self, missing_is_empty: bool) -> dict[str, TuningRecord]:
        try:
            if self.path.exists() and not self.path.is_file():
                raise Unreadable("it is not a regular file")
            with self.path.open("rb") as file:
                data = file.read(_MOST_BYTES + 1)
        except (OSError, ValueError) as error:
            if missing_is_empty and isinstance(error, FileNotFoundError | NotADirectoryError):
                return {}
            raise Unreadable(getattr(error, "strerror", None) or error) from error
        if len(data) > _MOST_BYTES:
            raise Unreadable(f"it is larger than {_MOST_BYTES:,} bytes")
        return decode(self._device, data)


def encode(device: str, records: Mapping[str, TuningRecord]) -> bytes:
    problems = {problem: asdict(records[problem]) for problem in sorted(records)}
    document = {"format": _FORMAT, "version": _VERSION, "device": device, "problems": problems}
    return (json.dumps(document, indent=2) + "\n").encode()


def decode(device: str, data: bytes) -> dict[str, TuningRecord]:
    """Parse a tuning file into records by problem key. Any bad content raises Unreadable."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"it is not valid JSON ({error})") from error
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise Unreadable(f'it lacks "format": "{_FORMAT}"')
    if (version := document.get("version")) != _VERSION:
        raise Unreadable(f"it has version {version!r}, and this release reads {_VERSION}")
    if document.get("device") != device:
        raise Unreadable(f"it is for the device {document.get('device')!r}, not {device!r}")
    if not isinstance(problems := document.get("problems"), dict):
        raise Unreadable('its "problems" are not an object')
    return {problem: _record(problem, entry) for problem, entry in problems.items()}


def _record(problem: str, entry: Any) -> TuningRecord:
    values = {}
    for field in fields(TuningRecord):
        value = values[field.name] = entry.get(field.name) if isinstance(entry, dict) else None
        if field.name == "variant":
            fits = isinstance(value, dict) and all(isinstance(n, int) for n in value.values())
        elif field.name == "level":
            fits = value in LEVELS
        elif field.name.endswith("microseconds"):
            fits = isinstance(value, int | float) and 0 <= value <= sys.float_info.max
        else:
            fits = isinstance(value, str)
        if not fits:
            raise Unreadable(f"the entry for {problem!r} has no valid {field.name!r}")
    return TuningRecord(**values)  # type: ignore[arg-type]
