"""Finds plugins by their entry points, and imports each only when it is needed."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import json
import re
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import Distribution, EntryPoint, entry_points
from pathlib import Path
from urllib.parse import unquote, urlparse

GROUP = "backend_core.backends"


def find() -> dict[str, list[EntryPoint]]:
    """Return the installed backends' entry points, listed by backend id. Nothing is imported."""
    found: dict[str, list[EntryPoint]] = {}
    for entry in entry_points(group=GROUP):
        found.setdefault(entry.name, []).append(entry)
    return found


def load(entry: EntryPoint) -> object:
    """Import and return what an entry point names, even if another package shadows its module.

    A user's own `backends` package, for example, hides ours. The plugin's installed folder is then
    mounted as a package under a private name, which works if the plugin's imports of itself are
    relative.
    """
    name = entry.module
    if entry.dist and (home := _home(entry.dist, name)) and not _resolves_into(name, home):
        mount = "_backend_core_plugins_" + re.sub(r"\W", "_", entry.dist.name)
        spec = ModuleSpec(mount, None, is_package=True)
        spec.submodule_search_locations = [str(home)]
        sys.modules.setdefault(mount, importlib.util.module_from_spec(spec))
        name = f"{mount}.{name}"
    attributes = entry.attr.split(".") if entry.attr else []
    return functools.reduce(getattr, attributes, importlib.import_module(name))


def _home(distribution: Distribution, module: str) -> Path | None:
    """Return the folder that `module` is imported from in this installed distribution, or None.

    That is site-packages, or the project's folder (or its `src`) for an editable install.
    """
    roots = [Path(str(distribution.locate_file("")))]
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    if origin.get("dir_info", {}).get("editable"):
        project = Path(unquote(urlparse(origin["url"]).path))
        roots += [project, project / "src"]
    for root in roots:
        path = root.joinpath(*module.split("."))
        if path.with_suffix(".py").is_file() or (path / "__init__.py").is_file():
            return root.resolve()
    return None


def _resolves_into(module: str, home: Path) -> bool:
    """Whether a plain import would find `module` in `home`. It runs none of the user's code."""
    top, *rest = module.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except ValueError:  # A module of that name was put in sys.modules by hand.
        return False
    for part in rest:
        locations = spec and spec.submodule_search_locations
        spec = PathFinder.find_spec(part, list(locations)) if locations else None
    if spec is None or spec.origin is None:
        return False
    found = Path(spec.origin).resolve()
    expected = home.joinpath(top, *rest)
    return found in (expected.with_suffix(".py"), expected / "__init__.py")
