"""The imported graph: what a file is read into, once, before its inputs' shapes are known.

It is a list of operations on named values. `specialization` lowers each operation onto layers for
given inputs, so a reader always sees tensors of a known rank, with a value for every size.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from ..errors import ModelError
from ..graph.builder.network import Network
from ..graph.constant import Array
from ..graph.instantiation import has_symbolic_size
from ..graph.tensor import Tensor, TensorSpec
from ..limits import Limits
from .computed import sizes_in
from .metadata import FileMetadata

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Operation:
    """One node of an imported graph: named inputs and outputs, and how to lower it to layers."""

    name: str
    type: str
    inputs: tuple[str, ...]
    """The names of the values that it reads, with "" for an input that is left out.

    Outer values that its subgraphs, such as a loop's body, read are listed too.
    """
    outputs: tuple[str, ...]
    lower: Lowering
    attributes: Mapping[str, Any] = field(default_factory=dict)
    origin: str = ""
    """The file's node that this was inlined from, as with a function's body; otherwise ""."""


@dataclass(frozen=True)
class Expansion:
    """Operations that a lowering returns in place of tensors, to be lowered in its node's place.

    Examples are a function's body, the chosen branch of an If, and one trip of an unrolled loop.
    They must define the replaced operation's outputs, and give every other value a fresh name.
    """

    operations: Sequence[Operation]
    constants: Mapping[str, Tensor] = field(default_factory=dict)


RunBody = Callable[["ImportedGraph", Mapping[str, Array]], dict[str, Array]]


@dataclass(frozen=True)
class Control:
    """What a loop's lowering returns: a function that runs the loop on the host, between stages.

    `drive` gets the operation's inputs, None where left out, and a function that runs a loop body.
    It returns the outputs, which `outputs` describes. Bodies are planned and partitioned like any
    model. Make each body's graph only once, as plans are cached by the graph's identity.
    """

    drive: Callable[[Sequence[Array | None], RunBody], Sequence[Array]]
    outputs: Sequence[TensorSpec]


class Node:
    """A model file's node, as it is passed to the function that lowers it to layers.

    That function reads `attributes` and the inputs, adds layers to `network`, and returns the
    node's outputs. It can also ask for an input's data, with `constant` or `value`.
    """

    def __init__(
        self,
        operation: Operation,
        network: Network,
        inputs: Sequence[Tensor | None],
        limits: Limits,
        evaluate: Callable[[Tensor, bool], Tensor | None],
    ):
        self.name = operation.name
        self.type = operation.type
        self.attributes = operation.attributes
        self.output_names = operation.outputs
        self.network = network
        self.inputs = inputs
        """The node's inputs as tensors of `network`, with None for one that is left out."""
        self.limits = limits
        self._evaluate = evaluate

    def input(self, index: int) -> Tensor:
        """Return input `index`. Raises ModelError if the file leaves it out."""
        if (tensor := self.optional(index)) is None:
            raise ModelError(f"input {index} is missing")
        return tensor

    def optional(self, index: int) -> Tensor | None:
        """Return input `index`, or None if the file leaves it out."""
        return self.inputs[index] if index < len(self.inputs) else None

    def constant(self, index: int) -> Array | None:
        """Return the data of input `index`, or None if it is left out or can vary between runs."""
        tensor = self.optional(index)
        known = None if tensor is None else self._evaluate(tensor, False)
        return known.value if known else None

    def value(self, index: int) -> Array:
        """Return the data of input `index`, for a lowering whose shapes or branches depend on it.

        If the input is not constant, the model gets a plan for each value that it takes. If only a
        run can compute it, the model is cut into stages here, and the lowering is called again once
        the value is known.
        """
        known = self._evaluate(self.input(index), True)
        assert known
        if known.constant:
            return known.value
        return np.array(list(map(int, sizes_in(known) or ())), known.dtype).reshape(known.shape)


def sizes_of(node: Node, index: int) -> tuple[Any, ...]:
    """Return the data of a node's input `index` as a flat tuple, for use as a shape or indices.

    Unlike with `node.value`, elements that are symbolic sizes stay symbolic, so the plan is not
    tied to their current values.
    """
    known = node._evaluate(node.input(index), True)
    assert known
    return tuple(known.value.ravel().tolist() if known.constant else sizes_in(known) or ())


def lower_with_plain_sizes(lower: Callable[[Node], T], node: Node) -> T:
    """Return `lower(node)`, for a lowering function that cannot handle symbolic sizes.

    If the node's inputs have any, this raises TypeError instead. Planning then tries again with
    those sizes fixed at their current values.
    """
    if has_symbolic_size([(x, sizes_in(x)) for x in node.inputs if x]):
        raise TypeError("its reader takes plain sizes only")
    return lower(node)


Lowering = Callable[[Node], Tensor | Sequence[Tensor | None] | Expansion | Control]
"""A function that adds a node's layers to `node.network`, and returns its outputs in order.

It may instead return operations to lower in the node's place (an Expansion), or a loop for the host
to run (a Control).
"""


@dataclass(frozen=True, eq=False)
class ImportedGraph:
    """Operations with their inputs, outputs, constants and variables, not yet lowered to layers.

    It is a model as read from a file, a loop's body, or what remains of either after a stage. Its
    operations are in topological order, and each value's name is defined once.
    """

    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]
    operations: Sequence[Operation]
    constants: Mapping[str, Tensor] = field(default_factory=dict)
    results: Mapping[str, str] = field(default_factory=dict)
    """Maps an output's name to the name of the value that it returns, where the two differ."""
    defaults: Mapping[str, TensorSpec] = field(default_factory=dict)
    """The specs, by name, of optional inputs: constants that a run may override."""
    variables: Mapping[str, tuple[Tensor, str]] = field(default_factory=dict)
    """For each state variable: its initial constant, and the name of its value after a run."""
    fixed_sizes: Mapping[str, int] = field(default_factory=dict)
    """Maps the name of a symbolic input dimension to the size that `load(shapes=...)` gave it."""
    metadata: FileMetadata = field(default_factory=FileMetadata)
