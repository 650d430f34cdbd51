"""ONNX Runtime on an exported model, with bfloat16, which its arrays do not take."""

import ctypes

import numpy as np
import onnx
import onnxruntime
from onnxruntime import OrtValue

import backend_core as bc


def in_onnxruntime(model, inputs):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if any(node.op_type == "QuantizeLinear" for node in model.graph.node):
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    feeds = {name: _value(np.array(array, order="C")) for name, array in inputs.items()}
    results = session.run_with_ort_values(None, feeds)
    return {port.name: _array(x) for port, x in zip(session.get_outputs(), results, strict=True)}


def _value(array):
    if array.dtype != bc.bfloat16:
        return OrtValue.ortvalue_from_numpy(array)
    bits = array.view(np.uint16)
    return OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)


def _array(value):
    if value.data_type() != "tensor(bfloat16)":
        return value.numpy()
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(data, bc.bfloat16).reshape(value.shape())
