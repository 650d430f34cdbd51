"""A loaded network's immutable part, and its steps once bound to a working memory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from ..errors import BackendError, Error, InputError
from ..graph.constant import Array
from ..graph.layer import AnyLayer
from ..graph.tensor import Tensor, TensorInfo
from ..memory.handles import TensorHandle, TensorHandleFactory, as_bytes, typed
from ..memory.stream import Stream
from ..optimizer.edges import Edge
from ..optimizer.optimize import OptimizedNetwork
from ..optimizer.substitution import Task
from ..plugin.workload import Buffers, Step, steps_of
from ..registry.backend import Backend
from ..registry.plugin import failure
from .constants import ConstantStore
from .layout import Layout, Place
from .state import next_name
from .workloads import Created, create_workloads


class Plan:
    """Workloads, constants and the layout of memory. Variables count as inputs and outputs."""

    def __init__(self, optimized: OptimizedNetwork, store: ConstantStore):
        self.optimized = optimized
        self.workloads = create_workloads(optimized, store)
        self.backends = list(dict.fromkeys(part.backend for part in optimized.partitions))
        self.inputs = optimized.inputs | {n: v.tensor for n, v in optimized._variables.items()}
        self.outputs = optimized.outputs | {next_name(n): t for n, t in optimized._updates.items()}
        self.layout = Layout(optimized, self.workloads, self.inputs.values(), self.outputs.values())
        total = self.layout.nbytes + store.nbytes
        optimized._settings.limits.check("memory_bytes", total, "the model's memory")


class Memory(Protocol):
    """What binding needs of a working memory."""

    def block(self, place: Place, user: TensorHandleFactory) -> Any: ...
    def stream(self, backend: Backend) -> Stream: ...


class BoundPlan:
    """A flat list of steps on actual buffers, with the waits and copies between backends."""

    def __init__(self, plan: Plan, memory: Memory):
        self._layout, self._memory = plan.layout, memory
        self.steps: list[Step] = []
        self.owners: list[tuple[Backend, AnyLayer | None]] = []
        self._busy: Backend | None = None
        self._writers = [
            (name, self._writer(tensor))
            for name, tensor in plan.inputs.items()
            if tensor in plan.layout.homes and tensor.info.size
        ]
        edges = list(reversed(plan.optimized.edges))
        for index, partition in enumerate(plan.optimized.partitions):
            while edges and edges[-1].partition == index:
                self._cross(edges.pop())
            for task in partition.tasks:
                if created := plan.workloads.get(task):
                    self._bind(partition.backend, task, created)
        self._bind_outputs(plan)

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Run on checked, contiguous inputs. After an exception, the streams must be drained."""
        step = None
        try:
            for name, write in self._writers:
                write(inputs[name])
            for step in self.steps:
                step()
            step = None
            outputs = {name: np.empty(shape, dtype) for name, shape, dtype in self._outputs}
            for name, download in self._downloads:
                download(as_bytes(outputs[name]))
            for finish in self._finishes:
                finish()
        except Exception as error:
            raise self._blame(step, error) from error
        for name, view in self._visible:
            outputs[name][...] = view
        for name, source in self._passed:
            outputs[name][...] = inputs[source]
        return outputs

    def handle(self, what: Hashable, backend: Backend, info: TensorInfo) -> TensorHandle:
        place = self._layout.place((what, backend.memory))
        own = isinstance(what, Tensor) and self._layout.homes[what].memory is backend.memory
        storage = self._layout.storage.get(what) if own and isinstance(what, Tensor) else None
        block = self._memory.block(place, backend.memory)
        return TensorHandle(backend.memory, block, place.offset, info, storage)

    def _blame(self, step: Step | None, error: Exception) -> Error:
        at = next((index for index, other in enumerate(self.steps) if other is step), None)
        backend, layer = self.owners[at] if at is not None else (self._busy, None)
        if isinstance(error, InputError):
            return InputError(f"layer {layer.name!r}: {error}" if layer else str(error))
        if backend is None:
            return BackendError(f"the run failed: {type(error).__name__}: {error}")
        return failure(backend.id, "a run", layer, error)

    def _add(self, backend: Backend, layer: AnyLayer | None, steps: Sequence[Step]) -> None:
        """Add one backend's steps, after a wait for the backend that worked last."""
        if self._busy is not None and self._busy is not backend:
            stream = self._memory.stream(self._busy)
            if type(stream) is not Stream:
                self.steps.append(stream.finish)
                self.owners.append((self._busy, None))
        self._busy = backend
        self.steps += steps
        self.owners += [(backend, layer)] * len(steps)

    def _bind(self, backend: Backend, task: Task, created: Created) -> None:
        def view(what: Hashable, info: TensorInfo) -> Any:
            return backend.memory.view(self.handle(what, backend, info))

        def operand_view(operand: Any) -> Any:
            info = operand.info if isinstance(operand, Tensor) else None
            resident = created.residents.get(operand)
            return resident.view(info) if resident else view(operand, operand.info)

        sizes = enumerate(created.workload.scratch)
        try:
            buffers = Buffers(
                inputs=[operand_view(operand) for operand in created.inputs],
                outputs=[view(tensor, tensor.info) for tensor in task.layer.outputs],
                scratch=[view((task, i), TensorInfo((size,), np.uint8)) for i, size in sizes],
                stream=self._memory.stream(backend),
            )
            self._add(backend, task.layer, steps_of(created.workload, buffers))
        except Exception as error:
            raise failure(backend.id, "bind", task.layer, error) from error

    def _cross(self, edge: Edge) -> None:
        info = edge.tensor.info
        if edge.kind != "copy" or not info.size:
            return
        source = self.handle(edge.tensor, edge.source, info)
        destination = self.handle(edge.tensor, edge.destination, info)
        target = destination.host_bytes()
        data = source.host_bytes() if target is None else None
        if data is None:
            data = np.empty(info.nbytes, np.uint8) if target is None else target
            stream = self._memory.stream(edge.source)
            step = functools.partial(source.factory.download, source, data, stream)
            self._add(edge.source, None, [step])
        if target is None:
            stream = self._memory.stream(edge.destination)
            step = functools.partial(destination.factory.upload, destination, data, stream)
            self._add(edge.destination, None, [step])

    def _writer(self, tensor: Tensor) -> Callable[[Array], object]:
        backend = self._layout.homes[tensor]
        handle = self.handle(tensor, backend, tensor.info)
        if (data := handle.host_bytes()) is not None:
            return functools.partial(np.copyto, typed(data, tensor.info))
        stream = self._memory.stream(backend)
        self._add(backend, None, [])
        return lambda array: handle.factory.upload(handle, as_bytes(array), stream)

    def _bind_outputs(self, plan: Plan) -> None:
        self._outputs = [(name, t.shape, t.dtype) for name, t in plan.outputs.items()]
        self._downloads: list[tuple[str, Callable[[Array], object]]] = []
        self._visible: list[tuple[str, Array]] = []
        self._passed: list[tuple[str, str]] = []
        input_names = {tensor: name for name, tensor in plan.inputs.items()}
        unfinished = dict.fromkeys([self._busy] if self._busy else [])
        for name, tensor in plan.outputs.items():
            if tensor.constant:
                self._visible.append((name, tensor.value))
            elif tensor in input_names:
                self._passed.append((name, input_names[tensor]))
            elif tensor.info.size:
                backend = plan.layout.homes[tensor]
                handle = self.handle(tensor, backend, tensor.info)
                if (data := handle.host_bytes()) is not None:
                    self._visible.append((name, typed(data, tensor.info)))
                else:
                    stream = self._memory.stream(backend)
                    self._downloads.append((name, _downloader(handle, stream)))
                    unfinished[backend] = None
        self._finishes = [self._memory.stream(backend).finish for backend in unfinished]


def _downloader(handle: TensorHandle, stream: Stream) -> Callable[[Array], object]:
    return lambda data: handle.factory.download(handle, data, stream)
