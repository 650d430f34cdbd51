"""Where each tensor and scratch buffer of a plan lies in a working memory."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ...errors import LimitError, OptionError
from ...graph.tensor import Tensor
from ...memory.handles import TensorHandleFactory
from ...memory.planning import MemoryPlan, MemoryRequest, MemoryStrategy, live_peak, validate
from ...memory.storage import Storage
from ...optimizer.partition.partitioner import PartitionedGraph
from ...optimizer.partition.substitution import Task
from ...registry.backend import Backend
from .workloads import CompiledTask

BufferKey = tuple[Hashable, TensorHandleFactory]
"""A tensor, or a task and the index of its scratch buffer; and the memory that it is used in."""


@dataclass(frozen=True)
class Location:
    memory: TensorHandleFactory
    """The factory that owns the block. Another may have imported it."""
    block: int
    offset: int


class BufferAssignment:
    """The plan of one network's working memory."""

    def __init__(
        self,
        partitioned: PartitionedGraph,
        workloads: Mapping[Task, CompiledTask],
        inputs: Iterable[Tensor],
        outputs: Iterable[Tensor],
        strategy: MemoryStrategy,
    ):
        self.homes: dict[Tensor, Backend] = {}
        """The backend that makes each tensor, or that first reads an input."""
        self.storage: dict[Tensor, Storage] = {}
        self.blocks: dict[TensorHandleFactory, list[int]] = {}
        self.live_bytes = 0
        """The largest sum of buffers that are alive at once, added up over the memories."""
        self._memories: dict[tuple[Hashable, Backend], TensorHandleFactory] = {}
        for edge in partitioned.edges:
            self._memories[edge.tensor, edge.source] = edge.source_memory
            self._memories[edge.tensor, edge.destination] = edge.destination_memory
        self._aliases: dict[BufferKey, tuple[BufferKey, int]] = {}
        self._sizes: dict[BufferKey, int] = {}
        self._uses: list[tuple[BufferKey, int]] = []
        self._places: dict[BufferKey, Location] = {}
        end = self._walk(partitioned, workloads)
        for tensors, time in ((inputs, -1), (outputs, end)):
            self._uses += [((t, self.home(t)), time) for t in tensors if t in self.homes]
        memories = {memory for (_, memory), _ in self._uses} | {*self._memories.values()}
        alignments = {entry.alignment for entry in self.storage.values()}
        self.alignment = math.lcm(*alignments, *(memory.alignment for memory in memories))
        self._pack(strategy)
        del self._uses

    @property
    def nbytes(self) -> int:
        return sum(map(sum, self.blocks.values()))

    def memory(self, what: Hashable, backend: Backend) -> TensorHandleFactory:
        """The memory in which a backend sees a tensor or a scratch buffer."""
        return self._memories.get((what, backend), backend.memory)

    def home(self, tensor: Tensor) -> TensorHandleFactory:
        return self.memory(tensor, self.homes[tensor])

    def size(self, key: BufferKey) -> int:
        return self._sizes[key]

    def aliases(self, root: BufferKey) -> list[BufferKey]:
        """What lies in a buffer, other than its own tensor."""
        return [key for key in list(self._aliases) if self.root(key)[0] == root]

    def place(self, key: BufferKey) -> Location:
        root, offset = self.root(key)
        place = self._places[root]
        return Location(place.memory, place.block, place.offset + offset)

    def _walk(self, partitioned: PartitionedGraph, workloads: Mapping[Task, CompiledTask]) -> int:
        """Record each buffer's size and uses, and return the number of steps."""
        time, edges = 0, list(reversed(partitioned.edges))
        for index, partition in enumerate(partitioned.partitions):
            backend, memory = partition.backend, partition.backend.memory
            self.storage.update(partition.storage)
            for tensor in partition.subgraph.inputs:
                if self.homes.setdefault(tensor, backend) is backend:
                    self._sizes.setdefault((tensor, self.home(tensor)), tensor.info.nbytes)
            while edges and edges[-1].partition == index:
                edge = edges.pop()
                source = (edge.tensor, edge.source_memory)
                destination = (edge.tensor, edge.destination_memory)
                if edge.kind == "import":
                    self._aliases[destination] = (source, 0)
                elif edge.kind == "copy":
                    self._sizes[destination] = edge.tensor.info.nbytes
                    self._uses += [(source, time), (destination, time)]
                    time += 1
            for task in partition.tasks:
                for tensor in task.layer.outputs:
                    self.homes[tensor] = backend
                    entry = partition.storage.get(tensor)
                    self._sizes[tensor, self.home(tensor)] = (entry or tensor.info).nbytes
                    if entry and entry.alias:
                        self._aliases[tensor, memory] = ((entry.alias, memory), entry.offset)
                used: list[Hashable] = [t for t in task.layer.inputs if not t.constant]
                used += task.layer.outputs
                if created := workloads.get(task):
                    for number, size in enumerate(created.workload.scratch):
                        self._sizes[(task, number), memory] = size
                        used.append((task, number))
                self._uses += [((what, self.memory(what, backend)), time) for what in used]
                time += 1
        return time

    def root(self, key: BufferKey) -> tuple[BufferKey, int]:
        """The buffer that `key` lies in, and how far in. Chains are shortened on the way."""
        chain = []
        while key in self._aliases:
            chain.append(key)
            key = self._aliases[key][0]
        offset = 0
        for link in reversed(chain):
            offset += self._aliases[link][1]
            self._aliases[link] = (key, offset)
        return key, offset

    def _pack(self, strategy: MemoryStrategy) -> None:
        alignment = self.alignment
        spans: dict[TensorHandleFactory, dict[BufferKey, tuple[int, int]]] = {}
        for key, time in self._uses:
            root = self.root(key)[0]
            first, last = spans.setdefault(root[1], {}).get(root, (time, time))
            spans[root[1]][root] = (min(first, time), max(last, time))
        for memory, roots in spans.items():
            requests = [
                MemoryRequest(max(-(-self._sizes[root] // alignment), 1) * alignment, *span)
                for root, span in roots.items()
            ]
            largest = max(request.nbytes for request in requests)
            max_block = memory.max_allocation and memory.max_allocation // alignment * alignment
            if max_block is not None and largest > max_block:
                raise LimitError(
                    f"a buffer of {largest:,} bytes is larger than {memory.name} memory allows "
                    f"({memory.max_allocation:,})"
                )
            plan = _planned(strategy, requests, max_block, alignment)
            self.live_bytes += live_peak(
                [MemoryRequest(self._sizes[root], *span) for root, span in roots.items()]
            )
            self.blocks[memory] = list(plan.blocks)
            for root, place in zip(roots, plan.places, strict=True):
                self._places[root] = Location(memory, *place)


def _planned(
    strategy: MemoryStrategy,
    requests: Sequence[MemoryRequest],
    max_block: int | None,
    alignment: int,
) -> MemoryPlan:
    try:
        plan = strategy(requests, max_block)
        validate(plan, requests, max_block, alignment)
    except Exception as error:
        name = getattr(strategy, "__name__", type(strategy).__name__)
        raise OptionError(f"the memory strategy {name!r} gave no valid plan: {error}") from error
    return plan
