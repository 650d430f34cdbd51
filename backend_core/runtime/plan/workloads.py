"""Creates the workloads of a partitioned graph, and collects the failures."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...errors import BackendError, DeviceLostError, LimitError, ModelError
from ...graph.constant import Constant
from ...graph.tensor import Tensor
from ...optimizer.partition.partitioner import PartitionedGraph
from ...optimizer.partition.substitution import Task
from ...optimizer.partition.support import LateFailure
from ...plugin.workload import Workload
from ...registry.backend import Backend
from ...registry.plugin import failure
from .constants import ConstantStore, DeviceConstant


@dataclass(frozen=True)
class CompiledTask:
    """A workload, with its constants in place."""

    workload: Workload
    inputs: Sequence[Tensor | Constant]
    residents: Mapping[Tensor | Constant, DeviceConstant]


def create_workloads(
    partitioned: PartitionedGraph, store: ConstantStore, earlier: Mapping[Task, CompiledTask]
) -> tuple[dict[Task, CompiledTask], list[LateFailure]]:
    """One for each task that has work to do. Those in `earlier` are not created again."""
    created: dict[Task, CompiledTask] = {}
    failures = []
    for partition in partitioned.partitions:
        for task in partition.tasks:
            if task.deleted or not any(tensor.info.size for tensor in task.layer.outputs):
                continue
            try:
                created[task] = earlier.get(task) or _create(partition.backend, task, store)
            except DeviceLostError:
                raise
            except BackendError as error:
                failures.append(LateFailure(partition.backend, task.originals, error))
    return created, failures


def _create(backend: Backend, task: Task, store: ConstantStore) -> CompiledTask:
    layer = task.layer
    workload = backend.call("create_workload", Workload, required=True, layer=layer)
    inputs = tuple(layer.inputs if workload.inputs is None else workload.inputs)
    residents: dict[Tensor | Constant, DeviceConstant] = {}
    own = set(layer.inputs)
    try:
        for operand in inputs:
            if constant := operand if isinstance(operand, Constant) else operand.constant:
                residents[operand] = store.get(backend, constant)
            elif operand not in own:
                raise ValueError(f"its workload reads {operand}, which is not an input")
        if not all(operator.index(size) >= 0 for size in workload.scratch):
            raise ValueError(f"its scratch sizes are {workload.scratch}")
    except (ModelError, LimitError):
        raise
    except Exception as error:
        raise failure(backend.id, "create_workload", layer, error) from error
    return CompiledTask(workload, inputs, residents)
