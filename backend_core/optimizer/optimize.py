"""The optimizer's steps, in order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

from ..errors import ModelError, OptionError
from ..graph.graph import Graph, live_layers
from ..graph.layer import AnyLayer
from ..graph.network import Network
from ..graph.tensor import Tensor
from ..limits import Limits
from ..registry.backend import Backend, Selection
from .edges import Edge, connect
from .folding import Folding
from .partitioning import partition
from .passes import EARLY, LATE
from .placement import LateFailure, PlacementRow, Placer
from .rewriting import run_passes
from .settings import OptimizerOptions, Settings
from .substitution import Partition, optimize_subgraph


class OptimizedNetwork:
    """A network whose layers are placed and partitioned, ready for `Runtime.load`."""

    placement: tuple[PlacementRow, ...]
    graph: Graph
    """The placed layers, after the passes and before the backends' substitutions."""
    partitions: Sequence[Partition]
    """In running order."""
    edges: Sequence[Edge]

    def __init__(self, network: Network, backends: Selection, settings: Settings):
        self.backends = backends
        self.inputs = dict(network.inputs)
        self._settings = settings
        self._variables = dict(network.variables)
        updates = [variable.update for variable in self._variables.values()]
        folding = Folding(backends, settings.limits)
        layers, results = _rewrite(
            network, [*network.outputs.values(), *updates], folding, backends, settings
        )
        self.outputs = dict(zip(network.outputs, results, strict=False))
        self._updates = dict(zip(self._variables, results[len(self.outputs) :], strict=True))
        self._results = results
        self._placer = Placer(Graph(layers, results), backends, settings, folding.fold)
        self._optimized: dict[tuple[Backend, tuple[AnyLayer, ...], tuple[Tensor, ...]], Partition]
        self._optimized = {}
        self._distribute([])

    def _distribute(self, failures: Sequence[LateFailure]) -> None:
        """Place, partition and substitute, until no backend gives a layer back."""
        while True:
            self._placer.withdraw(failures)
            placed = self._placer.place()
            graph = Graph(live_layers([p.layer for p in placed], self._results), self._results)
            self._settings.limits.check("layers", len(graph), "the model")
            partitions, failures = [], []
            for backend, layers in partition(graph, {p.layer: p.backend for p in placed}):
                view = graph.view(layers)
                key = (backend, view.layers, view.outputs)
                answer = self._optimized.get(key) or optimize_subgraph(backend, view)
                if isinstance(answer, Partition):
                    partitions.append(self._optimized.setdefault(key, answer))
                else:
                    failures += answer
            if not failures:
                break
        self.placement = tuple(entry.row for entry in placed if entry.layer in graph)
        self.graph, self.partitions, self.edges = graph, partitions, connect(partitions)


def optimize(
    network: Network, backends: Selection, **options: Unpack[OptimizerOptions]
) -> OptimizedNetwork:
    """Rewrite a network and divide it among `backends`, from `Runtime.select`."""
    if not isinstance(backends, Selection):
        raise OptionError(f"backends must come from Runtime.select, not be {backends!r}")
    settings = Settings.of(options, backends.ids)
    require_outputs(network)
    optimized = OptimizedNetwork(network, backends, settings)
    settings.check_selectors([*network, *optimized.graph])
    return optimized


def require_outputs(network: Network) -> None:
    if not network.outputs:
        raise ModelError("the network has no output; declare one with `output`")


def _rewrite(
    network: Network,
    outputs: Sequence[Tensor],
    folding: Folding,
    backends: Selection,
    settings: Settings,
) -> tuple[Sequence[AnyLayer], Sequence[Tensor]]:
    layers: Sequence[AnyLayer] = live_layers(network.layers, outputs)
    _validate(network, layers, outputs, settings.limits)
    skipped = {name for backend in backends for name in backend.capabilities.skipped_passes}
    for passes, keep_quantized in ((EARLY, True), (LATE, False)):
        layers, outputs = folding.fold_all(layers, outputs, keep_quantized=keep_quantized)
        if settings.passes:
            chosen = [rewrite for rewrite in passes if rewrite.name not in skipped]
            fold = folding.fold_keeping_quantized if keep_quantized else folding.fold
            layers, outputs = run_passes(chosen, layers, outputs, fold, settings.constraint)
    return _uniquely_named(live_layers(layers, outputs)), outputs


def _validate(
    network: Network, layers: Sequence[AnyLayer], outputs: Sequence[Tensor], limits: Limits
) -> None:
    limits.check("layers", len(layers), "the model")
    known = {*network.inputs.values(), *(entry.tensor for entry in network.variables.values())}
    for layer in layers:
        for tensor in layer.inputs:
            if not tensor.constant and tensor not in known:
                raise ModelError(f"layer {layer.name!r} reads {tensor} of another network")
        known.update(layer.outputs)
    for tensor in outputs:
        if not tensor.constant and tensor not in known:
            raise ModelError(f"the output {tensor} belongs to another network")
    if largest := max(known, key=lambda tensor: tensor.info.nbytes, default=None):
        limits.check("tensor_bytes", largest.info.nbytes, repr(largest))


def _uniquely_named(layers: Sequence[AnyLayer]) -> list[AnyLayer]:
    """A rewrite can leave both a layer and something that was made from it."""
    taken = {layer.name: 0 for layer in layers}
    result = []
    for layer in layers:
        name = layer.name
        taken[name] += 1
        while taken[layer.name] > 1 and name in taken:
            name = f"{layer.name}#{taken[layer.name]}"
            taken[layer.name] += name in taken
        result.append(layer if name == layer.name else replace(layer, name=name))
    return result
