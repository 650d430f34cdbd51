"""Writes hooks.md from `backend_core.hookspecs` and `backend_core.plugin`.

Run it with `python docs/hook_reference.py`. A test fails when the page is out of date.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

from backend_core import hookspecs, plugin

PAGE = Path(__file__).with_name("hooks.md")
SPECS = [getattr(hookspecs, name) for name in hookspecs.__all__]
_ALIASES = {"_Options": "Mapping[str, Any]", "AnyLayer": "Layer"}


def page() -> str:
    index = [
        f"| [`{name}`](#{name}) | {spec.__name__} | {_first_sentence(hook)} |"
        for spec in SPECS
        for name, hook in hooks(spec).items()
    ]
    blocks = [
        "<!-- Written by hook_reference.py. Edit the docstrings, and run it. -->",
        "# Hook reference",
        "[Write a backend](writing-a-backend.md) is the guide to these.",
        _prose(hookspecs).partition("\n\n")[2],
        "\n".join(["| Hook | Hookspec | Job |", "|---|---|---|", *index]),
    ]
    for spec in SPECS:
        blocks += [f"## {spec.__name__}", _prose(spec)]
        for name, hook in hooks(spec).items():
            blocks += [
                f"### {name}",
                f"```python\ndef {_signature(_tree(hook))}\n```",
                _prose(hook),
            ]
    blocks += ["## Types", "Import these from `backend_core.plugin`."]
    for name in plugin.__all__:
        if inspect.isclass(member := getattr(plugin, name)):
            blocks += [f"### {name}", _prose(member), "\n".join(_members(_tree(member)))]
        elif inspect.isfunction(member):
            blocks += [f"### {name}", f"`{_signature(_tree(member))}`", _prose(member)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def hooks(spec: type) -> dict[str, object]:
    return {name: hook for name, hook in vars(spec).items() if not name.startswith("_")}


def _tree(member):
    return ast.parse(textwrap.dedent(inspect.getsource(member))).body[0]


def _prose(member: object) -> str:
    example = re.compile(r"(?:^(?:>>>|\.\.\.) .*\n?)+", re.MULTILINE)
    return example.sub(lambda match: f"```pycon\n{match[0].strip()}\n```\n", inspect.getdoc(member))


def _first_sentence(hook: object) -> str:
    text = " ".join(_prose(hook).partition("\n\n")[0].split())
    sentence = text.removeprefix("Required. ").partition(". ")[0].rstrip(".") + "."
    return ("**Required.** " if text.startswith("Required.") else "") + sentence


def _signature(function: ast.FunctionDef) -> str:
    arguments = re.sub(r"^(self|cls)(, )?", "", ast.unparse(function.args))
    result = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    return _plain(f"{function.name}({arguments}){result}")


def _plain(code: str) -> str:
    return re.sub(r"\w+", lambda word: _ALIASES.get(word[0], word[0]), code)


def _members(kind: ast.ClassDef) -> Iterator[str]:
    """A list item for each public field and method."""
    for node, following in zip(kind.body, [*kind.body[1:], None], strict=True):
        if isinstance(node, ast.FunctionDef):
            is_property = "property" in map(ast.unparse, node.decorator_list)
            head, text = node.name if is_property else _signature(node), ast.get_docstring(node)
        elif isinstance(node, ast.AnnAssign):
            head = _plain(f"{ast.unparse(node.target)}: {ast.unparse(node.annotation)}")
            text = following.value.value if isinstance(following, ast.Expr) else None
        else:
            continue
        if not head.startswith("_"):
            yield f"- `{head}`" + (f": {' '.join(text.split())}" if text else "")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
