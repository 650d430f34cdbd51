"""The hooks of the backend `remote`.

It fuses each partition into one layer, which runs in one request to the worker process.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from backend_core import Graph, Layer, SubgraphView, layers
from backend_core.plugin import (
    BackendInfo,
    Capabilities,
    Instance,
    OptimizationViews,
    Option,
    Precision,
    Stream,
    Support,
    Workload,
    hookimpl,
)

from .connection import Connection
from .model import RemoteModel
from .partition import RemotePartition, RemoteStream

OPTIONS = (
    Option(
        "command",
        str,
        None,
        "What starts `backend-core worker`, as in 'ssh board backend-core worker'.",
        scope="backend",
        required=True,
    ),
    Option("backend", str, "", "The worker's backend to use; by default, its first."),
    Option("options", dict, {}, "The options of that backend."),
    Option("timeout", float, 600.0, "The seconds after which a request has hung.", scope="backend"),
    Option(
        "start_timeout",
        float,
        120.0,
        "The same for starting the worker, and for opening its backend.",
        scope="backend",
    ),
)


@hookimpl
def backend_info() -> BackendInfo:
    description = "A backend of another process or machine"
    return BackendInfo("remote", (1, 1), description=description, priority=200, options=OPTIONS)


@hookimpl
def create_backend_context(options: Mapping[str, Any]) -> Connection:
    return Connection(options["command"], options["timeout"], options["start_timeout"])


@hookimpl
def close_backend_context(context: Connection) -> None:
    context.close()


@hookimpl
def create_model_context(context: Connection, options: Mapping[str, Any]) -> RemoteModel:
    return RemoteModel(context, options["backend"], options["options"])


@hookimpl
def close_model_context(context: Connection, model_context: RemoteModel) -> None:
    context.release(model_context.handle)


@hookimpl
def opened_instance(model_context: RemoteModel) -> Instance:
    return model_context.instance


@hookimpl
def opened_capabilities(model_context: RemoteModel) -> Capabilities:
    return model_context.capabilities


@hookimpl
def is_layer_supported(layer: Layer[Any], graph: Graph, model_context: RemoteModel) -> Support:
    answer = model_context.answer(layer, graph)
    return Support.no(answer) if isinstance(answer, str) else Support.yes()


@hookimpl
def layer_precision(layer: Layer[Any], model_context: RemoteModel) -> Precision | None:
    answer = model_context.answer(layer)
    return None if isinstance(answer, str) else answer


@hookimpl
def optimize_subgraph_view(subgraph: SubgraphView, model_context: RemoteModel) -> OptimizationViews:
    views, partition = OptimizationViews(subgraph), RemotePartition(model_context, subgraph)
    for layer, reason in partition.handed_back.items():
        views.fail([layer], reason)
    if not partition.handed_back:
        views.fuse(subgraph, layers.Precompiled(partition), constants=False)
    return views


@hookimpl
def create_workload(layer: Layer[layers.Precompiled]) -> Workload:
    partition: RemotePartition = layer.descriptor.payload
    partition.load()
    return Workload(partition.bind)


@hookimpl
def create_stream() -> Stream:
    return RemoteStream()


@hookimpl
def allocated_bytes(context: Connection) -> int | None:
    with context.turn():
        count = context.request("memory").fields["bytes"]
    return None if count is None else int(count)
