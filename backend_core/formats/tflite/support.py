"""Checks a TFLite model before translation, and reports everything unsupported in one error."""

from collections.abc import Collection, Iterator

from ...errors import ModelError, UnsupportedLayerError
from ...limits import Limits
from .control import CALLS, STRUCTURAL
from .file import ABSENT, File, FileNode, Subgraph, pick
from .operators import OPERATORS

_NAMES_SHOWN = 5


def check(file: File, entry: int, provided: Collection[str], limits: Limits) -> None:
    """Raise an error unless subgraph `entry`, and all that it calls, can be translated.

    `provided` names the operators that the user or a plugin has supplied readers for.
    """
    sizes: dict[int, int] = {}
    size = _expanded_size(file, (entry,), sizes, limits)
    limits.check("expanded_nodes", size, "the model, with a subgraph for each call,")
    lacking: dict[str, list[str]] = {}
    for subgraph in (file.subgraphs[index] for index in sorted(sizes)):
        for node in subgraph.nodes:
            for reason in dict.fromkeys(_reasons(subgraph, node, node.type in provided)):
                lacking.setdefault(reason, []).append(repr(subgraph.node_name(node)))
    if lacking:
        lines = [f"  {reason}: {_some(names)}" for reason, names in lacking.items()]
        raise UnsupportedLayerError(
            "\n".join(["the model has TFLite operators that are not supported:", *lines])
        )


def callees(node: FileNode) -> list[int]:
    return [] if node.custom else [node.options.get(key, 0) for key in CALLS.get(node.type, ())]


def _expanded_size(file: File, path: tuple[int, ...], sizes: dict[int, int], limits: Limits) -> int:
    *callers, index = path
    if index in callers:
        raise ModelError(f"subgraph {index} calls itself")
    limits.check("nesting", len(callers), f"subgraph {index}")
    if index not in sizes:
        subgraph = pick(file.subgraphs, index, "subgraph")
        # A long list of operands costs as much to translate as several nodes do.
        size = (len(subgraph.inputs) + len(subgraph.outputs)) // 8
        for node in subgraph.nodes:
            size += 1 + (len(node.inputs) + len(node.outputs)) // 8
            size += sum(_expanded_size(file, (*path, i), sizes, limits) for i in callees(node))
        sizes[index] = size
    return sizes[index]


def _reasons(subgraph: Subgraph, node: FileNode, provided: bool) -> Iterator[str]:
    tensors = [subgraph.tensors[i] for i in node.inputs + node.outputs if i != ABSENT]
    operator = OPERATORS.get(node.type)
    operator = operator if operator and operator.custom == node.custom else None
    if not (provided or operator or (node.type in STRUCTURAL and not node.custom)):
        yield f"custom operator {node.type!r}" if node.custom else node.type
        return
    yield from (f"{node.type} on {tensor.unsupported}" for tensor in tensors if tensor.unsupported)
    if provided or not operator:
        return
    if operator.complex == "never" and any(tensor.is_complex for tensor in tensors):
        yield f"{node.type} on complex tensors"
    if node.newer_options:
        yield f"{node.type} with an option from a newer schema"
    for name, implemented in operator.options.items():
        if (value := node.options.get(name, 0)) not in implemented:
            yield f"{node.type} with {name}={value}"


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return f"node{'s' * (len(names) > 1)} {', '.join(names[:_NAMES_SHOWN])}{more}"
