"""Matches chains of elementwise arithmetic as formulas, however an exporter has spelled them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from ...graph.layer import AnyLayer
from ...graph.layers.elementwise import Activation, Binary, Unary
from ...graph.tensor import Tensor
from .rewriter import Upstream

ELEMENTWISE = (Activation, Binary, Unary)
_DEPTH = 6
"""The most layers that matching a formula walks back through, so that passes take linear time."""
_DEGREE = 3


def scalar(tensor: Tensor) -> float | None:
    """Return the value of a finite float constant with one element, or else None."""
    if not tensor.constant or tensor.info.size != 1 or not tensor.info.is_float:
        return None
    value = float(tensor.value.item())
    return value if math.isfinite(value) else None


def function_of(layer: AnyLayer | None) -> str | None:
    """Return the function name, such as "add", of an elementwise float layer, or else None."""
    if layer and isinstance(layer.descriptor, ELEMENTWISE) and layer.output.info.is_float:
        return layer.descriptor.function
    return None


def close(values: Sequence[float], expected: Sequence[float], like: Tensor) -> bool:
    """Whether `values` equal `expected`, within the precision of the data type of `like`."""
    tolerance = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 1e-5}.get(like.dtype.name, 1e-12)
    pairs = zip_longest(values, expected, fillvalue=0.0)
    return all(math.isclose(a, b, rel_tol=tolerance) for a, b in pairs)


@dataclass(frozen=True)
class Affine:
    """A tensor expressed as `slope * source + offset`, and the layers that compute it."""

    source: Tensor
    slope: float = 1.0
    offset: float = 0.0
    layers: tuple[AnyLayer, ...] = ()


def affine(tensor: Tensor, upstream: Upstream, *, offsets: bool = True) -> Affine:
    """Express `tensor` as `slope * source + offset`, by walking back through scalar arithmetic.

    Only layers whose output has no other use are followed. If `offsets` is false, it stops at a
    layer that adds a constant, so the offset is 0.
    """
    found = Affine(tensor)
    while len(found.layers) < _DEPTH and (layer := upstream.sole_producer(found.source)):
        step = _affine_step(layer)
        if not step or step.source.shape != tensor.shape or (step.offset and not offsets):
            break
        slope, offset = found.slope * step.slope, found.slope * step.offset + found.offset
        found = Affine(step.source, slope, offset, (*found.layers, layer))
    return found


def _affine_step(layer: AnyLayer) -> Affine | None:
    function = function_of(layer)
    if function == "linear":
        return Affine(layer.inputs[0], layer.descriptor.alpha, layer.descriptor.beta)
    if function == "neg":
        return Affine(layer.inputs[0], -1.0)
    if function not in ("add", "subtract", "multiply", "divide"):
        return None
    a, b = layer.inputs
    x, number = (b, scalar(a)) if a.constant else (a, scalar(b))
    if number is None:
        return None
    if function == "add":
        return Affine(x, 1.0, number)
    if function == "subtract":
        return Affine(x, 1.0, -number) if x is a else Affine(x, -1.0, number)
    if function == "multiply":
        return Affine(x, number)
    return Affine(x, 1 / number) if x is a and number else None


@dataclass
class ProductTerms:
    """A tensor expressed as `coefficient * factors / divisors`, and the layers that compute it."""

    coefficient: float
    factors: list[Tensor]
    divisors: list[Tensor]
    layers: list[AnyLayer]


def product(layer: AnyLayer, upstream: Upstream) -> ProductTerms | None:
    """Express the output of `layer` as one flat product: `coefficient * factors / divisors`.

    It follows earlier multiplications and divisions whose results have no other use. Returns None
    unless `layer` is a float multiply or divide.
    """
    if function_of(layer) not in ("multiply", "divide"):
        return None
    result = ProductTerms(1.0, [], [], [layer])
    for link in result.layers:
        for index, x in enumerate(link.inputs):
            divides = index == 1 and link.descriptor.function == "divide"
            inner = upstream.sole_producer(x, Binary) if len(result.layers) < _DEPTH else None
            if number := scalar(x):
                result.coefficient *= 1 / number if divides else number
            elif divides:
                result.divisors.append(x)
            elif inner and function_of(inner) in ("multiply", "divide"):
                result.layers.append(inner)
            else:
                result.factors.append(x)
    return result


def polynomial(
    tensor: Tensor, x: Tensor, upstream: Upstream, layers: list[AnyLayer], depth: int = _DEPTH
) -> list[float] | None:
    """Return the coefficients of `tensor` as a polynomial in `x`, lowest power first.

    Returns None if it is not a polynomial of degree 3 or less within `depth` layers. The layers
    visited are appended to `layers`.
    """
    if tensor is x:
        return [0.0, 1.0]
    if tensor.constant:
        return None if (number := scalar(tensor)) is None else [number]
    layer = upstream.producer(tensor)
    if not depth or not layer or not function_of(layer):
        return None
    operands = []
    for operand in layer.inputs:
        if (terms := polynomial(operand, x, upstream, layers, depth - 1)) is None:
            return None
        operands.append(terms)
    layers.append(layer)
    result = _combined(layer, operands[0], operands[-1])
    return result if result and len(result) <= _DEGREE + 1 else None


def _combined(layer: AnyLayer, a: list[float], b: list[float]) -> list[float] | None:
    match layer.descriptor.function:
        case "add":
            return [p + q for p, q in zip_longest(a, b, fillvalue=0.0)]
        case "subtract":
            return [p - q for p, q in zip_longest(a, b, fillvalue=0.0)]
        case "multiply" | "square":
            return _times(a, b)
        case "divide" if len(b) == 1 and b[0]:
            return _times(a, [1 / b[0]])
        case "power" if b in ([2], [3]):
            return _times(a, a if b == [2] else _times(a, a))
        case "linear":
            first, *rest = _times(a, [layer.descriptor.alpha])
            return [first + layer.descriptor.beta, *rest]
    return None


def _times(a: Sequence[float], b: Sequence[float]) -> list[float]:
    result = [0.0] * (len(a) + len(b) - 1)
    for i, p in enumerate(a):
        for j, q in enumerate(b):
            result[i + j] += p * q
    return result
