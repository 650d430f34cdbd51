"""Where each tensor and scratch buffer of a plan lies in a working memory."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

from ..errors import LimitError
from ..graph.tensor import Tensor
from ..memory.handles import TensorHandleFactory
from ..memory.planning import Request, pack_offsets
from ..memory.storage import Storage
from ..optimizer.optimize import OptimizedNetwork
from ..optimizer.substitution import Task
from ..registry.backend import Backend
from .workloads import Created

Key = tuple[Hashable, TensorHandleFactory]
"""A tensor, or a task and the index of its scratch buffer; and the memory that it is used in."""


@dataclass(frozen=True)
class Place:
    memory: TensorHandleFactory
    """The factory that owns the block. Another may have imported it."""
    block: int
    offset: int


class Layout:
    """The plan of one network's working memory."""

    def __init__(
        self,
        optimized: OptimizedNetwork,
        workloads: Mapping[Task, Created],
        inputs: Iterable[Tensor],
        outputs: Iterable[Tensor],
    ):
        self.homes: dict[Tensor, Backend] = {}
        """The backend that makes each tensor, or that first reads an input."""
        self.storage: dict[Tensor, Storage] = {}
        self.blocks: dict[TensorHandleFactory, list[int]] = {}
        self._aliases: dict[Key, tuple[Key, int]] = {}
        self._sizes: dict[Key, int] = {}
        self._uses: list[tuple[Key, int]] = []
        self._places: dict[Key, Place] = {}
        end = self._walk(optimized, workloads)
        for tensors, time in ((inputs, -1), (outputs, end)):
            self._uses += [((t, self.homes[t].memory), time) for t in tensors if t in self.homes]
        alignments = [partition.backend.memory.alignment for partition in optimized.partitions]
        self._pack(max([1, *alignments, *(entry.alignment for entry in self.storage.values())]))

    @property
    def nbytes(self) -> int:
        return sum(map(sum, self.blocks.values()))

    def place(self, key: Key) -> Place:
        root, offset = self._root(key)
        place = self._places[root]
        return Place(place.memory, place.block, place.offset + offset)

    def _walk(self, optimized: OptimizedNetwork, workloads: Mapping[Task, Created]) -> int:
        """Record each buffer's size and uses, and return the number of steps."""
        time, edges = 0, list(reversed(optimized.edges))
        for index, partition in enumerate(optimized.partitions):
            backend, memory = partition.backend, partition.backend.memory
            self.storage.update(partition.storage)
            for tensor in partition.subgraph.inputs:
                if self.homes.setdefault(tensor, backend) is backend:
                    self._sizes.setdefault((tensor, memory), tensor.info.nbytes)
            while edges and edges[-1].partition == index:
                edge = edges.pop()
                source, destination = (edge.tensor, edge.source.memory), (edge.tensor, memory)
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
                    self._sizes[tensor, memory] = entry.nbytes if entry else tensor.info.nbytes
                    if entry and entry.alias:
                        self._aliases[tensor, memory] = ((entry.alias, memory), entry.offset)
                used: list[Hashable] = [t for t in task.layer.inputs if not t.constant]
                used += task.layer.outputs
                if created := workloads.get(task):
                    for number, size in enumerate(created.workload.scratch):
                        self._sizes[(task, number), memory] = size
                        used.append((task, number))
                self._uses += [((what, memory), time) for what in used]
                time += 1
        return time

    def _root(self, key: Key) -> tuple[Key, int]:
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

    def _pack(self, alignment: int) -> None:
        spans: dict[TensorHandleFactory, dict[Key, tuple[int, int]]] = {}
        for key, time in self._uses:
            root = self._root(key)[0]
            first, last = spans.setdefault(root[1], {}).get(root, (time, time))
            spans[root[1]][root] = (min(first, time), max(last, time))
        for memory, roots in spans.items():
            requests = [
                Request(max(-(-self._sizes[root] // alignment), 1) * alignment, *span)
                for root, span in roots.items()
            ]
            largest = max(request.nbytes for request in requests)
            if memory.max_allocation and largest > memory.max_allocation:
                raise LimitError(
                    f"a buffer of {largest:,} bytes is larger than {memory.name} memory allows "
                    f"({memory.max_allocation:,})"
                )
            plan = pack_offsets(requests, memory.max_allocation)
            self.blocks[memory] = list(plan.blocks)
            for root, place in zip(roots, plan.places, strict=True):
                self._places[root] = Place(memory, *place)
