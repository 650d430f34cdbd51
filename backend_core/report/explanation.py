"""Explains how a model is divided among backends, and which missing layers cost the most."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..errors import OptionError
from ..graph.layer import AnyLayer
from ..graph.tensor import Tensor
from ..optimizer.partition.edges import EdgeKind, edge_kind
from ..optimizer.partition.placement import SLOWER
from ..optimizer.partition.support import EXCLUDED
from ..registry.backend import Backend
from ..runtime.inspection import Inspector
from ..runtime.model import Model
from ..runtime.selection import OptimizedNetwork
from ..sizes.guards import Guard

Networks = Model | OptimizedNetwork | Iterable[OptimizedNetwork]


@dataclass(frozen=True)
class PartitionSummary:
    """A backend, and the names of the layers that it runs one after another."""

    backend: str
    layers: tuple[str, ...]


@dataclass(frozen=True)
class Fusion:
    """One fusion in a report: the resulting layer, who fused it, and the names of its members.

    The members are the file's nodes if the optimizer fused them, and layers if a backend did.
    """

    layer: str
    type: str
    by: str
    """Who fused the layers: a backend's id, or "passes" for the optimizer."""
    members: tuple[str, ...]


@dataclass(frozen=True)
class Crossing:
    """A report's record of one tensor passed between backends, with how (`kind`) and its size."""

    tensor: str
    source: str
    destination: str
    kind: EdgeKind
    nbytes: int


@dataclass(frozen=True)
class Refused:
    """The layers that one backend refused for the same reason."""

    backend: str
    reason: str
    layers: tuple[str, ...]


@dataclass(frozen=True)
class Gap:
    """A layer type that a backend refuses, and the transfers that supporting it would save.

    `layers` counts the refused layers. `crossings`, `copies` and `copied_bytes` are the transfers
    between backends, those of them that copy, and the bytes, that would be saved.
    """

    backend: str
    type: str
    layers: int
    crossings: int
    copies: int
    copied_bytes: int


@dataclass(frozen=True)
class Explanation:
    """How a model is divided among backends and why, as plain data. `explain` returns it."""

    partitions: tuple[PartitionSummary, ...]
    fusions: tuple[Fusion, ...]
    crossings: tuple[Crossing, ...]
    refusals: tuple[Refused, ...]
    """The refused layers, grouped by backend and reason, with the largest group first."""
    gaps: tuple[Gap, ...]
    """The missing layer types that would save transfers, sorted by copies saved, most first."""
    guards: tuple[Guard, ...] = ()
    """With symbolic sizes, the conditions for another run to reuse the last run's plans."""


def explain(networks: Networks) -> Explanation:
    """Explain a model's placement: its partitions, fusions, transfers and refusals.

    The result also ranks the unsupported layer types by the copies that they cause.
    """
    stages = listed(networks)
    refusals: dict[tuple[str, str], list[str]] = {}
    for row in (row for stage in stages for row in stage.placement):
        for refusal in row.refusals:
            # A late failure quotes its layer, which would make each a group of its own.
            reason = refusal.reason.replace(f" for layer {row.layer!r}", "")
            refusals.setdefault((refusal.backend, reason), []).append(row.layer)
    groups = (Refused(*key, tuple(names)) for key, names in refusals.items())
    return Explanation(
        partitions=tuple(
            PartitionSummary(
                partition.backend.id, tuple(layer.name for layer in partition.subgraph)
            )
            for stage in stages
            for partition in stage.partitions
        ),
        fusions=tuple(fusion for stage in stages for fusion in _fusions(stage)),
        crossings=tuple(
            Crossing(e.tensor.name, e.source.id, e.destination.id, e.kind, e.tensor.info.nbytes)
            for stage in stages
            for e in stage.edges
        ),
        refusals=tuple(sorted(groups, key=lambda group: -len(group.layers))),
        gaps=_gaps(stages),
        guards=tuple(Inspector(networks).guards()) if isinstance(networks, Model) else (),
    )


def listed(networks: Networks) -> Sequence[OptimizedNetwork]:
    if isinstance(networks, Model):
        return _plans_of(networks)
    stages = list(networks) if isinstance(networks, Iterable) else [networks]
    if not all(isinstance(stage, OptimizedNetwork) for stage in stages):
        raise OptionError(f"expected a Model or an OptimizedNetwork, not {type(networks).__name__}")
    return stages


def _plans_of(model: Model) -> list[OptimizedNetwork]:
    if not (stages := Inspector(model).networks()):
        raise OptionError("the model has no plan to show: run it first, and keep it open")
    return stages


def fused_groups(stage: OptimizedNetwork) -> Iterator[tuple[Backend, Sequence[AnyLayer]]]:
    """Yield (backend, layers) for each group of two or more layers that a backend fused."""
    for partition in stage.partitions:
        groups = {id(task.originals): task.originals for task in partition.tasks}
        yield from ((partition.backend, group) for group in groups.values() if len(group) > 1)


def _fusions(stage: OptimizedNetwork) -> Iterator[Fusion]:
    seen = set()
    for row in stage.placement:
        if len(row.origins) > 1 and row.origins not in seen:
            seen.add(row.origins)
            yield Fusion(row.layer, row.type, "passes", row.origins)
    for backend, group in fused_groups(stage):
        kinds = " + ".join(dict.fromkeys(layer.type for layer in group))
        yield Fusion(group[0].name, kinds, backend.id, tuple(layer.name for layer in group))


def _gaps(stages: Sequence[OptimizedNetwork]) -> tuple[Gap, ...]:
    totals: dict[tuple[str, str], list[int]] = {}
    for stage in stages:
        backends = {backend.id: backend for backend in stage.backends}
        homes = {layer: part.backend for part in stage.partitions for layer in part.subgraph}
        refused: dict[tuple[str, str], dict[AnyLayer, Backend]] = {}
        for layer, row in zip(stage.graph, stage.placement, strict=True):
            for backend, reason in row.refusals:
                if reason not in (EXCLUDED, SLOWER):
                    refused.setdefault((backend, layer.type), {})[layer] = backends[backend]
        for key, moves in refused.items():
            tensors = {x for layer in moves for x in layer.inputs + layer.outputs if not x.constant}
            before, after = (_traffic(stage, tensors, homes, made) for made in ({}, moves))
            saved = [len(moves), *(a - b for a, b in zip(before, after, strict=True))]
            totals[key] = [a + b for a, b in zip(totals.get(key, [0] * 4), saved, strict=True)]
    gaps = [Gap(*key, *saved) for key, saved in totals.items() if max(saved[1:]) > 0]
    return tuple(sorted(gaps, key=lambda gap: (-gap.copies, -gap.copied_bytes, -gap.crossings)))


def _traffic(
    stage: OptimizedNetwork,
    tensors: Iterable[Tensor],
    homes: Mapping[AnyLayer, Backend],
    moves: Mapping[AnyLayer, Backend],
) -> tuple[int, int, int]:
    """Return (transfers between backends, those that copy, bytes copied) for `tensors`.

    Each layer is taken to run on its backend in `moves`, or else on the one in `homes`.
    """
    crossings = copies = nbytes = 0
    for tensor in tensors:
        users = [stage.graph.producer(tensor), *stage.graph.consumers(tensor)]
        home, *readers = dict.fromkeys(moves.get(user, homes[user]) for user in users if user)
        copied = {b.memory for b in readers if edge_kind(home.memory, b.memory) == "copy"}
        crossings += len(readers)
        copies += len(copied)
        nbytes += len(copied) * tensor.info.nbytes
    return crossings, copies, nbytes
