"""Creates the workloads of an optimized network, and places again what fails."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...errors import BackendError, DeviceLostError, LimitError, ModelError
from ...graph.constant import Constant
from ...graph.tensor import Tensor
from ...optimizer.optimize import OptimizedNetwork
from ...optimizer.partition.substitution import Task
from ...optimizer.partition.support import LateFailure
from ...plugin.workload import Workload
from ...registry.backend import Backend
from ...registry.plugin import failure
from .constants import ConstantStore, Resident


@dataclass(frozen=True)
class Created:
    """A workload, with its constants in place."""

    workload: Workload
    inputs: Sequence[Tensor | Constant]
    residents: Mapping[Tensor | Constant, Resident]


def create_workloads(optimized: OptimizedNetwork, store: ConstantStore) -> dict[Task, Created]:
    """One for each task that has work to do. Late failures change `optimized`."""
    created: dict[Task, Created] = {}
    while True:
        failures = []
        for partition in optimized.partitions:
            for task in partition.tasks:
                empty = not any(tensor.info.size for tensor in task.layer.outputs)
                if task.deleted or empty or task in created:
                    continue
                try:
                    created[task] = _create(partition.backend, task, store)
                except DeviceLostError:
                    raise
                except BackendError as error:
                    failures.append(LateFailure(partition.backend, task.originals, error))
        if not failures:
            tasks = (task for partition in optimized.partitions for task in partition.tasks)
            return {task: created[task] for task in tasks if task in created}
        optimized._distribute(failures)


def _create(backend: Backend, task: Task, store: ConstantStore) -> Created:
    layer = task.layer
    workload = backend.call("create_workload", Workload, required=True, layer=layer)
    inputs = tuple(layer.inputs if workload.inputs is None else workload.inputs)
    residents: dict[Tensor | Constant, Resident] = {}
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
    return Created(workload, inputs, residents)
