"""Generates the fuzzer's random networks step by step, from a seed or as a Hypothesis strategy."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

import numpy as np

from ... import layers
from ...errors import OptionError
from ...graph.graph import live_layers
from ...graph.tensor import Tensor
from ...registry.backend import REFERENCE
from ...runtime.inspection import constant_folder
from ...runtime.runtime import Runtime
from ..cases import Case, core_cases
from ..cases.linear import multiply
from . import borders, computing, moving
from .growth import Below, Growth
from .operands import REALS, TYPES, among, fitted, new_shape, recent, reshaped, size
from .perturbation import Unfit
from .sample import RandomNetwork

if TYPE_CHECKING:
    from hypothesis.strategies import DrawFn, SearchStrategy

GrowthStep = Callable[[Growth, Tensor], Tensor]

_BORROWED = (
    layers.Lstm,
    layers.Gru,
    layers.QLstm,
    layers.QuantizedLstm,
    layers.TopK,
    layers.NonZero,
    layers.NonMaxSuppression,
    layers.DetectionPostProcess,
    layers.Fft,
)
"""Layer types that are copied from conformance cases, as valid operands are hard to generate."""


def random_network(
    seed: int, max_layers: int = 24, *, runtime: Runtime | None = None
) -> RandomNetwork:
    """Return the random network that `seed` determines, with its inputs.

    Its target size is at most `max_layers`, which the last steps may overshoot a little.
    """
    if seed < 0:
        raise OptionError(f"a seed cannot be negative, as {seed} is")
    random = np.random.default_rng(seed)
    return _grow(lambda count: int(random.integers(count)), max_layers, runtime)


def random_networks(
    max_layers: int = 24, *, runtime: Runtime | None = None
) -> SearchStrategy[RandomNetwork]:
    """Return a Hypothesis strategy for random networks.

    It shrinks to few layers, small sizes and plain attributes.
    """
    from hypothesis import strategies

    @strategies.composite
    def networks(draw: DrawFn) -> RandomNetwork:
        grown = _grow(lambda count: draw(strategies.integers(0, count - 1)), max_layers, runtime)
        # One step may add several layers. A rare 0 here lets shrinking take out any one of them.
        kept = [layer for layer in grown.network if draw(strategies.integers(0, 63))]
        return grown.part(kept or grown.network.layers[:1])

    return networks()


def _grow(below: Below, max_layers: int, runtime: Runtime | None) -> RandomNetwork:
    if max_layers < 1:
        raise OptionError(f"max_layers must be positive, not {max_layers}")
    with ExitStack() as cleanup:
        runtime = runtime or cleanup.enter_context(Runtime())
        reference = cleanup.enter_context(runtime.select([REFERENCE]))
        net = Growth(below, constant_folder(reference))
        net.type = net.pick(("float32",) * 6 + ("qint8", "float16") + TYPES)
        target = 1 + max(below(max_layers), below(max_layers))
        net.data(new_shape(net))
        if net.one_in(6):
            net.attempt(lambda: borders.stored_input(net))
        for _ in range(8 * target):
            if len(net.layers) >= target:
                break
            net.attempt(lambda: net.pick(_STEPS)(net, recent(net)))
        if net.one_in(3):
            net.attempt(lambda: borders.narrow_output(net, recent(net)))
        if not net.layers:
            net.transpose(recent(net))
        shown = [tensor for tensor in net.values if net.one_in(12)]
    return RandomNetwork.of(net.layers, [*net.drift.checkpoints, *shown], net.values)


def _block(net: Growth, x: Tensor) -> Tensor:
    """Add a convolution or a MatMul on `x`, with random neighbouring layers that may be fused.

    Those are a pad before it, and a batch normalization and elementwise layers after it.
    """
    y = moving.pad(net, x) if net.one_in(4) else x
    y = net.pick((computing.convolution, computing.convolution, computing.matmul))(net, y)
    if y.info.is_float and net.one_in(3):
        y = computing.batch_normalization(net, y)
    for _ in range(net.below(3)):
        y = net.pick((computing.clamp, computing.arithmetic, computing.activation))(net, y)
    return y


def _pair(net: Growth, x: Tensor) -> Tensor:
    """Add a random pair of layers on `x` that a pass may merge, such as two transposes."""
    first, second = net.pick(_PAIRS)
    return second(net, first(net, x))


def _siblings(net: Growth, x: Tensor) -> Tensor:
    """Add two or three MatMuls that all read `x`, as for query, key and value; return the last."""
    x = among(net, x, REALS)
    x = x if x.rank > 1 else reshaped(net, x, 2)
    return [multiply(net, x, (x.shape[-1], size(net))) for _ in range(2 + net.below(2))][-1]


def _again(net: Growth, x: Tensor) -> Tensor:
    """Add a copy of a random earlier layer with the same weights, and return its last output.

    The copy reads `x` if its shape and type fit. Otherwise it is a common subexpression.
    """
    if not net.layers:
        raise Unfit
    layer = net.pick(net.layers[::-1])
    first = x if x.info == layer.inputs[0].info else layer.inputs[0]
    return net.layer(layer.descriptor, first, *layer.inputs[1:])[-1]


def _borrow(net: Growth, x: Tensor) -> Tensor:
    kind = net.pick(_BORROWED)
    if not (cases := _cases_of(kind.__name__)):
        raise Unfit
    case = net.pick(cases)
    source, values = case.network(), case.inputs(net.below(100))
    tensors = {
        tensor: net.drawn(tensor.info, functools.partial(lambda v, _: v, values[name]))
        for name, tensor in source.inputs.items()
    }
    if first := next(iter(tensors), None):
        tensors[first] = fitted(net, x, first.info)
    for layer in live_layers(source.layers, source.outputs.values()):
        outputs = net.layer(layer.descriptor, *(tensors.get(t, t) for t in layer.inputs))
        tensors.update(zip(layer.outputs, outputs, strict=True))
    return outputs[0]


@functools.cache
def _cases_of(layer: str) -> Sequence[Case]:
    return [case for case in core_cases() if case.layer == layer and not case.network().variables]


_PAIRS: Sequence[tuple[GrowthStep, GrowthStep]] = (
    (moving.transpose, moving.transpose),
    (moving.transpose, computing.matmul),
    (moving.take_slice, moving.take_slice),
    (moving.pad, moving.pad),
    (moving.pad, computing.pooling),
    (moving.concat, moving.concat),
    (computing.conversion, computing.conversion),
    (computing.normalization, computing.arithmetic),
)
_WEIGHTS: dict[GrowthStep, int] = {
    computing.clamp: 3,
    computing.arithmetic: 6,
    computing.convolution: 4,
    _block: 7,
    computing.matmul: 3,
    computing.pooling: 3,
    computing.activation: 3,
    computing.unary: 2,
    computing.binary: 3,
    computing.choice: 2,
    computing.conversion: 2,
    computing.simulated_quantization: 2,
    computing.reduce: 2,
    computing.scan: 2,
    computing.softmax: 2,
    computing.batch_normalization: 1,
    computing.normalization: 2,
    computing.attention: 1,
    computing.resize: 1,
    computing.transpose_convolution: 1,
    moving.reshape: 3,
    moving.transpose: 4,
    moving.take_slice: 2,
    moving.pad: 2,
    moving.repeat: 1,
    moving.concat: 4,
    moving.split: 2,
    moving.depth_blocks: 2,
    moving.batch_blocks: 1,
    moving.gather: 2,
    moving.scatter: 1,
    _pair: 5,
    _siblings: 1,
    _again: 2,
    _borrow: 2,
}
_STEPS = [step for step, weight in _WEIGHTS.items() for _ in range(weight)]
