"""Conformance cases for results that saturate, are denormal, or have another integer type."""

from collections.abc import Callable, Iterator

import numpy as np

from ... import layers
from ...graph.builder.assembly import LayerOptions
from ...graph.tensor import Quantization, Tensor, TensorInfo
from ..agreement import IDENTICAL
from .builder import CaseBuilder, info_of
from .case import Case, Q, each
from .linear import LAST, convolve, multiply

_SHAPE = (2, 5, 7, 6)

Apply = Callable[[CaseBuilder, Tensor, LayerOptions], Tensor]

_LAYERS: dict[tuple[type[layers.Descriptor], str], Apply] = {
    (layers.Activation, "relu"): lambda net, x, given: net.relu(x, **given),
    (layers.Activation, "clip"): lambda net, x, given: net.activation(x, "clip", -1, 2, **given),
    (layers.Binary, "add"): lambda net, x, given: net.add(x, _like(net, x), **given),
    (layers.Binary, "subtract"): lambda net, x, given: net.subtract(x, _like(net, x), **given),
    (layers.Binary, "multiply"): lambda net, x, given: net.multiply(x, net.data(_SHAPE), **given),
    (layers.Convolution, "first"): lambda net, x, given: convolve(
        net, x, 7, (3, 3), bias=False, **given
    ),
    (layers.Convolution, "last"): lambda net, x, given: convolve(
        net, x, 7, (3, 3), LAST, bias=False, **given
    ),
    (layers.MatMul, "dense"): lambda net, x, given: multiply(
        net, x, (9, 6), transpose_b=True, bias=False, **given
    ),
    (layers.Pooling, "average"): lambda net, x, given: net.pooling(x, "average", 2, **given),
    (layers.Reduce, "sum"): lambda net, x, given: net.reduce(x, "sum", -1, **given),
}
_ON_WHOLE_STEPS: dict[tuple[type[layers.Descriptor], str], Apply] = {
    (layers.Activation, "relu"): lambda net, x, given: net.relu(x, **given),
    (layers.Activation, "leaky_relu"): lambda net, x, given: net.activation(
        x, "leaky_relu", 2, **given
    ),
    (layers.Binary, "add"): lambda net, x, given: net.add(x, _steps(net), **given),
    (layers.Binary, "multiply"): lambda net, x, given: net.multiply(x, _steps(net), **given),
    (layers.Pooling, "max"): lambda net, x, given: net.pooling(x, "max", 2, **given),
    (layers.Reduce, "sum"): lambda net, x, given: net.reduce(x, "sum", -1, **given),
}
# Layers that need no arithmetic if their result is quantized as their input is.
_COPIED_IF_ALIKE: dict[tuple[type[layers.Descriptor], str], Apply] = {
    (layers.Activation, "relu"): _LAYERS[layers.Activation, "relu"],
    (layers.Binary, "maximum"): lambda net, x, given: net.binary(
        x, _steps(net), "maximum", **given
    ),
    (layers.Concat, "channels"): lambda net, x, given: net.concat([x, _steps(net)], 1, **given),
    (layers.Pooling, "average"): _LAYERS[layers.Pooling, "average"],
    (layers.Pooling, "max"): _ON_WHOLE_STEPS[layers.Pooling, "max"],
    (layers.Reduce, "max"): lambda net, x, given: net.reduce(x, "max", -1, **given),
    (layers.Reduce, "mean"): lambda net, x, given: net.reduce(x, "mean", (1, 2), **given),
    (layers.Resize, "nearest"): lambda net, x, given: net.apply(
        layers.Resize((2, 5, 14, 12)), x, **given
    ),
}
_ALMOST_ALIKE = {"scale": Quantization(0.1, -3), "zero_point": Quantization(1, 40)}
_OTHER_TYPE = {"qint8": "quint8", "quint8": "qint16"}


def cases() -> Iterator[Case]:
    for (layer, name), apply in _LAYERS.items():
        yield from each(layer, f"saturated_{name}", Q, _saturated, apply)
        yield from each(layer, f"far_saturated_{name}", "qint8", _saturated, apply, 0.003)
        yield from each(layer, f"other_type_{name}", "qint8 quint8", _in_another_type, apply)
        yield from each(layer, f"denormal_{name}", "float32 float16", _denormal, apply)
    for (layer, name), apply in _COPIED_IF_ALIKE.items():
        for part, result in _ALMOST_ALIKE.items():
            yield from each(layer, f"other_{part}_only_{name}", "qint8", _rescaled, apply, result)
    yield from each(layers.Binary, "distant_scales_add", "qint8 quint8", _distant_scales)
    for layer in (layers.Convolution, layers.MatMul):
        yield from each(layer, "channel_zero_points", "qint8 quint8", _channel_zero_points, layer)
    for (layer, name), on_steps in _ON_WHOLE_STEPS.items():
        yield from each(layer, f"nearest_step_{name}", "qint8 quint8", _exact, on_steps, 3)
        yield from each(layer, f"both_ends_{name}", "qint8 quint8", _exact, on_steps, 1 / 16)
        for rounding in ("half_even", "single"):
            yield from each(
                layer, f"ties_{rounding}_{name}", "qint8", _exact, on_steps, 4, rounding
            )


def _like(net: CaseBuilder, x: Tensor) -> Tensor:
    size = _smallest_normal(net) / 8 if x.info.is_float else 1
    return net.data(x.shape, (-3 * size, 2 * size))


def _smallest_normal(net: CaseBuilder) -> float:
    return float(np.finfo(net.type).smallest_normal)


def _saturated(net: CaseBuilder, apply: Apply, width: float = 1) -> Tensor:
    """Add the layer that `apply` builds, with so narrow an output range that most results saturate.

    `width` scales that quantized range. Some results overshoot it by more than the type's whole
    range, and with a small `width`, by more than 16 bits can hold.
    """
    return apply(net, net.data(_SHAPE), net.within(-0.3 * width, 0.4 * width))


def _in_another_type(net: CaseBuilder, apply: Apply) -> Tensor:
    result = info_of((), _OTHER_TYPE[net.type], (-4, 5))
    return apply(
        net, net.data(_SHAPE), {"quantization": result.quantization, "stored_as": result.dtype}
    )


def _denormal(net: CaseBuilder, apply: Apply) -> Tensor:
    """Apply a layer to denormal inputs. A backend may flush them only if it declares that."""
    least = _smallest_normal(net)
    return apply(net, net.data(_SHAPE, (-0.9 * least, 0.9 * least)), {})


def _steps(net: CaseBuilder) -> Tensor:
    zero = 120 if net.type == "quint8" else -3
    info = TensorInfo(_SHAPE, net.type[1:], Quantization(1, zero))
    return net.drawn(info, lambda random: zero + random.integers(-15, 16, _SHAPE))


def _exact(
    net: CaseBuilder, apply: Apply, scale: float, rounding: layers.Rounding = "half_even"
) -> Tensor:
    """Apply a quantized layer to whole numbers, with output scale `scale`, and allow no error.

    A scale of 3 catches a backend that truncates, 4 one that rounds ties wrongly, and 1/16 one that
    saturates early, as at -127. The output's zero point is even, so ties round the same whether it
    is added before rounding, as in ONNX Runtime's sums, or after.
    """
    net.tolerance, net.rounding = IDENTICAL, rounding
    result = Quantization(scale, 100 if net.type == "quint8" else 4)
    return apply(net, _steps(net), {"quantization": result})


def _rescaled(net: CaseBuilder, apply: Apply, result: Quantization) -> Tensor:
    return apply(net, _steps(net), {"quantization": result})


def _distant_scales(net: CaseBuilder) -> Tensor:
    """Build a quantized addition of operands whose scales are 300 times apart.

    The output's scale is near the finer one, so one step of the coarse operand saturates it.
    """
    coarse = info_of(_SHAPE, net.type, (-600, 900))
    assert coarse.quantization
    zero = coarse.quantization.zero_point
    a = net.drawn(coarse, lambda random: zero + random.choice([-1, 0, 0, 0, 1], _SHAPE))
    return net.add(a, net.data(_SHAPE), **net.within(-4, 5))


def _channel_zero_points(net: CaseBuilder, layer: type[layers.Descriptor]) -> Tensor:
    """Add a convolution or matmul whose weights have a different zero point in each channel."""
    shape = (3, _SHAPE[-1]) if layer is layers.MatMul else (3, _SHAPE[1], 2, 2)
    middle = 128 * (net.type == "quint8")
    scales = Quantization((0.002, 0.003, 0.001), np.add(middle, (-40, 0, 25)), axis=0)
    weights = net.constant(middle + net.random.integers(-128, 128, shape), net.type[1:], scales)
    method = net.fully_connected if layer is layers.MatMul else net.convolution
    return method(net.data(_SHAPE), weights, **net.within(-3, 3))
