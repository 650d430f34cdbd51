"""Binds a plan's workloads to the buffers of a working memory, and adds the copies and waits."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from ...graph.tensor import Tensor, TensorInfo
from ...memory.handles import TensorHandle, TensorHandleFactory
from ...memory.stream import Stream
from ...optimizer.partition.substitution import Task
from ...plugin.workload import Buffers, steps_of
from ...registry.backend import Backend
from ...registry.plugin import failure
from ...sizes import is_symbolic
from ...sizes.values import SizeValues
from ..plan.assignment import BufferAssignment, Location
from ..plan.plan import Plan
from ..plan.workloads import CompiledTask, is_empty
from .executable import Executable
from .external import ExternalBuffers
from .ports import Port
from .resident import ResidentPool
from .resizing import GroupSizes, Resizer
from .steps import StepGroup


class Blocks(Protocol):
    """The protocol through which `link` gets memory blocks and streams from a working memory.

    Its `residents` allocates the outputs that stay on the device. `Workspace` implements it.
    """

    residents: ResidentPool

    def block(self, place: Location, user: TensorHandleFactory) -> Any: ...
    def stream(self, backend: Backend) -> Stream: ...


def link(
    plan: Plan,
    assignment: BufferAssignment,
    sizes: SizeValues,
    memory: Blocks,
    external: ExternalBuffers | None,
) -> Executable:
    """Bind a plan's workloads to the buffers in `memory`, and return an Executable for `sizes`.

    `assignment` says where each buffer lies, and `external` which lie in the caller's memory
    instead. The result can be resized to any other sizes that `assignment` has room for.
    """
    executable = Executable(Resizer(sizes), memory.residents)
    _Linker(plan, assignment, memory, external or ExternalBuffers(), executable).link()
    executable.flatten()
    return executable


class _Linker:
    def __init__(
        self,
        plan: Plan,
        assignment: BufferAssignment,
        memory: Blocks,
        external: ExternalBuffers,
        executable: Executable,
    ):
        self._plan, self._buffers, self._assignment = plan, plan.buffers, assignment
        self._memory, self._external, self._executable = memory, external, executable
        self._busy: StepGroup | None = None

    def link(self) -> None:
        self._link_inputs()
        edges = list(reversed(self._plan.partitioned.edges))
        for index, partition in enumerate(self._plan.partitioned.partitions):
            while edges and edges[-1].partition == index:
                edge = edges.pop()
                if edge.kind == "copy" and not is_empty(edge.tensor):
                    source = self._tensor(edge.tensor, edge.source)
                    target = self._tensor(edge.tensor, edge.destination)
                    self._copy(edge.tensor, source, edge.source, target, edge.destination)
            for task in partition.tasks:
                self._link_task(partition.backend, task)
        self._link_outputs()

    def _handle(self, what: Hashable, backend: Backend, info: TensorInfo) -> TensorHandle:
        """Return the handle of a tensor or scratch buffer. Its sizes may be symbolic."""
        buffers, memory = self._buffers, self._buffers.memory(what, backend)
        own = isinstance(what, Tensor) and buffers.home(what) is memory
        storage = buffers.storage.get(what) if own and isinstance(what, Tensor) else None
        root, inside = buffers.root((what, memory))
        if root in self._external.places:
            block, offset = self._external.places[root][memory]
            return TensorHandle(memory, block, offset + inside, info, storage)
        place = self._assignment.location((what, memory))
        return TensorHandle(memory, self._memory.block(place, memory), place.offset, info, storage)

    def _tensor(self, tensor: Tensor, backend: Backend) -> TensorHandle:
        return self._handle(tensor, backend, tensor.info)

    def _whole(self, what: Hashable, backend: Backend, handle: TensorHandle) -> TensorHandle:
        """Return a 1-D handle on all the space reserved for a buffer of symbolic size.

        A `handle` of static size is returned as it is.
        """
        if not is_symbolic(*handle.info.shape, handle.nbytes):
            return handle
        root, inside = self._buffers.root((what, self._buffers.memory(what, backend)))
        lent = self._external.capacities.get(root)
        room = (lent or self._assignment.capacity(self._buffers.size(root))) - inside
        flat = TensorInfo((room // handle.info.dtype.itemsize,), handle.info.dtype)
        storage = handle.storage and replace(handle.storage, nbytes=room)
        return TensorHandle(handle.factory, handle.block, handle.offset, flat, storage)

    def _group(self, backend: Backend, subject: Task | Tensor) -> StepGroup:
        return StepGroup(backend, self._memory.stream(backend), subject)

    def _add(self, group: StepGroup) -> StepGroup:
        """Schedule `group`, after a wait for the previous group if that is on another backend."""
        executable, busy = self._executable, self._busy
        if busy and busy.backend is not group.backend and type(busy.stream) is not Stream:
            executable.schedule.append((busy, busy.stream.finish))
        # An error that turns up in a wait may be that of any earlier layer, so none is named.
        self._busy = replace(group, steps=())
        executable.schedule.append((group, None))
        executable.groups.append(group)
        return group

    def _link_task(self, backend: Backend, task: Task) -> None:
        group = self._group(backend, task)
        group.outputs = [self._tensor(tensor, backend) for tensor in task.layer.outputs]
        if (compiled := self._plan.workloads.get(task)) is None:
            self._executable.groups.append(group)
            return
        operands: list[tuple[Hashable, TensorHandle]] = [
            (operand, compiled.residents[operand].handle_of(operand))
            if operand in compiled.residents
            else (operand, self._tensor(operand, backend))  # type: ignore[arg-type]
            for operand in compiled.inputs
        ]
        operands += zip(task.layer.outputs, group.outputs, strict=True)
        for index, size in enumerate(compiled.workload.scratch):
            info = TensorInfo((size,), np.uint8)
            operands.append(((task, index), self._handle((task, index), backend, info)))
        if compiled.workload.resizes:
            operands = [(what, self._whole(what, backend, handle)) for what, handle in operands]
        handles = [handle for _, handle in operands]
        bind = functools.partial(_bind_workload, self._add(group), compiled, handles)
        self._executable.resizer.bind(group, bind, compiled.workload.resizes)

    def _copy(
        self,
        tensor: Tensor,
        source: TensorHandle,
        sender: Backend,
        target: TensorHandle,
        receiver: Backend,
    ) -> None:
        def add(backend: Backend, move: Callable[..., None], *operands: Any) -> None:
            group = self._add(self._group(backend, tensor))
            bind = functools.partial(_bind_copy, group, move, operands)
            self._executable.resizer.bind(group, bind, resizes=False)

        whole_source = self._whole(tensor, sender, source)
        if source.factory is target.factory:
            add(sender, source.factory.copy, source, target)
        elif (data := self._whole(tensor, receiver, target).host_bytes()) is not None:
            add(sender, source.factory.download, source, data)
        else:
            if (data := whole_source.host_bytes()) is None:
                data = np.empty(whole_source.nbytes, np.uint8)
                add(sender, source.factory.download, source, data)
            add(receiver, target.factory.upload, target, data)

    def _port(self, name: str, tensor: Tensor) -> Port:
        backend = self._buffers.homes[tensor]
        handle = self._whole(tensor, backend, self._tensor(tensor, backend))
        return Port(name, self._group(backend, tensor), handle)

    def _link_inputs(self) -> None:
        for name, tensor in self._plan.inputs.items():
            backend = self._buffers.homes.get(tensor)
            if backend is None or is_empty(tensor) or name in self._external.shared:
                continue
            if source := self._external.sources.get(name):
                self._copy(tensor, source, backend, self._tensor(tensor, backend), backend)
                continue
            self._executable.inputs.append(port := self._port(name, tensor))
            if not port.on_host:
                self._add(port.group)

    def _link_outputs(self) -> None:
        plan, executable, external = self._plan, self._executable, self._external
        for name, target in external.targets.items():
            backend = self._buffers.homes[tensor := plan.outputs[name]]
            self._copy(tensor, self._tensor(tensor, backend), backend, target, backend)
        input_names = {tensor: name for name, tensor in plan.inputs.items()}
        unfinished = {self._busy.backend: self._busy} if self._busy else {}
        for name, tensor in plan.outputs.items():
            if name in external.written or name in external.targets:
                continue
            executable.names[name] = None
            if tensor.constant or is_empty(tensor):
                executable.fixed.append((name, tensor))
            elif tensor in input_names:
                executable.passed.append((name, input_names[tensor]))
            elif (port := self._port(name, tensor)).on_host:
                executable.visible.append((port, tensor.shape))
            else:
                unfinished[port.group.backend] = port.group
                executable.downloads.append((port, tensor.shape))
        executable.unfinished = [g for g in unfinished.values() if type(g.stream) is not Stream]


def _bind_workload(
    group: StepGroup, compiled: CompiledTask, handles: Sequence[TensorHandle], sizes: GroupSizes
) -> None:
    """Set the group's steps by binding its workload to `handles`: inputs, outputs, scratch."""
    assert isinstance(group.subject, Task)
    first = len(compiled.inputs)
    last = first + len(group.outputs)
    try:
        plain = (
            handles if compiled.workload.resizes else [_sized(handle, sizes) for handle in handles]
        )
        views = [handle.factory.view(handle) for handle in plain]
        buffers = Buffers(views[:first], views[first:last], views[last:], group.stream, sizes=sizes)
        group.steps = steps_of(compiled.workload, buffers)
    except Exception as error:
        raise failure(group.backend.id, "bind", group.subject.layer, error) from error


def _bind_copy(
    group: StepGroup, move: Callable[..., None], operands: Sequence[Any], sizes: GroupSizes
) -> None:
    """Set the group's only step to `move`, an upload, download or copy, at the current sizes.

    `operands` are a tensor handle, and either another handle or an array of host bytes.
    """
    handle, other = _sized(operands[0], sizes), operands[1]
    other = _sized(other, sizes) if isinstance(other, TensorHandle) else other[: handle.nbytes]
    group.steps = [functools.partial(move, handle, other, group.stream)]


def _sized(handle: TensorHandle, sizes: GroupSizes) -> TensorHandle:
    shape, storage = (
        sizes.evaluate(handle.info.shape),
        handle.storage and sizes.evaluate(handle.storage),
    )
    if shape is handle.info.shape and storage is handle.storage:
        return handle
    info = handle.info.with_shape(shape)
    return TensorHandle(handle.factory, handle.block, handle.offset, info, storage)
