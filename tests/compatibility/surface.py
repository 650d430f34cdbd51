"""Lists the public surface, a fact to a line. Run it to bring `surface.txt` up to date."""

import dataclasses
import importlib
import inspect
import typing
from pathlib import Path

import typer

from backend_core import cli
from backends.cl import plugin

SNAPSHOT = Path(__file__).with_name("surface.txt")
MODULES = (
    "",
    ".hookspecs",
    ".layers",
    ".onnx_backend",
    ".ort",
    ".plugin",
    ".ray",
    ".report",
    ".sizes",
    ".testing",
    ".worker",
)


def parameters(function):
    """Names, kinds and plain defaults. Annotations may change; what a call may say must not."""
    words = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD and "Unpack" in str(parameter.annotation):
            name = str(parameter.annotation).rstrip("]").replace("[", ".").rpartition(".")[2]
            keywords = inspect.unwrap(function).__globals__[name].__annotations__
            words += [f"*{keyword}=..." for keyword in keywords]
            continue
        mark = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**", "KEYWORD_ONLY": "*"}
        plain = isinstance(parameter.default, bool | int | float | str | None)
        default = f"={parameter.default!r}" if plain else "=..."
        required = parameter.default is parameter.empty
        words.append(mark.get(parameter.kind.name, "") + parameter.name + default * (not required))
    return f"({', '.join(word for word in words if word != 'self')})"


def members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("backend_core")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    for name in sorted(name for name in names if not name.startswith("_")):
        member = getattr(kind, name, None)
        yield name + (
            parameters(member) if inspect.isfunction(member) or inspect.ismethod(member) else ""
        )
    if dataclasses.is_dataclass(kind) and hasattr(kind, "infer"):
        for name, hint in typing.get_type_hints(kind).items():
            if typing.get_origin(hint) is typing.Literal:
                yield from (f"{name} = {choice!r}" for choice in typing.get_args(hint))


def lines():
    for suffix in MODULES:
        module = importlib.import_module("backend_core" + suffix)
        for name in module.__all__:
            value, path = getattr(module, name), module.__name__ + "." + name
            if inspect.isclass(value):
                made_by_users = dataclasses.is_dataclass(value) or name in ("Runtime", "Network")
                yield path + (parameters(value) if made_by_users else "")
                yield from (f"{path}.{member}" for member in members(value))
            else:
                yield path + (parameters(value) if inspect.isfunction(value) else "")
    for name, command in typer.main.get_command(cli.app).commands.items():
        flags = (flag for option in command.params for flag in option.opts + option.secondary_opts)
        yield from (f"backend-core {name} {flag}" for flag in flags)
    for option in plugin.OPTIONS:
        yield f"cl.{option.name} = {option.default!r} {list(option.choices) or ''}".rstrip()


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(lines()) + "\n")
