"""The strict list of cases that a backend is known to fail."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from os import PathLike
from pathlib import Path

from ...errors import OptionError, suggest
from ..cases import Case, all_cases
from .report import CaseResult

Listing = Mapping[str, str] | Iterable[str] | str | PathLike[str]
"""Names or patterns, with reasons or without; or a file with one `pattern  # reason` a line."""


class KnownFailures:
    """Every listed case that the backend takes must fail, and every entry must list such a case."""

    def __init__(self, listing: Listing):
        if isinstance(listing, str | PathLike):
            listing = _read(Path(listing))
        self._reasons = dict(
            listing if isinstance(listing, Mapping) else dict.fromkeys(listing, "")
        )
        self._cases = {pattern: matching(pattern, "known failure") for pattern in self._reasons}

    def judge(self, result: CaseResult) -> CaseResult:
        """The result once the list is taken into account."""
        entry = next((entry for entry in self._reasons if fnmatchcase(result.name, entry)), None)
        if entry is None or result.status == "refused":
            return result
        if result.status == "passed":
            detail = f"it passes, but is listed as a known failure by {entry!r}; take it off"
            return replace(result, status="failed", check="known failures", detail=detail)
        detail = "\n".join(filter(None, [self._reasons[entry], result.detail]))
        return replace(result, status="known failure", detail=detail)

    def stale(self, refused: Callable[[Case], bool]) -> list[str]:
        """A sentence for each entry that has nothing left to fail."""
        return [
            f"the backend refuses every case of the known failure {entry!r}; take it off the list"
            for entry, cases in self._cases.items()
            if all(map(refused, cases))
        ]


def matching(pattern: str, what: str) -> Sequence[Case]:
    """The cases with that name or pattern. There must be some."""
    if found := [case for case in all_cases() if fnmatchcase(case.name, pattern)]:
        return found
    hint = suggest(pattern, (case.name for case in all_cases()))
    raise OptionError(f"the {what} {pattern!r} matches no case. {hint}")


def _read(path: Path) -> dict[str, str]:
    try:
        lines = path.read_text(encoding="utf-8").splitlines()
    except (OSError, UnicodeError) as error:
        raise OptionError(f"cannot read the list of known failures: {error}") from None
    entries = (line.partition("#") for line in lines)
    return {pattern.strip(): reason.strip() for pattern, _, reason in entries if pattern.strip()}
