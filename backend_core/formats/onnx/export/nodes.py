"""The nodes and values of an ONNX export before they are named, and `NodeList` to build them.

Each node is checked against its operator's schema as it is added.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike

from ....errors import OptionError, UnsupportedLayerError
from ....graph.constant import Array, Constant
from ....graph.tensor import DType, Tensor, TensorInfo
from ..tensors import type_code

_OLDEST_OPSET = 13


@dataclass(frozen=True)
class ExportSettings:
    """The options for exporting a network as standard ONNX operators.

    They are the opset, whether to add nodes that keep the layers' handling of NaN and infinity, and
    whether weights are dequantized by Sub and Mul in place of DequantizeLinear.
    """

    opset: int
    strict_nan: bool
    float_weights: bool = False
    """Whether to dequantize with Sub and Mul nodes in place of DequantizeLinear.

    It is set for layers on float data, so that compilers fold their quantized weights to floats.
    """

    def __post_init__(self) -> None:
        newest = onnx.defs.onnx_opset_version()
        if not (isinstance(self.opset, int) and _OLDEST_OPSET <= self.opset <= newest):
            raise OptionError(f"opset must be from {_OLDEST_OPSET} to {newest}, not {self.opset!r}")


@dataclass(frozen=True, eq=False)
class OnnxValue:
    """A value that an exported ONNX node reads or writes, before it is given a name."""

    dtype: DType
    source: Tensor | Array | None = None
    """The network tensor or literal array behind this value; None if a node produces it."""


@dataclass(frozen=True)
class OnnxNode:
    operator: str
    inputs: Sequence[OnnxValue | None]
    outputs: Sequence[OnnxValue]
    attributes: dict[str, Any]


class NodeList:
    """Builds the ONNX nodes of one layer: call it with an operator's name and operands to add one.

    An operator, type or attribute that the opset lacks raises UnsupportedLayerError. On the result
    of a DequantizeLinear, `reshape` and `transpose` act on the integers and dequantize afterwards,
    as compilers look for that node right before the operator that computes.
    """

    def __init__(self, settings: ExportSettings):
        self.opset, self.strict_nan = settings.opset, settings.strict_nan
        self.float_weights = settings.float_weights
        self.nodes: list[OnnxNode] = []

    def __call__(
        self, operator: str, *operands: Any, dtype: DTypeLike | None = None, **attributes: Any
    ) -> OnnxValue:
        """Add an ONNX node with one output, and return that output.

        Its type is `dtype`, or else that of the first OnnxValue among the operands. An operand that
        is a number becomes a constant of that first value's type, and None is an omitted input.
        """
        dtype = _first_type(operands) if dtype is None else dtype
        return self.several(operator, operands, [dtype], **attributes)[0]

    def several(
        self, operator: str, operands: Sequence[Any], dtypes: Iterable[DTypeLike], **attributes: Any
    ) -> list[OnnxValue]:
        """Add an ONNX node with an output of each type in `dtypes`, and return the outputs."""
        like = _first_type(operands)
        inputs = [x if isinstance(x, OnnxValue | None) else literal(x, like) for x in operands]
        outputs = [OnnxValue(np.dtype(dtype)) for dtype in dtypes]
        types = (tuple(x and x.dtype for x in side) for side in (inputs, outputs))
        if reason := _refusal(operator, self.opset, *types, tuple(attributes)):
            raise UnsupportedLayerError(reason)
        self.nodes.append(OnnxNode(operator, inputs, outputs, attributes))
        return outputs

    def require_opset(self, least: int, what: str) -> None:
        if self.opset < least:
            raise UnsupportedLayerError(f"{what} needs opset {least}, not {self.opset}")

    def cast(self, x: OnnxValue, dtype: DTypeLike) -> OnnxValue:
        dtype = np.dtype(dtype)
        return x if x.dtype == dtype else self("Cast", x, dtype=dtype, to=type_code(dtype))

    def test(self, operator: str, *operands: Any) -> OnnxValue:
        """Add a node whose output is bool."""
        return self(operator, *operands, dtype=bool)

    def where(self, condition: OnnxValue, a: Any, b: Any) -> OnnxValue:
        dtype = _first_type([a, b])
        a, b = (x if isinstance(x, OnnxValue) else literal(x, dtype) for x in (a, b))
        return self("Where", condition, a, b, dtype=dtype)

    def reshape(self, x: OnnxValue, shape: Sequence[int]) -> OnnxValue:
        if 0 in shape:
            return literal(np.zeros(shape), x.dtype)
        node = self.maker(x)
        if node and node.operator == "DequantizeLinear" and not node.attributes:
            stored, *parameters = node.inputs
            stored = self("Reshape", stored, int64s(shape))
            return self(node.operator, stored, *parameters, dtype=x.dtype)
        return self("Reshape", x, int64s(shape))

    def transpose(self, x: OnnxValue, permutation: Iterable[int]) -> OnnxValue:
        order = list(permutation)
        if order == sorted(order):
            return x
        if isinstance(weights := x.source, Tensor) and weights.constant:
            info = TensorInfo([weights.shape[axis] for axis in order], x.dtype)
            moved = Constant.derive(np.transpose, weights.constant, tuple(order))
            return OnnxValue(x.dtype, Tensor(weights.name, info, moved))
        if (node := self.maker(x)) and node.operator == "DequantizeLinear":
            stored, *parameters = node.inputs
            axis = {name: order.index(axis) for name, axis in node.attributes.items()}
            stored = stored and self.transpose(stored, order)
            return self(node.operator, stored, *parameters, dtype=x.dtype, **axis)
        return self("Transpose", x, perm=order)

    def maker(self, x: OnnxValue) -> OnnxNode | None:
        return next((node for node in reversed(self.nodes) if x in node.outputs), None)

    def slice(self, x: OnnxValue, axis: int, start: int, stop: int) -> OnnxValue:
        return self("Slice", x, int64s([start]), int64s([stop]), int64s([axis]))

    def pad(self, x: OnnxValue, padding: Sequence[Sequence[int]], value: Any = 0) -> OnnxValue:
        return self("Pad", x, int64s(pads(padding)), value) if any(map(any, padding)) else x

    def reduce(
        self, operator: str, x: OnnxValue, axes: Sequence[int], keep_dims: bool = False
    ) -> OnnxValue:
        """Add a Reduce* node, with `axes` as an input or an attribute, as the opset requires.

        The axes became an input in opset 18, and for ReduceSum in opset 13.
        """
        if self.opset >= 18 or operator == "ReduceSum":
            return self(operator, x, int64s(axes), keepdims=keep_dims)
        return self(operator, x, axes=list(axes), keepdims=keep_dims)


def literal(value: ArrayLike, dtype: DTypeLike) -> OnnxValue:
    with np.errstate(over="ignore"):
        return OnnxValue(np.dtype(dtype), np.asarray(value).astype(dtype))


def int64s(values: ArrayLike) -> OnnxValue:
    return literal(values, np.int64)


def pads(padding: Sequence[Sequence[int]]) -> list[int]:
    """Flatten (before, after) pairs to ONNX's `pads`: every "before", and then every "after"."""
    return [int(amounts[side]) for side in (0, 1) for amounts in padding]


def _first_type(operands: Sequence[Any]) -> DType:
    return next(x.dtype for x in operands if isinstance(x, OnnxValue))


@functools.lru_cache(maxsize=4096)
def _refusal(
    operator: str,
    opset: int,
    inputs: tuple[DType | None, ...],
    outputs: tuple[DType | None, ...],
    attributes: tuple[str, ...],
) -> str | None:
    try:
        schema = onnx.defs.get_schema(operator, opset)
    except onnx.defs.SchemaError:
        return f"opset {opset} has no {operator}"
    for name in attributes:
        if name not in schema.attributes:
            return f"{operator} has no {name} in opset {opset}"
    for formals, dtypes in ((schema.inputs, inputs), (schema.outputs, outputs)):
        for index, dtype in enumerate(dtypes):
            if dtype is not None:
                name = onnx.TensorProto.DataType.Name(type_code(dtype)).lower()
                if f"tensor({name})" not in formals[min(index, len(formals) - 1)].types:
                    return f"{operator} does not take {dtype} in opset {opset}"
    return None
