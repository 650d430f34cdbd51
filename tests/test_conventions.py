"""Rules for the source that no off-the-shelf linter states."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODULES = {
    path.relative_to(ROOT): ast.parse(path.read_text(encoding="utf-8"))
    for top in ("backend_core", "backends")
    for path in sorted((ROOT / top).rglob("*.py"))
}
IMITATIONS = ("backend_core/onnx_backend.py", "backend_core/ort/")
"""Their names are those of the interfaces of ONNX and ONNX Runtime."""
FOREIGN = {"_handle", "_exit", "_tab", "_clear_type_cache", "_cl", "_Program", "_build"}
"""Members of ctypes, flatbuffers, os, sys and pyopencl that have no public equivalent."""
NAMED_TUPLES = {"_replace", "_asdict", "_fields", "_make"}


def repeated_type_names(modules):
    """The classes and aliases whose name has several definitions that differ."""
    definitions = defaultdict(dict)
    for path, module in modules.items():
        for node in module.body if not path.as_posix().startswith(IMITATIONS) else ():
            if isinstance(node, ast.ClassDef):
                definitions[node.name.lstrip("_")][path] = path
            elif isinstance(node, ast.Assign | ast.AnnAssign):
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                name = getattr(target, "id", "").lstrip("_")
                if name[:1].isupper() and not name.isupper():
                    # A backend cannot import the core's private aliases, so it may repeat one.
                    definitions[name][ast.dump(node.value)] = path
    return {name: sorted(map(str, at.values())) for name, at in definitions.items() if len(at) > 1}


def package_of(path):
    """A backend, or a package or module directly under `backend_core`."""
    return path.parts[:2]


def private_accesses(modules):
    """Each use of a private attribute or import that its own package does not define."""
    defined = defaultdict(set)
    for path, module in modules.items():
        for node in ast.walk(module):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                defined[package_of(path)].add(node.name)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                defined[package_of(path)].add(node.id)
            elif _is_own(node) and isinstance(node.ctx, ast.Store):
                defined[package_of(path)].add(node.attr)
    found = []
    for path, module in modules.items():
        allowed = defined[package_of(path)] | FOREIGN | NAMED_TUPLES
        for node in ast.walk(module):
            names = [node.attr] if isinstance(node, ast.Attribute) else []
            names += (
                [alias.name for alias in node.names] if isinstance(node, ast.ImportFrom) else []
            )
            found += [
                f"{path}:{node.lineno} {name}"
                for name in names
                if name.startswith("_") and not name.endswith("__") and name not in allowed
            ]
    return found


def _is_own(node):
    return isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in ("self", "cls")


def test_a_class_or_alias_name_has_one_meaning():
    assert repeated_type_names(MODULES) == {}


def test_no_package_uses_the_private_members_of_another():
    assert private_accesses(MODULES) == []


def test_both_rules_catch_a_breach():
    sources = {
        "core/a/x.py": "class Plan:\n def __init__(self): self._steps = []",
        "core/a/y.py": "print(plan._steps)",
        "core/b/x.py": "from ..a.x import _helper\n_Plan = list[int]\nprint(plan._steps)",
    }
    modules = {Path(name): ast.parse(text) for name, text in sources.items()}
    assert repeated_type_names(modules) == {"Plan": ["core/a/x.py", "core/b/x.py"]}
    assert private_accesses(modules) == ["core/b/x.py:1 _helper", "core/b/x.py:3 _steps"]
