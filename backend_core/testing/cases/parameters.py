"""Conformance cases with unusual attribute values, for backends that assume the usual ones."""

import math
from collections.abc import Iterator

from ... import layers
from ...graph.tensor import Shape, Tensor
from .builder import CaseBuilder, Span
from .case import Case, each

_SHAPE = (2, 6, 5, 7)
_ROWS = (2, 2, 5, 8)

_ACTIVATIONS = {
    # `max(x, alpha * x)` is right only for a slope from 0 to 1.
    "steep_leaky_relu": layers.Activation("leaky_relu", 1.5),
    "negative_leaky_relu": layers.Activation("leaky_relu", -0.5),
    "positive_clip": layers.Activation("clip", 0.5, 1.25),
    "upper_clip": layers.Activation("clip", -math.inf, 1),
    "lower_clip": layers.Activation("clip", -1, math.inf),
    "shifted_hard_sigmoid": layers.Activation("hard_sigmoid", 0.4, 0.3),
}
# A layer and the shapes of its inputs.
_OTHERS: dict[str, tuple[layers.Descriptor, list[Shape]]] = {
    "epsilon": (layers.L2Normalization(-1, 14.0), [_SHAPE]),
    "rms_epsilon": (layers.LayerNormalization(-1, 0.5, rms=True), [_SHAPE, _SHAPE[-1:]]),
    "scaled_epsilon": (layers.LayerNormalization(-1, 0.5), [_SHAPE, _SHAPE[-1:], _SHAPE[-1:]]),
    "log_beta": (layers.Softmax(beta=0.4, log=True), [_SHAPE]),
    "own_scale": (layers.Attention(0.2), [_ROWS] * 3),
    "grouped_own_scale": (layers.GroupedQueryAttention(0.2), [(2, 4, 5, 8), _ROWS, _ROWS]),
    "onesided_inverse": (layers.Fft(1, 11, inverse=True, onesided=True), [(2, 6, 2)]),
}


def cases() -> Iterator[Case]:
    for variant, activation in _ACTIVATIONS.items():
        yield from each(layers.Activation, variant, "float32 qint8", _activation, activation)
    for variant, (descriptor, shapes) in _OTHERS.items():
        yield from each(type(descriptor), variant, "float32", applied, descriptor, shapes)
    yield from each(layers.SpaceToBatch, "unit_blocks", "float32", _unit_blocks, False)
    yield from each(layers.BatchToSpace, "unit_blocks", "float32", _unit_blocks, True)
    yield from each(layers.Pad, "value_past_range", "qint8 quint8", _pad, 100.0)


def applied(
    net: CaseBuilder, descriptor: layers.Descriptor, shapes: list[Shape], span: Span | None = None
) -> Tensor:
    """Apply a layer to random inputs of these shapes."""
    return net.apply(descriptor, *(net.data(shape, span) for shape in shapes))


def _activation(net: CaseBuilder, descriptor: layers.Activation) -> Tensor:
    return net.apply(descriptor, net.data(_SHAPE), **net.within(-3, 3))


def _pad(net: CaseBuilder, value: float) -> Tensor:
    return net.pad(net.data((3, 4)), ((1, 0), (0, 2)), "constant", value)


def _unit_blocks(net: CaseBuilder, to_space: bool) -> Tensor:
    method = net.batch_to_space if to_space else net.space_to_batch
    return method(net.data(_SHAPE), (1, 1), ((1, 0), (0, 2)))
