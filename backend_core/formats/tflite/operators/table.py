"""The table of operators that we read, and what is done around each one's lowering."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from ....frontend.imported import Node
from ....graph.layers.base import require
from ....graph.tensor import Tensor
from .common import declared, with_quantization

BuiltinReader = Callable[[Node], Tensor | Sequence[Tensor]]
R = TypeVar("R", bound=BuiltinReader)


@dataclass(frozen=True)
class Operator:
    """The reader of a TFLite operator, and what the translation must know of it."""

    read: BuiltinReader
    custom: bool = False
    note: str = ""
    """What of it is not read, for the manual."""
    options: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """For options of which only some values are implemented, those values."""
    updates: Callable[[Mapping[str, Any]], Sequence[int]] = lambda options: ()
    """The inputs that it overwrites. It returns their new values after its outputs."""
    counted: bool = False
    """It returns a count after its outputs, and the first output is cut to that many rows."""
    complex: Literal["never", "by_parts", "as_pair"] = "never"
    """It runs once on real and once on imaginary parts, or takes each as two tensors in a row."""

    def lower(self, node: Node) -> Sequence[Tensor]:
        """Read the node, and hold its outputs to what the file declares of them."""
        results = self.read(node)
        outputs = [results] if isinstance(results, Tensor) else list(results)
        count = len(node.output_names)
        require(len(outputs) == count, f"it gives {len(outputs)} outputs, not {count}")
        for index in range(len(node.attributes["outputs"])):
            spec, tensor = declared(node, index), outputs[index]
            require(
                tensor.dtype == spec.dtype,
                f"output {index} is {tensor.dtype}, but the file declares {spec.dtype}",
            )
            # Operators that only move data copy its bytes, whatever scale the output declares.
            outputs[index] = with_quantization(node.network, tensor, spec.quantization)
        return outputs


OPERATORS: dict[str, Operator] = {}


def operator(*names: str, **traits: Any) -> Callable[[R], R]:
    """Decorate the reader of the named operators. `traits` are fields of `Operator`."""

    def register(read: R) -> R:
        OPERATORS.update(dict.fromkeys(names, Operator(read, **traits)))
        return read

    return register
