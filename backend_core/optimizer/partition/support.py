"""Asks backends whether they take a layer, whole or in pieces, and remembers their answers."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from ...errors import BackendError
from ...graph.builder.assembly import Folder
from ...graph.graph import Graph
from ...graph.layer import AnyLayer
from ...plugin.declarations import Support
from ...registry.backend import Backend
from ..settings import Constraint, Settings
from .decomposition import decompose

log = logging.getLogger("backend_core")

EXCLUDED = "kept off this backend by `exclude`"


@dataclass(frozen=True)
class LateFailure:
    """A backend's failure on layers that it had accepted."""

    backend: Backend
    layers: Sequence[AnyLayer]
    error: BackendError


class Offers:
    """Each backend is asked about each layer once."""

    def __init__(self, settings: Settings, fold: Folder):
        self._settings, self._fold = settings, fold
        self._answers: dict[tuple[Backend, AnyLayer], Support] = {}
        self._pieces: dict[AnyLayer, Graph | None] = {}
        self.last_error: BackendError | None = None

    def offer(
        self, backend: Backend, layer: AnyLayer, graph: Graph, rule: Constraint, depth: int = 0
    ) -> list[AnyLayer] | str:
        """The layers that `backend` would run for `layer`, or its reason for not doing so."""
        if backend.id in rule.excluded or backend.id in self._settings.constraint(layer).excluded:
            return EXCLUDED
        if (answer := self._answers.get((backend, layer))) is None:
            answer = self._answers[backend, layer] = backend.call(
                "is_layer_supported", Support, required=True, layer=layer, graph=graph
            )
        if answer:
            return [layer]
        if (pieces := self.pieces(layer, depth)) is None:
            return answer.reason
        taken: list[AnyLayer] = []
        for piece in pieces:
            if isinstance(part := self.offer(backend, piece, pieces, rule, depth + 1), str):
                return f"{answer.reason}; in pieces: {part}"
            taken += part
        return taken

    def pieces(self, layer: AnyLayer, depth: int) -> Graph | None:
        """The layer in simpler ones, which are the same objects each time."""
        if layer not in self._pieces:
            self._settings.limits.check("nesting", depth, f"decomposing layer {layer.name!r}")
            self._pieces[layer] = decompose(layer, self._fold)
        return self._pieces[layer]

    def withdraw(self, failures: Sequence[LateFailure]) -> None:
        """Count these failures as refusals from now on."""
        for failure in failures:
            if self._settings.late_failure == "error":
                raise failure.error
            log.warning("%s. Placing it elsewhere.", str(failure.error).rstrip("."))
            self.last_error = failure.error
            refusal = Support.no(str(failure.error))
            self._answers.update({(failure.backend, layer): refusal for layer in failure.layers})
