"""Inlines ONNX subgraphs into the enclosing graph, and unrolls loops that use sequences.

A loop's body is normally planned once and run for each iteration. One that carries or reads a
sequence cannot be, as the sequence's length and the choice among its elements are part of a plan.
"""

import copy
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....frontend.containers import Container
from ....frontend.imported import Expansion, Node, Operation
from ....graph.layers.base import require
from ....graph.tensor import Tensor, TensorSpec
from ..body import Body
from ..table import Lowered, plain_tensor
from .common import number, present, private_name


def inlined(body: Body, arguments: Sequence[Tensor], tag: str) -> tuple[Expansion, tuple[str, ...]]:
    """Copy a subgraph for inlining, and return the copy and the names of its outputs.

    `arguments` are the subgraph's inputs, followed by the values that it reads from outer graphs.
    `tag` is appended to its values' names to keep them unique.
    """
    given = dict(zip([*body.inputs, *body.captures], arguments, strict=True))
    expansion = _tagged(Expansion(body.operations, {**body.constants, **given}), tag)
    return expansion, _tagged_names(body.outputs, tag)


def _tagged_names(names: Sequence[str], tag: str) -> tuple[str, ...]:
    return tuple(name and f"{name}@{tag}" for name in names)


def _tagged(expansion: Expansion, tag: str) -> Expansion:
    operations = [
        replace(
            operation,
            inputs=_tagged_names(operation.inputs, tag),
            outputs=_tagged_names(operation.outputs, tag),
            lower=functools.partial(_lower_tagged, operation, tag),
        )
        for operation in expansion.operations
    ]
    names = _tagged_names(list(expansion.constants), tag)
    return Expansion(operations, dict(zip(names, expansion.constants.values(), strict=True)))


def _lower_tagged(original: Operation, tag: str, node: Node) -> Lowered:
    """Lower an operation of an inlined subgraph, under its original output names.

    If it expands to further operations, `tag` is appended to their values' names to keep them
    unique.
    """
    node = copy.copy(node)
    node.output_names = original.outputs
    result = original.lower(node)
    return _tagged(result, tag) if isinstance(result, Expansion) else result


def unrolled_loop(node: Node, body: Body) -> Lowered:
    """Lower a Loop node by inlining a copy of its body for each trip.

    This is for a loop with a sequence or an optional value among its inputs.
    """
    count = int(number(node, 0)) if node.optional(0) else None
    if count is not None and not node.optional(1):
        node.limits.check("loop_trips", count, "it")
    loop = _Unrolling(body, count, conditional=bool(node.optional(1)))
    values = [node.input(index) for index in range(2, len(node.inputs))]
    stacks = [Container.of("sequence", ())] * (len(body.outputs) - 1 - loop.carried)
    return loop.trip(node, 0, values[: loop.carried], stacks, values[loop.carried :])


@dataclass(frozen=True)
class _Unrolling:
    """Unrolls an ONNX Loop by inlining its body one iteration at a time.

    Each copy ends in an operation whose lowering decides whether to inline another. If the loop's
    condition depends on data, the model is run up to that point first, as for an If.
    """

    body: Body
    count: int | None
    conditional: bool

    @property
    def carried(self) -> int:
        return len(self.body.inputs) - 2

    def trip(
        self,
        node: Node,
        index: int,
        state: Sequence[Tensor],
        stacks: Sequence[Container],
        captured: Sequence[Tensor],
    ) -> Lowered:
        """Inline iteration `index` of the loop or, if the loop has ended, return its outputs.

        `state` holds the loop-carried values, `stacks` the scan outputs so far, and `captured` the
        values that the body reads from outer graphs.
        """
        net, body = node.network, self.body
        # The condition is the Loop's second input, and after that its body's first output.
        if (self.count is not None and index >= self.count) or (
            self.conditional and not number(node, 0 if index else 1)
        ):
            specs = body.declared[1 + self.carried :]
            return [*state, *map(functools.partial(_stacked, node), stacks, specs)]
        node.limits.check("loop_trips", index + 1, "it")
        ranks = [len(spec.shape or ()) if spec else 0 for spec in body.inputs.values()]
        counter = net.constant(np.full((1,) * ranks[0], index, np.int64))
        going = net.constant(np.full((1,) * ranks[1], True))
        tag = private_name(node, str(index))
        expansion, outputs = inlined(body, [counter, going, *state, *captured], tag)
        kept = {f"{tag}→{at}": x for at, x in enumerate([*stacks, *captured])}
        lower = functools.partial(self._after, index)
        after = Operation(node.name, node.type, (*outputs, *kept), node.output_names, lower)
        return Expansion([*expansion.operations, after], {**expansion.constants, **kept})

    def _after(self, index: int, node: Node) -> Lowered:
        """Collect the scan outputs of trip `index`, and go on to the next trip.

        `node` is the operation that follows that trip's inlined body. Its inputs are the body's
        outputs, the scan outputs so far, and the values that the body reads from outer graphs.
        """
        values, first, end = present(node), 1 + self.carried, len(self.body.outputs)
        stacks = []
        for at, earlier in zip(range(first, end), values[end:], strict=False):
            assert isinstance(earlier, Container)
            stacks.append(Container.of("sequence", [*earlier.elements, plain_tensor(node, at)]))
        captured = values[end + len(stacks) :]
        return self.trip(node, index + 1, values[1:first], stacks, captured)


def _stacked(node: Node, rows: Container, declared: TensorSpec | None) -> Tensor:
    """Stack the per-trip values of one scan output, with the trips as axis 0."""
    if rows.elements:
        require(len({x.shape for x in rows.elements}) == 1, "a scan output changes its shape")
        return node.network.stack(rows.elements)
    info = (declared or TensorSpec(None, np.dtype(np.float32))).sample(0)
    return node.network.constant(np.zeros((0, *info.shape), info.dtype))
