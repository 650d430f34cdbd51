"""Applies passes to a graph, each in one sweep from producers to consumers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

from ...graph.builder.assembly import Folder
from ...graph.builder.network import Network
from ...graph.graph import live_layers, rewired
from ...graph.layer import AnyLayer, Layer
from ...graph.layers.base import Descriptor, Movement
from ...graph.tensor import Tensor
from ...sizes.guards import CAUSE, caused_by

Kinds = type[Descriptor] | tuple[type[Descriptor], ...]
LayerKey = Callable[[AnyLayer], Hashable]


@dataclass(frozen=True)
class Rewrite:
    """What a pass returns when it finds its pattern: the layers matched, and the new tensors.

    `outputs` replace the outputs of the pattern's last layer, on which the pass was called.
    """

    matched: Sequence[AnyLayer]
    """The layers of the pattern. The replacement is named after the first. A matched layer whose
    output is also needed elsewhere stays in the graph."""
    outputs: Sequence[Tensor]
    siblings: Sequence[AnyLayer] = ()
    """Layers later in the graph that are replaced too, as when parallel matmuls are merged.

    The tensors that replace their outputs come last in `outputs`.
    """


class Draft(Network):
    """A scratch network, in which a rule builds the layers that replace its pattern."""

    def __init__(self) -> None:
        super().__init__()
        self.repeats: dict[AnyLayer, AnyLayer] = {}

    def apply_like(self, model: Tensor, descriptor: Descriptor, *inputs: Tensor) -> Tensor:
        """Add a layer, and return its output, typed and quantized like the tensor `model`."""
        return self.apply(
            descriptor, *inputs, quantization=model.quantization, stored_as=model.dtype
        )

    def repeat(self, layer: AnyLayer, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Add a copy of `layer`, with its name, on other inputs, and return the copy's outputs."""
        outputs = self.layer(layer.descriptor, *inputs)
        if not outputs[0].constant:
            self.repeats[self.layers[-1]] = layer
        return outputs

    def replay(self, chain: Sequence[AnyLayer], x: Tensor) -> Tensor:
        """Add copies of the layers in `chain`, listed last first, on `x`, and return the result."""
        for layer in reversed(chain):
            (x,) = self.repeat(layer, x)
        return x


class Upstream:
    """Answers a pass's queries about the graph: who produces a tensor, and how often it is used.

    The layers before the one that the rule is matching have already been rewritten.
    """

    def __init__(self, layers: Sequence[AnyLayer], outputs: Iterable[Tensor], constraint: LayerKey):
        self._layers, self._constraint = layers, constraint
        self._producers = {tensor: layer for layer in layers for tensor in layer.outputs}
        self._uses = Counter(tensor for layer in layers for tensor in layer.inputs)
        self._uses.update(outputs)
        self._firsts: dict[Hashable, AnyLayer] = {}
        self._groups: dict[Hashable, list[AnyLayer]] | None = None

    def producer(self, tensor: Tensor, kind: Kinds = Descriptor) -> AnyLayer | None:
        """Return the layer that produces `tensor` if its type is `kind`, or else None."""
        layer = self._producers.get(tensor)
        return layer if layer and isinstance(layer.descriptor, kind) else None

    def sole_producer(self, tensor: Tensor, kind: Kinds = Descriptor) -> AnyLayer | None:
        """Return the layer of type `kind` that produces `tensor`, if `tensor` has exactly one use.

        Otherwise return None: fusing a layer whose output is needed elsewhere would repeat its
        work.
        """
        return self.producer(tensor, kind) if self._uses[tensor] == 1 else None

    def uses(self, tensor: Tensor) -> int:
        """Count the uses of `tensor` as a layer's input or as an output of the graph."""
        return self._uses[tensor]

    def chain(self, tensor: Tensor, kind: Kinds) -> tuple[Tensor, list[AnyLayer]]:
        """Walk back from `tensor` through a few layers of type `kind` whose outputs have one use.

        Returns the tensor that the chain starts from, and its layers, last first.
        """
        layers: list[AnyLayer] = []
        while len(layers) < _LONGEST_CHAIN and (layer := self.sole_producer(tensor, kind)):
            layers.append(layer)
            tensor = layer.inputs[0]
        return tensor, layers

    def first(self, layer: AnyLayer, key: Hashable) -> AnyLayer:
        """Return the first layer that the current pass has called this method with for `key`.

        That is `layer` itself if the key is new. It serves to find duplicates. Layers that the user
        has pinned to or excluded from different backends never match each other.
        """
        return self._firsts.setdefault((key, self._constraint(layer)), layer)

    def alike(self, layer: AnyLayer, key: LayerKey) -> Sequence[AnyLayer]:
        """Return, in graph order, the layers whose `key(...)` equals that of `layer`, itself too.

        They must also be pinned to and excluded from the same backends. The groups are computed at
        a pass's first call and ignore its rewrites, so all of its calls must give the same `key`.
        """
        if self._groups is None:
            self._groups = {}
            for other in self._layers:
                self._groups.setdefault((key(other), self._constraint(other)), []).append(other)
        return self._groups.get((key(layer), self._constraint(layer)), ())


_LONGEST_CHAIN = 6

Rule = Callable[[AnyLayer, Upstream, Draft], Rewrite | None]
"""The function of a pass, which tries to match a pattern that ends at the given layer.

It builds the replacement in the Draft and returns a Rewrite, or returns None for no match.
"""


@dataclass(frozen=True)
class Pass:
    """A named graph rewrite: `rule` is tried at each layer whose descriptor is one of `types`.

    Backends opt out of a pass by its name.
    """

    name: str
    types: tuple[type[Descriptor], ...]
    rule: Rule


def rewrites(*types: type[Descriptor]) -> Callable[[Rule], Pass]:
    """Decorate a rule to make it a Pass of the same name, tried at each layer of these `types`."""
    return lambda rule: Pass(rule.__name__, types, rule)


def run_passes(
    passes: Iterable[Pass],
    layers: Sequence[AnyLayer],
    outputs: Sequence[Tensor],
    fold: Folder,
    constraint: LayerKey,
) -> tuple[Sequence[AnyLayer], Sequence[Tensor]]:
    """Apply the passes in order, and return the new layers and outputs.

    `fold` evaluates new constant layers. `constraint` gives a layer's pins and exclusions, and
    layers that differ in those never merge.
    """
    rewriter = _Rewriter(live_layers(layers, outputs), outputs, fold, constraint)
    with caused_by(""):
        for rewrite in passes:
            rewriter.sweep(rewrite)
    return rewriter.finished(), rewriter.outputs


class _Rewriter(Upstream):
    """Applies passes to a list of layers, and keeps the producers and use counts up to date."""

    def __init__(
        self,
        layers: Sequence[AnyLayer],
        outputs: Sequence[Tensor],
        fold: Folder,
        constraint: LayerKey,
    ):
        super().__init__(layers, outputs, self._constraint_of)
        self.outputs, self._fold, self._given = outputs, fold, constraint
        origins = dict.fromkeys(origin for layer in layers for origin in layer.origins)
        self._file_order = {origin: index for index, origin in enumerate(origins)}
        self._dead: set[AnyLayer] = set()
        self._moved: dict[Tensor, Tensor] = {}
        self._constraints: dict[AnyLayer, Hashable] = {}
        # Origins are gathered at the end, or a long chain of merges would copy them at each link.
        self._ancestors: dict[AnyLayer, list[AnyLayer]] = {}

    def sweep(self, rewrite: Pass) -> None:
        self._firsts, self._groups, self._moved, self._dead = {}, None, {}, set()
        result: list[AnyLayer] = []
        net = Draft.folding(self._fold)
        for layer in self._layers:
            if layer in self._dead:
                continue
            if self._moved and (new := rewired(layer, self._moved)) is not layer:
                layer = self._descend(new, [layer])
            if isinstance(layer.descriptor, rewrite.types) and layer.output.info.size:
                CAUSE.set(layer)
                net = Draft.folding(self._fold) if net.layers else net
                found = rewrite.rule(layer, self, net)
                if found and len(set(map(self._constraint_of, found.matched))) == 1:
                    result += self._apply(layer, found, net)
                    continue
            result.append(layer)
        self._layers = [layer for layer in result if layer not in self._dead]
        self.outputs = [self._moved.get(tensor, tensor) for tensor in self.outputs]

    def finished(self) -> list[AnyLayer]:
        return [
            Layer(layer.name, layer.descriptor, layer.inputs, layer.outputs, self._origins(layer))
            if layer in self._ancestors
            else layer
            for layer in self._layers
        ]

    def _apply(self, layer: AnyLayer, found: Rewrite, net: Draft) -> list[AnyLayer]:
        replaced = [layer, *found.siblings]
        built = live_layers(net.layers, found.outputs)
        adopted, moved = adopt([y for old in replaced for y in old.outputs], found.outputs, built)
        self._moved.update(moved)
        self._uses.update(adopted.get(x, x) for new in built for x in new.inputs)
        for old, new in moved.items():
            self._uses[new] += self._uses[old]
        self._release(replaced)
        repeated = set(net.repeats.values())
        gone = [old for old in found.matched if old in self._dead and old not in repeated]
        survivor = found.matched[0]
        if not built and survivor not in self._dead and survivor.outputs == tuple(found.outputs):
            self._ancestors.setdefault(survivor, []).extend(gone)
        names = _names(survivor, [new for new in built if new not in net.repeats])
        emitted = []
        for draft in built:
            source, wired = net.repeats.get(draft), rewired(draft, adopted)
            name = source.name if source else names[draft]
            named = Layer(name, wired.descriptor, wired.inputs, wired.outputs)
            emitted.append(self._descend(named, [source] if source else gone or [layer]))
        return emitted

    def _descend(self, layer: AnyLayer, ancestors: list[AnyLayer]) -> AnyLayer:
        self._ancestors[layer] = list(ancestors)
        self._constraints[layer] = self._constraint_of(ancestors[0])
        self._producers.update(dict.fromkeys(layer.outputs, layer))
        return layer

    def _release(self, layers: Iterable[AnyLayer]) -> None:
        """Mark `layers` as dead, along with the producers that nothing else uses."""
        pending = list(layers)
        self._dead.update(pending)
        while pending:
            for tensor in pending.pop().inputs:
                self._uses[tensor] -= 1
                source = None if self._uses[tensor] else self._producers.get(tensor)
                if source and not any(self._uses[output] for output in source.outputs):
                    self._dead.add(source)
                    pending.append(source)

    def _constraint_of(self, layer: AnyLayer) -> Hashable:
        if layer not in self._constraints:
            self._constraints[layer] = self._given(layer)
        return self._constraints[layer]

    def _origins(self, layer: AnyLayer) -> tuple[str, ...]:
        origins: set[str] = set()
        seen, pending = set(), [layer]
        while pending:
            if (top := pending.pop()) not in seen:
                seen.add(top)
                origins.update(top.origins)
                pending += self._ancestors.get(top, ())
        return tuple(sorted(origins, key=self._file_order.__getitem__))


def adopt(
    outputs: Sequence[Tensor], results: Sequence[Tensor], built: Sequence[AnyLayer]
) -> tuple[dict[Tensor, Tensor], dict[Tensor, Tensor]]:
    """Work out how the `results` of newly `built` layers take the place of the old `outputs`.

    Returns two dicts. The first is {result: old output}: the layer that makes the result should
    write the old tensor instead. The second is {old output: replacement}, where the result is not
    new or is used twice: readers of the old tensor should read the replacement instead.
    """
    made = {tensor for new in built for tensor in new.outputs}
    adopted: dict[Tensor, Tensor] = {}
    moved: dict[Tensor, Tensor] = {}
    for old, new in zip(outputs, results, strict=True):
        assert old.info == new.info, f"a rewrite turned {old} into {new.info}"
        if new in made and new not in adopted:
            adopted[new] = old
        else:
            moved[old] = adopted.get(new, new)
    return adopted, moved


def _names(model: AnyLayer, built: Sequence[AnyLayer]) -> dict[AnyLayer, str]:
    """Map each new layer in `built` to a name based on that of `model`, the layer they replace.

    One takes the name itself: the first of `model`'s type, or else the first that is not data
    movement. The others get it as a prefix.
    """
    heir = min(
        built,
        key=lambda new: (new.type != model.type, isinstance(new.descriptor, Movement)),
        default=None,
    )
    return {new: model.name if new is heir else f"{model.name}/{new.name}" for new in built}
