"""Gives each write to a TFLite tensor a value name of its own (static single assignment).

TFLite's tensors may be overwritten, but an imported graph defines each value once.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...errors import ModelError
from ...frontend.imported import Node, Operation
from ...graph.constant import Constant
from ...graph.names import UniqueNames
from ...graph.tensor import Tensor, TensorInfo, TensorSpec
from ...limits import Limits
from .blockwise import dequantize_blocks
from .file import ABSENT, Subgraph, pick
from .operators.table import Operator
from .tensors import FileTensor


@dataclass(eq=False)
class ResourceVariable:
    """A TFLite variable tensor or resource variable: state that is kept between runs.

    `name` is the name of the value that it holds when the model, a branch or a loop starts.
    """

    name: str
    initial: Tensor | None = None
    """The initial value; None for a resource variable until something reads or assigns it."""

    @property
    def spec(self) -> TensorSpec:
        assert self.initial
        return TensorSpec.of(self.initial.info)


TensorValue = tuple[str, ...] | ResourceVariable
"""What a TFLite tensor is bound to: a value's name, two if complex, or a resource variable."""


class Names:
    """Hands out unique value names and creates state variables, for all subgraphs of one model."""

    def __init__(self, limits: Limits):
        self.limits = limits
        self.variables: dict[Hashable, ResourceVariable] = {}
        self.fresh = UniqueNames().claim

    def variable(self, key: Hashable, name: str) -> ResourceVariable:
        if key not in self.variables:
            self.variables[key] = ResourceVariable(self.fresh(name))
        return self.variables[key]

    def settle(self, variable: ResourceVariable, like: FileTensor) -> None:
        """Give a variable its initial value, unless it has one.

        It takes the shape, type and quantization of the tensor `like`, and that tensor's data. With
        no data, it is filled with 0, or with the zero point if it is quantized int8.
        """
        if variable.initial is None:
            info = TensorInfo(like.shape, like.spec.dtype, like.spec.quantization)
            self.limits.check("tensor_bytes", info.nbytes, f"variable {variable.name!r}")
            # LiteRT starts int8 state at its zero point, and any other at a stored 0.
            offset = info.quantization.zero_points[0] if info.quantization else 0
            start = np.array(offset if info.dtype == np.int8 else 0, info.dtype)
            zeros = Constant.of(np.broadcast_to(start, info.shape), copy=False)
            variable.initial = Tensor(variable.name, info, like.constant or zeros)


@dataclass
class SubgraphBody:
    """Collects the operations and constants of a model, branch or loop as it is translated.

    It also tracks the name of each variable's latest value.
    """

    operations: list[Operation] = field(default_factory=list)
    constants: dict[str, Tensor] = field(default_factory=dict)
    state: dict[ResourceVariable, str] = field(default_factory=dict)
    """The name of the latest value of each variable that has been used."""

    def latest(self, variable: ResourceVariable) -> str:
        return self.state.setdefault(variable, variable.name)

    def copy(self, source: str, target: str, spec: TensorSpec, origin: str) -> None:
        """Add an operation that copies the stored values of `source` to a new value, `target`."""
        attributes = {"outputs": (spec,)}
        operation = Operation(origin, "copy", (source,), (target,), _COPY.lower, attributes)
        self.operations.append(operation)


def _first_input(node: Node) -> Tensor:
    return node.input(0)


_COPY = Operator(_first_input)


class SubgraphScope:
    """Maps a TFLite subgraph's tensor indices to value names, while one call of it is translated.

    Each write to a tensor gets a fresh name. Constants are added to `body` when they are first
    read.
    """

    def __init__(self, names: Names, body: SubgraphBody, subgraph: Subgraph, prefix: str = ""):
        self.names, self.body, self.subgraph, self.prefix = names, body, subgraph, prefix
        self.bound: dict[int, TensorValue] = {}

    def bind_inputs(self, arguments: Sequence[TensorValue]) -> None:
        if len(arguments) != len(self.subgraph.inputs):
            count = len(self.subgraph.inputs)
            raise ModelError(f"a subgraph with {count} inputs is given {len(arguments)}")
        self.bound.update(zip(self.subgraph.inputs, arguments, strict=True))

    def binding(self, index: int) -> TensorValue:
        """The value names, or the variable, that tensor `index` stands for at this point."""
        if index == ABSENT:
            return ("",)
        if index not in self.bound:
            tensor = self.subgraph.tensors[index]
            if tensor.is_variable:
                return (self.body.latest(self._variable(tensor)),)
            self.bound[index] = (self._dequantized if tensor.blocks else self._constant)(tensor)
        return self.bound[index]

    def read(self, index: int) -> tuple[str, ...]:
        """The name of a tensor's current value, or the two names of a complex one's parts."""
        if isinstance(binding := self.binding(index), ResourceVariable):
            raise ModelError(f"the handle {self.subgraph.tensors[index].name!r} is not a value")
        return binding

    def value(self, index: int) -> str:
        """The name of a tensor's current value. Raises ModelError if it is missing or complex."""
        names = self.read(index)
        if len(names) != 1 or not names[0]:
            raise ModelError("an operand is missing or complex")
        return names[0]

    def handle(self, index: int) -> ResourceVariable:
        if not isinstance(binding := self.binding(index), ResourceVariable):
            raise ModelError("expected the handle of a variable")
        return binding

    def write(self, index: int) -> tuple[str, ...]:
        """Bind a tensor that a node writes to a fresh name, or two if complex, and return them."""
        tensor = self.subgraph.tensors[index]
        parts = (":real", ":imaginary") if tensor.is_complex else ("",)
        names = tuple(self.names.fresh(self.prefix + tensor.name + part) for part in parts)
        if tensor.is_variable and index not in self.bound:
            self.body.state[self._variable(tensor)] = names[0]
        else:
            self.bound[index] = names
        return names

    def _variable(self, tensor: FileTensor) -> ResourceVariable:
        variable = self.names.variable(id(tensor), self.prefix + tensor.name)
        self.names.settle(variable, tensor)
        return variable

    def _dequantized(self, tensor: FileTensor) -> tuple[str, ...]:
        """Add an operation that dequantizes block-quantized weights, and return its output's name.

        The optimizer later gives the layers that read them the packed form.
        """
        assert tensor.blocks
        indices = [tensor.blocks.scales, *{tensor.blocks.zero_points} - {ABSENT}]
        parts = [tensor, *(pick(self.subgraph.tensors, index, "tensor") for index in indices)]
        inputs = tuple(self._constant(part)[0] for part in parts)
        name = self.names.fresh(self.prefix + tensor.name)
        lower = functools.partial(dequantize_blocks, tensor)
        self.body.operations.append(Operation(name, "DEQUANTIZE", inputs, (name,), lower))
        return (name,)

    def _constant(self, tensor: FileTensor) -> tuple[str, ...]:
        info = TensorInfo(tensor.shape, tensor.spec.dtype, tensor.spec.quantization)
        if tensor.constant is None:
            if info.size:
                raise ModelError(f"tensor {tensor.name!r} has no data, and nothing computes it")
            parts = [Constant.of(np.empty(info.shape, info.dtype))]
        elif tensor.is_complex:
            parts = [Constant.derive(np.take, tensor.constant, part, -1) for part in (0, 1)]
        else:
            parts = [tensor.constant]
        constants = {self.names.fresh(self.prefix + tensor.name): part for part in parts}
        self.body.constants.update({n: Tensor(n, info, part) for n, part in constants.items()})
        return tuple(constants)
