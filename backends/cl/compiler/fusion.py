"""Operator fusion: groups the layers that one kernel can run."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import Any

from backend_core import Layer, SubgraphView
from backend_core import layers as types
from backend_core.plugin import FixedPoint
from backend_core.sizes import same

from ..codegen.expressions import is_pointwise
from ..codegen.target import CLTarget
from ..codegen.views import is_view
from ..selection.implementations import Implementation, absorbers, candidates

_LONGEST_ROW = 3
_PARAMETER_BYTES = 640
"""The most bytes of kernel arguments for fused elementwise layers, of the 1,024 always allowed."""


@dataclass(eq=False)
class FusionGroup:
    """Layers for one kernel: at most one anchor (a non-elementwise layer), and elementwise ones.

    Only the last layer's outputs are stored. A view, such as a Reshape, or a Concat is a group by
    itself, and may need no kernel.
    """

    layers: list[Layer[Any]] = field(default_factory=list)
    anchor: Layer[Any] | None = None
    implementation: Implementation | None = None
    parameter_bytes: int = 0
    before: FusionGroup | None = None
    """The group that makes the anchor's first input, if an implementation runs both as one."""

    @property
    def chain(self) -> list[FusionGroup]:
        return [*(self.before.chain if self.before else ()), self]

    @property
    def epilogue(self) -> tuple[Layer[Any], ...]:
        return tuple(layer for layer in self.layers if layer is not self.anchor)


def fuse(subgraph: SubgraphView, target: CLTarget) -> list[FusionGroup]:
    """Partition a subgraph into groups of layers for one kernel each, in running order.

    From the last layer back, a layer may join a group only if all of its readers are in that group.
    Nothing outside then needs its result, so no group can close a cycle.
    """
    groups: list[FusionGroup] = []
    owners: dict[Layer[Any], FusionGroup] = {}
    for layer in reversed(subgraph.layers):
        pointwise = is_pointwise(layer) and not is_view(layer)
        copies = is_view(layer) or type(layer.descriptor) is types.Concat
        implementation = None if pointwise or copies else candidates(layer, target)[0]
        cost = _parameter_bytes(layer) if pointwise else 0
        group = _readers_group(layer, subgraph, owners)
        if group is None or not (
            group.parameter_bytes + cost <= _PARAMETER_BYTES
            if pointwise
            else implementation and implementation.fuses and group.anchor is None
        ):
            groups.append(group := FusionGroup())
        if not pointwise:
            group.anchor, group.implementation = layer, implementation
        group.layers.append(layer)
        group.parameter_bytes += cost
        owners[layer] = group
    for group in groups:
        group.layers.reverse()
    return _absorb(groups, owners, subgraph, target)[::-1]


def _absorb(
    groups: list[FusionGroup],
    owners: dict[Layer[Any], FusionGroup],
    subgraph: SubgraphView,
    target: CLTarget,
) -> list[FusionGroup]:
    """Attach to each group the producer groups that one implementation can run together with it.

    `groups` come last first. Producers are linked through `FusionGroup.before`, the longest chain
    being preferred, and are left out of the list that is returned.
    """
    absorbed: set[FusionGroup] = set()
    for group in groups:
        row = [] if group in absorbed else [group]
        while 0 < len(row) < _LONGEST_ROW and (feeder := _feeder(row[0], owners, subgraph)):
            row.insert(0, feeder)
        while len(row) > 1 and not (
            sum(member.parameter_bytes for member in row) <= _PARAMETER_BYTES // 2
            and absorbers([(member.anchor, member.epilogue) for member in row], target)
        ):
            del row[0]
        for earlier, later in itertools.pairwise(row):
            later.before = earlier
            absorbed.add(earlier)
    return [group for group in groups if group not in absorbed]


def _feeder(
    group: FusionGroup, owners: dict[Layer[Any], FusionGroup], subgraph: SubgraphView
) -> FusionGroup | None:
    if not (group.anchor and group.implementation):
        return None
    tensor, *others = group.anchor.inputs
    producer = subgraph.producer(tensor)
    if producer is None or tensor in others or subgraph.sole_consumer(tensor) is not group.anchor:
        return None
    feeder = owners[producer]
    fuses = feeder.anchor is None or (feeder.implementation and feeder.implementation.fuses)
    return feeder if fuses else None


def _readers_group(
    layer: Layer[Any], subgraph: SubgraphView, owners: dict[Layer[Any], FusionGroup]
) -> FusionGroup | None:
    output = layer.output
    readers = subgraph.consumers(output)
    if len(layer.outputs) > 1 or subgraph.is_output(output) or not readers:
        return None
    group = owners[readers[0]]
    inside = all(owners[reader] is group and reader is not group.anchor for reader in readers)
    return group if inside and same(output.shape, readers[0].output.shape) else None


def _parameter_bytes(layer: Layer[Any]) -> int:
    """An upper bound on the bytes of kernel arguments that fusing an elementwise layer adds.

    It counts each array operand but one, with a stride for each axis, and the scalars.
    """
    tensors = (*layer.inputs, layer.output)
    arrays = sum(tensor.info.size > 1 for tensor in layer.inputs) - 1
    arrays += sum(2 for t in tensors if t.quantization and t.quantization.axis is not None)
    dimensions = max(sum(size > 1 for size in layer.output.shape), 2)
    numbers = 24 if FixedPoint.of(layer) else 8
    numbers += 8 * sum(t.quantization is not None or t.info.size == 1 for t in tensors)
    return max(arrays, 0) * (12 + 8 * dimensions) + numbers
