"""Turns a model into boxes and arrows, for both the HTML report and the Graphviz output."""

from __future__ import annotations

import dataclasses
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..graph.layer import AnyLayer
from ..graph.tensor import Quantization, Tensor, TensorInfo
from ..optimizer.partition.placement import PlacementRow
from ..runtime.selection import OptimizedNetwork
from .explanation import fused_groups
from .text import printable

COLOURS = ("#2f6fde", "#e08a1e", "#1f9d74", "#a455c9", "#c9527f", "#2a9fb8", "#8a8f2a")
"""The colours given to backends, from the most preferred backend on. Red is kept for faults."""

_brief = reprlib.Repr()
_brief.maxtuple, _brief.maxother, _brief.maxstring = 8, 80, 80


@dataclass
class Box:
    """A node of the diagram: a layer, or one of the model's inputs or outputs."""

    name: str
    type: str
    backend: str = ""
    """The id of the layer's backend. Empty for an input or output."""
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    parameters: dict[str, str] = field(default_factory=dict)
    origins: Sequence[str] = ()
    refusals: Sequence[tuple[str, str]] = ()
    fused_into: int | None = None
    """For a layer that a backend fused with others, the index of the group's first box.

    It is None for that first box, and for a layer that is not fused.
    """


@dataclass(frozen=True)
class Arrow:
    """An edge of the diagram: a tensor that flows between two boxes, given by their indices."""

    source: int
    target: int
    crossing: str
    """How the tensor passes to another backend, such as "copy". Empty if it stays on one."""
    info: TensorInfo


class Diagram:
    """A model's graph for drawing: `boxes` for layers, inputs and outputs, `arrows` for tensors.

    It is built from the optimized networks. Every arrow points to a later box.
    """

    def __init__(self, stages: Sequence[OptimizedNetwork]):
        self.boxes: list[Box] = []
        self.arrows: list[Arrow] = []
        self.positions: dict[AnyLayer, int] = {}
        ids = dict.fromkeys(name for stage in stages for name in stage.backends.ids)
        self.colours = {name: COLOURS[index % len(COLOURS)] for index, name in enumerate(ids)}
        for stage in stages:
            self._add_stage(stage)

    def _add_stage(self, stage: OptimizedNetwork) -> None:
        kinds = {(edge.tensor, edge.destination.id): edge.kind for edge in stage.edges}
        names = {tensor: name for name, tensor in stage.inputs.items()}
        sources: dict[Tensor, int] = {}

        def add(box: Box, inputs: Sequence[Tensor]) -> int:
            read = [x for x in dict.fromkeys(inputs) if not x.constant]
            for x in read:
                if x not in sources:
                    sources[x] = len(self.boxes)
                    kind = "Input" if x in names else "Variable"
                    name = printable(names.get(x, x.name))
                    self.boxes.append(Box(name, kind, outputs=[str(x.info)]))
            index = len(self.boxes)
            self.boxes.append(box)
            self.arrows += [
                Arrow(sources[x], index, kinds.get((x, box.backend), ""), x.info) for x in read
            ]
            return index

        for layer, row in zip(stage.graph, stage.placement, strict=True):
            self.positions[layer] = add(_box(layer, row), layer.inputs)
            sources.update(dict.fromkeys(layer.outputs, self.positions[layer]))
        for name, y in stage.outputs.items():
            add(Box(printable(name), "Output", outputs=[str(y.info)]), [y])
        for _, (first, *rest) in fused_groups(stage):
            for layer in rest:
                self.boxes[self.positions[layer]].fused_into = self.positions[first]


def _box(layer: AnyLayer, row: PlacementRow) -> Box:
    parameters = {}
    for attribute in dataclasses.fields(layer.descriptor):
        value = getattr(layer.descriptor, attribute.name)
        if value not in (None, ()) and (attribute.name != "rounding" or layer.output.quantization):
            plain = isinstance(value, str | Quantization) or hasattr(value, "itemsize")
            text = f"{value:.6g}" if isinstance(value, float) else _brief.repr(value)
            parameters[attribute.name] = printable(str(value) if plain else text)
    return Box(
        printable(row.layer),
        row.type,
        row.backend,
        [f"{'constant ' if x.constant else ''}{x.info}" for x in layer.inputs],
        [str(y.info) for y in layer.outputs],
        parameters,
        [printable(origin) for origin in row.origins],
        [(backend, printable(reason)) for backend, reason in row.refusals],
    )
