"""ONNX sequences and optional values, which exist only while a graph is lowered to layers.

Their lengths are known by then, so an operation on one just picks among plain tensors. No layer or
backend ever sees a sequence or an optional.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, MutableMapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..graph.tensor import Tensor, TensorInfo
from .imported import Node, Operation

Kind = Literal["sequence", "optional"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Container(Tensor):
    """A sequence or an optional value. It subclasses Tensor so that lowerings can pass it on."""

    kind: Kind
    elements: tuple[Tensor, ...]
    """The values that it holds. An optional has at most one, which may be a sequence."""

    @classmethod
    def of(cls, kind: Kind, elements: Iterable[Tensor]) -> Container:
        return cls(kind, TensorInfo((0,), np.uint8), kind=kind, elements=tuple(elements))


def take_apart(names: Iterable[str], values: MutableMapping[str, Tensor]) -> list[Operation]:
    """Replace the sequences and optionals among `names` in `values` by their elements.

    The elements get new names. Returns the operations that rebuild the containers from them. This
    is needed where a model is cut into stages, since only tensors can pass from one to the next.
    """
    operations = []
    for name in dict.fromkeys(names):
        if isinstance(container := values.get(name), Container):
            parts = {f"{name}→[{index}]": x for index, x in enumerate(container.elements)}
            values.update(parts)
            del values[name]
            operations += take_apart(parts, values)
            lower = functools.partial(_assemble, container.kind)
            operations.append(Operation(name, container.kind, tuple(parts), (name,), lower))
    return operations


def _assemble(kind: Kind, node: Node) -> Container:
    return Container.of(kind, map(node.input, range(len(node.inputs))))
