"""Loads and runs a subgraph in the worker process, and fetches its timings for profiling."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import backend_core as bc
from backend_core.plugin import Buffers, DeviceTime, Step, Stream

from .model import PackedGraph, RemoteModel, weights_of


class RemoteStream(Stream):
    """A synchronous stream whose `time` runs a step and returns the remote backend's timings."""

    def __init__(self) -> None:
        self.times: list[DeviceTime] | None = None

    def time(self, step: Callable[[], object]) -> Sequence[DeviceTime]:
        self.times = []
        try:
            step()
            return self.times
        finally:
            self.times = None


class RemotePartition:
    """Sends a subgraph to the worker process, and has it optimized, loaded and run there.

    If the worker is restarted, the subgraph is sent again. A model's state passes as ordinary
    inputs and outputs, so none is lost with a worker.
    """

    def __init__(self, model: RemoteModel, subgraph: bc.SubgraphView):
        self._model, self._connection, self._subgraph = model, model.connection, subgraph
        self._handle, self._loaded = self._connection.new_handle(self), False
        with self._connection.turn():
            self.handed_back = self._optimize()
            """The layers that the worker's backend accepted and then rejected, with its reasons."""

    def load(self) -> None:
        with self._connection.turn():
            self._load()

    def bind(self, buffers: Buffers) -> Step:
        return functools.partial(self._run, buffers)

    def _run(self, buffers: Buffers) -> None:
        times = buffers.stream.times if isinstance(buffers.stream, RemoteStream) else None
        with self._connection.turn():
            self._load()
            timed = times is not None
            reply = self._connection.request(
                "run", buffers.inputs, partition=self._handle, timed=timed
            )
        for output, block in zip(buffers.outputs, reply.blocks, strict=True):
            output[...] = np.frombuffer(block, output.dtype).reshape(output.shape)
        if times is not None:
            times += [DeviceTime(str(x), int(a), int(b)) for x, a, b in reply.fields["times"]]

    def _optimize(self) -> dict[bc.Layer[Any], str]:
        self._model.open()
        self._connection.send_weights(weights_of(self._subgraph.layers))
        packed = PackedGraph.of(self._subgraph, self._connection)
        reply = self._connection.request(
            "optimize",
            [packed.data],
            model=self._model.handle,
            partition=self._handle,
            weights=packed.weights,
        )
        self._connection.held.add(self._handle)
        self._loaded = False
        return self._given_back(reply.fields)

    def _load(self) -> None:
        if self._handle not in self._connection.held:
            self._optimize()
        if not self._loaded:
            reply = self._connection.request("load", partition=self._handle)
            if reasons := self._given_back(reply.fields).values():
                raise bc.BackendError("on the worker: " + "; ".join(dict.fromkeys(reasons)))
            self._loaded = True

    def _given_back(self, reply: dict[str, Any]) -> dict[bc.Layer[Any], str]:
        return {self._subgraph.layers[place]: str(reason) for place, reason in reply["handed_back"]}
