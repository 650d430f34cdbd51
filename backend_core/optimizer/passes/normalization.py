"""Recognises layer, RMS and L2 normalization."""

import math
from dataclasses import dataclass

from ...graph.adapting import reshaped
from ...graph.layer import AnyLayer
from ...graph.layers.base import broadcast
from ...graph.layers.elementwise import Binary
from ...graph.layers.movement import BroadcastTo, Reshape
from ...graph.layers.normalization import L2Normalization, LayerNormalization
from ...graph.layers.reduction import Reduce
from ...graph.tensor import Tensor
from .algebra import affine, close, function_of, product, scalar
from .rewriter import Draft, Rewrite, Upstream, rewrites

_NO_CEILING = 3.4e38
"""A clip's upper bound from this on, about the largest float32, counts as no bound."""


@dataclass(frozen=True)
class _Deviation:
    """The parts of a standard deviation found in the graph: `sqrt(mean((x - mean)**2) + epsilon)`.

    It is taken over the axes from `axis` on. `mean` is None for the RMS form, which subtracts none.
    """

    x: Tensor
    mean: Tensor | None
    axis: int
    epsilon: float


@rewrites(Binary)
def fuse_normalization(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Replace the formula of layer, RMS or L2 normalization by one layer.

    Needs `eliminate_common_subexpressions` before it, so that the mean is computed once.
    """
    if function_of(layer) == "add":
        a, b = layer.inputs
        return _distributed(layer, a, b, upstream, net) or _distributed(layer, b, a, upstream, net)
    if unit := _unit_length(layer, upstream, net):
        return unit
    terms = product(layer, upstream)
    if not terms or terms.coefficient != 1:
        return None
    scales = [factor for factor in terms.factors if factor.constant]
    factors = [factor for factor in terms.factors if not factor.constant]
    if len(scales) > 1 or len(factors) + len(terms.divisors) != 2 or not factors:
        return None
    orders = [(factors[0], *terms.divisors)] if terms.divisors else [factors, factors[::-1]]
    for data, root in orders:
        matched = list(terms.layers)
        found = _deviation(root, 0.5 if terms.divisors else -0.5, upstream, matched)
        if found and _centred(data, found.axis, upstream, matched) == (found.x, found.mean):
            return _normalized(layer, found, scales, matched, net)
    return None


@rewrites(Binary)
def fold_into_normalization(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Fold a constant multiply or add after a LayerNormalization into its scale or offset.

    Needs `fuse_normalization` before it.
    """
    function = function_of(layer)
    data, constant = layer.inputs[::-1] if layer.inputs[0].constant else layer.inputs
    source = upstream.sole_producer(data, LayerNormalization)
    if not source or not constant.constant or function not in ("multiply", "add"):
        return None
    x, *operands = source.inputs
    axis = source.descriptor.axis
    if len(operands) > (function == "add") or not _spans(constant, x, axis):
        return None
    if function == "add" and not operands:
        operands = [net.fill(x.shape[axis:], 1, x.dtype)]
    operands.append(_spread(net, constant, x, axis))
    return Rewrite([source, layer], [net.apply(source.descriptor, x, *operands)])


def _unit_length(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Match `x / max(sqrt(sum(x * x)), least)` along one axis, and return its rewrite or None."""
    x, norm = layer.inputs
    if function_of(layer) != "divide" or x.info != layer.output.info:
        return None
    norm, spread = upstream.chain(norm, BroadcastTo)
    if not (floor := upstream.producer(norm)):
        return None
    if function_of(floor) == "clip" and floor.descriptor.beta >= _NO_CEILING:
        least = floor.descriptor.alpha
    else:
        least = scalar(floor.inputs[1]) if function_of(floor) == "maximum" else None
    # The layer bounds the sum, not its root, so the square too must be a normal float32.
    if least is None or not 1e-18 < least < 1e18:
        return None
    root = upstream.producer(floor.inputs[0])
    if not root or not (step := _power(root)) or step[1] != 0.5:
        return None
    total = upstream.producer(step[0], Reduce)
    if not total or total.descriptor.function != "sum" or len(total.descriptor.axes) != 1:
        return None
    squares, (axis,) = upstream.producer(total.inputs[0]), total.descriptor.axes
    kept = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    if not squares or _power(squares) != (x, 2) or not norm.shape == total.output.shape == kept:
        return None
    matched = [layer, *spread, floor, root, total, squares]
    return Rewrite(matched, [net.apply(L2Normalization(axis, least**2), x)])


def _distributed(
    layer: AnyLayer, scaled: Tensor, shift: Tensor, upstream: Upstream, net: Draft
) -> Rewrite | None:
    """Match TensorFlow's form of layer normalization, and return its rewrite or None.

    `layer` adds `scaled`, which is `x * gain`, to `shift`, which is `offset - mean * gain`. `gain`
    is the scale divided by the standard deviation.
    """
    left, right = upstream.sole_producer(scaled), upstream.sole_producer(shift)
    if not left or not right or (function_of(left), function_of(right)) != ("multiply", "subtract"):
        return None
    offset, moved = right.inputs[0], upstream.sole_producer(right.inputs[1])
    if not offset.constant or not moved or function_of(moved) != "multiply":
        return None
    for x, gain in (left.inputs, left.inputs[::-1]):
        matched, scale, root = [layer, left, right, moved], net.constant(1, x.dtype), gain
        if (source := upstream.producer(gain)) and function_of(source) == "multiply":
            scale, root = source.inputs if source.inputs[0].constant else source.inputs[::-1]
            matched.append(source)
        found = _deviation(root, -0.5, upstream, matched)
        if found and found.x is x and scale.constant and {found.mean, gain} == {*moved.inputs}:
            return _normalized(layer, found, [scale, offset], matched, net)
    return None


def _normalized(
    layer: AnyLayer, found: _Deviation, operands: list[Tensor], matched: list[AnyLayer], net: Draft
) -> Rewrite | None:
    x, axis = found.x, found.axis
    if x.info != layer.output.info or not all(_spans(operand, x, axis) for operand in operands):
        return None
    descriptor = LayerNormalization(axis, found.epsilon, rms=found.mean is None)
    spread = (_spread(net, operand, x, axis) for operand in operands)
    return Rewrite(matched, [net.apply(descriptor, x, *spread)])


def _spans(operand: Tensor, x: Tensor, axis: int) -> bool:
    """Whether `operand` broadcasts to `x`, and varies only along the axes from `axis` on."""
    leading = operand.shape[: max(operand.rank - (x.rank - axis), 0)]
    return broadcast(operand.shape, x.shape) == x.shape and math.prod(leading) == 1


def _spread(net: Draft, operand: Tensor, x: Tensor, axis: int) -> Tensor:
    shape = x.shape[axis:]
    operand = reshaped(net, operand, operand.shape[-len(shape) :])
    return operand if operand.shape == shape else net.broadcast_to(operand, shape)


def _deviation(
    tensor: Tensor, exponent: float, upstream: Upstream, matched: list[AnyLayer]
) -> _Deviation | None:
    """Match `tensor` as `(variance + epsilon) ** exponent`, and return its parts, or None.

    A mean of squares, as in RMS normalization, also counts as the variance, and epsilon may be
    absent. The layers visited are appended to `matched`.
    """
    power = 1.0
    for _ in range(2):
        if (layer := upstream.producer(tensor)) and (step := _power(layer)):
            tensor, power = step[0], power * step[1]
            matched.append(layer)
    if power != exponent:
        return None
    epsilon = 0.0
    if (layer := upstream.producer(tensor)) and function_of(layer) == "add":
        tensor, term = layer.inputs[::-1] if layer.inputs[0].constant else layer.inputs
        if (number := scalar(term)) is None or number < 0:
            return None
        epsilon = number
        matched.append(layer)
    if (averaged := _mean(tensor, upstream, matched)) is None:
        return None
    squares, axis = averaged
    if not (layer := upstream.producer(squares)):
        return None
    matched.append(layer)
    if function_of(layer) == "squared_difference":
        for x, mean in (layer.inputs, layer.inputs[::-1]):
            if _mean(mean, upstream, matched) == (x, axis):
                return _Deviation(x, mean, axis, epsilon)
    if (step := _power(layer)) is None or step[1] != 2 or step[0].shape != squares.shape:
        return None
    return _Deviation(*_centred(step[0], axis, upstream, matched), axis, epsilon)


def _power(layer: AnyLayer) -> tuple[Tensor, float] | None:
    """Return (base, exponent) if the layer raises a tensor to 2, 0.5, -0.5 or -1, or else None.

    It may be spelled as a named function such as sqrt, as a power, as `x * x` or as `1 / x`.
    """
    if not (function := function_of(layer)):
        return None
    a, b = layer.inputs[0], layer.inputs[-1]
    if function == "divide" and scalar(a) == 1:
        return b, -1
    if function == "multiply" and a is b:
        return a, 2
    exponents = {"sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1, "square": 2}
    exponent = scalar(b) if function == "power" else exponents.get(function)
    return (a, exponent) if exponent in (0.5, -0.5, -1, 2) and exponent else None


def _centred(
    tensor: Tensor, axis: int, upstream: Upstream, matched: list[AnyLayer]
) -> tuple[Tensor, Tensor | None]:
    """Match `tensor` as `x - mean(x)` and return `x` and the mean, or else (`tensor`, None)."""
    layer = upstream.producer(tensor)
    if layer and function_of(layer) == "subtract":
        (x, mean), inner = layer.inputs, [layer]
        if _mean(mean, upstream, inner) == (x, axis):
            matched += inner
            return x, mean
    return tensor, None


def _mean(tensor: Tensor, upstream: Upstream, matched: list[AnyLayer]) -> tuple[Tensor, int] | None:
    """If `tensor` is a mean of `x` over its last axes, return `x` and the first such axis."""
    shape, layers = tensor.shape, []
    if reshape := upstream.producer(tensor, Reshape):
        tensor, layers = reshape.inputs[0], [reshape]
    scaled = affine(tensor, upstream, offsets=False)
    if not (layer := upstream.producer(scaled.source, Reduce)) or not layer.descriptor.axes:
        return None
    (x,), axes = layer.inputs, layer.descriptor.axes
    axis = x.rank - len(axes)
    if axes[0] != axis or shape != x.shape[:axis] + (1,) * len(axes):
        return None
    count = {"mean": 1, "sum": math.prod(x.shape[axis:])}.get(layer.descriptor.function, 0)
    if not close([scaled.slope * count], [1], x):
        return None
    matched += [*layers, *scaled.layers, layer]
    return x, axis
