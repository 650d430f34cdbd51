"""Edits a subgraph, and tracks which original layers each new layer replaces."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from backend_core import Layer, SubgraphView, Tensor, layers

Replacement = Mapping[Layer[Any], Sequence[Layer[Any]]]
"""An edit of a graph: maps each new layer, in running order, to the old layers that it replaces."""


class GraphEditor:
    """Collects layer replacements, and applies them to `graph` only at `commit`."""

    def __init__(self, subgraph: SubgraphView):
        self.graph = subgraph
        self._originals: dict[Layer[Any], list[Layer[Any]]] = {}
        self._edits: dict[Layer[Any], Sequence[Layer[Any]]] = {}

    def originals(self, members: Iterable[Layer[Any]]) -> list[Layer[Any]]:
        """Return the layers of the unedited subgraph that `members` replaced.

        A member that no edit made is returned itself.
        """
        return [old for layer in members for old in self._originals.get(layer, [layer])]

    def is_replaced(self, layer: Layer[Any]) -> bool:
        return layer in self._edits

    def replace(self, last: Layer[Any], replacement: Replacement) -> None:
        """Queue a replacement, which maps each new layer to the old layers that it stands for.

        The old layers are removed, and the new ones inserted in order where the old `last` was.
        """
        for new, replaced in replacement.items():
            self._originals[new] = self.originals(replaced)
            self._edits.update(dict.fromkeys(replaced, ()))
        self._edits[last] = list(replacement)

    def expand(self, layer: Layer[Any], steps: Sequence[Layer[Any]]) -> None:
        """Queue the replacement of `layer` by `steps`, the last of which takes over its output."""
        last = dataclasses.replace(steps[-1], outputs=layer.outputs)
        self.replace(layer, {**dict.fromkeys(steps[:-1], ()), last: [layer]})

    def commit(self) -> bool:
        """Apply the queued replacements to `graph`, and return whether there were any."""
        edits, self._edits = self._edits, {}
        if edits:
            kept = (new for layer in self.graph for new in edits.get(layer, [layer]))
            self.graph = SubgraphView(kept, self.graph.outputs)
        return bool(edits)


def layer_like(
    model: Layer[Any],
    descriptor: layers.Descriptor,
    inputs: Sequence[Tensor],
    output: Tensor | None = None,
) -> Layer[Any]:
    """Make a layer of `descriptor` and `inputs` that has the name and origins of layer `model`.

    Its output is a new tensor unless one is given.
    """
    if output is None:
        (info,) = descriptor.infer([tensor.info for tensor in inputs])
        output = Tensor(f"{model.output.name} (rearranged)", info)
    return Layer(model.name, descriptor, tuple(inputs), (output,), model.origins)
