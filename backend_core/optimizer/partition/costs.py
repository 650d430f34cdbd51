"""Cost-based placement: finds the division of a graph among backends that runs fastest."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from ...errors import BackendError
from ...graph.graph import Graph
from ...graph.layer import AnyLayer
from ...registry.backend import Backend
from .edges import edge_kind
from .partitioner import PartitionedGraph, Partitioner
from .placement import Choices, Placed

LayerCosts = dict[AnyLayer, dict[Backend, float]]
"""The seconds that each layer takes on each backend that accepts it."""
Assignment = Sequence[Backend]
"""A backend for each layer of the graph, in order."""

_MARGIN = 0.97
"""A placement replaces the best so far only if it takes less than this fraction of its time.

Simpler placements are tried first, so timing noise does not decide against them.
"""
_MIXTURE_MARGIN = 0.85
"""A timed layer-by-layer mix of backends wins only below this fraction of the best other time.

It is stricter than `_MARGIN`, as a mix's transfers make its time vary with the machine's load.
"""


@dataclass(frozen=True)
class TransferCost:
    """The time that moving data between the host and one backend's memory takes."""

    wait: float
    """The fixed latency in seconds: starting work on the backend, and waiting for its end."""
    per_byte: float


@dataclass(frozen=True)
class Timing:
    """The measured seconds of one placement, in total and by layer."""

    total: float
    layers: Mapping[AnyLayer, float]
    """The seconds of each placed layer. A fused group's time is shared among its members."""


class Timer(Protocol):
    """A protocol for measuring run times: of whole partitioned graphs, and of a backend's copies.

    The runtime implements it and passes it in, as the optimizer itself runs nothing.
    """

    has_run: bool
    """Whether this timer has timed any graph yet, in which case the result is worth caching."""

    def time(self, candidates: Sequence[PartitionedGraph]) -> Sequence[Timing]: ...
    def transfer(self, backend: Backend) -> TransferCost: ...


def fastest(partitioner: Partitioner, timer: Timer) -> Choices:
    """Return, for each layer, the backends in the order of preference that ran the graph fastest.

    The candidates give one order to all layers, or mix backends layer by layer as a cost model
    suggests. They are timed, unless the backends estimate every layer's cost. The result is empty
    if all orders give the same placement.
    """
    graph, backends = partitioner.placer.graph, partitioner.placer.backends
    candidates: dict[Hashable, PartitionedGraph] = {}

    def enter(choices: Choices) -> None:
        candidate = partitioner.partition(choices)
        candidates.setdefault(
            tuple((entry.layer, entry.backend) for entry in candidate.placed), candidate
        )

    for order in _orders(backends):
        enter(dict.fromkeys(graph, order))
    plain = list(candidates.values())
    if len(plain) == 1:
        return {}
    estimates = [
        {entry.layer: _estimate(entry) for entry in candidate.placed} for candidate in plain
    ]
    estimated = all(None not in known.values() for known in estimates)
    timings = [Timing(0, {})] * len(plain) if estimated else timer.time(plain)
    prices: LayerCosts = {layer: {} for layer in graph}
    for candidate, timing in zip(plain, timings, strict=True):
        _add_prices(prices, candidate.placed, timing.layers)
    model = _CostModel(graph, prices, {backend: timer.transfer(backend) for backend in backends})
    for assignment in model.candidates():
        firsts = {backend: _led_by(backend, backends) for backend in backends}
        enter({layer: firsts[backend] for layer, backend in zip(graph, assignment, strict=True)})
    finalists = list(candidates.values())
    if estimated:
        totals = [
            model.cost(_assignment(graph, candidate.placed, backends)) for candidate in finalists
        ]
    elif len(finalists) == len(plain):
        totals = [timing.total for timing in timings]
    else:
        best = min(timing.total for timing in timings)
        close = [
            candidate for candidate, t in zip(plain, timings, strict=True) if t.total <= 2 * best
        ]
        finalists = close + finalists[len(plain) :]
        totals = [timing.total for timing in timer.time(finalists)]
    winner = 0
    for index, total in enumerate(totals):
        first_mixture = finalists[winner] in plain and finalists[index] not in plain
        margin = _MIXTURE_MARGIN if first_mixture and not estimated else _MARGIN
        winner = index if total < margin * totals[winner] else winner
    return finalists[winner].choices


def _orders(backends: Sequence[Backend]) -> list[Sequence[Backend]]:
    """Return the orders of preference to try, the user's first.

    These are all permutations, or for more than four backends one order led by each.
    """
    if len(backends) <= 4:
        return list(itertools.permutations(backends))
    return [_led_by(backend, backends) for backend in backends]


def _led_by(first: Backend, backends: Sequence[Backend]) -> Sequence[Backend]:
    return (first, *(backend for backend in backends if backend is not first))


def _estimate(entry: Placed) -> float | None:
    seconds: object = entry.backend.call("estimate_cost", layer=entry.layer)
    if seconds is None or (isinstance(seconds, int | float) and 0 <= seconds < math.inf):
        return seconds
    raise BackendError(
        f"backend {entry.backend.id!r} gave a wrong answer to estimate_cost for layer "
        f"{entry.layer.name!r}: {seconds!r}, where seconds or None was expected"
    )


def _add_prices(
    prices: LayerCosts, placed: Sequence[Placed], times: Mapping[AnyLayer, float]
) -> None:
    """Update `prices[original layer][backend]` with one placement's times, keeping the lowest.

    A backend's own estimate is preferred to the measured `times`. A layer decomposed over several
    backends counts for the one that has most of its time.
    """
    shares: dict[AnyLayer, dict[Backend, float]] = {}
    for entry in placed:
        estimate = _estimate(entry)
        seconds = times.get(entry.layer, 0) if estimate is None else estimate
        share = shares.setdefault(entry.source, {})
        share[entry.backend] = share.get(entry.backend, 0) + seconds
    for layer, share in shares.items():
        backend = max(share, key=share.__getitem__)
        prices[layer][backend] = min(prices[layer].get(backend, math.inf), sum(share.values()))


def _assignment(graph: Graph, placed: Sequence[Placed], backends: Sequence[Backend]) -> Assignment:
    homes = {entry.source: entry.backend for entry in placed}
    return [homes.get(layer, backends[0]) for layer in graph]


class _CostModel:
    """Predicts a placement's time from its layers' costs and the transfers between backends."""

    def __init__(self, graph: Graph, prices: LayerCosts, transfers: Mapping[Backend, TransferCost]):
        self._graph, self._transfers = graph, transfers
        # A change of layout that cancelled in every order has no price, and may go anywhere.
        self._prices = [prices[layer] or dict.fromkeys(transfers, 0.0) for layer in graph]

    def candidates(self) -> list[Assignment]:
        """Return two assignments of backends to layers, each the cheapest under one assumption.

        The first assumes that switching backends transfers every live tensor, and the second only
        the next layer's inputs. Both are exact for a chain of layers.
        """
        graph = self._graph
        position = {layer: index for index, layer in enumerate(graph)}
        changes = Counter[int]()
        for index, layer in enumerate(graph):
            for y in layer.outputs:
                last = max(map(position.__getitem__, graph.consumers(y)), default=index)
                changes[index + 1] += y.info.nbytes
                changes[last + 1] -= y.info.nbytes
        live = list(itertools.accumulate(changes[index] for index in range(len(graph))))
        read = [sum(x.info.nbytes for x in layer.inputs if graph.producer(x)) for layer in graph]
        return [self._cheapest_path(live), self._cheapest_path(read)]

    def cost(self, assignment: Assignment) -> float:
        graph = self._graph
        homes = dict(zip(graph, assignment, strict=True))
        total = 0.0
        for layer, prices in zip(graph, self._prices, strict=True):
            home = homes[layer]
            total += prices.get(home, min(prices.values())) + self._border(layer, home)
            for y in layer.outputs:
                for reader in dict.fromkeys(homes[other] for other in graph.consumers(y)):
                    total += self._crossing(home, reader, y.info.nbytes)
        return total

    def _cheapest_path(self, crossing_bytes: Sequence[int]) -> Assignment:
        """Return the backend for each layer that minimizes compute plus transfer time, by Viterbi.

        `crossing_bytes[i]` is the amount transferred if the backend changes just before layer `i`.
        """
        totals: dict[Backend, float] = {}
        before: list[dict[Backend, Backend]] = []
        for layer, prices, nbytes in zip(self._graph, self._prices, crossing_bytes, strict=True):
            reached, sources = {}, {}
            for backend, price in prices.items():
                ways = {b: t + self._crossing(b, backend, nbytes) for b, t in totals.items()}
                source = sources[backend] = min(ways, key=ways.__getitem__, default=backend)
                reached[backend] = ways.get(source, 0) + price + self._border(layer, backend)
            totals = reached
            before.append(sources)
        path = [min(totals, key=totals.__getitem__)]
        for sources in before[:0:-1]:
            path.append(sources[path[-1]])
        return path[::-1]

    def _border(self, layer: AnyLayer, backend: Backend) -> float:
        """Return the seconds to transfer the model's inputs and outputs that `layer` touches."""
        graph, transfer = self._graph, self._transfers[backend]
        inputs = [x for x in layer.inputs if not x.constant and not graph.producer(x)]
        outputs = [y for y in layer.outputs if graph.is_output(y)]
        nbytes = sum(x.info.nbytes / len(graph.consumers(x)) for x in inputs)
        nbytes += sum(y.info.nbytes for y in outputs)
        return nbytes * transfer.per_byte + (transfer.wait if outputs else 0)

    def _crossing(self, source: Backend, destination: Backend, nbytes: int) -> float:
        if source is destination:
            return 0
        there, here = self._transfers[source], self._transfers[destination]
        copied = nbytes if edge_kind(source.memory, destination.memory) == "copy" else 0
        return there.wait + copied * (there.per_byte + here.per_byte)
