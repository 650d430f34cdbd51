"""The conformance suite, as one call or as a test for pytest."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any

from ...errors import OptionError
from ..cases import Case, all_cases
from .checks import Examiner
from .known import KnownFailures, Listing, matching
from .report import CaseResult, ConformanceReport
from .worker import Worker

if TYPE_CHECKING:
    import pytest

_NO_CLAIM = "the backend claims none of the cases, so nothing was tested"


def conform(
    backend: object,
    *,
    options: Mapping[str, Any] | None = None,
    known_failures: Listing = (),
    cases: str | Iterable[str] = (),
    quick: bool = False,
    seed: int = 0,
    timeout: float = 120.0,
    isolate: bool = True,
    progress: Callable[[CaseResult, int], object] | None = None,
) -> ConformanceReport:
    """Run every case that a backend claims against `ref`, and check its side of the contract.

    `backend` is an id, a plugin, or "file.py[:name]", and `options` are its own. `cases` narrows
    the run to names, patterns or layer types, and `quick` to a share that touches every layer.
    A case that crashes the backend, or takes over `timeout` seconds, fails alone. That needs a
    worker process; pass `isolate=False` to stay in this one, for a debugger. `progress` is given
    each result, and the number of cases.
    """
    known, chosen, results = KnownFailures(known_failures), _choose(cases, quick), []
    with closing(_open(backend, options, seed, timeout, isolate)) as examiner:
        for case in chosen:
            results.append(known.judge(examiner.examine(case)))
            if progress:
                progress(results[-1], len(chosen))
    refused = {result.name for result in results if result.status == "refused"}
    problems = _problems(chosen, known, lambda case: case.name in refused)
    return ConformanceReport(examiner.id, tuple(results), tuple(problems), examiner.environment)


def conformance_test(
    backend: object,
    *,
    options: Mapping[str, Any] | None = None,
    known_failures: Listing = (),
    cases: str | Iterable[str] = (),
    quick: bool = False,
    seed: int = 0,
    timeout: float = 120.0,
    isolate: bool = True,
) -> Callable[..., None]:
    """`conform` as one pytest test for each case: `test_conformance = conformance_test("mine")`.

    A refused case is skipped, and a known failure is an expected one. The last test fails if the
    backend claims nothing, or if the list of known failures is out of date.
    """
    import pytest

    known, chosen = KnownFailures(known_failures), _choose(cases, quick)
    opened: list[Examiner | Worker] = []

    @pytest.mark.parametrize("case", [*chosen, None], ids=[*map(str, chosen), "claims"])
    def test(case: Case | None, request: pytest.FixtureRequest) -> None:
        if not opened:
            opened.append(_open(backend, options, seed, timeout, isolate))
            request.config.add_cleanup(lambda: opened.pop().close())
        examine = opened[0].examine
        if case is None:
            if found := _problems(chosen, known, lambda c: examine(c, True).status == "refused"):
                pytest.fail("\n".join(found), pytrace=False)
            return
        result = known.judge(examine(case))
        if result.status == "refused":
            pytest.skip(f"refused: {result.detail}")
        if result.status == "known failure":
            pytest.xfail(result.detail.partition("\n")[0])
        if result.status == "failed":
            pytest.fail(str(result), pytrace=False)

    return test


def _choose(patterns: str | Iterable[str], quick: bool) -> list[Case]:
    layers = {case.layer for case in all_cases()}
    wanted = {
        case.name
        for pattern in ([patterns] if isinstance(patterns, str) else patterns)
        for case in matching(f"{pattern}-*" if pattern in layers else pattern, "selection")
    }
    chosen = [c for c in all_cases() if (c.name in wanted or not wanted) and (c.quick or not quick)]
    if not chosen:
        raise OptionError("none of the selected cases is in the quick share")
    return chosen


def _open(
    backend: object, options: Mapping[str, Any] | None, seed: int, timeout: float, isolate: bool
) -> Examiner | Worker:
    if not timeout > 0:
        raise OptionError(f"timeout must be a positive number of seconds, not {timeout!r}")
    if not isinstance(seed, int) or seed < 0:
        raise OptionError(f"seed must be a whole number from 0 up, not {seed!r}")
    if isolate:
        return Worker(backend, options or {}, seed, timeout)
    return Examiner(backend, options or {}, seed)


def _problems(
    chosen: list[Case], known: KnownFailures, refused: Callable[[Case], bool]
) -> list[str]:
    return [_NO_CLAIM] * all(map(refused, chosen)) + known.stale(refused)
