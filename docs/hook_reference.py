"""Writes hooks.md from `backend_core.hookspecs` and `backend_core.plugin`.

Run it with `python docs/hook_reference.py`. A test fails when the page is out of date.
"""

import ast
import dataclasses
import inspect
import re
import textwrap
import typing
from collections.abc import Iterator
from pathlib import Path

import backend_core as bc
from backend_core import hookspecs, layers, plugin

PAGE = Path(__file__).with_name("hooks.md")
SPECS = [getattr(hookspecs, name) for name in hookspecs.__all__]
GRAPH = [bc.Graph, bc.SubgraphView, bc.Layer, bc.Tensor, bc.Constant, bc.TensorInfo]
GRAPH += [bc.Quantization, layers.Precompiled]
DESCRIPTORS = [
    kind
    for kind in (getattr(layers, name) for name in layers.__all__)
    if inspect.isclass(kind) and issubclass(kind, layers.Descriptor) and kind not in GRAPH
]
_ALIASES = {"_Options": "Mapping[str, Any]", "AnyLayer": "Layer", "D_co": "Descriptor"}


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
            blocks += _class(member)
        elif inspect.isfunction(member):
            blocks += [f"### {name}", f"`{_signature(_tree(member))}`", _prose(member)]
    blocks += [
        "## The graph",
        "Import these from `backend_core`, and `Precompiled` from its `layers`.",
        *(block for kind in GRAPH for block in _class(kind)),
        "## Layer descriptors",
        "Import these from `backend_core.layers`. A layer's `descriptor` is one of them.",
        *(block for kind in DESCRIPTORS for block in _descriptor(kind)),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def hooks(spec: type) -> dict[str, object]:
    return {name: hook for name, hook in vars(spec).items() if not name.startswith("_")}


def _class(kind: type) -> list[str]:
    bases = [f"It has the members of `{b.__name__}` too." for b in kind.__bases__ if b in GRAPH]
    return [f"### {kind.__name__}", _prose(kind), *bases, "\n".join(_members(_tree(kind).body))]


def _descriptor(kind: type) -> list[str]:
    """All its fields, the inherited ones too, with the values of those that are enumerated."""
    bodies = [_tree(base).body for base in kind.__mro__ if issubclass(base, layers.Descriptor)]
    items = {item[3:].partition(":")[0]: item for body in bodies[::-1] for item in _members(body)}
    hints, lines = typing.get_type_hints(kind), []
    for field in dataclasses.fields(kind):
        choices = typing.get_origin(hints[field.name]) is typing.Literal
        values = f" One of {_listed(hints[field.name])}." if choices else ""
        lines.append(items[field.name] + values)
    return [f"### {kind.__name__}", _prose(kind), "\n".join(lines)]


def _listed(literal: object) -> str:
    return ", ".join(f"`{value}`" for value in typing.get_args(literal))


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


def _members(body: list[ast.stmt]) -> Iterator[str]:
    """A list item for each public field and method, and each attribute that `__init__` sets."""
    for node, following in zip(body, [*body[1:], None], strict=True):
        text = None
        if isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant):
            text = following.value.value
        match node:
            case ast.FunctionDef(name="__init__"):
                yield from _members([line for line in node.body if _describes_attribute(line)])
                continue
            case ast.FunctionDef():
                is_property = any("property" in ast.unparse(d) for d in node.decorator_list)
                head, text = node.name if is_property else _signature(node), ast.get_docstring(node)
            case ast.AnnAssign():
                head = _plain(f"{ast.unparse(node.target)}: {ast.unparse(node.annotation)}")
            case ast.Assign(targets=[ast.Attribute(attr=head)]):
                pass
            case _:
                continue
        if not (head := head.removeprefix("self.")).startswith("_"):
            yield f"- `{head}`" + (f": {' '.join(text.split())}" if text else "")


def _describes_attribute(line: ast.stmt) -> bool:
    return isinstance(line, ast.Expr) or ast.unparse(line).startswith("self.")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
