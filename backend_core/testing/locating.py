"""Loads plugins from text such as "file.py:name", and makes such text for a loaded plugin.

That lets commands and other processes find plugins that are not installed.
"""

import contextlib
import importlib
import importlib.util
import inspect
import re
import sys
import zlib
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from ..errors import BackendUnavailableError, suggest
from ..plugin import BackendInfo, hookimpl
from ..registry import discovery
from ..registry.plugin import HOOKS, Plugin

_RENAMING = re.compile(r"([\w.-]+)=(.+)", re.DOTALL)


class RenamedPlugin:
    """Wraps a plugin under a new id, so that it can be used beside another with its original id."""

    def __init__(self, plugin: object, id: str):
        self.plugin, self.original = plugin, Plugin(plugin, id).info
        self._id = id
        vars(self).update(
            {h: getattr(plugin, h) for h in HOOKS if h != "backend_info" and hasattr(plugin, h)}
        )

    @hookimpl
    def backend_info(self) -> BackendInfo:
        return replace(self.original, id=self._id)


def resolve(backend: object) -> object:
    """Load "file.py", "file.py:name" or "module:name". An id or a plugin is returned as it is.

    If another installed plugin has the same id, the loaded one is renamed "ID-local".
    """
    if not isinstance(backend, str | Path):
        return backend
    place, name = _split(str(backend))
    if not (name or place.endswith(".py")):
        return place
    plugin = load_plugin(str(backend))
    own = Plugin(plugin, getattr(plugin, "__file__", None) or str(backend)).info.id
    shadows = own in discovery.find() and not is_installed(plugin, own)
    return RenamedPlugin(plugin, f"{own}-local") if shadows else plugin


def is_installed(plugin: object, id: str) -> bool:
    """Whether the installed entry point `id` loads this very plugin, or its class."""
    for entry in discovery.find().get(id, ()):
        with contextlib.suppress(Exception, SystemExit):  # One that cannot load is another.
            loaded = entry.load()
            return loaded is plugin or loaded is type(plugin)
    return False


def load_plugin(text: str) -> object:
    """Import the plugin that `text` names: "[id=]file.py[:name]" or "[id=]module[:name]".

    ":name" picks an object in the module; a class is instantiated without arguments. "id=" gives
    the plugin that id.
    """
    if (renaming := _RENAMING.fullmatch(text)) and not Path(_split(text)[0]).is_file():
        return RenamedPlugin(load_plugin(renaming[2]), renaming[1])
    place, name = _split(text)
    try:
        module = _file(Path(place)) if place.endswith(".py") else importlib.import_module(place)
        if name and not hasattr(module, name):
            raise BackendUnavailableError(f"{place} has no {name!r}. {suggest(name, vars(module))}")
        found = getattr(module, name) if name else module
        return found() if inspect.isclass(found) else found
    except BackendUnavailableError:
        raise
    except (Exception, SystemExit) as error:
        raise BackendUnavailableError(
            f"plugin {text!r} failed to import: {type(error).__name__}: {error}"
        ) from error


def address(plugin: object) -> str | None:
    """Return text such as "file.py:name" that loads this plugin in another process, or None."""
    if isinstance(plugin, RenamedPlugin):
        inner = address(plugin.plugin)
        return inner and f"{plugin.backend_info().id}={inner}"
    if isinstance(plugin, ModuleType):
        return getattr(plugin, "__file__", None)
    kind = type(plugin)
    module = sys.modules.get(kind.__module__)
    if not (file := getattr(module, "__file__", None)):
        return None
    names = [name for name, value in vars(module).items() if value is plugin]
    if not getattr(plugin, "__dict__", None) and getattr(module, kind.__name__, None) is kind:
        names.append(kind.__name__)
    return f"{file}:{names[0]}" if names else None


def execute(name: str, path: Path) -> ModuleType:
    """Import the Python file at `path` as the module `name`, and return that module."""
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _split(text: str) -> tuple[str, str]:
    """Split "file.py:name" or "module:name" into (file or module, name).

    Unless what follows the last colon is a Python identifier, it returns (`text`, ""). So an
    instance number ("cl:1") or a Windows drive is not split off.
    """
    place, _, name = text.rpartition(":")
    return (place, name) if place and name.isidentifier() else (text, "")


def _file(path: Path) -> ModuleType:
    """Import a Python file. One inside a package is imported as a member, for relative imports."""
    if not path.is_file():
        raise BackendUnavailableError(f"plugin {str(path)!r} failed to import: there is no file")
    path = path.resolve()
    for module in list(sys.modules.values()):
        if isinstance(module, ModuleType) and vars(module).get("__file__") == str(path):
            return module
    top, members = path, []
    while (top.parent / "__init__.py").is_file():
        members += [] if top.name == "__init__.py" else [top.stem]
        top = top.parent
    if top is path:
        return execute(f"_plugin_{zlib.crc32(bytes(path)):x}", path)
    if str(top.parent) not in sys.path:
        sys.path.append(str(top.parent))
    package, found = top.name, importlib.util.find_spec(top.name)
    if not (found and found.origin and Path(found.origin).resolve().parent == top):
        # Another copy of the package has its name, such as the installed release.
        package = f"_plugin_{zlib.crc32(bytes(top)):x}"
        if package not in sys.modules:
            execute(package, top / "__init__.py")
    return importlib.import_module(".".join([package, *reversed(members)]))
