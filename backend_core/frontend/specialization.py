"""Lowers an imported graph to layers for given input shapes.

Lowering stops where a shape or a branch depends on data that only a run can compute.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ..errors import Error, LimitError, ModelError, UnsupportedLayerError
from ..graph.builder.assembly import Folder
from ..graph.builder.network import Network
from ..graph.constant import Array
from ..graph.graph import live_layers
from ..graph.instantiation import symbolic_sizes
from ..graph.tensor import Tensor, TensorInfo, TensorSpec
from ..limits import Limits
from ..sizes.guards import caused_by
from ..sizes.values import sources_of
from .computed import ComputedTensor, sizes_in
from .containers import Container, take_apart
from .imported import Control, Expansion, ImportedGraph, Node, Operation
from .partial_evaluation import AsSizes, PartialEvaluator
from .shape_arithmetic import SpecializingNetwork

MAX_RANK = 32
"""The most axes of a tensor: far above what models use, and half of numpy's limit."""


@dataclass(frozen=True)
class Stage:
    """The result of specializing an imported graph: a network, and what remains after it runs.

    Something remains if the graph has loops that the host runs, or shapes or branches that depend
    on computed data.
    """

    network: Network
    static_inputs: Mapping[str, str] = field(default_factory=dict)
    """The inputs whose values this stage is specialized on, each with the node that needed it."""
    controls: Sequence[tuple[Operation, Control]] = ()
    """The loops that the host must run after the network, each with its operation."""
    constants: Mapping[str, Tensor] = field(default_factory=dict)
    """The constants, by name, that the loops in `controls` and the graph `rest` read."""
    rest: ImportedGraph | None = None
    """The graph that remains to be lowered, or None if this is the last stage.

    Its inputs are among this stage's inputs, the network's outputs and the loops' outputs.
    """

    @property
    def computed(self) -> dict[str, ComputedTensor]:
        """The network's inputs that the host computes for each run, such as a Shape's result."""
        return {n: x for n, x in self.network.inputs.items() if isinstance(x, ComputedTensor)}


class PlainSizesNeeded(Exception):
    """Raised when lowering `node` fails on symbolic sizes, so that it is retried with integers.

    `sources` identifies the symbols to fix, by the input dimensions or values that they stand for.
    """

    def __init__(self, node: str, sources: frozenset[Hashable]):
        super().__init__(node)
        self.node, self.sources = node, sources


def specialize(
    imported: ImportedGraph,
    inputs: Mapping[str, TensorInfo],
    values: Mapping[str, Array],
    fold: Folder,
    evaluate: Folder,
    limits: Limits,
    as_sizes: AsSizes = lambda name, value: None,
) -> Stage:
    """Lower an imported graph to layers for these inputs, and return its first Stage.

    The stage ends where a shape or a branch depends on a value that only a run can compute.
    `values` holds the inputs' data, where that is known. `fold` folds the constant layers that are
    worth folding, and `evaluate` folds any whose value a lowering needs.
    """
    return _StageBuilder(imported, inputs, values, fold, evaluate, limits, as_sizes).stage()


class _NotYetKnown(Exception):
    """Raised when a lowering needs a value that only a run can give. It waits for a later stage."""


class _StageBuilder:
    """Lowers an imported graph's operations to one network, and returns that as a Stage.

    An operation that needs a value which only a run can give is deferred to the next stage, along
    with all that depend on it.
    """

    def __init__(
        self,
        imported: ImportedGraph,
        inputs: Mapping[str, TensorInfo],
        values: Mapping[str, Array],
        fold: Folder,
        evaluate: Folder,
        limits: Limits,
        as_sizes: AsSizes,
    ):
        self.imported, self.limits = imported, limits
        self.network = SpecializingNetwork.folding(fold)
        self.network.inputs = {name: Tensor(name, info) for name, info in inputs.items()}
        self.tensors = ChainMap(dict(self.network.inputs), dict(imported.constants))
        self.evaluator = PartialEvaluator(self.network.inputs, values, evaluate, as_sizes)
        self.deferred: list[Operation] = []
        self.waiting: set[str] = set()
        self.controls: list[tuple[Operation, Control]] = []
        self.unsupported: list[str] = []
        self.evaluated: list[Tensor] = []
        """The tensors whose values the current node's lowering has asked for, as evaluated."""

    def stage(self) -> Stage:
        pending, expanded = list(reversed(self.imported.operations)), 0
        while pending:
            operation = pending.pop()
            if not self.waiting.isdisjoint(operation.inputs):
                self._defer(operation)
                continue
            with caused_by(operation.origin or operation.name):
                expansion = self._lower(operation)
            if expansion:
                expanded += len(expansion.operations) + 1
                self.limits.check("expanded_nodes", expanded, f"expanding {operation.name!r}")
                self.tensors.update(expansion.constants)
                pending += reversed(expansion.operations)
        if self.unsupported:
            raise UnsupportedLayerError("\n".join(self.unsupported))
        results = {name: self.imported.results.get(name, name) for name in self.imported.outputs}
        if self.waiting.isdisjoint(results.values()):
            for name, result in results.items():
                if isinstance(tensor := self._tensor(result, f"output {name!r}"), Container):
                    raise UnsupportedLayerError(f"output {name!r} is not a tensor: {tensor.kind}")
                self.network.output(name, tensor)
            return Stage(self._pruned(), self.evaluator.static_inputs)
        return self._cut(results)

    def _cut(self, results: Mapping[str, str]) -> Stage:
        read = [name for operation in self.deferred for name in operation.inputs]
        self.deferred[:0] = rebuilding = take_apart([*read, *results.values()], self.tensors)
        self.waiting.update(operation.outputs[0] for operation in rebuilding)
        later = [name for operation in self.deferred for name in operation.inputs]
        later += results.values()
        driven = [name for operation, _ in self.controls for name in operation.inputs]
        constants: dict[str, Tensor] = {}
        computed: dict[str, Tensor] = {}
        specs: dict[str, TensorSpec] = {}
        for name in dict.fromkeys(later + driven):
            if name and name not in self.waiting:
                tensor = self._tensor(name, "a later node")
                if tensor.constant:
                    constants[name] = tensor
                    continue
                if isinstance(tensor, ComputedTensor) and not tensor.is_random:
                    computed[name] = tensor  # The next stage computes it for itself.
                    if name not in driven:
                        continue
                else:
                    specs[name] = TensorSpec.of(tensor.info)
                if name not in self.network.inputs:
                    self.network.output(name, tensor)
        for operation, control in self.controls:
            specs.update(zip(operation.outputs, control.outputs, strict=False))
        inputs = {name: specs[name] for name in later if name and name in specs}
        rest = ImportedGraph(
            inputs, self.imported.outputs, self.deferred, constants | computed, results
        )
        return Stage(self._pruned(), self.evaluator.static_inputs, self.controls, constants, rest)

    def _pruned(self) -> Network:
        network = self.network
        network.layers = live_layers(network.layers, network.outputs.values())
        used = [*(x for layer in network.layers for x in layer.inputs), *network.outputs.values()]
        computed = dict.fromkeys(x for x in used if isinstance(x, ComputedTensor))
        network.inputs |= {f"{x.name}\0{number}": x for number, x in enumerate(computed)}
        return network

    def _defer(self, operation: Operation) -> None:
        self.deferred.append(operation)
        self.waiting.update(filter(None, operation.outputs))

    def _tensor(self, name: str, reader: str) -> Tensor:
        if (tensor := self.tensors.get(name)) is None:
            raise ModelError(f"{reader} needs the value {name!r}, which nothing before it defines")
        return tensor

    def _lower(self, operation: Operation) -> Expansion | None:
        where = f"node {operation.name!r} ({operation.type})"
        inputs = [self._tensor(name, where) if name else None for name in operation.inputs]
        node = Node(operation, self.network, inputs, self.limits, self._value)
        first, self.evaluated = len(self.network.layers), []
        try:
            with self.network.scope(operation.name, [operation.origin or operation.name]):
                result = operation.lower(node)
        except _NotYetKnown:
            self._defer(operation)
            return None
        except UnsupportedLayerError as error:
            self.unsupported.append(f"{where}: {error}")
            self._defer(operation)
            return None
        except Exception as error:
            if sources := _symbols_in([*filter(None, inputs), *self.evaluated]):
                raise PlainSizesNeeded(operation.origin or operation.name, sources) from error
            if isinstance(error, ModelError | LimitError):
                raise type(error)(f"{where}: {error}") from error.__cause__
            if isinstance(error, Error):
                raise
            # Attributes come straight from the file, and a lowering can trip on any of them.
            raise ModelError(f"{where} is malformed: {type(error).__name__}: {error}") from error
        made = self._record(first, where)
        if isinstance(result, Expansion):
            return result
        if isinstance(result, Control):
            self.controls.append((operation, result))
            self.waiting.update(filter(None, operation.outputs))
            return None
        outputs = [result] if isinstance(result, Tensor) else result
        for name, tensor in zip(operation.outputs, outputs, strict=False):
            if name and tensor:
                self._admit(tensor.info, where)
                self.tensors[name] = self.network.shared(tensor)
                if tensor in made:
                    object.__setattr__(tensor, "name", name)  # Nothing has seen it yet.
        return None

    def _record(self, first: int, where: str) -> set[Tensor]:
        """Register the network's layers from index `first` on with the partial evaluator.

        It also checks them against the limits on layers and tensors, and returns their outputs.
        """
        layers = self.network.layers
        self.limits.check("layers", len(layers), "the model")
        made: set[Tensor] = set()
        for layer in layers[first:]:
            self.evaluator.add(layer)
            made.update(layer.outputs)
        for tensor in made:
            self._admit(tensor.info, where)
        return made

    def _admit(self, info: TensorInfo, where: str) -> None:
        if info.rank > MAX_RANK:
            raise ModelError(f"{where}: a tensor cannot have {info.rank} axes")
        if (extent := info.nbytes or _extent(info)) > self.limits.tensor_bytes:
            self.limits.check("tensor_bytes", extent, f"{where}: {info}")

    def _value(self, tensor: Tensor, needed: bool) -> Tensor | None:
        value = self.evaluator.value(tensor, needed)
        if value is None and needed:
            raise _NotYetKnown
        self.evaluated += [value] if value else []
        return value


def _symbols_in(tensors: Iterable[Tensor]) -> frozenset[Hashable]:
    """Return a key for each symbol in these tensors' shapes, or among the sizes that they hold.

    The key identifies the input dimension or input value that the symbol stands for.
    """
    return sources_of(symbolic_sizes([(x, sizes_in(x)) for x in tensors]))


def _extent(info: TensorInfo) -> int:
    """Return a tensor's size in bytes with each empty axis counted as 1, for checking limits.

    Otherwise one empty axis would let the others be of any size.
    """
    return info.with_shape(size or 1 for size in info.shape).nbytes
