"""A backend's answer to `optimize_subgraph_view`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..graph.graph import SubgraphView
from ..graph.layer import AnyLayer, Layer, origins_of
from ..graph.layers.base import Descriptor
from ..graph.tensor import Tensor
from ..memory.storage import Storage


@dataclass(frozen=True)
class Substitution:
    """Layers of the subgraph, and the layers that run in their place."""

    originals: tuple[AnyLayer, ...]
    replacements: tuple[AnyLayer, ...]


class OptimizationViews:
    """What becomes of each layer of a subgraph. A layer that is not mentioned is untouched.

    The engine checks the answer: no layer is mentioned twice, and what results is acyclic and
    makes every tensor that is needed, once.
    """

    def __init__(self, subgraph: SubgraphView):
        self.subgraph = subgraph
        self.substitutions: list[Substitution] = []
        self.deleted: list[AnyLayer] = []
        self.failed: list[tuple[AnyLayer, str]] = []
        self.storage: dict[Tensor, Storage] = {}
        """Private forms and aliases, for tensors that this subgraph makes.

        One that leaves the subgraph may be an alias, but keeps its logical form.
        """

    def fuse(
        self, layers: Iterable[AnyLayer], descriptor: Descriptor, *, constants: bool = True
    ) -> AnyLayer:
        """Replace `layers` by one layer, and return it.

        Its inputs are the tensors that they read from outside, once each, in order of first use.
        Its outputs are those that are needed outside. Pass `constants=False` to leave the
        constants out of its inputs, when they are compiled into the descriptor.
        """
        group = self.subgraph.view(layers)
        read = dict.fromkeys(t for layer in group for t in layer.inputs if not group.producer(t))
        inputs = tuple(tensor for tensor in read if constants or not tensor.constant)
        name, origins = group.layers[0].name, origins_of(group.layers)
        fused = Layer(name, descriptor, inputs, group.outputs, origins)
        self.substitute(group, [fused])
        return fused

    def substitute(self, layers: Iterable[AnyLayer], replacements: Sequence[AnyLayer]) -> None:
        """Replace `layers` by any others, which may make and share new tensors."""
        self.substitutions.append(Substitution(tuple(layers), tuple(replacements)))

    def delete(self, layer: AnyLayer) -> None:
        """Drop a layer whose output holds the same bytes as its first input, such as a reshape."""
        self.deleted.append(layer)

    def fail(self, layers: Iterable[AnyLayer], reason: str) -> None:
        """Hand layers back. They are placed again, and what is left is offered anew."""
        self.failed += [(layer, reason) for layer in layers]

    @property
    def untouched(self) -> list[AnyLayer]:
        """The layers that run as they are."""
        mentioned = {layer for entry in self.substitutions for layer in entry.originals}
        mentioned.update(self.deleted, (layer for layer, _ in self.failed))
        return [layer for layer in self.subgraph if layer not in mentioned]
