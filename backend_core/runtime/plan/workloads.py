"""Creates the workloads of a partitioned graph, and collects the failures."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from ...errors import BackendError, DeviceLostError, LimitError, ModelError
from ...graph.constant import Constant
from ...graph.tensor import Tensor
from ...optimizer.partition.partitioner import PartitionedGraph
from ...optimizer.partition.substitution import Partition, Task
from ...optimizer.partition.support import LateFailure
from ...plugin.workload import Workload
from ...registry.backend import Backend
from ...registry.plugin import failure
from ...sizes.guards import caused_by
from ...sizes.size import Size, planned_value
from .constants import ConstantStore, DeviceConstant


@dataclass(frozen=True)
class CompiledTask:
    """One layer's workload, with the constants that it reads uploaded to the backend's memory."""

    workload: Workload
    inputs: Sequence[Tensor | Constant]
    residents: Mapping[Tensor | Constant, DeviceConstant]
    identity: Hashable


def create_workloads(
    partitioned: PartitionedGraph, store: ConstantStore, earlier: Mapping[Task, CompiledTask]
) -> tuple[dict[Task, CompiledTask], list[LateFailure]]:
    """Compile each layer, and return (the workloads by task, the backends' failures).

    Deleted layers and those with only empty outputs get no workload. Matching workloads in
    `earlier` are reused.
    """
    reusable = {compiled.identity: compiled for compiled in earlier.values()}
    created: dict[Task, CompiledTask] = {}
    failures = []
    for partition in partitioned.partitions:
        for task, identity in zip(partition.tasks, _identities(partition), strict=True):
            if task.deleted or all(map(is_empty, task.layer.outputs)):
                continue
            try:
                with caused_by(task.layer):
                    created[task] = reusable.get(identity) or _create(
                        partition.backend, task, identity, store
                    )
            except DeviceLostError:
                raise
            except BackendError as error:
                failures.append(LateFailure(partition.backend, task.originals, error))
    return created, failures


def is_empty(tensor: Tensor) -> bool:
    """Whether the tensor has no elements. Guards keep that the same in every run of a plan."""
    return not all(map(planned_value, tensor.shape))


def _identities(partition: Partition) -> Sequence[Hashable]:
    """Return a key for each of the partition's tasks, equal only if one workload can serve both.

    A partition made for concrete sizes is rebuilt when the sizes change. The keys let its unchanged
    layers keep their workloads, although their tasks are new objects.
    """
    if partition.plain is None:
        return partition.tasks
    shown = dict(zip(partition.subgraph, partition.plain, strict=True))

    def identity(task: Task) -> Hashable:
        assert task.plain
        stored = map(partition.storage.get, task.layer.inputs + task.layer.outputs)
        return (
            (partition.backend, task.plain.name, task.plain.type),
            (task.plain.inputs, task.plain.outputs, *map(shown.__getitem__, task.originals)),
            *(entry and (entry.nbytes, entry.offset, repr(entry.form)) for entry in stored),
        )

    return list(map(identity, partition.tasks))


def _create(backend: Backend, task: Task, identity: Hashable, store: ConstantStore) -> CompiledTask:
    layer = task.plain or task.layer
    workload = backend.call("create_workload", Workload, required=True, layer=layer)
    inputs = tuple(layer.inputs if workload.inputs is None else workload.inputs)
    residents: dict[Tensor | Constant, DeviceConstant] = {}
    own: dict[Tensor | Constant, Tensor] = dict(zip(layer.inputs, task.layer.inputs, strict=True))
    try:
        for operand in inputs:
            if constant := operand if isinstance(operand, Constant) else operand.constant:
                residents[operand] = store.get(backend, constant)
            elif operand not in own:
                raise ValueError(f"its workload reads {operand}, which is not an input")
        if not all(
            (size if type(size) is Size else operator.index(size)) >= 0 for size in workload.scratch
        ):
            raise ValueError(f"its scratch sizes are {workload.scratch}")
    except (ModelError, LimitError):
        raise
    except Exception as error:
        raise failure(backend.id, "create_workload", layer, error) from error
    return CompiledTask(workload, [own.get(x, x) for x in inputs], residents, identity)
