"""Folds per-channel scales and shifts into the weights and bias of a convolution or matmul."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...graph.adapting import reshaped, widened
from ...graph.layer import AnyLayer
from ...graph.layers.base import channel_axis
from ...graph.layers.elementwise import Binary
from ...graph.layers.linear import Convolution, MatMul, TransposeConvolution
from ...graph.layers.movement import Reshape, Transpose
from ...graph.layers.normalization import BatchNormalization
from ...graph.tensor import Shape, Tensor
from .algebra import function_of
from .rewriter import Draft, Rewrite, Upstream, rewrites

WEIGHTED = (Convolution, TransposeConvolution, MatMul)


@dataclass(frozen=True)
class _PerChannel:
    """The transform `(x - centre) * factor + shift`, each constant a scalar or per channel."""

    factor: Tensor | None = None
    shift: Tensor | None = None
    centre: Tensor | None = None


@rewrites(BatchNormalization, Binary)
def fold_scale_and_bias(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Fold batch normalization or per-channel arithmetic into the convolution or matmul before it.

    Needs `fuse_activations` and `fuse_attention` before it, or it would fold away the constants in
    their patterns.
    """
    variable = [x for x in layer.inputs if not x.constant]
    if len(variable) != 1 or not (y := variable[0]).info.is_float or y.shape != layer.output.shape:
        return None
    start, chain = upstream.chain(y, (Reshape, Transpose))
    source = upstream.sole_producer(start, WEIGHTED)
    if not source or not all(bias.constant for bias in source.inputs[2:]):
        return None
    axis, channels = _channel_axis(source), start.shape[_channel_axis(source)]
    if (step := _per_channel(layer, y, _followed(axis, chain), net)) is None:
        return None
    x, weights, *biases = source.inputs
    bias = widened(net, biases[0]) if biases else None
    if step.centre:
        bias = net.subtract(bias, step.centre) if bias else net.unary(step.centre, "neg")
    if step.factor:
        if not weights.constant or weights.quantization or not _is_tame(step.factor, weights):
            return None
        if not _fits_when_scaled(source, factor := _each(net, step.factor, channels)):
            return None
        weights = _scaled_weights(source, factor, net)
        bias = bias and net.multiply(bias, step.factor)
    if step.shift:
        bias = net.add(bias, step.shift) if bias else step.shift
    biases = [net.cast(_each(net, bias, channels), x.dtype)] if bias else []
    if not all(folded.constant and np.isfinite(folded.value).all() for folded in biases):
        return None
    result = net.replay(chain, net.apply(source.descriptor, x, weights, *biases))
    return Rewrite([source, *chain, layer], [result])


def _channel_axis(layer: AnyLayer) -> int:
    rank = layer.output.rank
    is_matmul = isinstance(layer.descriptor, MatMul)
    return rank - 1 if is_matmul else channel_axis(layer.descriptor.layout, rank)


def _followed(axis: int, chain: Sequence[AnyLayer]) -> int | None:
    """Return where `axis` ends up after `chain`, or None if it is split or merged on the way.

    `chain` holds reshapes and transposes, last first.
    """
    for layer in reversed(chain):
        if isinstance(layer.descriptor, Transpose):
            axis = layer.descriptor.permutation.index(axis)
            continue
        before, after = layer.inputs[0].shape, layer.output.shape
        places = [(math.prod(after[:index]), size) for index, size in enumerate(after)]
        if (place := (math.prod(before[:axis]), before[axis])) not in places:
            return None
        axis = places.index(place)
    return axis


def _per_channel(layer: AnyLayer, y: Tensor, axis: int | None, net: Draft) -> _PerChannel | None:
    """Express `layer` as a per-channel scale and shift of `y` along `axis`, or return None."""
    descriptor = layer.descriptor
    if isinstance(descriptor, BatchNormalization):
        if y is not layer.inputs[0] or descriptor.axis != axis:
            return None
        scale, offset, mean, variance = (widened(net, vector) for vector in layer.inputs[1:])
        deviation = net.unary(net.add(variance, descriptor.epsilon), "sqrt")
        return _PerChannel(net.divide(scale, deviation), offset, mean)
    first = y is layer.inputs[0]
    function, constant = function_of(layer), layer.inputs[first]
    sizes = enumerate(constant.shape, y.rank - constant.rank)
    if any(size != 1 and index != axis for index, size in sizes):
        return None
    if function not in ("add", "subtract", "multiply") and (function, first) != ("divide", True):
        return None
    vector = widened(net, reshaped(net, constant, (constant.info.size,)))
    if function == "add":
        return _PerChannel(shift=vector)
    if function == "subtract" and first:
        return _PerChannel(centre=vector)
    if function == "subtract":
        return _PerChannel(net.constant([-1], vector.dtype), vector)
    return _PerChannel(vector if function == "multiply" else net.unary(vector, "reciprocal"))


def _is_tame(factor: Tensor, weights: Tensor) -> bool:
    """Whether `factor` is a constant that is safe to multiply into `weights`.

    Its largest magnitude must lie between 2**-40 and 2**40, or 2**-6 and 2**6 for float16 weights.
    """
    bound = 2.0**6 if weights.dtype == np.float16 else 2.0**40
    return factor.constant is not None and 1 / bound < float(np.abs(factor.value).max()) < bound


def _fits_when_scaled(layer: AnyLayer, factor: Tensor) -> bool:
    """Whether each channel's largest weight, times `factor`, neither overflows nor underflows."""
    weights, sizes = layer.inputs[1], np.abs(factor.value.astype(np.float64))
    if weights.dtype != np.float16 and np.all((sizes > 2.0**-6) & (sizes < 2.0**6)):
        return True  # Types with float32's range have room, and their weights can stay unread.
    view, along = _channel_view(layer)
    sizes = sizes.reshape(along)
    padded = (1,) * (len(view) - sizes.ndim) + sizes.shape
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
    magnitudes = np.abs(weights.value.reshape(view).astype(np.float32))
    peaks = magnitudes.max(axes, keepdims=True, initial=0)
    bounds = np.finfo(weights.dtype if weights.dtype.kind == "f" else np.float32)
    scaled, least = peaks * sizes, np.minimum(peaks, float(bounds.smallest_normal))
    return bool(np.all((scaled <= float(bounds.max)) & ((scaled >= least) | (sizes == 0))))


def _channel_view(layer: AnyLayer) -> tuple[Shape, Shape]:
    """Return shapes that make a convolution's or matmul's weights broadcast with channel factors.

    The first is for the weights, and the second for a vector with a factor for each output channel.
    """
    weights, descriptor = layer.inputs[1], layer.descriptor
    view, along = weights.shape, (-1, *[1] * (weights.rank - 1))
    if isinstance(descriptor, MatMul):
        along = (-1, 1) if descriptor.transpose_b else (-1,)
    elif isinstance(descriptor, TransposeConvolution):
        groups = descriptor.groups
        view, along = (groups, view[0] // groups, *view[1:]), (groups, 1, *along[:-1])
    return view, along


def _scaled_weights(layer: AnyLayer, factor: Tensor, net: Draft) -> Tensor:
    weights, (view, along) = layer.inputs[1], _channel_view(layer)
    scaled = net.multiply(widened(net, reshaped(net, weights, view)), net.reshape(factor, along))
    return reshaped(net, net.cast(scaled, weights.dtype), weights.shape)


def _each(net: Draft, vector: Tensor, channels: int) -> Tensor:
    return vector if vector.shape == (channels,) else net.broadcast_to(vector, (channels,))
