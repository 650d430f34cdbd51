"""Translates TFLite's operators that call subgraphs, such as IF and WHILE, or use variables.

A subgraph is translated anew at each call, so that a variable's handle always leads to one known
variable. The variables that a branch or a loop uses pass in and out of it like any other value.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ...errors import ModelError
from ...frontend.imported import Control, Expansion, ImportedGraph, Node, Operation, RunBody
from ...graph.constant import Array, Constant
from ...graph.layers.base import require
from ...graph.tensor import Tensor, TensorInfo, TensorSpec
from ...limits import Limits
from .file import FileNode
from .operators.common import scalar
from .scope import ResourceVariable, SubgraphBody, SubgraphScope, TensorValue

CALLS = {
    "CALL_ONCE": ("init_subgraph_index",),
    "IF": ("then_subgraph_index", "else_subgraph_index"),
    "STABLEHLO_COMPOSITE": ("decomposition_subgraph_index",),
    "WHILE": ("cond_subgraph_index", "body_subgraph_index"),
}
"""For each TFLite operator that calls subgraphs, the names of the options holding their indices."""


class Call(Protocol):
    """The callback through which a control-flow operator has its subgraphs translated."""

    def __call__(
        self, which: int, body: SubgraphBody, arguments: Sequence[TensorValue]
    ) -> list[TensorValue]:
        """Translate the control-flow node's subgraph number `which`, and return its outputs.

        `arguments` are bound to the subgraph's inputs, and its operations are appended to `body`.
        """


def var_handle(scope: SubgraphScope, node: FileNode, name: str, call: Call) -> None:
    require(len(node.outputs) == 1, "expected one output")
    container, shared = (node.options.get(key, "") for key in ("container", "shared_name"))
    scope.bound[node.outputs[0]] = scope.names.variable((container, shared), shared or name)


def read_variable(scope: SubgraphScope, node: FileNode, name: str, call: Call) -> None:
    require(len(node.inputs) == len(node.outputs) == 1, "expected one input and one output")
    variable, tensor = scope.handle(node.inputs[0]), scope.subgraph.tensors[node.outputs[0]]
    scope.names.settle(variable, tensor)
    scope.body.copy(scope.body.latest(variable), scope.write(node.outputs[0])[0], tensor.spec, name)


def assign_variable(scope: SubgraphScope, node: FileNode, name: str, call: Call) -> None:
    require(len(node.inputs) == 2, "expected two inputs")
    variable, value = scope.handle(node.inputs[0]), scope.value(node.inputs[1])
    scope.names.settle(variable, scope.subgraph.tensors[node.inputs[1]])
    assigned = scope.body.constants.get(value)
    if not assigned or TensorSpec.of(assigned.info) != variable.spec:
        source, value = value, scope.names.fresh(variable.name)
        scope.body.copy(source, value, variable.spec, name)
    scope.body.state[variable] = value


def call_once(scope: SubgraphScope, node: FileNode, name: str, call: Call) -> None:
    """Translate CALL_ONCE: what its subgraph assigns becomes the variables' initial values.

    A value that is not a constant is computed with the model, and assigned in the first run only.
    """
    outer, once = scope.body, SubgraphBody()
    call(0, once, [])
    computed = {}
    for variable, value in once.state.items():
        if value in once.constants:
            variable.initial = replace(once.constants[value], name=variable.name)
        elif value != variable.name:
            computed[variable] = value
    if not computed:
        return
    # An initial value has to be a constant, so the first run puts these in place instead.
    started = scope.names.variable(id(node), f"{name}:started")
    flag, done = TensorInfo((), bool), scope.names.fresh(started.name)
    started.initial = Tensor(started.name, flag, Constant.of(False))
    outer.constants |= {**once.constants, done: Tensor(done, flag, Constant.of(True))}
    outer.operations += once.operations
    for variable, value in computed.items():
        inputs = outer.latest(started), outer.latest(variable), value
        outer.state[variable] = chosen = scope.names.fresh(variable.name)
        outer.operations.append(Operation(name, node.type, inputs, (chosen,), _select))
    outer.state[started] = done


def _select(node: Node) -> Tensor:
    return node.network.select(node.input(0), node.input(1), node.input(2))


def composite(scope: SubgraphScope, node: FileNode, name: str, call: Call) -> None:
    results = call(0, scope.body, [scope.binding(index) for index in node.inputs])
    require(len(results) == len(node.outputs), "its subgraph has another number of outputs")
    scope.bound.update(zip(node.outputs, results, strict=True))


def if_(scope: SubgraphScope, node: FileNode, name: str, call: Call) -> None:
    require(node.inputs, "it has no condition")
    outer, condition = scope.body, scope.value(node.inputs[0])
    arguments = [scope.binding(index) for index in node.inputs[1:]]
    branches = [SubgraphBody(state=dict(outer.state)) for _ in range(2)]
    results = [call(which, branch, arguments) for which, branch in enumerate(branches)]
    used = list(branches[0].state | branches[1].state)
    captured = [*_values(arguments), *map(outer.latest, used)]
    changed = [v for v in used if any(b.state.get(v, v.name) != outer.state[v] for b in branches)]
    outputs, specs = _outputs(scope, node, results[0], changed)
    for branch, returned in zip(branches, results, strict=True):
        sources = [*_values(returned), *map(branch.latest, changed)]
        require(len(sources) == len(outputs), "its branches have other outputs than it has")
        for source, target, spec in zip(sources, outputs, specs, strict=True):
            branch.copy(source, target, spec, name)
    then, otherwise = (Expansion(branch.operations, branch.constants) for branch in branches)
    lower = functools.partial(_choose, then, otherwise)
    outer.operations.append(Operation(name, node.type, (condition, *captured), outputs, lower))


def _choose(then: Expansion, otherwise: Expansion, node: Node) -> Expansion:
    return then if scalar(node, 0) else otherwise


def while_(scope: SubgraphScope, node: FileNode, name: str, call: Call) -> None:
    outer = scope.body
    arguments = [scope.binding(index) for index in node.inputs]
    fresh = scope.names.fresh
    parameters = [a if isinstance(a, ResourceVariable) else tuple(map(fresh, a)) for a in arguments]
    test, body = SubgraphBody(), SubgraphBody()
    verdict, results = _values(call(0, test, parameters)), call(1, body, parameters)
    require(len(verdict) == 1, "its condition must have one output")
    require(all(v.name == value for v, value in test.state.items()), "its condition assigns")
    used = list(test.state | body.state)
    given = [*_values(arguments), *map(outer.latest, used)]
    carried = [*_values(parameters), *(variable.name for variable in used)]
    following = [*_values(results), *map(body.latest, used)]
    outputs, specs = _outputs(scope, node, results, used)
    require(len(given) == len(following) == len(outputs), "its body must return what it is given")

    # Weights that go round unchanged stay constants, so that backends can pack them once.
    fixed = {
        inner: outer.constants[source]
        for source, inner, result in zip(given, carried, following, strict=True)
        if inner == result and source in outer.constants
    }
    inputs = {
        n: replace(s, shape=None) for n, s in zip(carried, specs, strict=True) if n not in fixed
    }
    moving = {a: b for a, b in zip(carried, following, strict=True) if a != b}
    names = {fresh(f"{inner}:next"): inner for inner in moving}
    for target, inner in names.items():
        body.copy(moving[inner], target, inputs[inner], name)
    condition = {verdict[0]: TensorSpec(None, np.dtype(bool))}
    loop = _WhileLoop(
        name,
        carried,
        ImportedGraph(inputs, condition, test.operations, test.constants | fixed),
        ImportedGraph(
            inputs, {n: inputs[names[n]] for n in names}, body.operations, body.constants | fixed
        ),
        names,
        scope.names.limits,
    )
    control = Control(loop.drive, specs)
    outer.operations.append(Operation(name, node.type, tuple(given), outputs, lambda _: control))


@dataclass(frozen=True)
class _WhileLoop:
    """Runs a WHILE on the host: calls the graph `body` for as long as `test` gives true."""

    name: str
    carried: Sequence[str]
    test: ImportedGraph
    body: ImportedGraph
    successors: Mapping[str, str]
    """For each output of the body, the input that it feeds in the next iteration."""
    limits: Limits

    def drive(self, inputs: Sequence[Array | None], run: RunBody) -> list[Array]:
        values = {n: x for n, x in zip(self.carried, inputs, strict=True) if x is not None}
        for trips in itertools.count(1):
            feed = {name: values[name] for name in self.body.inputs}
            (verdict,) = run(self.test, feed).values()
            if verdict.size != 1:
                raise ModelError(f"the condition of {self.name!r} has {verdict.size} elements")
            if not verdict.item():
                break
            self.limits.check("loop_trips", trips, f"the loop {self.name!r}")
            values |= {self.successors[name]: x for name, x in run(self.body, feed).items()}
        return [values[name] for name in self.carried]


def _values(bindings: Sequence[TensorValue]) -> list[str]:
    names = [
        name
        for binding in bindings
        if not isinstance(binding, ResourceVariable)
        for name in binding
    ]
    require(all(names), "an operand is missing")
    return names


def _outputs(
    scope: SubgraphScope,
    node: FileNode,
    results: Sequence[TensorValue],
    variables: Sequence[ResourceVariable],
) -> tuple[tuple[str, ...], list[TensorSpec]]:
    """Bind the outputs of a node that calls a subgraph, and return their names and specs.

    `results` are the subgraph's outputs; a variable's handle among them is passed on, and gets no
    name. Fresh names for the new values of `variables` come last.
    """
    require(len(results) == len(node.outputs), "its subgraph has another number of outputs")
    outputs: dict[str, TensorSpec] = {}
    for index, result in zip(node.outputs, results, strict=True):
        if isinstance(result, ResourceVariable):
            scope.bound[index] = result
        else:
            outputs |= dict.fromkeys(scope.write(index), scope.subgraph.tensors[index].spec)
    for variable in variables:
        scope.body.state[variable] = name = scope.names.fresh(variable.name)
        outputs[name] = variable.spec
    return tuple(outputs), list(outputs.values())


STRUCTURAL: dict[str, Callable[[SubgraphScope, FileNode, str, Call], None]] = {
    "ASSIGN_VARIABLE": assign_variable,
    "CALL_ONCE": call_once,
    "IF": if_,
    "READ_VARIABLE": read_variable,
    "STABLEHLO_COMPOSITE": composite,
    "VAR_HANDLE": var_handle,
    "WHILE": while_,
}
