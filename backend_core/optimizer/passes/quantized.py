"""Turns float layers between Dequantize and Quantize into quantized layers."""

import numpy as np

from ...errors import ModelError
from ...graph.layer import AnyLayer
from ...graph.layers.base import Movement
from ...graph.layers.elementwise import Activation, Binary, Cast, Dequantize, Prelu, Quantize, Unary
from ...graph.layers.linear import MatMul, TransposeConvolution
from ...graph.layers.movement import Concat, Pad, Reshape, Slice, Split, Transpose
from ...graph.layers.normalization import L2Normalization, Softmax
from ...graph.layers.reduction import Reduce
from ...graph.layers.spatial import Pooling, Resize
from ...graph.tensor import Quantization, Tensor
from .affine import WEIGHTED
from .rewriter import Draft, Rewrite, Upstream, rewrites

_ON_REALS = (
    Activation,
    Binary,
    Concat,
    L2Normalization,
    Pooling,
    Prelu,
    Reduce,
    Resize,
    Softmax,
    Unary,
)
"""The layer types whose quantized form is defined as dequantize, compute, then quantize."""


@rewrites(Reshape, Slice, Split, Transpose)
def sink_storage_casts(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Swap a Cast that only drops quantization parameters with the data movement that follows it.

    That is a reshape, slice, split or transpose. `merge_casts` can then cancel the Cast with a
    later one that restores the parameters. Needs no other pass.
    """
    source = upstream.producer(layer.inputs[0], Cast)
    if not source or not _is_narrow(x := source.inputs[0]) or source.descriptor != Cast(x.dtype):
        return None
    moved = net.repeat(layer, x)
    return Rewrite([layer, source], [net.repeat(source, part)[0] for part in moved])


@rewrites(Movement)
def sink_dequantize(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Move a Dequantize after a data-movement layer, such as a reshape, that reads its output.

    That puts it next to the arithmetic layer that it can fuse with. Needs no other pass.
    """
    source = upstream.producer(layer.inputs[0], Dequantize)
    if not source or (isinstance(layer.descriptor, Pad) and layer.descriptor.value):
        return None
    if source.inputs[0].dtype.itemsize > 2:
        return None
    try:
        moved = net.repeat(layer, source.inputs[0], *layer.inputs[1:])
    except ModelError:  # It has a scale for each channel, which this layer does not keep.
        return None
    return Rewrite([layer, source], [net.repeat(source, part)[0] for part in moved])


@rewrites(*WEIGHTED)
def keep_weights_quantized(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Make a float convolution or matmul read quantized weights directly, with no Dequantize.

    Needs `sink_dequantize` before it, and must run before constant folding removes the Dequantize.
    """
    x, weights, *bias = layer.inputs
    source = _dequantizer(weights, upstream, per_tensor=False)
    if not source or not source.inputs[0].constant or not _fits(source.inputs[0], layer):
        return None
    return Rewrite([layer, source], [net.apply(layer.descriptor, x, source.inputs[0], *bias)])


@rewrites(Quantize)
def fuse_qdq_layers(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Replace Dequantize, a layer without weights, and Quantize by that layer on integers.

    A Dequantize right before a Quantize becomes one requantization, or nothing if they cancel.
    Needs `sink_dequantize` before it.
    """
    if not _is_narrow(result := layer.output):
        return None
    if source := _dequantizer(layer.inputs[0], upstream):
        (x,) = source.inputs
        same = x.info == result.info
        return Rewrite([layer, source], [x if same else net.apply(layer.descriptor, x)])
    start, trailing = _trailing_layers(layer, upstream)
    core = upstream.sole_producer(start, _ON_REALS)
    if (
        trailing
        and isinstance(trailing[-1].descriptor, Activation)
        and _dequantizer(start, upstream)
    ):
        core = trailing.pop()
    if not core or _has_empty_window(core):
        return None
    found = [_dequantizer(x, upstream) for x in core.inputs]
    if len(sources := [source for source in found if source]) < len(found):
        return None
    descriptor = core.descriptor.changed(rounding=layer.descriptor.rounding)
    computed = net.apply_like(result, descriptor, *(source.inputs[0] for source in sources))
    return Rewrite([core, *sources, *trailing, layer], [_finished(computed, trailing, layer, net)])


@rewrites(Quantize)
def fuse_qdq_products(layer: AnyLayer, upstream: Upstream, net: Draft) -> Rewrite | None:
    """Replace Dequantize, a convolution or matmul, and Quantize by that layer on integers.

    Needs `keep_weights_quantized`, `fold_padding` and `fold_scale_and_bias` before it.
    """
    start, trailing = _trailing_layers(layer, upstream)
    core, result = upstream.sole_producer(start, WEIGHTED), layer.output
    if not core or not _is_narrow(result) or not (data := _dequantizer(core.inputs[0], upstream)):
        return None
    matched, (x,), weights = [core, data, *trailing, layer], data.inputs, core.inputs[1]
    if source := _dequantizer(weights, upstream, per_tensor=False):
        (weights,) = source.inputs
        matched.append(source)
    if not _fits(weights, core) or x.dtype.itemsize != result.dtype.itemsize:
        return None
    operands = [x, weights]
    for bias in core.inputs[2:]:
        if (whole := _integer_bias(bias, x, weights, result, net)) is None:
            return None
        operands.append(whole)
    descriptor = core.descriptor.changed(rounding=layer.descriptor.rounding)
    computed = net.apply_like(result, descriptor, *operands)
    return Rewrite(matched, [_finished(computed, trailing, layer, net)])


def _is_narrow(x: Tensor) -> bool:
    """Whether `x` is quantized per tensor, in at most 16 bits, which float32 holds exactly."""
    return x.quantization is not None and x.quantization.axis is None and x.dtype.itemsize <= 2


def _dequantizer(x: Tensor, upstream: Upstream, *, per_tensor: bool = True) -> AnyLayer | None:
    layer = upstream.producer(x, Dequantize)
    if not layer or x.dtype != np.float32 or not x.info.size:
        return None
    (stored,) = layer.inputs
    return layer if (_is_narrow(stored) if per_tensor else stored.dtype.itemsize <= 2) else None


def _fits(weights: Tensor, layer: AnyLayer) -> bool:
    """Whether `weights` are quantized with one scale, or with one for each output channel."""
    descriptor, axis = layer.descriptor, int(isinstance(layer.descriptor, TransposeConvolution))
    if isinstance(descriptor, MatMul):
        axis = weights.rank - (2 if descriptor.transpose_b else 1)
    return weights.quantization is not None and weights.quantization.axis in (None, axis)


def _has_empty_window(layer: AnyLayer) -> bool:
    """Whether the layer is a max pooling with a window that may cover only padding.

    Such a window gives the lowest value of the layer's own type.
    """
    pooling = layer.descriptor
    if not isinstance(pooling, Pooling) or pooling.function != "max":
        return False
    axes = zip(pooling.padding, pooling.window, pooling.dilations, strict=True)
    return any(max(pads) >= (size if dilation == 1 else 1) for pads, size, dilation in axes)


def _trailing_layers(quantize: AnyLayer, upstream: Upstream) -> tuple[Tensor, list[AnyLayer]]:
    """Find the ReLUs, clips, reshapes and transposes right before the Quantize layer `quantize`.

    They could run after it instead. Returns the tensor that they start from, and the layers, last
    first.
    """
    start, trailing = upstream.chain(quantize.inputs[0], (Activation, Reshape, Transpose))
    for index, layer in enumerate(trailing):
        if isinstance(layer.descriptor, Activation) and _bounds(layer.descriptor) is None:
            return layer.output, trailing[:index]
    return start, trailing


def _bounds(activation: Activation) -> tuple[float, float] | None:
    """Return the bounds of a ReLU or of a clip whose range includes zero, or else None.

    Zero must be kept because it is what a NaN is quantized to.
    """
    if activation.function == "clip" and activation.alpha <= 0 <= activation.beta:
        return activation.alpha, activation.beta
    return (0, np.inf) if activation.function == "relu" else None


def _finished(x: Tensor, trailing: list[AnyLayer], quantize: AnyLayer, net: Draft) -> Tensor:
    """Add copies of the ReLUs, clips, reshapes and transposes in `trailing` on the quantized `x`.

    They stood right before the Quantize layer `quantize`, and are listed last first. A ReLU or clip
    is dropped if the quantized range already lies within its bounds. Returns the final tensor.
    """
    assert x.quantization
    stored, scale = np.iinfo(x.dtype), x.quantization.scale
    lowest, highest = (end - x.quantization.zero_point for end in (stored.min, stored.max))
    for layer in reversed(trailing):
        if not isinstance(layer.descriptor, Activation):
            (x,) = net.repeat(layer, x)
        elif (bounds := _bounds(layer.descriptor)) and not (
            bounds[0] / scale < lowest + 0.49 and bounds[1] / scale > highest - 0.49
        ):
            x = net.apply(layer.descriptor, x, rounding=quantize.descriptor.rounding)
    return x


def _integer_bias(
    bias: Tensor, x: Tensor, weights: Tensor, result: Tensor, net: Draft
) -> Tensor | None:
    """Quantize a float bias to the accumulator's scale, which is that of `x` times the weights'.

    Returns None if it would overflow, or move by over 1/64 of the quantization step of `result`.
    The result is int32, or int64 if `x` is wider than 8 bits.
    """
    if not (bias.constant and x.quantization and weights.quantization and result.quantization):
        return None
    dtype = np.int32 if x.dtype.itemsize == 1 else np.int64
    with np.errstate(all="ignore"):
        scales = np.resize(np.array(weights.quantization.scales, np.float32), bias.shape)
        units = scales * np.float32(x.quantization.scale)
        counts = bias.value / units
        error = np.abs(counts - np.rint(counts)) * units
    room = np.abs(counts).max() < np.iinfo(dtype).max // 2
    if not (room and error.max() <= result.quantization.scale / 64):
        return None
    return net.cast(net.quantize(bias, dtype, Quantization(units, axis=0)), dtype)
