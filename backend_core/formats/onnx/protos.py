"""ONNX's protobuf classes, without the rest of the `onnx` package.

Importing `onnx` imports ml_dtypes, which alone takes longer than loading a small model.
"""

import importlib
import importlib.machinery
import importlib.util
import sys
from types import ModuleType
from typing import TYPE_CHECKING

from google.protobuf.internal import api_implementation

__all__ = [
    "AttributeProto",
    "FunctionProto",
    "GraphProto",
    "ModelProto",
    "NodeProto",
    "OperatorSetIdProto",
    "SparseTensorProto",
    "TensorProto",
    "TypeProto",
    "ValueInfoProto",
]

_GENERATED = "onnx.onnx_ml_pb2"


def _generated_module() -> ModuleType:
    """Load the module of ONNX's protobuf classes, if possible without importing `onnx`.

    That needs upb, protobuf's usual implementation, which gives a later `import onnx` the same
    classes.
    """
    if "onnx" not in sys.modules and api_implementation.Type() == "upb":
        package = importlib.util.find_spec("onnx")
        folders = package.submodule_search_locations if package else None
        spec = folders and importlib.machinery.PathFinder.find_spec(_GENERATED, folders)
        if spec and spec.loader:
            spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
            return module
    return importlib.import_module("onnx")


if TYPE_CHECKING:
    from onnx import (
        AttributeProto,
        FunctionProto,
        GraphProto,
        ModelProto,
        NodeProto,
        OperatorSetIdProto,
        SparseTensorProto,
        TensorProto,
        TypeProto,
        ValueInfoProto,
    )
else:
    _module = _generated_module()
    globals().update({name: getattr(_module, name) for name in __all__})
