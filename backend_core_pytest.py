"""The pytest plugin of backend-core: `backend`, `assert_backends_agree` and `backend_core_ort`.

pytest imports this in every project. It stands outside the package, and imports the engine only
once a test or a flag asks for a backend.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Generator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from backend_core.testing import ComparisonReport

_FLAG: dict[str, Any] = {
    "action": "append",
    "dest": "backend_core_backends",
    "metavar": "ID|FILE,...",
    "help": "the backends for the `backend` fixture (default: all that are available). "
    "--backend does the same in a project that has no such flag of its own",
}
_REMOTE_FLAG: dict[str, Any] = {
    "dest": "backend_core_remote",
    "metavar": "COMMAND",
    "help": "run those backends on the `backend-core worker` that this command starts. "
    "--remote does the same in a project that has no such flag of its own",
}


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    parser.getgroup("backend-core").addoption("--backend-core-backend", **_FLAG)
    parser.getgroup("backend-core").addoption("--backend-core-remote", **_REMOTE_FLAG)
    # A fixture hides those of the plugins loaded before it, so ours take only the free names.
    taken = _fixture_names(pluginmanager)
    fixtures = ModuleType(f"{__name__}_fixtures")
    for function in (backend, assert_backends_agree):
        if function.__name__ not in taken:
            setattr(fixtures, function.__name__, pytest.fixture(scope="session")(function))
    pluginmanager.register(fixtures)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    parser: pytest.Parser, args: list[str]
) -> Generator[None, object, object]:
    """Register `--backend` and `--remote`, but only if they are passed and not already defined.

    They are short for `--backend-core-backend` and `--backend-core-remote`. Registering them always
    would clash with a nested `conftest.py`, read later, that defines the same names.
    """
    result = yield
    _, unknown = parser.parse_known_and_unknown_args(args)
    for name, settings in {"--backend": _FLAG, "--remote": _REMOTE_FLAG}.items():
        if any(argument.partition("=")[0] == name for argument in unknown):
            parser.getgroup("backend-core").addoption(name, **settings)
    return result


def pytest_sessionstart(session: pytest.Session) -> None:
    if any(session.config.getoption(flag["dest"]) for flag in (_FLAG, _REMOTE_FLAG)):
        _chosen(session.config)


@pytest.hookimpl(wrapper=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> Generator[None, object, object]:
    """Parametrize tests over the backends, unless something else has parametrized `backend`."""
    result = yield
    # Only our own fixtures ask for this name.
    if "_backend_core_id" in metafunc.fixturenames and not _has_values(metafunc):
        chosen = _chosen(metafunc.config)
        values, ids = list(chosen.values()), list(chosen)
        metafunc.parametrize("_backend_core_id", values, ids=ids, indirect=True, scope="session")
    return result


@pytest.fixture(scope="session")
def _backend_core_id(request: pytest.FixtureRequest) -> str | None:
    return getattr(request, "param", None)


def backend(request: pytest.FixtureRequest, _backend_core_id: Any) -> Any:
    """A fixture that runs a test once for each available backend, or each that `--backend` names.

    Its value is the backend's id, or the plugin object if `--backend` names a Python file.
    """
    return _backend_core_id or str(request.param)


def assert_backends_agree(
    pytestconfig: pytest.Config,
) -> Generator[Callable[..., ComparisonReport]]:
    """A fixture that gives `backend_core.testing.assert_backends_agree`, with one shared runtime.

    Its `backends` default to those that `--backend` names, or else to all that are available.
    """
    from backend_core import Runtime, testing

    with Runtime() as runtime:

        @functools.wraps(testing.assert_backends_agree)
        def check(
            model: Any, inputs: Any = None, backends: Any = None, **rest: Any
        ) -> ComparisonReport:
            __tracebackhide__ = True
            backends = list(_chosen(pytestconfig).values()) if backends is None else backends
            rest.setdefault("runtime", runtime)
            return testing.assert_backends_agree(model, inputs, backends, **rest)

        yield check


@pytest.fixture
def backend_core_ort(
    request: pytest.FixtureRequest, _backend_core_id: str | None, tmp_path: Path
) -> Generator[str]:
    """A fixture that runs a test's ONNX Runtime code on each backend, checking calls against `ref`.

    Its value is the backend's id. `ref` runs the layers that the backend refuses.
    """
    from backend_core.ort import patched

    backends = list(dict.fromkeys([_backend_core_id or request.getfixturevalue("backend"), "ref"]))
    with patched(backends, check=len(backends) > 1, reproducers=tmp_path):
        yield backends[0]


def _fixture_names(pluginmanager: pytest.PytestPluginManager) -> set[str]:
    plugins = pluginmanager.get_plugins()
    holders = (plugin if isinstance(plugin, ModuleType) else type(plugin) for plugin in plugins)
    return {
        getattr(value, "name", name)
        for holder in holders
        for name, value in vars(holder).items()
        if type(value) is type(_backend_core_id)
    }


def _has_values(metafunc: pytest.Metafunc) -> bool:
    return any("backend" in call.params for call in metafunc._calls)


@functools.cache
def _chosen(config: pytest.Config) -> dict[str, Any]:
    """Return the backends to test by id, each as `load` takes it: the id, or a file's plugin."""
    from backend_core import Error, Runtime
    from backend_core.testing.locating import resolve

    flags = config.getoption(_FLAG["dest"]) or ()
    named = [name.strip() for ids in flags for name in ids.split(",")]
    try:
        if command := config.getoption(_REMOTE_FLAG["dest"]):
            named = _routed(config, command, named)
        choices = list(map(resolve, dict.fromkeys(named)))
        with Runtime() as runtime:
            ids = runtime.select(choices or None).ids
        pairs = zip(ids, choices or ids, strict=True)
        return {name: name if isinstance(choice, str) else choice for name, choice in pairs}
    except Error as error:
        raise pytest.UsageError(f"--backend: {error}") from None


def _routed(config: pytest.Config, command: str, named: list[str]) -> list[str]:
    """Set up `--remote`, and return the ids that run the `named` backends on the worker.

    A test gets only an id, so the options for those ids are put in the environment until pytest
    ends.
    """
    from backend_core.registry.registry import OPTIONS_VARIABLE, preset_options
    from backend_core.worker.routing import routed_ids, routed_options

    ids, preset, patch = routed_ids(named), preset_options(), pytest.MonkeyPatch()
    given = {name: preset[name] for name in (*named, "remote") if name in preset}
    patch.setenv(OPTIONS_VARIABLE, json.dumps(preset | routed_options(command, ids, given)))
    config.add_cleanup(patch.undo)
    return ids
