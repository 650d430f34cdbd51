"""Which layers the device takes, and how a subgraph of them becomes one program."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from backend_core import Graph, Layer, Tensor, layers
from backend_core.plugin import FixedPoint

from . import kernels
from .device import Array, Instruction, Operand
from .heap import Heap

_KERNELS: dict[tuple[type, str | None], Callable[..., Array]] = {
    (layers.Convolution, None): kernels.convolution,
    (layers.MatMul, None): kernels.matmul,
    (layers.Pooling, "max"): kernels.pooling,
    (layers.Pooling, "average"): kernels.pooling,
    (layers.Activation, "relu"): kernels.clamp,
    (layers.Activation, "clip"): kernels.clamp,
    (layers.Binary, "add"): kernels.add,
    (layers.Reduce, "mean"): kernels.mean,
    (layers.Softmax, None): kernels.softmax,
    (layers.Quantize, None): kernels.rescale,
    (layers.Reshape, None): kernels.reshape,
    (layers.Transpose, None): kernels.transpose,
}


@dataclass(frozen=True)
class Program:
    """It is launched with the addresses of its inputs, its outputs and its scratch, in order."""

    instructions: tuple[Instruction, ...]
    scratch_bytes: int


def refusal(layer: Layer[Any]) -> str | None:
    """Why the device cannot run the layer, or None if it can."""
    descriptor = layer.descriptor
    kind, function = _key(layer)
    if (kind, function) not in _KERNELS:
        return f"the device has no {function or layer.type}"
    for tensor in layer.inputs[:2] + layer.outputs:  # A third input is an integer bias.
        if not is_int8(tensor):
            return f"the device takes only quantized int8, not {tensor.dtype}"
        if not tensor.info.size:
            return "the device takes no empty tensor"
    if any(t.quantization.axis is not None for t in (layer.inputs[0], layer.output)):
        return "only weights may have a scale for each channel"
    spatial = isinstance(descriptor, layers.Convolution | layers.Pooling)
    if spatial and (layer.output.rank != 4 or descriptor.layout != "channels_last"):
        return "the device takes only two spatial axes, with channels last"
    if getattr(descriptor, "ceil_mode", False) or getattr(descriptor, "log", False):
        return "the device has no ceiling mode and no logarithm"
    return None


def compile_graph(graph: Graph, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Program:
    """Tensors inside the graph share the scratch buffer, by lifetime."""
    ends = [*inputs, *outputs]
    places = {t: Operand(index, 0, t.shape, t.dtype) for index, t in enumerate(ends)}
    scratch, instructions = Heap(), []
    for layer in graph:
        if (made := layer.output) not in places:
            offset = scratch.allocate(made.info.nbytes)
            places[made] = Operand(len(ends), offset, made.shape, made.dtype)
        function = kernels.in_fixed_point if FixedPoint.of(layer) else _KERNELS[_key(layer)]
        kernel = functools.partial(function, layer)
        instructions.append(
            Instruction(kernel, tuple(places[t] for t in layer.inputs), places[made])
        )
        for tensor in set(layer.inputs):
            if places[tensor].buffer == len(ends) and graph.consumers(tensor)[-1] is layer:
                scratch.free(places[tensor].offset)
    return Program(tuple(instructions), scratch.peak)


def is_int8(tensor: Tensor) -> bool:
    return tensor.dtype == np.int8 and tensor.quantization is not None


def _key(layer: Layer[Any]) -> tuple[type, str | None]:
    return type(layer.descriptor), getattr(layer.descriptor, "function", None)
