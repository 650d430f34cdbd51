"""Groups placed layers into subgraphs that can run one after another."""

import heapq
from collections.abc import Mapping, Sequence

from ...graph.graph import Graph
from ...graph.layer import AnyLayer
from ...registry.backend import Backend

LayerGroup = tuple[Backend, list[AnyLayer]]


def partition(graph: Graph, backends: Mapping[AnyLayer, Backend]) -> list[LayerGroup]:
    """Split the graph into as few (backend, layers) groups as a greedy search finds, in run order.

    A group takes layers of its backend whose inputs are ready, until none is left or it reaches
    `max_partition_layers`. Each backend that could start is tried as the first.
    """
    position = {layer: index for index, layer in enumerate(graph)}
    readers = [
        sorted({position[reader] for y in layer.outputs for reader in graph.consumers(y)})
        for layer in graph
    ]
    owners = [backends[layer] for layer in graph]
    waits = [0] * len(owners)
    for followers in readers:
        for reader in followers:
            waits[reader] += 1
    starters = dict.fromkeys(owner for owner, wait in zip(owners, waits, strict=True) if not wait)
    tries = (_schedule(first, owners, readers, list(waits)) for first in starters)
    best = min(tries, key=len, default=[])
    return [(backend, [graph.layers[index] for index in group]) for backend, group in best]


def _schedule(
    backend: Backend, owners: Sequence[Backend], readers: Sequence[Sequence[int]], waits: list[int]
) -> list[tuple[Backend, list[int]]]:
    ready: dict[Backend, list[int]] = {owner: [] for owner in owners}
    for index, wait in enumerate(waits):
        if not wait:
            ready[owners[index]].append(index)
    groups = []
    while True:
        group: list[int] = []
        room = max(backend.capabilities.max_partition_layers or len(owners), 1)
        while ready[backend] and len(group) < room:
            group.append(heapq.heappop(ready[backend]))
            for reader in readers[group[-1]]:
                waits[reader] -= 1
                if not waits[reader]:
                    heapq.heappush(ready[owners[reader]], reader)
        groups.append((backend, group))
        if not (heads := [queue[0] for queue in ready.values() if queue]):
            return groups
        backend = owners[min(heads)]
