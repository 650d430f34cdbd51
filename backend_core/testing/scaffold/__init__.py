"""Writes the package that a new backend starts from. The templates lie beside this file."""

import re
from importlib import metadata, resources
from os import PathLike
from pathlib import Path

import jinja2

from ...errors import OptionError
from ...plugin.declarations import API_VERSION
from ...registry import discovery

_FILES = {
    "README.md": "README.md.j2",
    "pyproject.toml": "pyproject.toml.j2",
    "{package}/__init__.py": "init.py.j2",
    "{package}/plugin.py": "plugin.py.j2",
    "tests/known_failures.txt": "known_failures.txt.j2",
    "tests/test_{package}.py": "tests.py.j2",
}


def write_backend(name: str, parent: str | PathLike[str] = ".") -> list[Path]:
    """Write an installable backend with the id `name` in a new folder `name`; return its files."""
    if not re.fullmatch(r"[A-Za-z]([A-Za-z0-9_-]*[A-Za-z0-9])?", name):
        raise OptionError(
            f"{name!r} cannot name a backend. Use letters, digits, '_' and '-', "
            "start with a letter, and end with a letter or a digit."
        )
    if name in discovery.find():
        raise OptionError(f"a backend called {name!r} is already installed; choose another name")
    folder = Path(parent, name)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise OptionError(f"{folder} already exists, and nothing in it was changed")
    # The suffix keeps the package apart from its own folder, and from any module called `name`.
    package = f"{name.lower().replace('-', '_')}_backend"
    values = {
        "name": name,
        "package": package,
        "api_version": API_VERSION,
        "engine_version": metadata.version("backend-core"),
    }
    written = []
    for target, source in _FILES.items():
        text = resources.files(__name__).joinpath(source).read_text(encoding="utf-8")
        path = folder / target.format(package=package)
        path.parent.mkdir(parents=True, exist_ok=True)
        template = jinja2.Template(text, keep_trailing_newline=True)
        path.write_text(template.render(values), encoding="utf-8")
        written.append(path)
    return written
