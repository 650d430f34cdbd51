"""Reads and applies `known_failures`, the list of cases that a backend is expected to fail."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from os import PathLike
from pathlib import Path

from ...errors import OptionError, suggest
from .report import CaseResult, Listed

Listing = Mapping[str, str] | Iterable[str] | str | PathLike[str]
"""The forms that `known_failures` takes.

These are case names or glob patterns, a mapping from them to reasons, or the path of a file with
one `pattern  # reason` a line.
"""


_SPLIT = (
    "Activation-nan", "Activation-large", "Unary-nan", "Unary-halves", "Binary-nan",
    "Binary-division_by_zero", "Binary-wrapping", "Comparison-relations", "Comparison-nan",
    "Comparison-close_integers", "Reduce-of_nothing", "Reduce-nan", "ArgMinMax-nan",
)  # fmt: skip
"""Former case names that a list of known failures may still use.

Each was split into a case for each function, and matches all of those.
"""


class KnownFailures:
    """The cases that a backend is expected to fail, applied strictly like pytest's strict xfail.

    Every listed case that the backend accepts must fail, and every entry must list such a case.
    """

    def __init__(self, listing: Listing, cases: Sequence[Listed]):
        if isinstance(listing, str | PathLike):
            listing = _read(Path(listing))
        self._reasons = dict(
            listing if isinstance(listing, Mapping) else dict.fromkeys(listing, "")
        )
        self._cases = {entry: matching(entry, cases, "known failure") for entry in self._reasons}
        self._entries = {c.name: e for e, found in reversed(self._cases.items()) for c in found}

    def judge(self, result: CaseResult) -> CaseResult:
        """Apply the list: a listed failure becomes a known failure, and a listed pass fails."""
        entry = self._entries.get(result.name)
        if entry is None or result.status == "refused":
            return result
        if result.status != "passed":
            detail = "\n".join(filter(None, [self._reasons[entry], result.detail]))
            return replace(result, status="known failure", detail=detail)
        if not fnmatchcase(result.name, entry):
            return result  # The entry names a case of several functions, and another one fails.
        detail = f"it passes, but is listed as a known failure by {entry!r}; take it off"
        return replace(result, status="failed", check="known failures", detail=detail)

    def stale(self, refused: Callable[[Listed], bool]) -> list[str]:
        """Return a message for each known-failure entry that matches only refused cases.

        Such an entry is obsolete. `refused` tells whether the backend refuses a case.
        """
        return [
            f"the backend refuses every case of the known failure {entry!r}; take it off the list"
            for entry, cases in self._cases.items()
            if all(map(refused, cases))
        ]


def matching(pattern: str, cases: Sequence[Listed], what: str) -> Sequence[Listed]:
    """Return the cases whose names match `pattern`, a name or a glob.

    If none does, raise an OptionError that calls the pattern a `what`, such as "known failure".
    """
    if found := [case for case in cases if any(fnmatchcase(n, pattern) for n in _names(case))]:
        return found
    hint = suggest(pattern, (case.name for case in cases))
    raise OptionError(f"the {what} {pattern!r} matches no case. {hint}")


def _names(case: Listed) -> list[str]:
    return [case.name, *(f"{old}-{case.type}" for old in _SPLIT if case.name.startswith(f"{old}_"))]


def _read(path: Path) -> dict[str, str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise OptionError(f"cannot read the list of known failures: {error}") from None
    entries = (line.partition("#") for line in lines)
    return {pattern.strip(): reason.strip() for pattern, _, reason in entries if pattern.strip()}
