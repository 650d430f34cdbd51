"""Applies a pass to a graph, in one sweep from producers to consumers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

from ..graph.assembly import Folder
from ..graph.graph import live_layers, rewired
from ..graph.layer import AnyLayer, origins_of
from ..graph.layers.base import Descriptor
from ..graph.network import Network
from ..graph.tensor import Tensor


@dataclass(frozen=True)
class Rewrite:
    """A rule's answer: `outputs` take the place of the outputs of the layer that it was shown."""

    matched: Sequence[AnyLayer]
    """The layers that it stands for, that one included. The first gives it its name. They stay
    for as long as something else needs them."""
    outputs: Sequence[Tensor]


class Upstream:
    """What a rule may ask about the layers before the one that it is shown."""

    def __init__(self, layers: Sequence[AnyLayer], outputs: Sequence[Tensor]):
        self._producers: dict[Tensor, AnyLayer] = {}
        self._uses = Counter(tensor for layer in layers for tensor in layer.inputs)
        self._uses.update(outputs)

    def producer(self, tensor: Tensor, kind: type[Descriptor] = Descriptor) -> AnyLayer | None:
        """The layer that makes `tensor`, if it is of that type."""
        layer = self._producers.get(tensor)
        return layer if layer and isinstance(layer.descriptor, kind) else None

    def sole_producer(self, tensor: Tensor, kind: type[Descriptor] = Descriptor) -> AnyLayer | None:
        """Like `producer`, and only if nothing else needs `tensor`, so that no work is repeated."""
        return self.producer(tensor, kind) if self._uses[tensor] == 1 else None

    def _add(self, layer: AnyLayer) -> None:
        self._producers.update(dict.fromkeys(layer.outputs, layer))

    def _release(self, layer: AnyLayer) -> None:
        """Forget a layer's uses, and those of the layers that only it needed."""
        pending = list(layer.inputs)
        while pending:
            tensor = pending.pop()
            self._uses[tensor] -= 1
            source = self._producers.get(tensor)
            if source and not any(self._uses[output] for output in source.outputs):
                pending += source.inputs


Rule = Callable[[AnyLayer, Upstream, Network], Rewrite | None]
"""Looks back from a layer. If it sees its pattern, it builds the replacement in the network."""


@dataclass(frozen=True)
class Pass:
    """A rule, and the types of layer at which its pattern ends. Backends opt out by its name."""

    name: str
    types: tuple[type[Descriptor], ...]
    rule: Rule


def sweep(
    rewrite: Pass,
    layers: Sequence[AnyLayer],
    outputs: Sequence[Tensor],
    fold: Folder,
    constraint: Callable[[AnyLayer], Hashable],
) -> tuple[Sequence[AnyLayer], Sequence[Tensor]]:
    """Return the new layers and outputs. Layers that the user sends different ways never merge."""
    if not any(isinstance(layer.descriptor, rewrite.types) for layer in layers):
        return layers, outputs
    upstream = Upstream(layers, outputs)
    replaced: dict[Tensor, Tensor] = {}
    result: list[AnyLayer] = []
    changed = False
    for original in layers:
        layer = rewired(original, replaced)
        emitted = [layer]
        if isinstance(layer.descriptor, rewrite.types):
            net = Network.folding(fold)
            found = rewrite.rule(layer, upstream, net)
            if found and len({constraint(member) for member in found.matched}) == 1:
                emitted, moved = graft(layer, net.layers, found.outputs, found.matched)
                replaced.update(moved)
                upstream._uses.update(tensor for new in emitted for tensor in new.inputs)
                upstream._uses.update({new: upstream._uses[old] for old, new in moved.items()})
                upstream._release(layer)
                changed = True
        for new in emitted:
            upstream._add(new)
        result += emitted
    outputs = [replaced.get(tensor, tensor) for tensor in outputs]
    return live_layers(result, outputs) if changed else layers, outputs


def graft(
    layer: AnyLayer,
    built: Sequence[AnyLayer],
    results: Sequence[Tensor],
    matched: Sequence[AnyLayer],
) -> tuple[list[AnyLayer], dict[Tensor, Tensor]]:
    """Make newly `built` layers write `layer`'s own output tensors, under its name and origins.

    Also returns the outputs that no new layer makes, with the tensors that now stand for them.
    """
    built = live_layers(built, results)
    made = {tensor for new in built for tensor in new.outputs}
    adopted: dict[Tensor, Tensor] = {}
    moved: dict[Tensor, Tensor] = {}
    for old, new in zip(layer.outputs, results, strict=True):
        assert old.info == new.info, f"rewriting {layer} turned {old.info} into {new.info}"
        if new in made and new not in adopted:
            adopted[new] = old
        else:
            moved[old] = adopted.get(new, new)
    name, origins = matched[0].name, origins_of(list(matched))
    names = [name] if len(built) == 1 else [f"{name}/{new.name}" for new in built]
    grafted = [
        replace(rewired(new, adopted), name=name, origins=origins)
        for name, new in zip(names, built, strict=True)
    ]
    return grafted, moved
