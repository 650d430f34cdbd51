"""Asks backends whether they take a layer, whole or decomposed, and remembers their answers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...errors import BackendError
from ...graph.builder.assembly import Folder
from ...graph.graph import Graph
from ...graph.layer import AnyLayer
from ...plugin.declarations import Support
from ...registry.backend import Backend
from ..settings import Constraint, OptimizerSettings
from .decomposition import decompose

EXCLUDED = "kept off this backend by `exclude`"


@dataclass(frozen=True)
class LateFailure:
    """A backend's failure on layers that it had accepted."""

    backend: Backend
    layers: Sequence[AnyLayer]
    error: BackendError


Withdrawn = Mapping[tuple[Backend, AnyLayer], Support]
"""The refusals that take the place of a backend's first answer, after late failures."""


class SupportQueries:
    """Each backend is asked about each layer once."""

    def __init__(self, settings: OptimizerSettings, fold: Folder):
        self._settings, self._fold = settings, fold
        self._answers: dict[tuple[Backend, AnyLayer], Support] = {}
        self._decompositions: dict[AnyLayer, Graph | None] = {}

    def offer(
        self,
        backend: Backend,
        layer: AnyLayer,
        graph: Graph,
        rule: Constraint,
        withdrawn: Withdrawn,
        depth: int = 0,
    ) -> list[AnyLayer] | str:
        """The layers that `backend` would run for `layer`, or its reason for not doing so."""
        if backend.id in rule.excluded or backend.id in self._settings.constraint(layer).excluded:
            return EXCLUDED
        key = (backend, layer)
        if (answer := withdrawn.get(key, self._answers.get(key))) is None:
            answer = self._answers[key] = backend.call(
                "is_layer_supported", Support, required=True, layer=layer, graph=graph
            )
        if answer:
            return [layer]
        if (pieces := self.decomposition(layer, depth)) is None:
            return answer.reason
        taken: list[AnyLayer] = []
        for piece in pieces:
            if isinstance(
                part := self.offer(backend, piece, pieces, rule, withdrawn, depth + 1), str
            ):
                return f"{answer.reason}; in pieces: {part}"
            taken += part
        return taken

    def decomposition(self, layer: AnyLayer, depth: int) -> Graph | None:
        """The layer in simpler ones, which are the same objects each time."""
        if layer not in self._decompositions:
            self._settings.limits.check("nesting", depth, f"decomposing layer {layer.name!r}")
            self._decompositions[layer] = decompose(layer, self._fold)
        return self._decompositions[layer]
