"""Keeps ONNX Runtime's integer products exact on every processor.

On x86 without VNNI, its kernels for uint8 data and int8 weights saturate pairs of products at 16
bits. Those for uint8 weights do not, and adding 128 to weights and zero point changes no result.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPERANDS = {
    "QLinearConv": (2, [(3, 5)]),
    "QLinearMatMul": (2, [(3, 5)]),
    "QGemm": (2, [(3, 5)]),
    "ConvInteger": (2, [(1, 3)]),
    "MatMulInteger": (2, [(1, 3)]),
    "MatMulIntegerToFloat": (4, [(1, 5)]),
    "QAttention": (6, [(1, 7)]),
    "DynamicQuantizeMatMul": (0, [(1, 3)]),
    "DynamicQuantizeLSTM": (0, [(1, 9), (2, 11)]),
}
"""An input that has the data's type, and each input of weights with that of their zero point."""


def with_unsigned_weights(original):
    model = onnx.ModelProto()
    model.CopyFrom(original)
    graph, int8 = model.graph, onnx.TensorProto.INT8
    signed = {x.name for x in graph.initializer if x.data_type == int8}
    signed |= {x.name for x in graph.input if x.type.tensor_type.elem_type == int8}
    shifted, before = set(), []
    for node in graph.node:
        data, pairs = OPERANDS.get(node.op_type, (0, []))
        signed_data = signed & {*node.input[:1], *node.input[data : data + 1]}
        for weights, zero in pairs:
            if signed_data or node.input[weights] not in signed:
                continue
            node.input.extend([""] * (zero + 1 - len(node.input)))
            for index in (weights, zero):
                name = node.input[index]
                node.input[index] = f"{name} unsigned"
                if name not in shifted:
                    shifted.add(name)
                    before += _shift(name)
    nodes = [*before, *graph.node]
    graph.ClearField("node")
    graph.node.extend(nodes)
    return model


def _shift(name):
    """The empty name is a zero point that was left out."""
    middle = numpy_helper.from_array(np.array(128, np.uint8))
    if not name:
        return [helper.make_node("Constant", [], [" unsigned"], value=middle)]
    wide, offset, total = (f"{name} {step}" for step in ("wide", "offset", "total"))
    return [
        helper.make_node("Cast", [name], [wide], to=onnx.TensorProto.INT32),
        helper.make_node("Constant", [], [offset], value=numpy_helper.from_array(np.int32(128))),
        helper.make_node("Add", [wide, offset], [total]),
        helper.make_node("Cast", [total], [f"{name} unsigned"], to=onnx.TensorProto.UINT8),
    ]
