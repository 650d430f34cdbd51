"""Chooses a backend for each layer, and records why the preferred backends refused it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...errors import BackendError, UnsupportedLayerError
from ...graph.builder.assembly import Folder
from ...graph.graph import Graph
from ...graph.instantiation import Instantiation
from ...graph.layer import AnyLayer
from ...graph.layers.base import Layout
from ...graph.tensor import Tensor
from ...plugin.declarations import Support
from ...registry.backend import Backend
from ...sizes.guards import caused_by
from ...sizes.values import SizeValues
from ..settings import Constraint, OptimizerSettings
from .layouts import LayoutConverter
from .support import LateFailure, SupportQueries, Withdrawn

SLOWER = "accepted, but the model is faster with it elsewhere"

Choices = Mapping[AnyLayer, Sequence[Backend]]
"""For some layers, an order of preference among backends that overrides the user's."""


class Refusal(NamedTuple):
    """A backend's reason for not running a layer."""

    backend: str
    reason: str


@dataclass(frozen=True)
class PlacementRow:
    """One row of a model's `placement`: a layer, its backend, and why others refused it."""

    layer: str
    backend: str
    refusals: tuple[Refusal, ...]
    """A refusal from each backend that the user prefers to the chosen one."""
    type: str
    origins: tuple[str, ...]
    """The nodes of the file that the layer stands for."""


@dataclass(frozen=True)
class Placed:
    """A layer, and the backend that it is assigned to."""

    layer: AnyLayer
    backend: Backend
    refusals: tuple[Refusal, ...]
    source: AnyLayer
    """The graph's original layer: this one, or the one that it was made for.

    Decompositions and layout transposes make such new layers.
    """


class Placer:
    """Assigns each layer of a graph to the first backend that accepts it, whole or decomposed.

    If no one backend takes all the parts of a decomposed layer, they are spread over several.
    """

    def __init__(
        self,
        graph: Graph,
        backends: Iterable[Backend],
        settings: OptimizerSettings,
        fold: Folder,
        sizes: SizeValues,
    ):
        self.graph, self.backends, self.settings = graph, list(backends), settings
        self.fold, self.sizes = fold, sizes
        self.plain = Instantiation(sizes.of)
        """Replaces symbolic sizes with concrete ones, for backends without `dynamic_shapes`."""
        self.support = SupportQueries(settings, fold, self.plain)
        self.layouts = LayoutConverter(graph, self.backends, fold)

    def place(self, choices: Choices, failures: Sequence[LateFailure]) -> list[Placed]:
        """Assign every layer, whole or decomposed, to a backend, and return them in running order.

        `choices` overrides the order of backends for some layers. `failures` bars layers from
        backends that have failed on them. If no backend takes a layer, this raises
        UnsupportedLayerError, or BackendError if there were `failures`.
        """
        withdrawn = {
            (failure.backend, layer): Support.no(str(failure.error))
            for failure in failures
            for layer in failure.layers
        }
        attempt = _Attempt(self, withdrawn)
        for layer in self.graph:
            with caused_by(layer):
                attempt.add(layer, choices.get(layer, self.backends))
        attempt.require(self.graph.outputs)
        if not (unplaced := attempt.unplaced):
            return attempt.placed
        message = f"no backend can run {len(unplaced)} of the layers:\n" + "\n".join(unplaced)
        if failures:
            raise BackendError(message) from failures[-1].error.__cause__
        raise UnsupportedLayerError(message)


@dataclass(frozen=True)
class _PlacementRequest:
    """A layer that needs a backend, with the user's constraints and the order of backends to try.

    `source` is the graph's original layer: `layer` itself, or the one that `layer` is a decomposed
    part or a layout transpose of. `depth` counts the decompositions in between.
    """

    layer: AnyLayer
    graph: Graph
    source: AnyLayer
    rule: Constraint
    order: Sequence[Backend]
    depth: int = 0


class _Attempt:
    """One pass of placement over a graph, which assigns its layers to backends one by one.

    `placed` collects the results, and `unplaced` a message for each layer that no backend takes. A
    transpose between channels-first and channels-last is placed only once something reads it.
    """

    def __init__(self, placer: Placer, withdrawn: Withdrawn):
        self._withdrawn = withdrawn
        self._placer, self._support, self._layouts = placer, placer.support, placer.layouts
        self.placed: list[Placed] = []
        self.unplaced: list[str] = []
        self._made: set[Tensor] = set(placer.graph.inputs)
        self._on_demand: dict[Tensor, _PlacementRequest] = {}
        self._converted: dict[Tensor, Layout] = {}

    def add(self, layer: AnyLayer, order: Sequence[Backend]) -> None:
        rule = self._placer.settings.constraint(layer)
        request = _PlacementRequest(layer, self._placer.graph, layer, rule, order)
        if layer in self._layouts.borders:
            self._on_demand[layer.output] = request
        else:
            self._place_or_explain(request)

    def require(self, tensors: Iterable[Tensor]) -> None:
        """Place the layout transposes that produce `tensors`, which were put off until needed."""
        for tensor in tensors if self._on_demand else ():
            chain = []
            while tensor not in self._made and (request := self._on_demand.pop(tensor, None)):
                chain.append(request)
                tensor = request.layer.inputs[0]
            for request in reversed(chain):
                self._place_or_explain(request)

    def _place_or_explain(self, request: _PlacementRequest) -> None:
        if (refusals := self._place(request)) is not None:
            layer, pin = request.layer, request.rule.pin
            reasons = " | ".join(f"{backend}: {reason}" for backend, reason in refusals)
            pinned = f", pinned to {pin!r}" if pin else ""
            self.unplaced.append(f"  {layer.name!r} ({layer.type}{pinned}): {reasons}")

    def _place(self, request: _PlacementRequest) -> Sequence[Refusal] | None:
        """Place one layer, whole or decomposed. Returns None on success, or else the refusals."""
        reasons: dict[Backend, str] = {}
        for backend in self._allowed(request.order, request.rule):
            if isinstance(answer := self._offer(backend, request), str):
                reasons[backend] = answer
            else:
                self._accept(request, backend, *answer, self._refusals(request, backend, reasons))
                return None
        # No one backend takes all of it, but several may between them.
        parts, depth = self._support.decomposition(request.layer, request.depth), request.depth + 1
        if parts is not None and all(
            self._place(replace(request, layer=part, graph=parts, depth=depth)) is None
            for part in parts
        ):
            return None
        return [Refusal(backend.id, reason) for backend, reason in reasons.items()]

    def _allowed(self, backends: Sequence[Backend], rule: Constraint) -> Sequence[Backend]:
        return [backend for backend in backends if backend.id == rule.pin] if rule.pin else backends

    def _offer(
        self, backend: Backend, request: _PlacementRequest
    ) -> tuple[list[AnyLayer], AnyLayer, Layout | None] | str:
        """Offer a layer to `backend`, and return the backend's reason if it refuses.

        Otherwise return the layers that the backend would run, the version of the layer that it
        accepted, and the layout that this version was converted to, or None.
        """
        layer = request.layer
        arriving = next((self._converted[x] for x in layer.inputs if x in self._converted), None)
        reason = ""
        for form, layout in self._layouts.choices(layer, backend, arriving):
            graph = request.graph if form is layer else Graph([form], form.outputs)
            taken = self._support.offer(
                backend, form, graph, request.rule, self._withdrawn, request.depth
            )
            if not isinstance(taken, str):
                return taken, form, layout
            reason = taken
        return reason

    def _refusals(
        self, request: _PlacementRequest, taker: Backend, reasons: Mapping[Backend, str]
    ) -> tuple[Refusal, ...]:
        """Return a Refusal for each backend that the user prefers to the chosen one, `taker`."""
        refusals = []
        for backend in self._allowed(self._placer.backends, request.rule):
            if backend is taker:
                break
            answer = reasons[backend] if backend in reasons else self._offer(backend, request)
            refusals.append(Refusal(backend.id, answer if isinstance(answer, str) else SLOWER))
        return tuple(refusals)

    def _accept(
        self,
        request: _PlacementRequest,
        backend: Backend,
        taken: Sequence[AnyLayer],
        form: AnyLayer,
        layout: Layout | None,
        refusals: tuple[Refusal, ...],
    ) -> None:
        layer = request.layer
        if layout:
            for x, converted in zip(layer.inputs, form.inputs, strict=True):
                if converted is not x and not x.constant and converted not in self._on_demand:
                    self._defer(request, self._layouts.transpose(layer, x, converted, layout))
            for y, converted in zip(layer.outputs, form.outputs, strict=True):
                if converted is not y:
                    self._defer(
                        request, self._layouts.transpose(layer, converted, y, layout, back=True)
                    )
                    self._converted[y] = layout
        if self._layouts:
            self.require(form.inputs)
            self._made.update(form.outputs)
        self.placed += [Placed(part, backend, refusals, request.source) for part in taken]

    def _defer(self, request: _PlacementRequest, transpose: AnyLayer) -> None:
        # A backend that wants a layout need not be able to transpose, so the pin does not pass on.
        rule = Constraint(excluded=request.rule.excluded)
        graph = Graph([transpose], transpose.outputs)
        self._on_demand[transpose.output] = _PlacementRequest(
            transpose, graph, request.source, rule, request.order
        )
