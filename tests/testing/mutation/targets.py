"""The two backends that are mutated, and how a mutant of each is loaded."""

import contextlib
import importlib
import importlib.machinery
import importlib.util
import re
import sys
from pathlib import Path

from backend_core.testing.locating import RenamedPlugin
from tests.testing.mutation.operators import C_FUNCTION, mutants_of

ROOT = Path(__file__).parents[3]
FOLDERS = {"c": ROOT / "examples/c_backend/c_backend", "ref": ROOT / "backends/ref"}
ID = "mutant"
_NO_RESULTS = ("library.py", "temporaries.py")
"""Files that compute nothing: one calls the compiler, and the other estimates memory."""


def mutants(target):
    folder = FOLDERS[target]
    paths = sorted([*folder.rglob("*.py"), *folder.glob("*.c")])
    return [
        mutant
        for path in paths
        if path.name not in _NO_RESULTS
        for mutant in mutants_of(path, f"{target}/{path.relative_to(folder).as_posix()}")
    ]


def load(target, mutant, folder):
    """The plugin and its options. With a mutant it changes the process, so call it in a child."""
    package, place = f"_{target}_{'mutant' if mutant else 'original'}", FOLDERS[target]
    if mutant and mutant.path.suffix == ".py":
        read = importlib.machinery.SourceFileLoader.get_code

        def get_code(loader, name):
            if name.startswith(package) and Path(loader.path) == mutant.path:
                return compile(mutant.source(), loader.path, "exec")
            return read(loader, name)

        importlib.machinery.SourceFileLoader.get_code = get_code
    spec = importlib.util.spec_from_file_location(package, place / "__init__.py")
    sys.modules.setdefault(package, importlib.util.module_from_spec(spec))
    plugin, options = importlib.import_module(f"{package}.plugin"), {}
    if mutant and mutant.path.suffix == ".c":
        plugin.library.build(mutant.source(), built := folder / "mutant.so")
        options["library"] = str(built)
    return RenamedPlugin(plugin, ID), options


@contextlib.contextmanager
def coverage(target):
    """Yield a set that gains the lines of Python, and the names of the C kernels, that are used."""
    used, folder = set(), str(FOLDERS[target])

    def in_frame(frame, event, _):
        used.add((frame.f_code.co_filename, frame.f_lineno))
        if event == "return" and (kernel := frame.f_locals.get("kernel")):
            used.add(kernel.__name__)
        return in_frame

    sys.settrace(
        lambda frame, *_: in_frame if frame.f_code.co_filename.startswith(folder) else None
    )
    try:
        yield used
    finally:
        sys.settrace(None)


def reaching(mutant, probes):
    """The probes that run the mutated code. If none is seen to, all that use its file."""
    if mutant.path.suffix == ".c":
        bodies = {f[1]: f[2] for f in C_FUNCTION.finditer(mutant.path.read_text())}
        callers = {mutant.function}
        for _ in bodies:
            callers |= {n for n, body in bodies.items() if callers & {*re.findall(r"\w+", body)}}
        return [probe for probe in probes if probe.used & callers] or probes
    path = str(mutant.path)
    on_line = [probe for probe in probes if (path, mutant.line) in probe.used]
    return on_line or [p for p in probes if any(each[0] == path for each in p.used)] or probes
