"""Places, partitions and substitutes, until no backend gives a layer back."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ...graph.graph import Graph, live_layers
from ...graph.layer import AnyLayer
from ...graph.names import numbered_repeats
from .edges import Edge, connect
from .grouping import partition
from .placement import Choices, Placed, PlacementRow, Placer
from .substitution import Partition, optimize_subgraph
from .support import LateFailure


class Distributor:
    """Keeps the backends' answers, so that a subgraph which comes up again is not offered again."""

    def __init__(self, placer: Placer):
        self.placer = placer
        self.answers: dict[Hashable, Partition] = {}

    def distribute(self, choices: Choices) -> Distribution:
        return Distribution(self, choices)


class Distribution:
    """One way to divide a graph among backends."""

    placed: Sequence[Placed]
    rows: tuple[PlacementRow, ...]
    graph: Graph
    partitions: Sequence[Partition]
    edges: Sequence[Edge]

    def __init__(self, distributor: Distributor, choices: Choices):
        self._placer, self._answers = distributor.placer, distributor.answers
        self.choices = choices
        self.redo()

    def redo(self) -> None:
        """Start from the placement again, without what the backends have withdrawn."""
        while failures := self._attempt():
            self._placer.offers.withdraw(failures)
        self.edges = connect(self.partitions)
        self.rows = tuple(
            PlacementRow(name, entry.backend.id, entry.refusals, layer.type, layer.origins)
            for entry, layer, name in zip(
                self.placed, self.graph, unique_names(self.graph.layers), strict=True
            )
        )

    def _attempt(self) -> list[LateFailure]:
        placed, results = self._placer.place(self.choices), self._placer.graph.outputs
        graph = Graph(live_layers([entry.layer for entry in placed], results), results)
        self._placer.settings.limits.check("layers", len(graph), "the model")
        partitions: list[Partition] = []
        failures: list[LateFailure] = []
        for backend, layers in partition(graph, {entry.layer: entry.backend for entry in placed}):
            view = graph.view(layers)
            key = (backend, view.layers, view.outputs)
            answer = self._answers.get(key) or optimize_subgraph(backend, view)
            if isinstance(answer, Partition):
                partitions.append(self._answers.setdefault(key, answer))
            else:
                failures += answer
        self.placed = [entry for entry in placed if entry.layer in graph]
        self.graph, self.partitions = graph, partitions
        return failures


def unique_names(layers: Sequence[AnyLayer]) -> list[str]:
    """The layers' names, with a number added to each that an earlier layer has."""
    return numbered_repeats([layer.name for layer in layers])
