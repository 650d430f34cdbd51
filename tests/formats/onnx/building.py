"""Small ONNX models for tests, and ONNX Runtime's answers for them."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tests.formats.onnx.saturation import with_unsigned_weights

IR_VERSION = 10


@dataclass
class Fixed:
    """An input of `single` that is an initializer."""

    value: np.ndarray


def fixed(value, dtype=None):
    array = np.asarray(value, dtype)
    return Fixed(array.astype(np.float32) if dtype is None and array.dtype == float else array)


def noise(*shape, dtype=np.float32, seed=0):
    rng = np.random.default_rng([seed, *shape])
    if np.dtype(dtype).kind in "iu":
        bounds = np.iinfo(dtype)
        return rng.integers(max(bounds.min, -128), min(bounds.max, 255), shape, dtype, True)
    return np.asarray(rng.normal(size=shape)).astype(dtype)


def single(operator, *inputs, opset=21, outputs=("f4",), **attributes):
    """A model of one node, and its feeds. `outputs` holds a type, or None, for each."""
    domain, _, op_type = operator.rpartition(".")
    named = {f"x{index}": x for index, x in enumerate(inputs) if x is not None}
    feeds = {name: x for name, x in named.items() if not isinstance(x, Fixed)}
    results = [f"y{index}" if dtype else "" for index, dtype in enumerate(outputs)]
    sources = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, sources, results, "only", domain=domain, **attributes)],
        operator,
        [_declared(name, x.dtype, x.shape) for name, x in feeds.items()],
        [_declared(name, dtype) for name, dtype in zip(results, outputs, strict=True) if name],
        [numpy_helper.from_array(x.value, name) for name, x in named.items() if name not in feeds],
    )
    opsets = [helper.make_opsetid(name, v) for name, v in {domain: 1, "": opset}.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION), feeds


def parsed(text, opset=21):
    """A model from ONNX's text form, in which "local" is a domain for functions."""
    header = f'<ir_version: {IR_VERSION}, opset_import: ["" : {opset}, "local" : 1]>'
    return onnx.parser.parse_model(header + text)


def by_onnxruntime(model, feeds, optimized=False):
    """Its outputs by name. `model` is a message or a path."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    message = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    source = with_unsigned_weights(message).SerializeToString()
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def _declared(name, dtype, shape=None):
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, code, shape)
