"""Read-only views of connected layers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from .builder.network import Network
from .layer import AnyLayer
from .names import numbered_repeats
from .tensor import Tensor


class Graph:
    """Layers in topological order, with the producer and the consumers of each tensor."""

    def __init__(self, layers: Iterable[AnyLayer], outputs: Iterable[Tensor]):
        self.layers: tuple[AnyLayer, ...] = tuple(layers)
        self.outputs: tuple[Tensor, ...] = tuple(outputs)
        """The tensors that are needed outside these layers."""

    @cached_property
    def inputs(self) -> tuple[Tensor, ...]:
        """The tensors that come from outside these layers, other than constants."""
        return tuple(t for t in self._consumers if not t.constant and t not in self._producers)

    def producer(self, tensor: Tensor) -> AnyLayer | None:
        """Return the layer of this graph that produces `tensor`, or None."""
        return self._producers.get(tensor)

    def consumers(self, tensor: Tensor) -> Sequence[AnyLayer]:
        """Return the layers of this graph that read `tensor`, in order, each once."""
        return self._consumers.get(tensor, ())

    def is_output(self, tensor: Tensor) -> bool:
        """Whether `tensor` is needed outside these layers."""
        return tensor in self._outputs

    def sole_consumer(self, tensor: Tensor) -> AnyLayer | None:
        """The only layer that reads `tensor`, or None if there are others or it is an output.

        Use it to test whether a tensor can be fused away.
        """
        consumers = self.consumers(tensor)
        return consumers[0] if len(consumers) == 1 and not self.is_output(tensor) else None

    def view(self, layers: Iterable[AnyLayer]) -> SubgraphView:
        """Return the subgraph of `layers`, with the tensors that enter and leave it."""
        members = set(layers)
        ordered = sorted(members, key=self._positions.__getitem__)
        outputs = [
            tensor
            for layer in ordered
            for tensor in layer.outputs
            if self.is_output(tensor) or not members.issuperset(self.consumers(tensor))
        ]
        return SubgraphView(ordered, outputs)

    def __iter__(self) -> Iterator[AnyLayer]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    def __contains__(self, layer: object) -> bool:
        return layer in self._positions

    @cached_property
    def _producers(self) -> dict[Tensor, AnyLayer]:
        return {tensor: layer for layer in self.layers for tensor in layer.outputs}

    @cached_property
    def _consumers(self) -> dict[Tensor, list[AnyLayer]]:
        consumers: dict[Tensor, list[AnyLayer]] = {}
        for layer in self.layers:
            for tensor in dict.fromkeys(layer.inputs):
                consumers.setdefault(tensor, []).append(layer)
        return consumers

    @cached_property
    def _outputs(self) -> frozenset[Tensor]:
        return frozenset(self.outputs)

    @cached_property
    def _positions(self) -> dict[AnyLayer, int]:
        return {layer: position for position, layer in enumerate(self.layers)}


class SubgraphView(Graph):
    """Part of a network. `inputs` and `outputs` are the tensors that cross its border."""

    def to_network(self) -> Network:
        """Return a Network of this subgraph's layers, on the same tensors.

        Its inputs and outputs are in the order of this view's, named after the tensors.
        """
        return Network.of(_by_name(self.inputs), self.layers, _by_name(self.outputs))


def _by_name(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
    return dict(zip(numbered_repeats([tensor.name for tensor in tensors]), tensors, strict=True))


def live_layers(layers: Sequence[AnyLayer], outputs: Iterable[Tensor]) -> list[AnyLayer]:
    """The layers that `outputs` depend on, in their given order."""
    needed, live = set(outputs), []
    for layer in reversed(layers):
        if not needed.isdisjoint(layer.outputs):
            needed.update(layer.inputs)
            live.append(layer)
    return live[::-1]


def rewired(layer: AnyLayer, replacements: Mapping[Tensor, Tensor]) -> AnyLayer:
    """Return `layer` with its tensors replaced, or the same object if no replacement applies."""
    if replacements.keys().isdisjoint(layer.inputs + layer.outputs):
        return layer
    return replace(
        layer,
        inputs=tuple(replacements.get(tensor, tensor) for tensor in layer.inputs),
        outputs=tuple(replacements.get(tensor, tensor) for tensor in layer.outputs),
    )
