"""Reads If, Loop and Scan. A node's inputs end with the outer values that its subgraphs read."""

import functools
import itertools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ....errors import UnsupportedLayerError
from ....frontend.containers import Container
from ....frontend.imported import Control, Expansion, ImportedGraph, Node, RunBody
from ....graph.builder.network import Network
from ....graph.constant import Array
from ....graph.layers.base import checked_axis, require
from ....graph.tensor import DType, TensorSpec
from ....limits import Limits
from ..body import Body, aliases
from ..table import Ints, Lowered, reads
from .common import number
from .inlining import unrolled_loop

log = logging.getLogger("backend_core")

_IGNORED_CONDITION = (
    "Loop %r has no condition input, so the standard ignores its body's condition, which turned "
    "false in trip %d. ONNX Runtime stops there. To do so here, give it a condition input of true"
)

Arguments = Sequence[Array | None]


@reads("If", containers=True)
def if_(net: Network, node: Node, *, then_branch: Body, else_branch: Body) -> Expansion:
    for branch in (then_branch, else_branch):
        fits = not branch.inputs and len(branch.outputs) == len(node.output_names)
        require(fits, f"each branch must have no inputs and {len(node.output_names)} outputs")
    chosen = then_branch if number(node, 0) else else_branch
    results = aliases(node.name, chosen.outputs, node.output_names)
    return Expansion([*chosen.operations, *results], chosen.constants)


@dataclass(frozen=True)
class _Repeated:
    """The body of a Loop or a Scan as an imported graph, with the helpers that its loop needs.

    The helpers run the body, and collect its scan outputs: the outputs whose values from all
    iterations are stacked.
    """

    name: str
    graph: ImportedGraph
    limits: Limits

    @classmethod
    def of(cls, node: Node, body: Body, dtypes: Sequence[DType]) -> Self:
        """Prepare the body of `node` for running, as an imported graph.

        `dtypes` are the types of the body's inputs, then of the values it reads from outer graphs.
        """
        names = [*body.inputs, *body.captures]
        expected = len(dtypes) - len(body.captures)
        require(len(names) == len(dtypes), f"its body must have {expected} inputs")
        results = {str(index): name for index, name in enumerate(body.outputs)}
        graph = ImportedGraph(
            {name: TensorSpec(None, dtype) for name, dtype in zip(names, dtypes, strict=True)},
            {key: spec or _OPEN for key, spec in zip(results, body.declared, strict=True)},
            body.operations,
            body.constants,
            results,
        )
        return cls(node.name, body.graphs.setdefault(tuple(dtypes), graph), node.limits)

    def control(self, node: Node, drive: Callable[[Arguments, RunBody], list[Array]]) -> Control:
        """Return the Control that tells the runtime to run the loop `node` by calling `drive`.

        The node's outputs are declared with the types of the body's last outputs.
        """
        specs = list(self.graph.outputs.values())[-len(node.output_names) :]
        return Control(drive, [TensorSpec(None, spec.dtype) for spec in specs])

    def step(self, run: RunBody, trip: int, inputs: Sequence[Array]) -> list[Array]:
        self.limits.check("loop_trips", trip + 1, f"node {self.name!r}")
        named = dict(zip(self.graph.inputs, inputs, strict=True))
        for name, spec in self.graph.inputs.items():
            if (dtype := named[name].dtype) != spec.dtype:
                require(False, f"node {self.name!r}: {name!r} turns from {spec.dtype} to {dtype}")
        outputs = run(self.graph, named)
        return [outputs[name] for name in self.graph.outputs]

    def collect(self, rows: list[Sequence[Array]], row: Sequence[Array]) -> None:
        """Append one iteration's scan outputs to `rows`, checking their shapes and total size."""
        rows.append(row)
        for first, value in zip(rows[0], row, strict=True):
            if value.shape != first.shape:
                require(False, f"node {self.name!r}: a scan output changes its shape")
            self.limits.check("tensor_bytes", value.nbytes * len(rows), f"node {self.name!r}")

    def stacked(self, rows: list[Sequence[Array]], first: int) -> list[Array]:
        """Stack each scan output with the iterations as axis 0.

        The scan outputs are the body's outputs from index `first` on.
        """
        if rows:
            return [np.stack(column) for column in zip(*rows, strict=True)]
        infos = [spec.sample(0) for spec in self.graph.outputs.values()][first:]
        return [np.zeros((0, *info.shape), info.dtype) for info in infos]


_OPEN = TensorSpec(None, np.dtype(np.float32))
"""The shape and type assumed for a loop body's output that the file does not declare.

It decides the empty result of a loop that runs no iterations.
"""


@reads("Loop", containers=True)
def loop(net: Network, node: Node, *, body: Body) -> Lowered:
    given = [node.input(index).dtype for index in range(2, len(node.inputs))]
    repeated = _Repeated.of(node, body, [np.dtype(np.int64), np.dtype(bool), *given])
    carried = len(body.inputs) - 2
    fits = len(body.outputs) == len(node.output_names) + 1 > carried
    require(fits, f"its body's {len(body.outputs)} outputs do not fit its own")
    for tensor, kinds in ((node.optional(0), "iu"), (node.optional(1), "b")):
        fits = not tensor or (tensor.info.size == 1 and tensor.dtype.kind in kinds)
        require(fits, "expected one integer as the trip count, and one bool as the condition")
    if any(isinstance(x, Container) for x in node.inputs):
        return unrolled_loop(node, body)
    ranks = [len(spec.shape or ()) if spec else 0 for spec in body.inputs.values()][:2]
    return repeated.control(node, functools.partial(_loop, repeated, carried, ranks))


def _loop(
    body: _Repeated, carried: int, ranks: Sequence[int], arguments: Arguments, run: RunBody
) -> list[Array]:
    count, condition = arguments[:2]
    values = [value for value in arguments[2:] if value is not None]
    state, captured = values[:carried], values[carried:]
    going = condition is None or condition.item()
    if count is not None and condition is None:
        body.limits.check("loop_trips", count.item(), f"node {body.name!r}")
    rows: list[Sequence[Array]] = []
    warned = False
    for trip in itertools.count() if count is None else range(count.item()):
        if not going:
            break
        counters = np.full((1,) * ranks[0], trip, np.int64), np.full((1,) * ranks[1], True)
        again, *outputs = body.step(run, trip, [*counters, *state, *captured])
        require(again.size == 1, f"node {body.name!r}: its body's condition is not one value")
        going = condition is None or again.item()
        if not again.item() and going and not warned and (count is None or trip + 1 < count.item()):
            log.warning(_IGNORED_CONDITION, body.name, trip + 1)
            warned = True
        state = outputs[:carried]
        body.collect(rows, outputs[carried:])
    return [*state, *body.stacked(rows, carried + 1)]


@dataclass(frozen=True)
class _ScanLoop:
    """Runs a Scan on the host: calls the body on each slice of the scanned inputs."""

    body: _Repeated
    states: int
    input_axes: Ints
    input_directions: Ints
    output_axes: Ints
    output_directions: Ints

    def drive(self, arguments: Arguments, run: RunBody) -> list[Array]:
        values = [value for value in arguments if value is not None]
        end = self.states + len(self.input_axes)
        state, sequences = values[: self.states], values[self.states : end]
        sequences = [
            np.moveaxis(x, axis, 0)[:: -1 if backward else 1] if axis or backward else x
            for x, axis, backward in zip(
                sequences, self.input_axes, self.input_directions, strict=True
            )
        ]
        self.body.limits.check("loop_trips", len(sequences[0]), f"node {self.body.name!r}")
        rows: list[Sequence[Array]] = []
        for trip, elements in enumerate(zip(*sequences, strict=True)):
            outputs = self.body.step(run, trip, [*state, *elements, *values[end:]])
            state = outputs[: self.states]
            self.body.collect(rows, outputs[self.states :])
        stacked = self.body.stacked(rows, self.states)
        return state + [
            np.moveaxis(y[:: -1 if backward else 1], 0, checked_axis(axis, y.ndim))
            if axis or backward
            else y
            for y, axis, backward in zip(
                stacked, self.output_axes, self.output_directions, strict=True
            )
        ]

    def drive_batches(self, arguments: Arguments, run: RunBody) -> list[Array]:
        """Run an opset 8 Scan, where every value has a batch axis and samples may have lengths."""
        lengths = arguments[0]
        values = [np.asarray(value) for value in arguments[1:] if value is not None]
        end = self.states + len(self.input_axes)
        batch, longest = values[self.states].shape[:2]
        self.body.limits.check("loop_trips", batch * max(longest, 1), f"node {self.body.name!r}")
        samples: list[Sequence[Array]] = []
        for sample in range(batch):
            length = longest if lengths is None else int(lengths[sample])
            require(
                0 <= length <= longest, f"node {self.body.name!r}: no sequence is {length} long"
            )
            own = [x[sample] for x in values[: self.states]]
            own += [x[sample, :length] for x in values[self.states : end]]
            outputs = self.drive([*own, *values[end:]], run)
            for index, y in enumerate(outputs[self.states :], self.states):
                outputs[index] = np.pad(y, [(0, longest - length)] + [(0, 0)] * (y.ndim - 1))
            self.body.collect(samples, outputs)
        return self.body.stacked(samples, 0)


@reads("Scan", note="its body cannot read a sequence from outside", containers=True)
def scan(
    net: Network,
    node: Node,
    *,
    version: int,
    body: Body,
    num_scan_inputs: int,
    directions: Ints = (),
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> Control:
    if any(isinstance(x, Container) for x in node.inputs):
        raise UnsupportedLayerError("a sequence or an optional value cannot enter a Scan")
    batched = int(version < 9)
    given = [node.input(index) for index in range(batched, len(node.inputs))]
    repeated = _Repeated.of(node, body, [x.dtype for x in given])
    states = len(body.inputs) - num_scan_inputs
    fits = num_scan_inputs > 0 and 0 <= states <= len(body.outputs) == len(node.output_names)
    require(fits, f"its body does not fit {num_scan_inputs} scan inputs and its outputs")
    results = len(body.outputs) - states

    def each(values: Ints, count: int) -> Ints:
        require(len(values) in (0, count), f"expected {count} axes or directions, not {values}")
        return values or (0,) * count

    plan = _ScanLoop(
        repeated,
        states,
        each(scan_input_axes, num_scan_inputs),
        each(directions or scan_input_directions, num_scan_inputs),
        each(scan_output_axes, results),
        each(scan_output_directions, results),
    )
    require({*plan.input_directions, *plan.output_directions} <= {0, 1}, "a direction is 0 or 1")
    pairs = zip(given[states:], plan.input_axes, strict=False)
    first, *others = lengths = [x.shape[checked_axis(axis + batched, x.rank)] for x, axis in pairs]
    require(all(n == first for n in others), f"its scan inputs have the lengths {lengths}")
    if batched:
        sizes = {x.shape[:1] for x in given[: len(body.inputs)]}
        sizes |= {x.shape for x in node.inputs[:1] if x}
        require(len(sizes) == 1, "its inputs differ in their batch size")
    return repeated.control(node, plan.drive_batches if batched else plan.drive)
