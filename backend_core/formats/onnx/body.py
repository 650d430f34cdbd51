"""A graph that has been read: the main one, a branch, or the body of a loop."""

import graphlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from ...errors import ModelError
from ...frontend.imported import ImportedGraph, Node, Operation
from ...graph.tensor import DType, Tensor, TensorSpec


@dataclass(frozen=True, eq=False)
class Body:
    """An ONNX graph or subgraph as operations. Its values' names are unique in the whole model."""

    inputs: Mapping[str, TensorSpec | None]
    """Each input's name, and its declared shape and type if the file gives them."""
    outputs: tuple[str, ...]
    declared: tuple[TensorSpec | None, ...]
    """Each output's declared shape and type, if the file gives them."""
    operations: Sequence[Operation]
    constants: Mapping[str, Tensor]
    """The constants that this graph uses, whether it or an enclosing graph defines them."""
    captures: tuple[str, ...]
    """The names of the non-constant values that this graph reads from enclosing graphs."""
    graphs: dict[tuple[DType, ...], ImportedGraph] = field(default_factory=dict)
    """A loop body's cache of itself as an imported graph, by the types of inputs and captures."""

    @classmethod
    def of(
        cls,
        inputs: Mapping[str, TensorSpec | None],
        outputs: Sequence[str],
        declared: Sequence[TensorSpec | None],
        operations: Sequence[Operation],
        constants: Mapping[str, Tensor],
    ) -> Self:
        """Build a body: sort the operations, keep the constants they use, and find the captures."""
        used = dict.fromkeys([*(name for op in operations for name in op.inputs), *outputs])
        own = {"", *inputs, *(name for op in operations for name in op.outputs)}
        return cls(
            inputs,
            tuple(outputs),
            tuple(declared),
            _ordered(operations),
            {name: constants[name] for name in used if name in constants},
            tuple(name for name in used if name not in own and name not in constants),
        )


def aliases(
    name: str, sources: Sequence[str], targets: Sequence[str], origin: str = ""
) -> list[Operation]:
    """Return Identity operations that give each of `sources` the matching name in `targets`.

    A target that is "", an output that is left out, gets none.
    """
    return [
        Operation(name, "Identity", (source,), (target,), _same, origin=origin)
        for source, target in zip(sources, targets, strict=False)
        if target
    ]


def _same(node: Node) -> Tensor:
    return node.input(0)


def _ordered(operations: Sequence[Operation]) -> Sequence[Operation]:
    """Sort the operations topologically.

    The standard requires sorted nodes, but some tools write them unsorted and runtimes accept that.
    """
    makers = {name: at for at, op in enumerate(operations) for name in op.outputs if name}
    needs = {
        at: [makers[name] for name in op.inputs if name in makers]
        for at, op in enumerate(operations)
    }
    if all(maker < at for at, earlier in needs.items() for maker in earlier):
        return operations
    try:
        return [operations[at] for at in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        name = operations[error.args[1][0]].name
        raise ModelError(f"the graph has a cycle through node {name!r}") from None
