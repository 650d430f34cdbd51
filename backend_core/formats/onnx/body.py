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
    """Its values have names that are unique in the whole model."""

    inputs: Mapping[str, TensorSpec | None]
    """With what the file says of each."""
    outputs: tuple[str, ...]
    declared: tuple[TensorSpec | None, ...]
    """What the file says of each output."""
    operations: Sequence[Operation]
    constants: Mapping[str, Tensor]
    """Those that it uses, whichever graph defines them."""
    captures: tuple[str, ...]
    """The other values that it takes from the graphs around it."""
    graphs: dict[tuple[DType, ...], ImportedGraph] = field(default_factory=dict)
    """For a loop: the body as a model of its own, by the types of its inputs and captures."""

    @classmethod
    def of(
        cls,
        inputs: Mapping[str, TensorSpec | None],
        outputs: Sequence[str],
        declared: Sequence[TensorSpec | None],
        operations: Sequence[Operation],
        constants: Mapping[str, Tensor],
    ) -> Self:
        """`operations` may be in any order, and `constants` may hold more than it needs."""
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
    """Operations that give values a second name."""
    return [
        Operation(name, "Identity", (source,), (target,), _same, origin=origin)
        for source, target in zip(sources, targets, strict=False)
        if target
    ]


def _same(node: Node) -> Tensor:
    return node.input(0)


def _ordered(operations: Sequence[Operation]) -> Sequence[Operation]:
    """The standard wants nodes sorted, but some tools leave them otherwise, and others run that."""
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
