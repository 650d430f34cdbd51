"""Layers as ONNX nodes. One table says both what is accepted and how it is written."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from backend_core import Graph, Layer, Tensor, layers

_OPSET, _IR_VERSION = 20, 9
_BINARY = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div"}
_BINARY |= {"maximum": "Max", "minimum": "Min"}
_UNARY = {"abs": "Abs", "neg": "Neg", "exp": "Exp", "log": "Log", "sqrt": "Sqrt", "erf": "Erf"}
_ACTIVATIONS = {
    "relu": ("Relu", ()),
    "clip": ("Clip", ()),
    "sigmoid": ("Sigmoid", ()),
    "tanh": ("Tanh", ()),
    "hard_swish": ("HardSwish", ()),
    "leaky_relu": ("LeakyRelu", ("alpha",)),
    "hard_sigmoid": ("HardSigmoid", ("alpha", "beta")),
}


class Writer:
    """An ONNX graph under construction. Values are numbered, as a model's names may clash."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def constant(self, value: Any, dtype: Any = np.float32) -> str:
        name = f"c{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def windowed(self, layer: Layer[Any], operator: str, x: str, *rest: str, **more: Any) -> str:
        """ONNX has channels first only. Its optimizer cancels the transposes that meet."""
        descriptor, rank = layer.descriptor, layer.output.rank
        last = descriptor.layout == "channels_last"
        if last:
            x = self.node("Transpose", x, perm=[0, rank - 1, *range(1, rank - 1)])
        before, after = zip(*descriptor.padding, strict=True)
        more |= {"strides": descriptor.strides, "dilations": descriptor.dilations}
        y = self.node(operator, x, *rest, pads=before + after, **more)
        return self.node("Transpose", y, perm=[0, *range(2, rank), 1]) if last else y


Check = Callable[[Layer[Any]], str | None]
Write = Callable[..., str]
_TABLE: dict[type, tuple[Check, Write]] = {}


def refusal(layer: Layer[Any]) -> str | None:
    """Why the layer cannot be exported, or None if it can."""
    if type(layer.descriptor) not in _TABLE:
        return f"{layer.type} is not exported to ONNX Runtime"
    for tensor in layer.inputs + layer.outputs:
        if tensor.dtype != np.float32:
            return f"only float32 is exported, not {tensor.dtype}"
        if not tensor.info.size:
            return "empty tensors are not exported"
    return _TABLE[type(layer.descriptor)][0](layer)


def export(graph: Graph, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> onnx.ModelProto:
    """A model with the graph's constants inside it, and these inputs and outputs in order."""
    writer = Writer()
    names = {tensor: f"x{index}" for index, tensor in enumerate(inputs)}
    for layer in graph:
        for tensor in layer.inputs:
            if tensor not in names:
                names[tensor] = writer.constant(tensor.value)
        write = _TABLE[type(layer.descriptor)][1]
        names[layer.output] = write(writer, layer, *(names[tensor] for tensor in layer.inputs))
    ends = (
        [helper.make_tensor_value_info(names[t], onnx.TensorProto.FLOAT, t.shape) for t in tensors]
        for tensors in (inputs, outputs)
    )
    body = helper.make_graph(writer.nodes, "subgraph", *ends, writer.initializers)
    opsets = [helper.make_opsetid("", _OPSET)]
    return helper.make_model(body, opset_imports=opsets, ir_version=_IR_VERSION)


def _writes(kind: type, check: Check = lambda layer: None) -> Callable[[Write], Write]:
    return lambda write: _TABLE.setdefault(kind, (check, write))[1]


def _among(functions: Any) -> Check:
    def check(layer: Layer[Any]) -> str | None:
        function = layer.descriptor.function
        return None if function in functions else f"{function} is not exported to ONNX Runtime"

    return check


def _check_pooling(layer: Layer[layers.Pooling]) -> str | None:
    descriptor = layer.descriptor
    if any(max(pads) >= k for pads, k in zip(descriptor.padding, descriptor.window, strict=True)):
        return "ONNX Runtime needs the padding to be smaller than the window"
    return _among(("max", "average"))(layer)


@_writes(layers.Convolution)
def _convolution(writer: Writer, layer: Layer[layers.Convolution], *operands: str) -> str:
    return writer.windowed(layer, "Conv", *operands, group=layer.descriptor.groups)


@_writes(layers.Pooling, _check_pooling)
def _pooling(writer: Writer, layer: Layer[layers.Pooling], x: str) -> str:
    descriptor = layer.descriptor
    window = {"kernel_shape": descriptor.window, "ceil_mode": descriptor.ceil_mode}
    if descriptor.function == "max":
        return writer.windowed(layer, "MaxPool", x, **window)
    counted = descriptor.count_padding
    return writer.windowed(layer, "AveragePool", x, count_include_pad=counted, **window)


@_writes(layers.MatMul)
def _matmul(writer: Writer, layer: Layer[layers.MatMul], *operands: str) -> str:
    matrices = list(operands[:2])
    for index, flipped in enumerate((layer.descriptor.transpose_a, layer.descriptor.transpose_b)):
        if flipped:
            *batch, rows, columns = range(layer.inputs[index].rank)
            matrices[index] = writer.node(
                "Transpose", matrices[index], perm=[*batch, columns, rows]
            )
    product = writer.node("MatMul", *matrices)
    return writer.node("Add", product, operands[2]) if len(operands) > 2 else product


@_writes(layers.Activation, _among(_ACTIVATIONS))
def _activation(writer: Writer, layer: Layer[layers.Activation], x: str) -> str:
    descriptor = layer.descriptor
    operator, parameters = _ACTIVATIONS[descriptor.function]
    bounds = (descriptor.alpha, descriptor.beta) if operator == "Clip" else ()
    attributes = {name: float(getattr(descriptor, name)) for name in parameters}
    return writer.node(operator, x, *map(writer.constant, bounds), **attributes)


@_writes(layers.Unary, _among(_UNARY))
def _unary(writer: Writer, layer: Layer[layers.Unary], x: str) -> str:
    return writer.node(_UNARY[layer.descriptor.function], x)


@_writes(layers.Binary, _among(_BINARY))
def _binary(writer: Writer, layer: Layer[layers.Binary], a: str, b: str) -> str:
    return writer.node(_BINARY[layer.descriptor.function], a, b)


@_writes(layers.Reshape)
def _reshape(writer: Writer, layer: Layer[layers.Reshape], x: str) -> str:
    return writer.node("Reshape", x, writer.constant(layer.output.shape, np.int64))


@_writes(layers.Transpose, lambda layer: None if layer.output.rank else "a scalar has no axes")
def _transpose(writer: Writer, layer: Layer[layers.Transpose], x: str) -> str:
    return writer.node("Transpose", x, perm=layer.descriptor.permutation)


@_writes(layers.Concat)
def _concat(writer: Writer, layer: Layer[layers.Concat], *parts: str) -> str:
    return writer.node("Concat", *parts, axis=layer.descriptor.axis)
