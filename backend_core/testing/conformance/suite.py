"""The conformance suite, as one call or as a test for pytest."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, get_args

from ...errors import OptionError, suggest
from ...plugin.precision import Precision
from ..cases import all_cases
from ..declared import as_precision
from ..isolation.process import require_timeout
from .examiner import Examiner, IsolatedExaminer, SuiteName
from .known import KnownFailures, Listing, matching
from .report import CaseResult, ConformanceReport, Listed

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
    precision: Precision | str | None = None,
    suite: SuiteName = "layers",
) -> ConformanceReport:
    """Test a backend on every case that it accepts: results against `ref`, memory and threads.

    `backend` is an id, a plugin, or "file.py[:name]", and `options` are its own. `cases` narrows
    the run to names, patterns or layer types, and `quick` to a subset that covers every layer type.
    A case that crashes the backend, or stalls for `timeout` seconds, fails alone. That needs a
    child process; pass `isolate=False` to stay in this one, for a debugger. `progress` is given
    each result, and the number of cases. `precision` overrides the precision that the backend
    declares. The `suite` "onnx" is ONNX's own node tests, in place of our cases.
    """
    results = []
    with closing(_open(backend, options, seed, timeout, isolate, precision, suite)) as examiner:
        name, environment = examiner.identity()
        listed = examiner.node_tests() if suite == "onnx" else our_cases()
        known, chosen = KnownFailures(known_failures, listed), choose_cases(listed, cases, quick)
        for case in chosen:
            results.append(known.judge(examiner.examine(case)))
            if progress:
                progress(results[-1], len(chosen))
    refused = {result.name for result in results if result.status == "refused"}
    problems = _problems(chosen, known, lambda case: case.name in refused)
    return ConformanceReport(name, tuple(results), tuple(problems), environment)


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
    precision: Precision | str | None = None,
) -> Callable[..., None]:
    """Return a pytest test with one item per case: `test_conformance = conformance_test("mine")`.

    The arguments are those of `conform`. A refused case is skipped, and a known failure is an
    xfail. The last item fails if the backend accepts no case, or if the list of known failures is
    out of date.
    """
    import pytest

    listed = our_cases()
    known, chosen = KnownFailures(known_failures, listed), choose_cases(listed, cases, quick)
    opened: list[Examiner | IsolatedExaminer] = []

    @pytest.mark.parametrize("case", [*chosen, None], ids=[*(c.name for c in chosen), "claims"])
    def test(case: Listed | None, request: pytest.FixtureRequest) -> None:
        if not opened:
            opened.append(_open(backend, options, seed, timeout, isolate, precision, "layers"))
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


def our_cases() -> list[Listed]:
    return [Listed(case.name, case.layer, case.type, case.quick) for case in all_cases()]


def choose_cases(
    listed: Sequence[Listed], patterns: str | Iterable[str], quick: bool
) -> list[Listed]:
    wanted: set[Listed] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        of_layer = [case for case in listed if case.layer == pattern]
        wanted.update(of_layer or matching(pattern, listed, "selection"))
    chosen = [c for c in listed if (c in wanted or not wanted) and (c.quick or not quick)]
    if not chosen:
        raise OptionError("none of the selected cases is in the quick share")
    return chosen


def _open(
    backend: object,
    options: Mapping[str, Any] | None,
    seed: int,
    timeout: float,
    isolate: bool,
    precision: Precision | str | None,
    suite: SuiteName,
) -> Examiner | IsolatedExaminer:
    require_timeout(timeout)
    if not isinstance(seed, int) or seed < 0:
        raise OptionError(f"seed must be a whole number from 0 up, not {seed!r}")
    if suite not in get_args(SuiteName):
        raise OptionError(f"there is no suite {suite!r}. {suggest(suite, get_args(SuiteName))}")
    arguments = (backend, dict(options or {}), seed, as_precision(precision), suite)
    return IsolatedExaminer(*arguments, timeout=timeout) if isolate else Examiner(*arguments)


def _problems(
    chosen: list[Listed], known: KnownFailures, refused: Callable[[Listed], bool]
) -> list[str]:
    return [_NO_CLAIM] * all(map(refused, chosen)) + known.stale(refused)
