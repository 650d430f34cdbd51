"""Evaluates the layers that files compute shapes with, on tensors that hold symbolic sizes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..graph.builder.assembly import LayerOptions
from ..graph.builder.network import Network
from ..graph.constant import Array
from ..graph.instantiation import has_symbolic_size, structural_key
from ..graph.layer import AnyLayer
from ..graph.layers import elementwise, indexing, movement, reduction
from ..graph.layers.base import Descriptor
from ..graph.tensor import DType, Quantization, Tensor, TensorInfo
from ..sizes import Size, maximum, minimum
from ..sizes.size import known_range
from .computed import ComputedTensor, of_sizes, sizes_in

SHAPE_ELEMENTS = 64
"""The most elements that a tensor may have and still be evaluated as part of shape arithmetic."""


class SpecializingNetwork(Network):
    """A network that folds shape arithmetic on symbolic sizes as its layers are added.

    A layer whose folding would record a guard, such as a comparison of a length with 5, is left to
    run. It is evaluated only if a shape or a branch turns out to depend on it.
    """

    def __init__(self) -> None:
        super().__init__()
        self._computed: dict[Hashable, Tensor] = {}

    def constant(
        self,
        value: ArrayLike,
        dtype: DTypeLike | None = None,
        quantization: Quantization | None = None,
        *,
        name: str = "constant",
    ) -> Tensor:
        listed: Any = value if isinstance(value, tuple | list) else [value]
        if not any(type(item) is Size for item in listed) or quantization:
            return super().constant(value, dtype, quantization, name=name)
        shape = (len(listed),) if isinstance(value, tuple | list) else ()
        info = TensorInfo(shape, np.int64 if dtype is None else dtype)
        return self.shared(of_sizes(name, info, listed))

    def layer(
        self, descriptor: Descriptor, *inputs: Tensor, **options: Unpack[LayerOptions]
    ) -> tuple[Tensor, ...]:
        outputs = super().layer(descriptor, *inputs, **options)
        if outputs[0].constant or not all(x.constant or sizes_in(x) for x in inputs):
            return outputs
        results = evaluate_on_sizes(self.layers[-1], may_guard=False)
        return outputs if results is None else tuple(map(self.shared, results))

    def shared(self, tensor: Tensor) -> Tensor:
        """Deduplicate host-computed tensors: return an earlier one equal to `tensor`, if any."""
        if not isinstance(tensor, ComputedTensor) or tensor.is_random:
            return tensor
        key = (tensor.function, structural_key((tensor.info, tensor.arguments)))
        return self._computed.setdefault(key, tensor)


def is_small(tensor: Tensor) -> bool:
    return not has_symbolic_size(tensor) and tensor.info.size <= SHAPE_ELEMENTS


def evaluate_on_sizes(layer: AnyLayer, *, may_guard: bool) -> list[Tensor] | None:
    """Constant-fold a layer whose inputs are small tensors of integers and symbolic sizes.

    Returns its outputs as such tensors, or None if the layer cannot be folded. A comparison whose
    answer depends on a symbol's current value is folded, recording a guard, only with `may_guard`.
    """
    tensors = layer.inputs + layer.outputs
    if not all(is_small(x) and not x.quantization for x in tensors):
        return None
    if has_symbolic_size(layer.descriptor):
        return None
    operands = [_elements(x) for x in layer.inputs]
    if any(operand is None for operand in operands):
        return None
    elements = [element for operand in operands for element in operand or ()]
    ends = np.cumsum([x.info.size for x in layer.inputs]).tolist()
    places = [
        np.arange(end - x.info.size, end).reshape(x.shape)
        for x, end in zip(layer.inputs, ends, strict=True)
    ]
    if (moved := _moved(layer, places)) is not None:
        results = [[elements[place] for place in part.ravel().tolist()] for part in moved]
    elif (computed := _computed(layer, places, elements, may_guard)) is not None:
        if not all(_holds(layer.output.dtype, size) for size in computed):
            return None
        results = [computed]
    else:
        return None
    return [
        of_sizes(y.name, y.info, sizes) for y, sizes in zip(layer.outputs, results, strict=True)
    ]


def _elements(x: Tensor) -> Sequence[int] | None:
    """Return a tensor's elements, flattened, as integers or symbolic sizes.

    Returns None if only a run can compute them, or if they are not all whole numbers.
    """
    if not x.constant:
        return sizes_in(x)
    values = x.value.ravel().tolist()
    whole = not x.info.is_float or all(float(value).is_integer() for value in values)
    return list(map(int, values)) if whole else None


def _moved(layer: AnyLayer, places: Sequence[Array]) -> Sequence[Array] | None:
    """Return which input element each output element of a data-movement layer is a copy of.

    `places` has an array in each input's shape, which numbers the elements of all inputs
    consecutively. The result has an array of those numbers for each output, or is None if the layer
    is not a supported kind of data movement.
    """
    x = places[0]
    match descriptor := layer.descriptor:
        case movement.Reshape():
            return [x]
        case movement.Transpose():
            return [x.transpose(descriptor.permutation)]
        case movement.BroadcastTo():
            return [np.broadcast_to(x, descriptor.shape)]
        case movement.Concat():
            return [np.concatenate(places, descriptor.axis)]
        case movement.Split():
            return np.split(x, np.cumsum(descriptor.sizes)[:-1], descriptor.axis)
        case movement.Slice():
            axes = zip(descriptor.starts, descriptor.steps, descriptor.shape, strict=True)
            return [x[np.ix_(*(start + step * np.arange(n) for start, step, n in axes))]]
        case indexing.Gather(batch_dims=0) if layer.inputs[1].constant:
            indices, size = layer.inputs[1].value, x.shape[descriptor.axis]
            inside = ((-size <= indices) & (indices < size)).all()
            return [x.take(indices, descriptor.axis)] if inside else None
    return None


def _computed(
    layer: AnyLayer, places: Sequence[Array], elements: Sequence[int], may_guard: bool
) -> list[int] | None:
    descriptor, count = layer.descriptor, layer.output.info.size
    if isinstance(descriptor, reduction.Reduce):
        combine = _REDUCTIONS.get(descriptor.function)
        if not (combine and places[0].size):
            return None
        last = np.moveaxis(places[0], descriptor.axes, range(-len(descriptor.axes), 0))
        rows = last.reshape(count, -1).tolist()
        return [functools.reduce(combine, map(elements.__getitem__, row)) for row in rows]
    if (function := _function(layer, may_guard)) is None:
        return None
    columns = [np.broadcast_to(x, layer.output.shape).ravel().tolist() for x in places]
    results = [function(*(elements[at] for at in row)) for row in zip(*columns, strict=True)]
    return None if any(result is None for result in results) else results


def _function(layer: AnyLayer, may_guard: bool) -> Callable[..., Any] | None:
    """Return a Python function that computes one element of an elementwise layer, or None.

    It works on integers and symbolic sizes. Unless `may_guard` is true, the returned function gives
    None for a comparison whose answer could differ between runs.
    """
    match descriptor := layer.descriptor:
        case elementwise.Cast() if layer.output.dtype == bool:
            return functools.partial(_compared, operator.ne, may_guard, b=0)
        case elementwise.Cast():
            return operator.pos
        case elementwise.Select():
            return lambda condition, a, b: a if condition else b
        case elementwise.Comparison():
            return functools.partial(_compared, _RELATIONS[descriptor.relation], may_guard)
        case elementwise.Unary():
            return _UNARY.get(descriptor.function)
        case elementwise.Binary() if descriptor.function in _DIVISIONS:
            return None if layer.output.info.is_float else _DIVISIONS[descriptor.function]
        case elementwise.Binary():
            return _BINARY.get(descriptor.function)
    return None


def _compared(relation: Callable[[int, int], bool], may_guard: bool, a: int, b: int) -> int | None:
    """Return `relation(a, b)` as 0 or 1, for integers or symbolic sizes.

    If the sign of `a - b` may differ between runs and `may_guard` is false, it returns None.
    """
    low, high = known_range(a - b)
    settled = low == high or low > 0 or high < 0
    return int(relation(a, b)) if settled or may_guard else None


def _holds(dtype: DType, size: int) -> bool:
    """Whether `dtype` holds `size` exactly. Otherwise the layer's result would wrap or round."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min <= size <= np.iinfo(dtype).max
    largest = {"bool": 1, "float64": 1 << 53, "float32": 1 << 24, "float16": 1 << 11}
    return -largest.get(dtype.name, 1 << 8) <= size <= largest.get(dtype.name, 1 << 8)


def _towards_zero(a: int, b: int) -> int:
    return (a // b if (a >= 0) == (b > 0) else -(-a // b)) if b else 0


_RELATIONS = {
    "equal": operator.eq, "not_equal": operator.ne, "less": operator.lt,
    "less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge,
}  # fmt: skip
_UNARY: dict[str, Callable[[int], int]] = {
    "abs": abs, "neg": operator.neg, "floor": math.floor, "ceil": math.ceil, "round": math.floor,
}  # fmt: skip
_BINARY: dict[str, Callable[[int, int], int]] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul,
    "maximum": maximum, "minimum": minimum,
}  # fmt: skip
_DIVISIONS: dict[str, Callable[[int, int], int]] = {
    "divide": _towards_zero,
    "floor_divide": lambda a, b: a // b if b else 0,
    "modulo": lambda a, b: a % b if b else 0,
    "remainder": lambda a, b: a - _towards_zero(a, b) * b if b else 0,
}
_REDUCTIONS: dict[str, Callable[[int, int], int]] = {
    "sum": operator.add, "product": operator.mul, "max": maximum, "min": minimum,
}  # fmt: skip
