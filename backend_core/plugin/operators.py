"""Lets a plugin read ONNX or TFLite operators that the engine does not know."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from ..frontend.imported import Node
from ..graph.tensor import Tensor


@dataclass(frozen=True)
class FileOperator:
    """A plugin's reader for one ONNX or TFLite operator, which converts a node into layers.

    `name` is "domain.Operator" for ONNX, with no prefix in the default domain, and the custom
    code or the builtin's name for TFLite. It takes precedence over the engine's own reader.
    """

    format: Literal["onnx", "tflite"]
    name: str
    lower: Callable[[Node], Tensor | Sequence[Tensor]]
    """A function that adds a node's layers to `node.network`, and returns the node's outputs."""
