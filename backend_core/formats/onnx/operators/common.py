"""Helpers that the readers of ONNX operators share, for getting at inputs and shaping tensors."""

import functools
from collections.abc import Callable, Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ....errors import UnsupportedLayerError
from ....frontend import computed
from ....frontend.imported import Expansion, Lowering, Node, Operation, sizes_of
from ....graph.adapting import reshaped, widened
from ....graph.builder.network import Network
from ....graph.layers.base import require
from ....graph.tensor import Tensor, TensorInfo
from ....sizes import is_symbolic
from ..table import Ints


def integers(node: Node, index: int) -> Ints:
    """The values of an integer input, such as a shape or axes, as a tuple; empty if left out."""
    if (tensor := node.optional(index)) is None:
        return ()
    require(tensor.dtype.kind in "iu", f"input {index} must hold integers, not {tensor.dtype}")
    require(tensor.info.size <= 1 << 20, f"input {index}, {tensor.info}, is too long to be a list")
    return sizes_of(node, index)


def number(node: Node, index: int) -> float:
    """Return the number in a one-element input that decides a shape or a branch.

    If the input is not constant, the model gets a plan for each value that it takes.
    """
    _require_single(node.input(index))
    value: float = node.value(index).item()
    return value


def integer(node: Node, index: int) -> int:
    """Return the integer in a one-element input, as a symbolic size if it varies between runs."""
    _require_single(node.input(index))
    size: int = sizes_of(node, index)[0]
    return size if is_symbolic(size) else int(size)


def known_number(node: Node, index: int, default: float) -> float | None:
    """A one-element input's constant value: `default` if left out, None if not constant."""
    if (tensor := node.optional(index)) is None:
        return default
    _require_single(tensor)
    return None if (value := node.constant(index)) is None else value.item()


def scalar(net: Network, x: Tensor) -> Tensor:
    """Reshape a one-element tensor to rank 0."""
    _require_single(x)
    return reshaped(net, x, ())


def along(net: Network, vector: Tensor, axis: int, rank: int) -> Tensor:
    """Shape a vector so that it broadcasts along `axis` of a tensor with that rank."""
    return reshaped(net, vector, (vector.info.size,) + (1,) * (rank - axis - 1))


def wide_sum(net: Network, *terms: Tensor | None) -> Tensor:
    """Sum the terms that are not None, with half precision as float32 to avoid overflow."""
    return functools.reduce(net.add, (widened(net, term) for term in terms if term))


def wants(node: Node, output: int) -> bool:
    return output < len(node.output_names) and bool(node.output_names[output])


def refuse_inputs(node: Node, *indices: int) -> None:
    if given := [index for index in indices if node.optional(index)]:
        raise UnsupportedLayerError(f"its optional input {given[0]} is not supported")


def refuse_outputs(node: Node, *indices: int) -> None:
    if wanted := [index for index in indices if wants(node, index)]:
        raise UnsupportedLayerError(f"its optional output {wanted[0]} is not supported")


def present(node: Node) -> list[Tensor]:
    """Return all inputs of a variadic operator. Raises ModelError if one is left out."""
    return [node.input(index) for index in range(len(node.inputs))]


def private_name(node: Node, label: str) -> str:
    """Return a unique name for an intermediate value in the operations a node expands to."""
    return f"{next(filter(None, node.output_names), node.name)}→{label}"


def continued(node: Node, inputs: Sequence[Tensor], lower: Lowering) -> Expansion:
    """Split a node's lowering in two: return an Expansion that calls `lower` for the second part.

    `lower` gets a node with the same outputs, and with `inputs` as its inputs. It can therefore ask
    for the run-time values of tensors that the first part computed, such as a count.
    """
    names = tuple(private_name(node, str(index)) for index in range(len(inputs)))
    rest = Operation(node.name, node.type, names, node.output_names, lower)
    return Expansion([rest], dict(zip(names, inputs, strict=True)))


def generated(
    node: Node,
    shape: Sequence[int],
    dtype: DTypeLike,
    function: Callable[..., ArrayLike],
    *arguments: Hashable,
) -> Tensor:
    """A tensor that holds `function(*arguments)`, checked against the size limit.

    It is a lazily computed constant or, if a size is symbolic, computed on the host in each run.
    """
    info = TensorInfo(shape, dtype)
    node.limits.check("tensor_bytes", info.nbytes, f"a table of node {node.name!r}")
    return computed.generated(node.name, info, function, *arguments)


def iota(node: Node, count: int, dtype: DTypeLike = np.int64) -> Tensor:
    """Return a tensor that holds 0, 1, ..., count - 1."""
    return generated(node, (count,), dtype, np.arange, count)


def _require_single(x: Tensor) -> None:
    require(x.info.size == 1, f"expected one value, not {x.info}")
