"""Translates the records of a parsed TFLite file into an imported graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ...errors import ModelError, OptionError, UnsupportedLayerError, suggest
from ...frontend.imported import ImportedGraph, Lowering, Node, Operation
from ...frontend.metadata import FileMetadata
from ...graph.layers.base import require
from ...graph.tensor import Tensor, TensorSpec
from ...limits import Limits
from . import support
from .control import STRUCTURAL
from .file import ABSENT, File, FileNode, SignatureDef, Subgraph
from .operators import OPERATORS
from .operators.common import scalar
from .scope import Names, SubgraphBody, SubgraphScope, TensorValue


def translate(
    file: File, signature: str | None, provided: Mapping[str, Lowering], limits: Limits
) -> ImportedGraph:
    entry = _entry(file, signature)
    support.check(file, entry.subgraph, provided, limits)
    subgraph, names, body = file.subgraphs[entry.subgraph], Names(limits), SubgraphBody()
    inputs, outputs = _specs(subgraph, entry.inputs), _specs(subgraph, entry.outputs)
    scope = SubgraphScope(names, body, subgraph)
    scope.bound.update({index: (names.fresh(name),) for name, index in entry.inputs.items()})
    _Translator(file, provided).subgraph(scope)
    results = {name: scope.value(index) for name, index in entry.outputs.items()}
    variables = {v.name: (v.initial, body.latest(v)) for v in names.variables.values() if v.initial}
    return ImportedGraph(
        inputs,
        outputs,
        body.operations,
        body.constants,
        results,
        variables=variables,
        metadata=FileMetadata(file.metadata),
    )


def _entry(file: File, signature: str | None) -> SignatureDef:
    if signature is None:
        main = file.subgraphs[0]
        return SignatureDef(
            0, _by_name(main, dict.fromkeys(main.inputs)), _by_name(main, main.outputs)
        )
    if signature not in file.signatures:
        hint = suggest(signature, file.signatures)
        raise OptionError(f"the model has no signature {signature!r}. {hint}")
    return file.signatures[signature]


def _by_name(subgraph: Subgraph, indices: Iterable[int]) -> dict[str, int]:
    named: dict[str, int] = {}
    for place, index in enumerate(indices):
        name = subgraph.tensors[index].name
        named[f"{name}#{place}" if name in named else name] = index
    return named


def _specs(subgraph: Subgraph, indices: Mapping[str, int]) -> dict[str, TensorSpec]:
    for name, index in indices.items():
        tensor = subgraph.tensors[index]
        if tensor.unsupported or tensor.is_complex or tensor.is_handle:
            reason = tensor.unsupported or f"tensors of type {tensor.type}"
            raise UnsupportedLayerError(f"{name!r}: a model cannot take or return {reason}")
    return {name: subgraph.tensors[index].spec for name, index in indices.items()}


class _Translator:
    """Turns the nodes of a TFLite file's subgraphs into the operations of an imported graph."""

    def __init__(self, file: File, provided: Mapping[str, Lowering]):
        self._file, self._provided = file, provided

    def subgraph(self, scope: SubgraphScope) -> None:
        for node in scope.subgraph.nodes:
            name = scope.prefix + scope.subgraph.node_name(node)
            try:
                if node.type in STRUCTURAL and node.type not in self._provided:
                    self._structure(scope, node, name)
                else:
                    self._operation(scope, node, name)
            except ModelError as error:
                raise ModelError(f"node {name!r} ({node.type}): {error}") from None

    def _structure(self, scope: SubgraphScope, node: FileNode, name: str) -> None:
        def call(
            which: int, body: SubgraphBody, arguments: Sequence[TensorValue]
        ) -> list[TensorValue]:
            subgraph = self._file.subgraphs[support.callees(node)[which]]
            inner = SubgraphScope(scope.names, body, subgraph, f"{name}/")
            inner.bind_inputs(arguments)
            self.subgraph(inner)
            return [inner.binding(index) for index in subgraph.outputs]

        STRUCTURAL[node.type](scope, node, name, call)

    def _operation(self, scope: SubgraphScope, node: FileNode, name: str) -> None:
        tensors, operator = scope.subgraph.tensors, OPERATORS.get(node.type)
        ours = None if node.type in self._provided else operator
        reads = [scope.read(index) for index in node.inputs]
        writes = [scope.write(index) for index in node.outputs]
        specs = [tensors[index].spec for index in node.outputs]
        updated = (
            [_updated(scope, node, at) for at in operator.updates(node.options)] if operator else []
        )
        attributes = {
            **node.options,
            "outputs": tuple(specs),
            "intermediates": tuple(tensors[index].spec for index in node.intermediates),
        }
        if ours and node.type == "QUANTIZE":
            ends = (*node.inputs[:1], *node.outputs[:1])
            attributes["wide"] = tuple(tensors[index].wide_quantization for index in ends)
        operation = Operation(
            name,
            node.type,
            tuple(value for values in reads for value in values),
            (*(value for values in writes for value in values), *updated),
            ours.lower if ours else self._provided[node.type],
            attributes,
        )
        add = scope.body.operations.append
        if ours and ours.complex == "by_parts" and writes and len(writes[0]) == 2:
            for part in (0, -1):
                inputs, outputs = (tuple(v[part] for v in side) for side in (reads, writes))
                add(replace(operation, inputs=inputs, outputs=outputs))
        elif ours and ours.counted:
            require(writes, "it has no outputs")
            first, *others = operation.outputs
            padded, count = (scope.names.fresh(f"{name}:{part}") for part in ("padded", "count"))
            add(replace(operation, outputs=(padded, *others, count)))
            add(Operation(name, node.type, (padded, count), (first,), _counted_rows))
        else:
            add(operation)


def _updated(scope: SubgraphScope, node: FileNode, place: int) -> str:
    """Return a fresh name for the new value of the node's input `place`, which it overwrites.

    Returns "" if that input is not a variable.
    """
    require(place < len(node.inputs) and node.inputs[place] != ABSENT, f"input {place} is missing")
    index = node.inputs[place]
    return scope.write(index)[0] if scope.subgraph.tensors[index].is_variable else ""


def _counted_rows(node: Node) -> Tensor:
    return node.network.slice_axis(node.input(0), 0, 0, scalar(node, 1))
