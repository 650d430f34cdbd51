"""Answers, on the worker, the client's question of which layers of a network a backend supports."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from ..graph.builder.network import Network
from ..graph.graph import Graph
from ..graph.instantiation import Instantiation
from ..graph.layer import AnyLayer
from ..optimizer.partition.layouts import LayoutConverter
from ..optimizer.partition.support import SupportQueries
from ..optimizer.settings import Constraint, OptimizerSettings
from ..plugin.declarations import Support
from ..plugin.precision import coarsest
from ..runtime.inspection import constant_folder
from ..runtime.selection import Selection
from .weights import WeightsMissing


def support_answers(network: Network, selection: Selection) -> Iterator[dict[str, Any]]:
    """Yield a dict for each layer, saying whether the first backend of `selection` supports it.

    The dict has the backend's precision, its reason for refusing, or "needs_weights" if it must
    first be sent the weights. A layer is offered as the optimizer offers it: in the backend's
    layout, and then decomposed.
    """
    backend, fold = next(iter(selection)), constant_folder(selection)
    graph = Graph(network.layers, network.outputs.values())
    layouts = LayoutConverter(graph, [backend], fold)
    queries = SupportQueries(OptimizerSettings(), fold, Instantiation(int))

    def answer(layer: AnyLayer) -> dict[str, Any]:
        form, _ = layouts.choices(layer, backend, None)[0]
        around = graph if form is layer else Graph([form], form.outputs)
        if not isinstance(taken := queries.offer(backend, form, around, Constraint(), {}), str):
            return {"precision": asdict(coarsest(map(backend.precision, taken)))}
        # The other side decomposes a refused layer itself, and adds the reasons for the parts.
        whole = backend.call("is_layer_supported", Support, required=True, layer=form, graph=around)
        return {"refusal": str(whole.reason)}

    for layer in graph:
        try:
            yield answer(layer)
        except WeightsMissing:
            yield {"needs_weights": True}
