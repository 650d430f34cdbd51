"""Calls a backend's `optimize_subgraph_view`, and validates the substitutions that it returns."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ...errors import BackendError
from ...graph.graph import SubgraphView, rewired
from ...graph.instantiation import Instantiation
from ...graph.layer import AnyLayer, Layer
from ...graph.tensor import Tensor
from ...memory.storage import Storage
from ...plugin.views import OptimizationViews
from ...registry.backend import Backend
from ...sizes import Size
from ...sizes.guards import caused_by
from .support import LateFailure


@dataclass(frozen=True, eq=False)
class Task:
    """One layer of a partition after the backend's substitutions, which becomes one workload."""

    layer: AnyLayer
    originals: tuple[AnyLayer, ...]
    """The placed layers that this task replaces, alone or together with neighbouring tasks."""
    deleted: bool = False
    """Whether the backend removed the layer, so that its output just aliases its input."""
    plain: AnyLayer | None = None
    """The layer at the concrete sizes that its backend saw, if that lacks `dynamic_shapes`."""


@dataclass(frozen=True, eq=False)
class Partition:
    """One backend's share of the graph: the subgraph that it was given, and what it made of it.

    `tasks` are the layers that it will run, after its fusions. `storage` describes the tensors that
    it keeps in a layout of its own or inside another tensor.
    """

    backend: Backend
    subgraph: SubgraphView
    tasks: Sequence[Task]
    storage: Mapping[Tensor, Storage]
    plain: SubgraphView | None = None
    """The subgraph at the concrete sizes that a backend without `dynamic_shapes` was shown.

    The partition holds only for those sizes. It is None if the backend saw `subgraph` itself.
    """


def optimize_subgraph(
    backend: Backend, subgraph: SubgraphView, plain: Instantiation
) -> Partition | list[LateFailure]:
    """Have `backend` optimize a subgraph. Return the Partition, or the layers that it failed on.

    An invalid answer raises BackendError. A backend without `dynamic_shapes` is shown concrete
    sizes, and its answer is mapped back to the symbolic tensors that other partitions use.
    """
    shown = subgraph if backend.capabilities.dynamic_shapes else plain(subgraph)
    with caused_by(subgraph.layers[0]):
        answer = _optimize(backend, shown)
    if shown is subgraph:
        return answer
    symbolic = plain.originals

    def originals(layers: Sequence[AnyLayer]) -> tuple[AnyLayer, ...]:
        return tuple(symbolic.get(layer, layer) for layer in layers)

    if not isinstance(answer, Partition):
        return [replace(failure, layers=originals(failure.layers)) for failure in answer]
    groups = {id(task.originals): originals(task.originals) for task in answer.tasks}
    tasks = [
        Task(
            symbolic.get(task.layer) or rewired(task.layer, symbolic),
            groups[id(task.originals)],
            task.deleted,
            task.layer,
        )
        for task in answer.tasks
    ]
    storage = {
        symbolic.get(tensor, tensor): replace(entry, alias=symbolic.get(entry.alias, entry.alias))
        for tensor, entry in answer.storage.items()
    }
    return Partition(backend, subgraph, tasks, storage, shown)


def _optimize(backend: Backend, subgraph: SubgraphView) -> Partition | list[LateFailure]:
    try:
        views = backend.call("optimize_subgraph_view", OptimizationViews, subgraph=subgraph)
    except BackendError as error:
        return [LateFailure(backend, subgraph.layers, error)]
    if views is None:
        return Partition(backend, subgraph, [Task(layer, (layer,)) for layer in subgraph], {})
    try:
        _check_mentions(views, subgraph)
        if views.failed:
            return [
                LateFailure(backend, [layer], _handed_back(backend, layer, reason))
                for layer, reason in views.failed
            ]
        tasks = _ordered(_tasks(views), subgraph)
        storage = _storage(views, tasks, backend.memory.alignment)
    except ValueError as error:
        raise BackendError(
            f"backend {backend.id!r} gave a wrong answer to optimize_subgraph_view: {error}"
        ) from None
    return Partition(backend, subgraph, tasks, storage)


def _handed_back(backend: Backend, layer: AnyLayer, reason: str) -> BackendError:
    return BackendError(
        f"backend {backend.id!r} failed in optimize_subgraph_view "
        f"for layer {layer.name!r} ({layer.type}): {reason}"
    )


def _check_mentions(views: OptimizationViews, subgraph: SubgraphView) -> None:
    if views.subgraph is not subgraph:
        raise ValueError("the views are of another subgraph")
    if not all(entry.originals for entry in views.substitutions):
        raise ValueError("a substitution replaces no layer")
    mentions = [layer for entry in views.substitutions for layer in entry.originals]
    mentions += [*views.deleted, *(layer for layer, _ in views.failed)]
    for layer in mentions:
        if not isinstance(layer, Layer) or layer not in subgraph:
            raise ValueError(f"{layer} is not in the subgraph")
    for layer, count in Counter(mentions).items():
        if count > 1:
            raise ValueError(f"{layer} is mentioned {count} times")
    for layer in (layer for entry in views.substitutions for layer in entry.replacements):
        if not isinstance(layer, Layer) or not all(
            isinstance(tensor, Tensor) for tensor in (*layer.inputs, *layer.outputs)
        ):
            raise ValueError(f"the replacement {layer} is not a layer on tensors")


def _tasks(views: OptimizationViews) -> list[Task]:
    """Return a Task for each layer that the backend left alone, deleted or substituted in.

    They are sorted by the last original layer that each stands for, to keep tensor lifetimes short.
    """
    tasks = [Task(layer, (layer,)) for layer in views.untouched]
    tasks += [Task(layer, (layer,), deleted=True) for layer in views.deleted]
    for entry in views.substitutions:
        tasks += [Task(layer, entry.originals) for layer in entry.replacements]
    position = {layer: index for index, layer in enumerate(views.subgraph)}
    ends: dict[int, int] = {}
    for task in tasks:
        if id(task.originals) not in ends:
            ends[id(task.originals)] = max(map(position.__getitem__, task.originals))
    return sorted(tasks, key=lambda task: ends[id(task.originals)])


def _ordered(tasks: Sequence[Task], subgraph: SubgraphView) -> list[Task]:
    """Sort the tasks topologically. Raises ValueError if they do not form a valid subgraph."""
    given = set(subgraph.inputs)
    producers: dict[Tensor, int] = {}
    for index, task in enumerate(tasks):
        for tensor in task.layer.outputs:
            if tensor.constant or tensor in given or tensor in producers:
                raise ValueError(f"{task.layer} writes {tensor}, which already has a source")
            producers[tensor] = index
    for tensor in subgraph.outputs:
        if tensor not in producers:
            raise ValueError(f"{tensor} is needed outside the subgraph, but nothing makes it")
    readers: list[list[int]] = [[] for _ in tasks]
    waits = [0] * len(tasks)
    for index, task in enumerate(tasks):
        for tensor in task.layer.inputs:
            if tensor in producers:
                readers[producers[tensor]].append(index)
                waits[index] += 1
            elif not tensor.constant and tensor not in given:
                raise ValueError(f"{task.layer} reads {tensor}, but nothing makes it")
    ready = [index for index, wait in enumerate(waits) if not wait]
    ordered = []
    while ready:
        index = heapq.heappop(ready)
        ordered.append(tasks[index])
        for reader in readers[index]:
            waits[reader] -= 1
            if not waits[reader]:
                heapq.heappush(ready, reader)
    if len(ordered) < len(tasks):
        stuck = next(task for task, wait in zip(tasks, waits, strict=True) if wait)
        raise ValueError(f"the substitutions form a cycle, at or before {stuck.layer}")
    return ordered


def _storage(
    views: OptimizationViews, tasks: Sequence[Task], alignment: int
) -> dict[Tensor, Storage]:
    storage = {tensor: _with_plain_offset(entry) for tensor, entry in views.storage.items()}
    for tensor, entry in storage.items():
        if not isinstance(entry, Storage):
            raise ValueError(f"{entry!r}, given for {tensor}, is not a Storage")
        if entry.nbytes < 0 or entry.alignment < 1 or entry.alignment.bit_count() != 1:
            raise ValueError(f"the storage of {tensor} has an impossible size or alignment")
    for layer in views.deleted:
        source, result = layer.inputs[0], layer.output
        same = (source.info.nbytes, source.dtype) == (result.info.nbytes, result.dtype)
        if not same or source.constant or len(layer.outputs) > 1:
            raise ValueError(f"{layer} cannot be deleted: its output is not its input's bytes")
        if result not in storage:
            if source in storage and storage[source].form is not None:
                raise ValueError(f"{layer} is deleted, but its input has a private layout (`form`)")
            storage[result] = Storage(nbytes=result.info.nbytes, alias=source)
    made = {tensor for task in tasks for tensor in task.layer.outputs}
    known = made.union(views.subgraph.inputs)
    for tensor, entry in storage.items():
        if tensor not in made:
            raise ValueError(f"{tensor} is given a storage, but is not made in the subgraph")
        if entry.form is None and entry.nbytes != tensor.info.nbytes:
            raise ValueError(
                f"the storage of {tensor} has no `form`, so it must be dense: "
                f"{tensor.info.nbytes} bytes, not {entry.nbytes}"
            )
        if entry.form is not None and entry.to_logical is None:
            raise ValueError(f"the storage of {tensor} has a `form`, but has no `to_logical`")
        if views.subgraph.is_output(tensor) and (
            entry.form is not None or entry.offset % alignment
        ):
            raise ValueError(f"{tensor} leaves the subgraph, so it must be dense and aligned")
        if (base := entry.alias) is not None:
            room = storage[base].nbytes if base in storage else base.info.nbytes
            if base not in known or not 0 <= entry.offset <= room - entry.nbytes:
                raise ValueError(f"{tensor} does not lie inside its alias {base}")
    _check_aliases_end(storage)
    return storage


def _with_plain_offset(entry: Storage) -> Storage:
    """Return `entry` with a symbolic byte offset replaced by its current value, under a guard.

    Offsets must be fixed, since one layout of the buffers serves runs of many sizes.
    """
    varies = isinstance(entry, Storage) and isinstance(entry.offset, Size)
    return replace(entry, offset=int(entry.offset)) if varies else entry


def _check_aliases_end(storage: Mapping[Tensor, Storage]) -> None:
    visited: dict[Tensor, Tensor] = {}
    for start in storage:
        tensor: Tensor | None = start
        while tensor is not None and tensor in storage and tensor not in visited:
            visited[tensor] = start
            tensor = storage[tensor].alias
        if tensor is not None and visited.get(tensor) is start:
            raise ValueError(f"the aliases of {tensor} form a cycle")
