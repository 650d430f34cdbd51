"""How each tensor gets from the memory of one backend to that of another."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ...graph.tensor import Tensor
from ...memory.handles import TensorHandleFactory
from ...registry.backend import Backend
from .substitution import Partition

EdgeKind = Literal["direct", "import", "copy"]


@dataclass(frozen=True)
class Edge:
    """The transfer of a tensor from one backend to another.

    A tensor has one edge for each other backend that reads it, however many layers do.
    """

    tensor: Tensor
    source: Backend
    destination: Backend
    kind: EdgeKind
    """Whether the destination uses the tensor as it is, imports its memory, or gets a copy.

    In Arm NN these are direct compatibility, MemImport and MemCopy.
    """
    partition: int
    """The index of the destination's first partition that reads the tensor."""
    source_memory: TensorHandleFactory
    destination_memory: TensorHandleFactory
    """The factory of the memory that the destination backend reads the tensor from.

    It is that backend's usual one, or one from its `edge_handle_factories` if that saves a copy.
    """


def common_source(exporter: TensorHandleFactory, importer: TensorHandleFactory) -> str | None:
    """Return a kind of shareable memory, such as HOST, that both sides support, or None."""
    return min(exporter.export_flags & importer.import_flags, default=None)


def edge_kind(source: TensorHandleFactory, destination: TensorHandleFactory) -> EdgeKind:
    """Return the cheapest way to pass a tensor between two memories: direct, import or copy."""
    if source is destination:
        return "direct"
    return "import" if common_source(source, destination) else "copy"


def connect(partitions: Sequence[Partition]) -> list[Edge]:
    """Return an Edge for each tensor and each other backend that reads it, in running order.

    Each uses a pair of memories that avoids a copy, if there is one. A network input starts in the
    memory of the backend that reads it first.
    """
    stored = [item for partition in partitions for item in partition.storage.items()]
    aliases = {tensor for tensor, entry in stored if entry.alias}
    # A tensor with a storage, or that another lies in, stays in its backend's usual memory.
    fixed = {tensor for own, entry in stored for tensor in (own, entry.alias)}
    homes: dict[Tensor, Backend] = {}
    origins: dict[Tensor, TensorHandleFactory] = {}
    reached: set[tuple[Tensor, Backend]] = set()
    present: set[tuple[Tensor, TensorHandleFactory]] = set()

    def kind_of(
        tensor: Tensor, source: TensorHandleFactory, target: TensorHandleFactory
    ) -> EdgeKind:
        kind = "direct" if (tensor, target) in present else edge_kind(source, target)
        aligned = tensor not in aliases or source.alignment >= target.alignment
        return "copy" if kind == "import" and not aligned else kind

    def memories(tensor: Tensor, backend: Backend) -> list[TensorHandleFactory]:
        return [backend.memory, *(() if tensor in fixed else backend.edge_memories)]

    edges = []
    for index, partition in enumerate(partitions):
        backend = partition.backend
        for tensor in partition.subgraph.inputs:
            home = homes.setdefault(tensor, backend)
            if home is backend or (tensor, backend) in reached:
                continue
            sources = [origins[tensor]] if tensor in origins else memories(tensor, home)
            pairs = list(itertools.product(sources, memories(tensor, backend)))
            pair = next((p for p in pairs if kind_of(tensor, *p) != "copy"), pairs[0])
            edges.append(Edge(tensor, home, backend, kind_of(tensor, *pair), index, *pair))
            origins[tensor] = pair[0]
            reached.add((tensor, backend))
            present.add((tensor, pair[1]))
        homes.update(dict.fromkeys(partition.subgraph.outputs, backend))
    return edges
