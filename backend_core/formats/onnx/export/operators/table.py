"""The registry of writers: the functions that export each layer type as ONNX nodes.

A writer takes the list of nodes to add to, the layer, and a value for each of its inputs. It
returns the outputs, which are then cast to the layer's types. It raises UnsupportedLayerError for
a layer that it cannot write, which is then decomposed if it can be.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from .....errors import UnsupportedLayerError
from .....graph.layers.base import Descriptor
from ..nodes import OnnxValue

F = TypeVar("F", bound=Callable[..., OnnxValue | Sequence[OnnxValue]])


@dataclass(frozen=True)
class LayerWriter:
    write: Callable[..., OnnxValue | Sequence[OnnxValue]]
    on_real: bool
    """Whether the writer takes dequantized inputs, and has its outputs quantized afterwards."""


WRITERS: dict[type[Descriptor], LayerWriter] = {}


def writes(kind: type[Descriptor], *, on_real: bool = True) -> Callable[[F], F]:
    def register(write: F) -> F:
        WRITERS[kind] = LayerWriter(write, on_real)
        return write

    return register


def refuse_unless(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedLayerError(reason)
