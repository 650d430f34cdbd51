"""The registry of TFLite operators' readers, and the checks applied to their results."""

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
    """A registry entry: the function that lowers a TFLite operator to layers, and its traits.

    `lower` calls that function, and checks its results against the outputs that the file declares.
    """

    read: BuiltinReader
    custom: bool = False
    note: str = ""
    """The remark in the docs' table of operators, on which forms are not supported."""
    options: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """Maps each partly implemented option to the values of it that the reader supports."""
    updates: Callable[[Mapping[str, Any]], Sequence[int]] = lambda options: ()
    """A function from a node's options to the indices of the state inputs that it overwrites.

    The reader returns those inputs' new values after its outputs.
    """
    counted: bool = False
    """Whether the first output's length depends on the data.

    If so, the reader returns it padded, with the true number of rows as an extra last result.
    """
    complex: Literal["never", "by_parts", "as_pair"] = "never"
    """How the reader handles complex tensors.

    "by_parts" runs it once on the real and once on the imaginary parts. "as_pair" passes each
    complex tensor as two consecutive tensors.
    """

    def lower(self, node: Node) -> Sequence[Tensor]:
        """Run the reader, check its outputs' types, and give them the file's quantization."""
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
    """Register a function as the named operators' reader. `traits` are `Operator` fields."""

    def register(read: R) -> R:
        OPERATORS.update(dict.fromkeys(names, Operator(read, **traits)))
        return read

    return register
