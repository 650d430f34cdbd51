"""Turns a subgraph into one layer for each fused group, with copies where layouts must change."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from backend_core import Layer, SubgraphView, Tensor, layers
from backend_core.plugin import OptimizationViews
from backend_core.sizes import caused_by, typical

from ..codegen import views
from ..codegen.fused_op import FusedDescriptor, FusedOp
from ..codegen.layout import innermost
from ..codegen.target import CLTarget
from ..selection.implementations import LayoutRequirements
from ..workloads.copies import CopyDescriptor
from .fusion import FusionGroup, fuse
from .rewrites import rewrite
from .storage import LayoutAssignment

_FITS_IN_CACHE_BYTES = 12 << 20
"""A tensor of up to this size stays whole in a large GPU's cache, whichever way it is read."""


def lower(subgraph: SubgraphView, target: CLTarget) -> tuple[OptimizationViews, list[FusedOp]]:
    """Rewrite a subgraph, fuse its layers and choose its tensor layouts.

    Returns the substitutions for the engine to apply, and the fused ops that implement them.
    """
    lowering = _SubgraphLowering(subgraph, target)
    return lowering.run(), lowering.ops


class _SubgraphLowering:
    def __init__(self, subgraph: SubgraphView, target: CLTarget):
        self.subgraph, self.target = subgraph, target
        self.editor = rewrite(subgraph, target)
        self.layouts = LayoutAssignment(self.editor.graph, target)
        self.groups = fuse(self.editor.graph, target)
        self.needs = {
            group: group.implementation.needs(group.anchor, target)
            for last in self.groups
            for group in last.chain
            if group.anchor and group.implementation
        }
        self.wanted: dict[Tensor, tuple[int, ...]] = {}
        """For each tensor, the order of axes needed by the first reader that requires one."""
        for group, needs in self.needs.items():
            for tensor, order in _demands(group, needs).values():
                self.wanted.setdefault(tensor, order)
        self.copies: dict[tuple[Tensor, tuple[int, ...]], Tensor] = {}
        self.written_backwards: set[Tensor] = set()
        self.emitted: list[Layer[Any]] = []
        self.ops: list[FusedOp] = []

    def run(self) -> OptimizationViews:
        answer = OptimizationViews(self.subgraph)
        for group in self.groups:
            with caused_by(group.layers[0]):
                if group.anchor and views.is_view(group.anchor):
                    self._view(group.anchor)
                elif group.anchor and type(group.anchor.descriptor) is layers.Concat:
                    self._concat(group.anchor)
                else:
                    self._kernel(group)
            # A layer that a rewrite added stands for nothing, and goes with the next one.
            if originals := self.editor.originals(x for each in group.chain for x in each.layers):
                answer.substitute(originals, self.emitted)
                self.emitted = []
        answer.storage = self.layouts.storage()
        return answer

    def _kernel(self, last: FusionGroup) -> None:
        op, members = None, []
        for group in last.chain:
            anchor = group.anchor
            if anchor:
                anchor = replace(anchor, inputs=self._prepared(group, self.needs[group]))
            own = [*([anchor] if anchor else []), *group.epilogue]
            outputs = group.layers[-1].outputs
            for tensor in outputs:
                if group is last:
                    self.layouts.allocate(tensor, self._order(group, own, tensor))
                else:
                    order = self.wanted.get(tensor) or self._order(group, own, tensor)
                    self.layouts.describe(tensor, order)
            if backwards := anchor is not None and self._runs_backwards(anchor):
                self.written_backwards.update(outputs)
            layouts = self.layouts.layouts
            op = FusedOp(self.target, anchor, group.epilogue, outputs, layouts, op, backwards)
            members += own
        self._emit(members[0].name, members, op, _read_by(members), outputs)

    def _runs_backwards(self, layer: Layer[Any]) -> bool:
        """Products of a large tensor take turns in their direction; see `FusedOp.backwards`."""
        if self.target.schedule == "cpu" or layer.type not in ("Convolution", "MatMul"):
            return False
        data = layer.inputs[0]
        nbytes = typical(data.info.size) * self.layouts.of(data).dtype.itemsize
        return nbytes > _FITS_IN_CACHE_BYTES and data not in self.written_backwards

    def _order(
        self, group: FusionGroup, members: Sequence[Layer[Any]], output: Tensor
    ) -> Sequence[int] | None:
        """The axis order, outermost first, in which a group prefers to write `output`, if any."""
        if group.anchor is None:
            return self.wanted.get(output) or self._order_like(_read_by(members), output)
        axis = self.needs[group].output_axis
        if axis is not None and output is group.layers[-1].output:
            return innermost(axis, output.rank)
        return self._order_like(members[0].inputs[:1], output)

    def _prepared(self, group: FusionGroup, needs: LayoutRequirements) -> tuple[Tensor, ...]:
        """Return a group's main layer's inputs, emitting a copy of each that fails `needs`."""
        assert group.anchor
        inputs = list(group.anchor.inputs)
        demands = _demands(group, needs)
        for index, tensor in enumerate(inputs):
            layout = self.layouts.of(tensor)
            axis = needs.contiguous.get(index)
            if not tensor.constant and (
                (axis is not None and not layout.is_contiguous(axis))
                or (index in needs.row_major and not layout.is_row_major)
                or (index in needs.narrow and self.target.fp16 and layout.dtype == "float32")
            ):
                order = demands[index][1] if index in demands else layout.order
                inputs[index] = self._relaid(tensor, order, group.anchor)
        return tuple(inputs)

    def _relaid(self, tensor: Tensor, order: tuple[int, ...], reader: Layer[Any]) -> Tensor:
        if (tensor, order) not in self.copies:
            copy = self.copies[tensor, order] = Tensor(f"{tensor.name} (laid out)", tensor.info)
            self.layouts.allocate(copy, order)
            self._copy(replace(reader, name=f"{reader.name} (layout)"), [tensor], copy, None)
        return self.copies[tensor, order]

    def _view(self, layer: Layer[Any]) -> None:
        (source,) = layer.inputs
        large = typical(layer.output.info.nbytes) > _FITS_IN_CACHE_BYTES
        if large and source.constant and type(layer.descriptor) is layers.BroadcastTo:
            # Nothing can alias a constant, so it is copied while it is still small.
            source = self._relaid(source, tuple(range(source.rank)), layer)
        aliased = list(layer.outputs)
        if (layer, 0) not in self.layouts.in_place:
            layouts = views.output_layouts(layer, self.layouts.of(source))
            for index, tensor in enumerate(layer.outputs):
                if not (layouts and self.layouts.alias(tensor, source, layouts[index])):
                    aliased.remove(tensor)
                    order = self.wanted.get(tensor)
                    if not layouts:
                        order = views.order_of_copy(self.layouts.of(source), tensor.shape, order)
                    self.layouts.allocate(tensor, order)
                    self._copy(layer, [source], tensor, layer, index)
        if aliased:
            self._emit(layer.name, [layer], None, [source], aliased)

    def _concat(self, layer: Layer[Any]) -> None:
        output = layer.output
        order = self.wanted.get(output) or self._order_like(layer.inputs, output)
        self.layouts.allocate(output, order)
        done = (
            index for index in range(len(layer.inputs)) if (layer, index) in self.layouts.in_place
        )
        self._copy(layer, layer.inputs, output, layer, done=frozenset(done))

    def _copy(
        self,
        named: Layer[Any],
        inputs: Sequence[Tensor],
        output: Tensor,
        through: Layer[Any] | None,
        index: int = 0,
        done: frozenset[int] = frozenset(),
    ) -> None:
        anchor = Layer(named.name, CopyDescriptor(through, index, done), tuple(inputs), (output,))
        op = FusedOp(self.target, anchor, (), (output,), self.layouts.layouts)
        self._emit(named.name, [named], op, inputs, [output])

    def _emit(
        self,
        name: str,
        originals: Sequence[Layer[Any]],
        op: FusedOp | None,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
    ) -> None:
        origins = tuple(dict.fromkeys(origin for layer in originals for origin in layer.origins))
        reads = tuple(dict.fromkeys(inputs))
        self.emitted.append(Layer(name, FusedDescriptor(op), reads, tuple(outputs), origins))
        if op:
            self.ops.append(op)

    def _order_like(self, inputs: Sequence[Tensor], output: Tensor) -> tuple[int, ...] | None:
        """The order of axes of the largest non-constant input of the output's rank, if any."""
        alike = [t for t in inputs if t.rank == output.rank and not t.constant]
        if not alike:
            return None
        layout = self.layouts.of(max(alike, key=lambda tensor: typical(tensor.info.size)))
        # Where the input has just one element along an axis, it says nothing about that axis.
        if any(own == 1 and size > 1 for own, size in zip(layout.shape, output.shape, strict=True)):
            last = layout.order[-1]
            return innermost(last, output.rank) if layout.shape[last] > 1 else None
        return layout.order


def _read_by(members: Sequence[Layer[Any]]) -> list[Tensor]:
    made = {tensor for layer in members for tensor in layer.outputs}
    return [tensor for layer in members for tensor in layer.inputs if tensor not in made]


def _demands(
    group: FusionGroup, needs: LayoutRequirements
) -> dict[int, tuple[Tensor, tuple[int, ...]]]:
    """Map the index of each input whose layout `needs` constrains to (tensor, axis order).

    The inputs are those of the group's main layer. The order, outermost first, meets the need.
    """
    assert group.anchor
    inputs = group.anchor.inputs
    demands = {
        i: (inputs[i], innermost(axis, inputs[i].rank)) for i, axis in needs.contiguous.items()
    }
    return demands | {i: (inputs[i], tuple(range(inputs[i].rank))) for i in needs.row_major}
