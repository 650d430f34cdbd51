"""Opens a backend in the worker process for one model, and asks it which layers it supports."""

from __future__ import annotations

import json
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import backend_core as bc
from backend_core.plugin import Capabilities, Instance, Precision

from .connection import Connection

_INLINE_BYTES = 256
"""The largest constant, in bytes, that is sent to the worker inside a serialized graph.

Larger ones count as weights, which are sent separately, once, and only if needed.
"""


@dataclass(frozen=True)
class PackedGraph:
    """A graph serialized as ONNX for the worker process, without its large constants.

    Those become extra graph inputs, and are sent separately.
    """

    data: bytes
    weights: Sequence[int | None]
    """For each input of the serialized graph, the worker's handle of the constant that it replaces.

    It is None for a real input.
    """

    @classmethod
    def of(cls, graph: bc.Graph, connection: Connection) -> PackedGraph:
        weights = {x: x.constant for layer in graph for x in layer.inputs if _is_weights(x)}
        inputs = {x: bc.Tensor(x.name, x.info) for x in weights}
        handles = {inputs[x]: connection.handle_of(data) for x, data in weights.items() if data}
        layers = [replace(x, inputs=tuple(inputs.get(t, t) for t in x.inputs)) for x in graph]
        view = bc.SubgraphView(layers, graph.outputs)
        data = bc.to_onnx(view, exact=True).SerializeToString()
        return cls(data, [handles.get(tensor) for tensor in view.inputs])


def weights_of(layers: Sequence[bc.Layer[Any]]) -> list[bc.Constant]:
    return [x.constant for layer in layers for x in layer.inputs if x.constant and _is_weights(x)]


def _is_weights(tensor: bc.Tensor) -> bool:
    return tensor.constant is not None and tensor.info.nbytes > _INLINE_BYTES


class RemoteModel:
    def __init__(self, connection: Connection, backend: str, options: Mapping[str, Any]):
        try:
            self._opening = {"backend": backend, "options": json.loads(json.dumps(dict(options)))}
        except (TypeError, ValueError) as error:
            raise bc.OptionError(f"the options for a worker must fit in JSON: {error}") from None
        self.connection, self.handle = connection, connection.new_handle(self)
        self._answers = weakref.WeakKeyDictionary[bc.Layer[Any], Precision | str]()
        with connection.turn():
            self.open()

    def open(self) -> None:
        """Open this model's backend on the worker, unless it is already open there."""
        if self.handle in self.connection.held:
            return
        request = self.connection.request
        opened = request("open", (), starting=True, model=self.handle, **self._opening).fields
        self.connection.held.add(self.handle)
        self.instance = Instance(str(opened["description"]), driver=str(opened["driver"]))
        self.capabilities = Capabilities(skipped_passes=frozenset(opened["skipped_passes"]))
        self._layer_types = frozenset(opened["layer_types"])

    def answer(self, layer: bc.Layer[Any], graph: bc.Graph | None = None) -> Precision | str:
        """Return the Precision with which the remote backend runs `layer`, or why it refuses to.

        Answers are cached. To save round trips, one request asks about all the layers of `graph`.
        """
        if layer not in self._answers:
            self._ask(graph if graph and layer in graph else bc.Graph([layer], layer.outputs))
        return self._answers[layer]

    def _ask(self, graph: bc.Graph) -> None:
        unsent = {layer: reason for layer in graph if (reason := self._obstacle(layer))}
        self._answers.update(unsent)
        if not (view := graph.view(layer for layer in graph if layer not in unsent)):
            return
        packed = PackedGraph.of(view, self.connection)

        def ask() -> dict[bc.Layer[Any], dict[str, Any]]:
            arguments: dict[str, Any] = {"model": self.handle, "weights": packed.weights}
            reply = self.connection.request("support", [packed.data], **arguments)
            return dict(zip(view, reply.fields["answers"], strict=True))

        with self.connection.turn():
            self.open()
            answers = ask()
            # A backend may look at the weights of the layer, and then also at its neighbours'.
            for everything in (False, True):
                if waiting := [x for x, answer in answers.items() if "needs_weights" in answer]:
                    self.connection.send_weights(weights_of(view.layers if everything else waiting))
                    answers = ask()
        for layer, answer in answers.items():
            refused = "refusal" in answer
            self._answers[layer] = (
                answer["refusal"] if refused else Precision(**answer["precision"])
            )

    def _obstacle(self, layer: bc.Layer[Any]) -> str | None:
        """Return why the layer cannot be sent to the worker, or None if it can.

        Only a plugin's layer types, and those of a newer release, can be affected.
        """
        if layer.type not in self._layer_types:
            return f"the worker has no layer type {layer.type}"
        if getattr(bc.layers, layer.type, None) is not type(layer.descriptor):
            try:
                PackedGraph.of(bc.Graph([layer], layer.outputs), self.connection)
            except bc.UnsupportedLayerError as error:
                return str(error)
        return None
