"""The pytest plugin of backend-core: the fixtures `backend` and `assert_backends_agree`.

pytest imports this in every project. It stands outside the package, and imports the engine only
once a test or a flag asks for a backend.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from backend_core.testing import ComparisonReport

_CHOSEN = pytest.StashKey[list[str]]()
_FLAG: dict[str, Any] = {
    "action": "append",
    "dest": "backend_core_backends",
    "metavar": "ID,...",
    "help": "the backends for the `backend` fixture (default: all that are available)",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("backend-core").addoption("--backend-core-backend", **_FLAG)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(parser: pytest.Parser) -> Generator[None, object, object]:
    """The short flag is added last, so that a project which has its own `--backend` keeps it."""
    result = yield
    groups = [parser._anonymous, *parser._groups]
    if not any("--backend" in option.names() for group in groups for option in group.options):
        parser.getgroup("backend-core").addoption("--backend", **_FLAG)
    return result


def pytest_sessionstart(session: pytest.Session) -> None:
    if session.config.getoption(_FLAG["dest"]):
        _chosen(session.config)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    # Only our own `backend` asks for this name, so a project's fixture or parameter is left alone.
    if "_backend_core_id" in metafunc.fixturenames:
        ids = _chosen(metafunc.config)
        metafunc.parametrize("_backend_core_id", ids, indirect=True, scope="session")


@pytest.fixture(scope="session")
def _backend_core_id(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture(scope="session")
def backend(_backend_core_id: str) -> str:
    """The id of each available backend in turn, or of each that `--backend` names."""
    return _backend_core_id


@pytest.fixture(scope="session")
def assert_backends_agree(
    pytestconfig: pytest.Config,
) -> Generator[Callable[..., ComparisonReport]]:
    """`backend_core.testing.assert_backends_agree`, on one runtime for the whole session.

    Left out, its `backends` are those that the `backend` fixture goes over.
    """
    from backend_core import Runtime, testing

    with Runtime() as runtime:

        @functools.wraps(testing.assert_backends_agree)
        def check(
            model: Any, inputs: Any = None, backends: Any = None, **rest: Any
        ) -> ComparisonReport:
            __tracebackhide__ = True
            backends = _chosen(pytestconfig) if backends is None else backends
            rest.setdefault("runtime", runtime)
            return testing.assert_backends_agree(model, inputs, backends, **rest)

        yield check


def _chosen(config: pytest.Config) -> list[str]:
    if _CHOSEN not in config.stash:
        from backend_core import Error, Runtime

        flags = config.getoption(_FLAG["dest"]) or ()
        named = [name.strip() for ids in flags for name in ids.split(",")]
        try:
            with Runtime() as runtime:
                config.stash[_CHOSEN] = list(runtime.select(list(dict.fromkeys(named)) or None).ids)
        except Error as error:
            raise pytest.UsageError(f"--backend: {error}") from None
    return config.stash[_CHOSEN]
