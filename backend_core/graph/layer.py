"""The `Layer` class: one operation of a network, with its input and output tensors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from .layers.base import Descriptor
from .tensor import Tensor

D_co = TypeVar("D_co", bound=Descriptor, covariant=True)


@dataclass(frozen=True, eq=False, repr=False)
class Layer(Generic[D_co]):
    """One operation of a network: a descriptor, with its input and output tensors.

    The descriptor gives the type and the attributes. Layers are immutable and compare by identity.
    """

    name: str
    descriptor: D_co
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    origins: tuple[str, ...] = ()
    """The names of the file's nodes, or of the builder's layers, that this one came from."""

    @property
    def type(self) -> str:
        """The name of the descriptor's class."""
        return type(self.descriptor).__name__

    @property
    def output(self) -> Tensor:
        """The first output; most layers have no other."""
        return self.outputs[0]

    def __repr__(self) -> str:
        return f"<{self.type} {self.name!r}>"


AnyLayer = Layer[Any]


def origins_of(layers: tuple[AnyLayer, ...] | list[AnyLayer]) -> tuple[str, ...]:
    """Return the names of the model's nodes that these layers came from, in order, each once."""
    return tuple(dict.fromkeys(origin for layer in layers for origin in layer.origins))
