"""How each tensor gets from the memory of one backend to that of another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..graph.tensor import Tensor
from ..memory.handles import TensorHandleFactory
from ..registry.backend import Backend
from .substitution import Partition

EdgeKind = Literal["direct", "import", "copy"]


@dataclass(frozen=True)
class Edge:
    """A tensor that crosses to another backend, which it does once."""

    tensor: Tensor
    source: Backend
    destination: Backend
    kind: EdgeKind
    """Arm NN's direct compatibility, MemImport and MemCopy."""
    partition: int
    """The index of the first partition that reads it there."""


def common_source(exporter: TensorHandleFactory, importer: TensorHandleFactory) -> str | None:
    """The memory source through which one factory can use the other's blocks."""
    return min(exporter.export_flags & importer.import_flags, default=None)


def edge_kind(source: TensorHandleFactory, destination: TensorHandleFactory) -> EdgeKind:
    """The cheapest way from one memory to another."""
    if source is destination:
        return "direct"
    return "import" if common_source(source, destination) else "copy"


def connect(partitions: Sequence[Partition]) -> list[Edge]:
    """The edges, in running order. A network's input starts out with its first reader."""
    homes: dict[Tensor, Backend] = {}
    aliases: set[Tensor] = set()
    reached: set[tuple[Tensor, Backend]] = set()
    present: set[tuple[Tensor, TensorHandleFactory]] = set()
    edges = []
    for index, partition in enumerate(partitions):
        backend, memory = partition.backend, partition.backend.memory
        for tensor in partition.subgraph.inputs:
            home = homes.setdefault(tensor, backend)
            if home is backend or (tensor, backend) in reached:
                continue
            aligned = tensor not in aliases or home.memory.alignment >= memory.alignment
            kind = "direct" if (tensor, memory) in present else edge_kind(home.memory, memory)
            if kind == "import" and not aligned:
                kind = "copy"
            reached.add((tensor, backend))
            present.add((tensor, memory))
            edges.append(Edge(tensor, home, backend, kind, index))
        homes.update(dict.fromkeys(partition.subgraph.outputs, backend))
        aliases.update(tensor for tensor, entry in partition.storage.items() if entry.alias)
    return edges
