"""Finds the local functions that an ONNX model defines, and checks that they can be inlined."""

import graphlib
from collections.abc import Iterable, Iterator

from ...errors import ModelError
from ...graph.layers.base import require
from ...limits import Limits
from .protos import FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto
from .wire import text

Key = tuple[str, str, str]
"""What identifies a function: its domain, its name and its overload."""


def domain_of(name: str | bytes) -> str:
    """Normalize a domain's name: "ai.onnx" becomes "", the default domain's other spelling."""
    return "" if name == "ai.onnx" else text(name)


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    opsets = {domain_of(entry.domain): entry.version for entry in imports}
    for domain, version in opsets.items():
        require(0 <= version < 2**31, f"{version} is not an opset of the domain {domain!r}")
    return opsets


def called(node: NodeProto) -> Key:
    return domain_of(node.domain), text(node.op_type), text(node.overload)


def defined(model: ModelProto, limits: Limits) -> dict[Key, FunctionProto]:
    """Return the model's local functions, by (domain, name, overload).

    Raises an error if they are recursive, or if inlining them would make too many nodes.
    """
    functions = {(domain_of(f.domain), text(f.name), text(f.overload)): f for f in model.functions}
    if not functions:
        return functions
    calls = {key: list(map(called, every_node(body))) for key, body in functions.items()}
    sizes: dict[Key, int] = {}
    try:
        for key in graphlib.TopologicalSorter(calls).static_order():
            if key in functions:
                sizes[key] = min(1 + sum(sizes.get(callee, 1) for callee in calls[key]), 2**63)
    except graphlib.CycleError as error:
        raise ModelError(f"the function {error.args[1][0][1]} calls itself") from None
    total = sum(sizes.get(called(node), 0) for node in every_node(model.graph))
    limits.check("expanded_nodes", total, "expanding the model's functions")
    return functions


def every_node(graph: GraphProto | FunctionProto) -> Iterator[NodeProto]:
    """Yield the nodes of a graph or a function, and those of its subgraphs at any depth."""
    pending = list(graph.node)
    while pending:
        yield (node := pending.pop())
        for attribute in node.attribute:
            pending += attribute.g.node
