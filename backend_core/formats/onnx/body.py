"""`Body`: an ONNX main graph, branch or loop body, after it has been read into operations."""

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
    """A cache of the ImportedGraphs made from this loop body, so that their plans are reused.

    The key is the data types of the body's inputs, and of the outer values that it reads.
    """

    @classmethod
    def of(
        cls,
        inputs: Mapping[str, TensorSpec | None],
        outputs: Sequence[str],
        declared: Sequence[TensorSpec | None],
        operations: Sequence[Operation],
        constants: Mapping[str, Tensor],
    ) -> Self:
        """Build a Body with its operations in topological order, and only the constants they use.

        Names that it reads and does not define become its `captures`: values of enclosing graphs.
        """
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
