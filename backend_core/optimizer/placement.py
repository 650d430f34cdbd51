"""Chooses a backend for each layer, and keeps every refusal."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import BackendError, UnsupportedLayerError
from ..graph.assembly import Folder
from ..graph.graph import Graph
from ..graph.layer import AnyLayer
from ..plugin.declarations import Support
from ..registry.backend import Backend
from .pieces import decompose
from .settings import Constraint, Settings

log = logging.getLogger("backend_core")


class Refusal(NamedTuple):
    """Why a backend did not get a layer."""

    backend: str
    reason: str


@dataclass(frozen=True)
class PlacementRow:
    """Where one layer runs."""

    layer: str
    backend: str
    refusals: tuple[Refusal, ...]
    """One for each backend that was asked earlier."""
    type: str
    origins: tuple[str, ...]
    """The nodes of the file that the layer stands for."""


@dataclass(frozen=True)
class Placed:
    layer: AnyLayer
    backend: Backend
    refusals: tuple[Refusal, ...]

    @property
    def row(self) -> PlacementRow:
        layer = self.layer
        return PlacementRow(layer.name, self.backend.id, self.refusals, layer.type, layer.origins)


@dataclass(frozen=True)
class LateFailure:
    """A backend's failure on layers that it had accepted."""

    backend: Backend
    layers: Sequence[AnyLayer]
    error: BackendError


class Placer:
    """Places one graph, again after each round of late failures."""

    def __init__(self, graph: Graph, backends: Iterable[Backend], settings: Settings, fold: Folder):
        self._graph, self._backends = graph, list(backends)
        self._settings, self._fold = settings, fold
        self._answers: dict[tuple[Backend, AnyLayer], Support] = {}
        self._pieces: dict[AnyLayer, Graph | None] = {}
        self._last_error: BackendError | None = None

    def place(self) -> list[Placed]:
        """Every layer, whole or in pieces, in an order that they can run in."""
        placed: list[Placed] = []
        unplaced: list[str] = []
        for layer in self._graph:
            if not self._place(layer, self._graph, self._settings.constraint(layer), placed, 0):
                unplaced.append(self._explain(layer))
        if not unplaced:
            return placed
        message = f"no backend can run {len(unplaced)} of the layers:\n" + "\n".join(unplaced)
        if self._last_error:
            raise BackendError(message) from self._last_error.__cause__
        raise UnsupportedLayerError(message)

    def withdraw(self, failures: Sequence[LateFailure]) -> None:
        """Count these failures as refusals from now on."""
        for failure in failures:
            if self._settings.late_failure == "error":
                raise failure.error
            log.warning("%s. Placing it elsewhere.", str(failure.error).rstrip("."))
            self._last_error = failure.error
            for layer in failure.layers:
                self._answers[failure.backend, layer] = Support.no(str(failure.error))

    def _place(
        self, layer: AnyLayer, graph: Graph, rule: Constraint, placed: list[Placed], depth: int
    ) -> bool:
        refusals: list[Refusal] = []
        for backend in self._candidates(rule):
            taken = self._offer(backend, layer, graph, rule, depth)
            if not isinstance(taken, str):
                placed += [Placed(part, backend, tuple(refusals)) for part in taken]
                return True
            refusals.append(Refusal(backend.id, taken))
        # No one backend takes all of it, but several may between them.
        pieces = self._decomposed(layer, depth)
        return pieces is not None and all(
            self._place(piece, pieces, rule, placed, depth + 1) for piece in pieces
        )

    def _candidates(self, rule: Constraint) -> list[Backend]:
        return [backend for backend in self._backends if rule.pin in (None, backend.id)]

    def _offer(
        self, backend: Backend, layer: AnyLayer, graph: Graph, rule: Constraint, depth: int
    ) -> list[AnyLayer] | str:
        """The layers that `backend` would run for `layer`, or its reason for not doing so."""
        if backend.id in rule.excluded or backend.id in self._settings.constraint(layer).excluded:
            return "kept off this backend by `exclude`"
        if (answer := self._answers.get((backend, layer))) is None:
            answer = self._answers[backend, layer] = backend.call(
                "is_layer_supported", Support, required=True, layer=layer, graph=graph
            )
        if answer:
            return [layer]
        if (pieces := self._decomposed(layer, depth)) is None:
            return answer.reason
        taken: list[AnyLayer] = []
        for piece in pieces:
            if isinstance(part := self._offer(backend, piece, pieces, rule, depth + 1), str):
                return f"{answer.reason}; in pieces: {part}"
            taken += part
        return taken

    def _decomposed(self, layer: AnyLayer, depth: int) -> Graph | None:
        if layer not in self._pieces:
            self._settings.limits.check("nesting", depth, f"decomposing layer {layer.name!r}")
            self._pieces[layer] = decompose(layer, self._fold)
        return self._pieces[layer]

    def _explain(self, layer: AnyLayer) -> str:
        rule = self._settings.constraint(layer)
        reasons = (
            f"{backend.id}: {self._offer(backend, layer, self._graph, rule, 0)}"
            for backend in self._candidates(rule)
        )
        pinned = f", pinned to {rule.pin!r}" if rule.pin else ""
        return f"  {layer.name!r} ({layer.type}{pinned}): {' | '.join(reasons)}"
