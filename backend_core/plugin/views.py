"""`OptimizationViews`, in which a backend records its fusions and other subgraph changes."""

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
    """Some layers of a subgraph, and the layers that a backend runs in their place."""

    originals: tuple[AnyLayer, ...]
    replacements: tuple[AnyLayer, ...]


class OptimizationViews:
    """A backend's changes to a subgraph's layers, and its choices of how tensors are stored.

    `optimize_subgraph_view` returns it. It lists the layers that are replaced, deleted or rejected;
    any other stays as it is. `storage` holds the memory layouts and aliases that the backend picks.
    The engine checks that no layer is mentioned twice, that the result has no cycle, and that each
    tensor that is needed is produced exactly once.
    """

    def __init__(self, subgraph: SubgraphView):
        self.subgraph = subgraph
        self.substitutions: list[Substitution] = []
        self.deleted: list[AnyLayer] = []
        self.failed: list[tuple[AnyLayer, str]] = []
        self.storage: dict[Tensor, Storage] = {}
        """The backend's own memory layouts and aliases, for tensors that this subgraph makes.

        A tensor that leaves the subgraph may be an alias, but must stay dense and row-major.
        """

    def fuse(
        self, layers: Iterable[AnyLayer], descriptor: Descriptor, *, constants: bool = True
    ) -> AnyLayer:
        """Replace `layers` by one new layer with this `descriptor`, and return the new layer.

        Its inputs are the tensors that `layers` read from outside the group, once each, in order of
        first use. Its outputs are the tensors needed outside the group. Pass `constants=False` to
        leave the constants out of its inputs, when they are compiled into the descriptor.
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
        """Reject layers that the backend had accepted, giving `reason`.

        The engine places them on other backends, and offers the remaining layers again.
        """
        self.failed += [(layer, reason) for layer in layers]

    @property
    def untouched(self) -> list[AnyLayer]:
        """The layers of the subgraph that have not been substituted, deleted or failed."""
        mentioned = {layer for entry in self.substitutions for layer in entry.originals}
        mentioned.update(self.deleted, (layer for layer, _ in self.failed))
        return [layer for layer in self.subgraph if layer not in mentioned]
