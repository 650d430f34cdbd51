"""Helpers that build an ONNX model's messages, shared by the standard and the exact export."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import metadata

import onnx
from onnx import helper

from ...graph.constant import Array
from ...graph.names import UniqueNames
from ...graph.tensor import TensorInfo
from .tensors import type_code


def claim_name(names: UniqueNames, wanted: str) -> str:
    """Reserve a name like `wanted` for a value or a node. ONNX needs it unique and not empty."""
    return names.claim(printable(wanted) or "value")


def printable(name: str) -> str:
    """The name with any lone surrogates escaped, as protobuf refuses them in a string."""
    return name.encode(errors="backslashreplace").decode()


def new_model(ir_version: int, opsets: Mapping[str, int]) -> onnx.ModelProto:
    """A model with an empty graph, to fill in place: `helper.make_model` would copy the weights."""
    return onnx.ModelProto(
        ir_version=ir_version,
        opset_import=[helper.make_opsetid(*opset) for opset in opsets.items()],
        producer_name="backend-core",
        producer_version=metadata.version("backend-core"),
        graph=onnx.GraphProto(name="network"),
    )


def value_info(name: str, info: TensorInfo) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, type_code(info.dtype), list(map(int, info.shape)))


def add_initializer(graph: onnx.GraphProto, name: str, value: Array) -> None:
    code = type_code(value.dtype)
    graph.initializer.add(name=name, dims=value.shape, data_type=code, raw_data=value.tobytes())
