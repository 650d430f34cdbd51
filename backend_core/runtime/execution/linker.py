"""Binds a plan's workloads to the buffers of a working memory, and adds the copies and waits."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from ...graph.constant import Array
from ...graph.tensor import Tensor, TensorInfo
from ...memory.handles import TensorHandle, TensorHandleFactory, as_bytes, typed
from ...memory.stream import Stream
from ...optimizer.partition.substitution import Task
from ...plugin.workload import Buffers, Step, steps_of
from ...registry.backend import Backend
from ...registry.plugin import failure
from ..plan.buffers import BufferKey, Location
from ..plan.plan import Plan
from .executable import Executable, StepGroup


class Blocks(Protocol):
    """What binding needs of a working memory."""

    def block(self, place: Location, user: TensorHandleFactory) -> Any: ...
    def stream(self, backend: Backend) -> Stream: ...


@dataclass
class ExternalBuffers:
    """The caller's memory, for the inputs that a run is not given and outputs that it keeps."""

    shared: set[str] = field(default_factory=set)
    """The inputs that are read where they lie."""
    written: set[str] = field(default_factory=set)
    """The outputs that are written where they lie."""
    places: dict[BufferKey, dict[TensorHandleFactory, tuple[Any, int]]] = field(
        default_factory=dict
    )
    """For the buffers of those: the block and the offset in each memory that uses them."""
    sources: dict[str, TensorHandle] = field(default_factory=dict)
    """The inputs that are copied, from the host or inside their backend's memory."""
    targets: dict[str, TensorHandle] = field(default_factory=dict)
    """Likewise, outputs."""


def link(plan: Plan, memory: Blocks, external: ExternalBuffers | None = None) -> Executable:
    return _Linker(plan, memory, external or ExternalBuffers()).bind()


class _Linker:
    def __init__(self, plan: Plan, memory: Blocks, external: ExternalBuffers):
        self._plan, self._buffers, self._memory, self._external = (
            plan,
            plan.buffers,
            memory,
            external,
        )
        self._bound = Executable()
        self._busy: StepGroup | None = None

    def bind(self) -> Executable:
        self._bind_inputs()
        edges = list(reversed(self._plan.partitioned.edges))
        for index, partition in enumerate(self._plan.partitioned.partitions):
            while edges and edges[-1].partition == index:
                edge = edges.pop()
                if edge.kind == "copy" and edge.tensor.info.size:
                    source = self._tensor(edge.tensor, edge.source)
                    target = self._tensor(edge.tensor, edge.destination)
                    self._copy(edge.tensor, source, edge.source, target, edge.destination)
            for task in partition.tasks:
                self._bind_task(partition.backend, task)
        self._bind_outputs()
        return self._bound

    def _handle(self, what: Hashable, backend: Backend, info: TensorInfo) -> TensorHandle:
        buffers, memory = self._buffers, self._buffers.memory(what, backend)
        own = isinstance(what, Tensor) and buffers.home(what) is memory
        storage = buffers.storage.get(what) if own and isinstance(what, Tensor) else None
        root, inside = buffers.root((what, memory))
        if root in self._external.places:
            block, offset = self._external.places[root][memory]
            return TensorHandle(memory, block, offset + inside, info, storage)
        place = buffers.place((what, memory))
        return TensorHandle(memory, self._memory.block(place, memory), place.offset, info, storage)

    def _tensor(self, tensor: Tensor, backend: Backend) -> TensorHandle:
        return self._handle(tensor, backend, tensor.info)

    def _work(self, backend: Backend, subject: Task | Tensor, *steps: Step) -> StepGroup:
        return StepGroup(backend, self._memory.stream(backend), subject, steps)

    def _add(self, work: StepGroup) -> None:
        """Add one backend's steps, after a wait for the backend that worked last."""
        bound, busy = self._bound, self._busy
        if busy and busy.backend is not work.backend and type(busy.stream) is not Stream:
            bound.steps.append(busy.stream.finish)
            bound.owners.append(busy)
        # An error that turns up in a wait may be that of any earlier layer, so none is named.
        self._busy = replace(work, steps=())
        bound.steps += work.steps
        bound.owners += [work] * len(work.steps)
        if work.steps or work.outputs:
            bound.groups.append(work)

    def _bind_task(self, backend: Backend, task: Task) -> None:
        outputs = [self._tensor(tensor, backend) for tensor in task.layer.outputs]
        stream = self._memory.stream(backend)
        if (created := self._plan.workloads.get(task)) is None:
            self._bound.groups.append(StepGroup(backend, stream, task, (), outputs))
            return
        inputs = [
            created.residents[operand].handle_of(operand)
            if operand in created.residents
            else self._tensor(operand, backend)  # type: ignore[arg-type]
            for operand in created.inputs
        ]
        scratch = [
            self._handle((task, index), backend, TensorInfo((size,), np.uint8))
            for index, size in enumerate(created.workload.scratch)
        ]
        try:
            buffers = Buffers(_views(inputs), _views(outputs), _views(scratch), stream)
            steps = steps_of(created.workload, buffers)
        except Exception as error:
            raise failure(backend.id, "bind", task.layer, error) from error
        self._add(StepGroup(backend, stream, task, steps, outputs))

    def _copy(
        self,
        tensor: Tensor,
        source: TensorHandle,
        sender: Backend,
        target: TensorHandle,
        receiver: Backend,
    ) -> None:
        def add(backend: Backend, move: Callable[..., None], *operands: object) -> None:
            step = functools.partial(move, *operands, self._memory.stream(backend))
            self._add(self._work(backend, tensor, step))

        if source.factory is target.factory:
            add(sender, source.factory.copy, source, target)
        elif (data := target.host_bytes()) is not None:
            add(sender, source.factory.download, source, data)
        else:
            if (data := source.host_bytes()) is None:
                data = np.empty(source.nbytes, np.uint8)
                add(sender, source.factory.download, source, data)
            add(receiver, target.factory.upload, target, data)

    def _bind_inputs(self) -> None:
        for name, tensor in self._plan.inputs.items():
            backend = self._buffers.homes.get(tensor)
            if backend is None or not tensor.info.size or name in self._external.shared:
                continue
            handle, work = self._tensor(tensor, backend), self._work(backend, tensor)
            if source := self._external.sources.get(name):
                self._copy(tensor, source, backend, handle, backend)
            elif (data := handle.host_bytes()) is not None:
                write = functools.partial(np.copyto, typed(data, tensor.info))
                self._bound.writers.append((name, work, write))
            else:
                self._add(work)
                self._bound.writers.append(
                    (name, work, _mover(handle.factory.upload, handle, work))
                )

    def _bind_outputs(self) -> None:
        plan, bound, external = self._plan, self._bound, self._external
        for name, target in external.targets.items():
            backend = self._buffers.homes[tensor := plan.outputs[name]]
            self._copy(tensor, self._tensor(tensor, backend), backend, target, backend)
        input_names = {tensor: name for name, tensor in plan.inputs.items()}
        unfinished = {self._busy.backend: self._busy} if self._busy else {}
        for name, tensor in plan.outputs.items():
            if name in external.written or name in external.targets:
                continue
            bound.outputs.append((name, tensor.shape, tensor.dtype))
            if tensor.constant:
                bound.visible.append((name, tensor.value))
            elif tensor in input_names:
                bound.passed.append((name, input_names[tensor]))
            elif tensor.info.size:
                backend = self._buffers.homes[tensor]
                handle = self._tensor(tensor, backend)
                if (data := handle.host_bytes()) is not None:
                    bound.visible.append((name, typed(data, tensor.info)))
                else:
                    work = unfinished[backend] = self._work(backend, tensor)
                    bound.readers.append(
                        (name, work, _mover(handle.factory.download, handle, work))
                    )
        bound.unfinished = [work for work in unfinished.values() if type(work.stream) is not Stream]


def _views(handles: list[TensorHandle]) -> list[Any]:
    return [handle.factory.view(handle) for handle in handles]


def _mover(
    move: Callable[[TensorHandle, Array, Stream], None], handle: TensorHandle, work: StepGroup
) -> Callable[[Array], None]:
    return lambda array: move(handle, as_bytes(array), work.stream)
