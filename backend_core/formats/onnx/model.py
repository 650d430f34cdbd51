"""Reads a whole ONNX model into an imported graph, and lists its external data files."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ...errors import ModelError
from ...frontend.imported import ImportedGraph, Lowering
from ...frontend.metadata import FileMetadata
from ...graph.layers.base import require
from ...graph.tensor import TensorSpec
from ...limits import Limits
from . import external, functions, wire
from .graphs import GraphReader, Scope
from .protos import ModelProto, TensorProto
from .tensors import TensorReader, declared


def read(
    data: bytes | ModelProto,
    *,
    folder: Path | None,
    operators: Mapping[str, Lowering],
    limits: Limits,
) -> ImportedGraph:
    """Read an ONNX model into an imported graph that refers to no file or protobuf message.

    `folder` holds any external data. `operators` holds lowering functions by "domain.Operator",
    which take precedence over the built-in ones.
    """
    model, initializers = wire.parse(data) if isinstance(data, bytes) else (data, [])
    require(model.HasField("graph"), "it holds no graph")
    if any(opset.domain == wire.EXACT_DOMAIN for opset in model.opset_import):
        from . import exact

        tensors = TensorReader(folder, limits)
        return exact.as_imported(exact.read_network(model, initializers, tensors, limits))
    graph = model.graph
    defined = functions.defined(model, limits)
    reader = GraphReader(TensorReader(folder, limits), operators, defined, limits)
    body = reader.graph(graph, Scope(functions.opsets_of(model.opset_import)), initializers)
    reader.raise_refusals()
    require(body.outputs, "the model has no outputs")
    specs = body.inputs
    inferred = [] if all(body.declared) else _inferred(model, initializers)
    return ImportedGraph(
        inputs={n: _input(n, s) for n, s in specs.items() if n not in reader.defaults},
        outputs={
            name: spec or inferred[index]
            for index, (name, spec) in enumerate(zip(body.outputs, body.declared, strict=True))
        },
        operations=body.operations,
        constants={**body.constants, **reader.defaults},
        defaults={n: specs[n] or TensorSpec.of(x.info) for n, x in reader.defaults.items()},
        metadata=_metadata(model),
    )


def _metadata(model: ModelProto) -> FileMetadata:
    return FileMetadata(
        {wire.text(entry.key): wire.text(entry.value) for entry in model.metadata_props},
        producer_name=wire.text(model.producer_name),
        domain=wire.text(model.domain),
        description=wire.text(model.doc_string),
        version=model.model_version,
        graph_name=wire.text(model.graph.name),
        graph_description=wire.text(model.graph.doc_string),
        ir_version=model.ir_version,
    )


def external_files(data: bytes) -> list[str]:
    """The files that hold a model's external data, relative to its folder."""
    model, initializers = wire.parse(data)
    tensors = [tensor for tensor, _ in initializers]
    sparse = list(model.graph.sparse_initializer)
    for graph in (model.graph, *model.functions):
        for node in functions.every_node(graph):
            for attribute in node.attribute:
                tensors += [attribute.t, *attribute.g.initializer]
                sparse += [attribute.sparse_tensor, *attribute.g.sparse_initializer]
    tensors += [part for tensor in sparse for part in (tensor.values, tensor.indices)]
    outside = (tensor for tensor in tensors if tensor.data_location == TensorProto.EXTERNAL)
    return sorted(set(map(external.location, outside)))


def _input(name: str, spec: TensorSpec | None) -> TensorSpec:
    if spec is None:
        raise ModelError(f"input {name!r} has no type")
    return spec


def _inferred(model: ModelProto, initializers: Sequence[wire.Initializer]) -> list[TensorSpec]:
    """Infer the outputs' element types, for a file that does not declare them all.

    Returns a spec of unknown shape for each output. Where ONNX's inference cannot tell the type, it
    is float32.
    """
    from onnx import shape_inference

    model.graph.initializer.extend(tensor for tensor, _ in initializers)
    with contextlib.suppress(Exception):  # Whatever C++ throws.
        model = shape_inference.infer_shapes(model)
    specs = (declared(value.type) for value in model.graph.output)
    return [TensorSpec(None, spec.dtype if spec else np.dtype(np.float32)) for spec in specs]
