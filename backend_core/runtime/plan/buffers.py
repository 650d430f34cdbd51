"""The buffers of a plan: their sizes, when each is alive, and which lie inside another."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

from ...graph.tensor import Tensor
from ...memory.handles import TensorHandleFactory
from ...memory.storage import Storage
from ...optimizer.partition.partitioner import PartitionedGraph
from ...optimizer.partition.substitution import Task
from ...registry.backend import Backend
from ...sizes import same
from .workloads import CompiledTask

BufferKey = tuple[Hashable, TensorHandleFactory]
"""Identifies a buffer as (owner, memory). The owner is a tensor or a (task, scratch index)."""


@dataclass(frozen=True)
class Lifetime:
    """A record of one buffer to reserve: its key, its bytes, and the first and last step using it.

    A buffer that lies inside another has no record. Its uses extend the other's lifetime.
    """

    key: BufferKey
    nbytes: int
    first: int
    last: int


class BufferTable:
    """Works out the size, lifetime and aliasing of each buffer that a partitioned graph needs.

    Sizes may be symbolic. `BufferAssignment` then chooses the offsets.
    """

    def __init__(
        self,
        partitioned: PartitionedGraph,
        workloads: Mapping[Task, CompiledTask],
        inputs: Iterable[Tensor],
        outputs: Iterable[Tensor],
    ):
        self.homes: dict[Tensor, Backend] = {}
        """For each tensor, the backend that computes it, or for an input the first to read it."""
        self.storage: dict[Tensor, Storage] = {}
        self._memories: dict[tuple[Hashable, Backend], TensorHandleFactory] = {}
        for edge in partitioned.edges:
            self._memories[edge.tensor, edge.source] = edge.source_memory
            self._memories[edge.tensor, edge.destination] = edge.destination_memory
        self._aliases: dict[BufferKey, tuple[BufferKey, int]] = {}
        self._sizes: dict[BufferKey, int] = {}
        self._uses: list[tuple[BufferKey, int]] = []
        end = self._walk(partitioned, workloads)
        for tensors, time in ((inputs, -1), (outputs, end)):
            self._uses += [((t, self.home(t)), time) for t in tensors if t in self.homes]
        memories = {memory for (_, memory), _ in self._uses} | {*self._memories.values()}
        alignments = {entry.alignment for entry in self.storage.values()}
        self.alignment = math.lcm(*alignments, *(memory.alignment for memory in memories))
        self.lifetimes = self._lifetimes()
        del self._uses
        self._members: dict[BufferKey, list[BufferKey]] = {}
        for key in list(self._aliases):
            self._members.setdefault(self.root(key)[0], []).append(key)

    def memory(self, what: Hashable, backend: Backend) -> TensorHandleFactory:
        """Return the kind of memory in which `backend` accesses a tensor or scratch buffer."""
        return self._memories.get((what, backend), backend.memory)

    def home(self, tensor: Tensor) -> TensorHandleFactory:
        return self.memory(tensor, self.homes[tensor])

    def size(self, key: BufferKey) -> int:
        return self._sizes[key]

    def aliases(self, root: BufferKey) -> list[BufferKey]:
        """Return the buffers that are aliases into the buffer `root`."""
        return self._members.get(root, [])

    def why_not_movable(self, tensor: Tensor) -> str | None:
        """Return why external memory cannot replace the buffer of `tensor`, or None if it can."""
        root, offset = self.root((tensor, self.home(tensor)))
        if offset or not same(self.size(root), tensor.info.nbytes):
            return "it is part of a larger tensor"
        tensors = (what for what, _ in [root, *self.aliases(root)] if isinstance(what, Tensor))
        if any(storage and storage.alignment > 1 for storage in map(self.storage.get, tensors)):
            return "the backend stores it with an alignment of its own"
        return None

    def leave_out(self, *tensors: Tensor) -> None:
        """Reserve no working memory for these tensors, as every run brings memory for them."""
        roots = {self.root((x, self.home(x)))[0] for x in tensors}
        self.lifetimes = [buffer for buffer in self.lifetimes if buffer.key not in roots]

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
        """Follow aliases from `key`, and return (the buffer that owns its bytes, byte offset)."""
        chain = []
        while key in self._aliases:
            chain.append(key)
            key = self._aliases[key][0]
        offset = 0
        for link in reversed(chain):
            offset += self._aliases[link][1]
            self._aliases[link] = (key, offset)
        return key, offset

    def _lifetimes(self) -> list[Lifetime]:
        spans: dict[BufferKey, tuple[int, int]] = {}
        for key, time in self._uses:
            root = self.root(key)[0]
            first, last = spans.get(root, (time, time))
            spans[root] = (min(first, time), max(last, time))
        return [Lifetime(root, self._sizes[root], *span) for root, span in spans.items()]
