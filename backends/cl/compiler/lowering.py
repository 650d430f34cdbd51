"""Turns a subgraph into one layer for each fused group, with copies where layouts must change."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from backend_core import Layer, SubgraphView, Tensor, layers
from backend_core.plugin import OptimizationViews

from ..codegen import views
from ..codegen.group import Fused, Job
from ..codegen.layout import innermost
from ..runtime.device import Target
from ..selection.implementations import Needs
from ..workloads.copies import Copy
from .fusion import Group, fuse
from .storage import Forms


def lower(subgraph: SubgraphView, target: Target) -> OptimizationViews:
    return _Lowering(subgraph, target).run()


class _Lowering:
    def __init__(self, subgraph: SubgraphView, target: Target):
        self.subgraph, self.target = subgraph, target
        self.forms = Forms(subgraph, target)
        self.groups = fuse(subgraph, target)
        self.needs = {
            group: group.implementation.needs(group.anchor, target)
            for last in self.groups
            for group in last.chain
            if group.anchor and group.implementation
        }
        self.wanted: dict[Tensor, tuple[int, ...]] = {}
        """The order of axes that a tensor's first demanding reader needs."""
        for group, needs in self.needs.items():
            for tensor, order in _demands(group, needs).values():
                self.wanted.setdefault(tensor, order)
        self.copies: dict[tuple[Tensor, tuple[int, ...]], Tensor] = {}
        self.emitted: list[Layer[Any]] = []

    def run(self) -> OptimizationViews:
        answer = OptimizationViews(self.subgraph)
        for group in self.groups:
            self.emitted = []
            if group.anchor and views.is_view(group.anchor):
                self._view(group.anchor)
            elif group.anchor and type(group.anchor.descriptor) is layers.Concat:
                self._concat(group.anchor)
            else:
                self._kernel(group)
            answer.substitute((x for member in group.chain for x in member.layers), self.emitted)
        answer.storage = self.forms.storage()
        return answer

    def _kernel(self, last: Group) -> None:
        job, members = None, []
        for group in last.chain:
            anchor = group.anchor
            if anchor:
                anchor = replace(anchor, inputs=self._prepared(group, self.needs[group]))
            own = [*([anchor] if anchor else []), *group.tail]
            outputs = group.layers[-1].outputs
            for tensor in outputs:
                if group is last:
                    self.forms.allocate(tensor, self._order(group, own, tensor))
                else:
                    order = self.wanted.get(tensor) or self._order(group, own, tensor)
                    self.forms.describe(tensor, order)
            job = Job(self.target, anchor, group.tail, outputs, self.forms.forms, job)
            members += own
        self._emit(members[0].name, members, job, _read_by(members), outputs)

    def _order(
        self, group: Group, members: Sequence[Layer[Any]], output: Tensor
    ) -> Sequence[int] | None:
        """The order of axes in which a group would like to write an output."""
        if group.anchor is None:
            return self.wanted.get(output) or self._order_like(_read_by(members), output)
        axis = self.needs[group].output_axis
        if axis is not None and output is group.layers[-1].output:
            return innermost(axis, output.rank)
        return self._order_like(members[0].inputs[:1], output)

    def _prepared(self, group: Group, needs: Needs) -> tuple[Tensor, ...]:
        """The anchor's inputs, each copied to a form that it takes where it has none."""
        assert group.anchor
        inputs = list(group.anchor.inputs)
        demands = _demands(group, needs)
        for index, tensor in enumerate(inputs):
            form = self.forms.of(tensor)
            axis = needs.contiguous.get(index)
            if not tensor.constant and (
                (axis is not None and not form.is_contiguous(axis))
                or (index in needs.row_major and not form.is_row_major)
                or (index in needs.narrow and self.target.fp16 and form.dtype == "float32")
            ):
                order = demands[index][1] if index in demands else form.order
                inputs[index] = self._relaid(tensor, order, group.anchor)
        return tuple(inputs)

    def _relaid(self, tensor: Tensor, order: tuple[int, ...], reader: Layer[Any]) -> Tensor:
        if (tensor, order) not in self.copies:
            copy = self.copies[tensor, order] = Tensor(f"{tensor.name} (laid out)", tensor.info)
            self.forms.allocate(copy, order)
            self._copy(replace(reader, name=f"{reader.name} (layout)"), [tensor], copy, None)
        return self.copies[tensor, order]

    def _view(self, layer: Layer[Any]) -> None:
        (source,) = layer.inputs
        aliased = list(layer.outputs)
        if (layer, 0) not in self.forms.in_place:
            forms = views.output_forms(layer, self.forms.of(source))
            for index, tensor in enumerate(layer.outputs):
                if not (forms and self.forms.alias(tensor, source, forms[index])):
                    aliased.remove(tensor)
                    order = self.wanted.get(tensor) if forms else None
                    self.forms.allocate(tensor, order)
                    self._copy(layer, [source], tensor, layer, index)
        if aliased:
            self._emit(layer.name, [layer], None, [source], aliased)

    def _concat(self, layer: Layer[Any]) -> None:
        output = layer.output
        order = self.wanted.get(output) or self._order_like(layer.inputs, output)
        self.forms.allocate(output, order)
        done = (
            index for index in range(len(layer.inputs)) if (layer, index) in self.forms.in_place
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
        anchor = Layer(named.name, Copy(through, index, done), tuple(inputs), (output,))
        job = Job(self.target, anchor, (), (output,), self.forms.forms)
        self._emit(named.name, [named], job, inputs, [output])

    def _emit(
        self,
        name: str,
        originals: Sequence[Layer[Any]],
        job: Job | None,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
    ) -> None:
        origins = tuple(dict.fromkeys(origin for layer in originals for origin in layer.origins))
        reads = tuple(dict.fromkeys(inputs))
        self.emitted.append(Layer(name, Fused(job), reads, tuple(outputs), origins))
        if job and job.target.lookahead:
            job.target.lookahead.expect(job)

    def _order_like(self, inputs: Sequence[Tensor], output: Tensor) -> tuple[int, ...] | None:
        """The order of the largest input that has the output's axes."""
        alike = [t for t in inputs if t.rank == output.rank and not t.constant]
        if not alike:
            return None
        form = self.forms.of(max(alike, key=lambda tensor: tensor.info.size))
        # Where the input has just one element along an axis, it says nothing about that axis.
        if any(own == 1 and size > 1 for own, size in zip(form.shape, output.shape, strict=True)):
            last = form.order[-1]
            return innermost(last, output.rank) if form.shape[last] > 1 else None
        return form.order


def _read_by(members: Sequence[Layer[Any]]) -> list[Tensor]:
    made = {tensor for layer in members for tensor in layer.outputs}
    return [tensor for layer in members for tensor in layer.inputs if tensor not in made]


def _demands(group: Group, needs: Needs) -> dict[int, tuple[Tensor, tuple[int, ...]]]:
    """For the anchor's inputs that must be laid out some way, an order of axes that serves."""
    assert group.anchor
    inputs = group.anchor.inputs
    demands = {
        i: (inputs[i], innermost(axis, inputs[i].rank)) for i, axis in needs.contiguous.items()
    }
    return demands | {i: (inputs[i], tuple(range(inputs[i].rank))) for i in needs.row_major}
