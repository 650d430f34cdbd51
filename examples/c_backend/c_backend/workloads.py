"""What the backend takes, and the arguments of each kernel."""

import ctypes
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from backend_core import Constant, Layer, Tensor, layers
from backend_core.plugin import Buffers, Requantization, Step, Workload, WorkloadTable

from . import library

Bounds = tuple[float, float]

_UNBOUNDED = (-math.inf, math.inf)
_ROUNDINGS = ("half_even", "single", "double")
_BINARY = ("add", "subtract", "multiply", "maximum", "minimum")
_ACTIVATIONS = ("clip", "leaky_relu", "sigmoid", "hard_swish")

table = WorkloadTable()
table.alias(layers.Reshape, dtypes=["float32", "int8"], quantized=True)


def clamp_of(layer: Layer[Any]) -> Bounds | None:
    """The bounds of a ReLU or a clip."""
    match layer.descriptor:
        case layers.Activation("relu"):
            return (0, math.inf)
        case layers.Activation("clip", low, high) if low <= high:
            return (low, high)
    return None


def _check(layer: Layer[Any]) -> str | None:
    operands, bias = [*layer.inputs[:2], layer.output], layer.inputs[2:]
    floats = all(x.dtype == np.float32 for x in operands)
    quantized = all(x.dtype == np.int8 and x.quantization for x in operands)
    if not (floats or (quantized and all(x.dtype == np.int32 for x in bias))):
        return "only float32, or quantized int8 with an int32 bias"
    if layer.output.rank > library.MAX_RANK:
        return f"at most {library.MAX_RANK} axes"
    match layer.descriptor:
        case layers.Convolution() if layer.output.rank != 4:
            return "only two spatial axes"
        case layers.Binary(function) if function not in _BINARY:
            return f"no kernel for {function}"
        case layers.Activation(function) if (
            not clamp_of(layer) and function not in _ACTIVATIONS[1:]
        ):
            return f"no kernel for {function}"
    return None


@table.workload(layers.Convolution, check=_check, quantized=True)
def convolution(layer: Layer[Any], context: Any, bounds: Bounds = _UNBOUNDED) -> Workload:
    descriptor, (x, weights, *_), y = layer.descriptor, layer.inputs, layer.output
    channel, *spatial = (1, 2, 3) if descriptor.layout == "channels_first" else (3, 1, 2)
    x_strides, y_strides = _strides(x.shape), _strides(y.shape)
    axes = [
        library.Axis(
            x.shape[axis],
            y.shape[axis],
            weights.shape[2 + index],
            descriptor.strides[index],
            descriptor.dilations[index],
            descriptor.padding[index][0],
            x_strides[axis],
            y_strides[axis],
        )
        for index, axis in enumerate(spatial)
    ]
    counts = (
        x.shape[0],
        descriptor.groups,
        weights.shape[1],
        weights.shape[0] // descriptor.groups,
    )
    strides = (x_strides[0], x_strides[channel], y_strides[0], y_strides[channel])
    parameters = library.Convolution(*counts, *strides, *axes, _epilogue(layer, bounds))
    return _weighted(context, "convolution", parameters, layer)


@table.workload(layers.MatMul, check=_check, quantized=True)
def matmul(layer: Layer[Any], context: Any, bounds: Bounds = _UNBOUNDED) -> Workload:
    descriptor, (a, b, *_), y = layer.descriptor, layer.inputs, layer.output
    a_strides = _strides(a.shape)[-2:][:: -1 if descriptor.transpose_a else 1]
    b_strides = _strides(b.shape)[-2:][:: -1 if descriptor.transpose_b else 1]
    depth = a.shape[-2 if descriptor.transpose_a else -1]
    batch, epilogue = _broadcast(y, a, b, inner=2), _epilogue(layer, bounds)
    parameters = library.Product(batch, *y.shape[-2:], depth, *a_strides, *b_strides, epilogue)
    return _weighted(context, "matmul", parameters, layer)


@table.workload(layers.Precompiled, quantized=True)
def clamped(fused: Layer[Any], context: Any) -> Workload:
    layer, bounds = fused.descriptor.payload
    return (matmul if layer.type == "MatMul" else convolution)(layer, context, bounds)


@table.workload(layers.Binary, check=_check, quantized=True)
def binary(layer: Layer[Any], context: Any) -> Workload:
    descriptor, (a, b), y = layer.descriptor, layer.inputs, layer.output
    codes = _BINARY.index(descriptor.function), _ROUNDINGS.index(descriptor.rounding)
    parameters = library.Binary(_broadcast(y, a, b), *codes, _scale(a), _scale(b), _scale(y))
    return _launch(context, "binary", parameters, layer, layer.inputs)


@table.workload(layers.Activation, check=_check, quantized=True)
def activation(layer: Layer[Any], context: Any) -> Workload:
    descriptor, (x,), y = layer.descriptor, layer.inputs, layer.output
    bounds = clamp_of(layer)
    function = _ACTIVATIONS.index("clip" if bounds else descriptor.function)
    alpha, beta = bounds or (descriptor.alpha, descriptor.beta)
    rounding = _ROUNDINGS.index(descriptor.rounding)
    parameters = library.Unary(y.info.size, function, rounding, alpha, beta, _scale(x), _scale(y))
    return _launch(context, "activation", parameters, layer, layer.inputs)


def _weighted(context: Any, name: str, parameters: Any, layer: Layer[Any]) -> Workload:
    inputs: list[Tensor | Constant] = list(layer.inputs)
    if (rule := Requantization.of(layer)) and (weights := layer.inputs[1].quantization):
        inputs.insert(0, Constant.derive(_channels, rule, weights.zero_points))
    return _launch(context, name, parameters, layer, inputs, absent=3 - len(layer.inputs))


def _channels(rule: Requantization, zero_points: Sequence[int]) -> Any:
    """A `Channel` for each output channel."""
    factors = np.array(rule.factors, np.float32).view(np.int32)
    zeros = np.resize(zero_points, len(factors))
    return np.column_stack([factors, rule.multipliers, zeros]).astype(np.int32)


def _launch(
    context: Any,
    name: str,
    parameters: Any,
    layer: Layer[Any],
    inputs: Sequence[Tensor | Constant],
    absent: int = 0,
) -> Workload:
    """`absent` null pointers stand for optional inputs."""
    kernel = getattr(context.kernels, f"{name}_{'i8' if layer.output.quantization else 'f32'}")

    def bind(buffers: Buffers) -> Step:
        pointers = [*buffers.inputs, *[None] * absent, *buffers.outputs]
        return functools.partial(kernel, ctypes.byref(parameters), *pointers)

    return Workload(bind, inputs)


def _epilogue(layer: Layer[Any], bounds: Bounds) -> Any:
    """Quantized bounds are in stored units, and saturate the result too."""
    low, high = bounds
    if result := layer.output.quantization:
        low, high = np.clip(np.rint(np.divide(bounds, result.scale)) + result.zero_point, -128, 127)
    rounding = _ROUNDINGS.index(layer.descriptor.rounding)
    return library.Epilogue(low, high, _scale(layer.inputs[0]), _scale(layer.output), rounding)


def _scale(x: Tensor) -> Any:
    given = x.quantization
    return library.Scale(given.scale, given.zero_point) if given else library.Scale()


def _strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _broadcast(y: Tensor, *operands: Tensor, inner: int = 0) -> Any:
    """The result's axes but the `inner` last, and each operand's strides along them."""
    rank = y.rank - inner
    shapes = [(1,) * (y.rank - x.rank) + x.shape for x in operands]
    strides = [
        tuple(0 if size == 1 else step for size, step in zip(shape, _strides(shape), strict=True))
        for shape in shapes
    ]
    return library.Broadcast(rank, y.shape[:rank], *(each[:rank] for each in strides))
