"""Divides a graph among backends, and repeats that if a backend fails on a layer it accepted."""

from __future__ import annotations

import logging
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from ...graph.builder.assembly import Variable
from ...graph.graph import Graph, live_layers
from ...graph.instantiation import Instantiation
from ...graph.layer import AnyLayer
from ...graph.names import numbered_repeats
from ...graph.tensor import Tensor
from ...sizes.values import NO_SIZES
from ..settings import OptimizerSettings
from .edges import Edge, connect
from .grouping import partition
from .placement import Choices, Placed, PlacementRow, Placer
from .substitution import Partition, optimize_subgraph
from .support import LateFailure

log = logging.getLogger("backend_core")


@dataclass(frozen=True)
class Signature:
    """A graph's inputs, outputs and variables, by name."""

    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    variables: Mapping[str, Variable]


@dataclass(frozen=True, eq=False)
class PartitionedGraph:
    """The optimizer's result: a graph divided into per-backend partitions, and their transfers."""

    partitioner: Partitioner
    signature: Signature
    choices: Choices
    failures: Sequence[LateFailure]
    """The errors that backends raised on layers they had accepted, now placed elsewhere."""
    placed: Sequence[Placed]
    placement: tuple[PlacementRow, ...]
    graph: Graph
    partitions: Sequence[Partition]
    edges: Sequence[Edge]

    @property
    def settings(self) -> OptimizerSettings:
        return self.partitioner.placer.settings

    def resized(self, plain: Instantiation) -> PartitionedGraph | AnyLayer:
        """Return this partitioning for the concrete sizes that `plain` substitutes for symbols.

        Backends without `dynamic_shapes` optimize their resized partitions again. If one now fails,
        the first layer that it failed on is returned instead.
        """
        partitions = []
        for old in self.partitions:
            new: Partition | list[LateFailure] = old
            if old.plain and plain(old.subgraph).layers != old.plain.layers:
                new = optimize_subgraph(old.backend, old.subgraph, plain)
            if not isinstance(new, Partition):
                return new[0].layers[0]
            partitions.append(new)
        return replace(self, partitions=partitions, edges=connect(partitions))

    def without(self, failures: Sequence[LateFailure]) -> PartitionedGraph:
        """Partition the graph again, keeping each layer off a backend that failed on it."""
        _report(failures, self.settings)
        return self.partitioner.partition(self.choices, [*self.failures, *failures])


class Partitioner:
    """Divides one graph among backends: places layers, groups them, and has each group optimized.

    When a backend fails on a layer that it had accepted, the layer is placed elsewhere and the
    steps are repeated. Each backend's result for a subgraph is cached.
    """

    def __init__(self, placer: Placer, signature: Signature):
        self.placer, self.signature = placer, signature
        self._answers: dict[Hashable, Partition] = {}

    def partition(self, choices: Choices, failures: Sequence[LateFailure] = ()) -> PartitionedGraph:
        results = self.placer.graph.outputs
        while True:
            placed = self.placer.place(choices, failures)
            graph = Graph(live_layers([entry.layer for entry in placed], results), results)
            self.placer.settings.limits.check("layers", len(graph), "the model")
            placed = [entry for entry in placed if entry.layer in graph]
            partitions, handed_back = self._substitute(graph, placed)
            if not handed_back:
                break
            _report(handed_back, self.placer.settings)
            failures = [*failures, *handed_back]
        rows = tuple(
            PlacementRow(name, entry.backend.id, entry.refusals, layer.type, layer.origins)
            for entry, layer, name in zip(placed, graph, unique_names(graph.layers), strict=True)
        )
        edges = connect(partitions)
        return PartitionedGraph(
            self, self.signature, choices, failures, placed, rows, graph, partitions, edges
        )

    def with_plain_sizes(self) -> Partitioner:
        """Return a partitioner for the graph with its symbolic sizes replaced by their values.

        Returns `self` if the graph has no symbolic size.
        """
        placer = self.placer
        if (graph := placer.plain(placer.graph)) is placer.graph:
            return self
        static = Placer(graph, placer.backends, placer.settings, placer.fold, NO_SIZES)
        return Partitioner(static, placer.plain(self.signature))

    def _substitute(
        self, graph: Graph, placed: Sequence[Placed]
    ) -> tuple[list[Partition], list[LateFailure]]:
        partitions: list[Partition] = []
        failures: list[LateFailure] = []
        for backend, layers in partition(graph, {entry.layer: entry.backend for entry in placed}):
            view = graph.view(layers)
            key = (backend, view.layers, view.outputs)
            answer = self._answers.get(key) or optimize_subgraph(backend, view, self.placer.plain)
            if isinstance(answer, Partition):
                partitions.append(self._answers.setdefault(key, answer))
            else:
                failures += answer
        return partitions, failures


def _report(failures: Sequence[LateFailure], settings: OptimizerSettings) -> None:
    for failure in failures:
        if settings.late_failure == "error":
            raise failure.error
        log.warning("%s. Placing it elsewhere.", str(failure.error).rstrip("."))


def unique_names(layers: Sequence[AnyLayer]) -> list[str]:
    """Return the layers' names, made unique by adding `#2`, `#3` and so on to repeats."""
    return numbered_repeats([layer.name for layer in layers])
