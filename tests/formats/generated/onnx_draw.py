"""One ONNX node, with its opset, its types and its simple attributes drawn from its schema."""

import functools
import re
from collections import defaultdict

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state as native

from backend_core.formats.onnx.table import NEWEST_OPSET, OLDEST_OPSET
from tests.formats.onnx.building import IR_VERSION, by_onnxruntime

from .case import Case, NoOracle
from .draw import Draw, is_float

MS = "com.microsoft."
RECIPES = {}
"""By operator, a function that takes an `OnnxDraw` and returns a `Case`."""

_NAMES = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 BFLOAT16 FLOAT DOUBLE"
TYPES = {
    f"tensor({name.lower()})": helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, name))
    for name in _NAMES.split()
}
_FLAGS = """
    align_corners ceil_mode count_include_pad detect_negative detect_positive exclusive input_forget
    interleaved is_causal keepdims largest linear_before_reset noop_with_empty_axes periodic reverse
    rotary_interleaved select_last_index storage_order unidirectional upper center_point_box
"""
_ATTRIBUTES = dict.fromkeys(_FLAGS.split(), (0, 1)) | {
    "alpha": (0.25, 1.0, 2.0, -0.5, 0.9999),
    "beta": (0.0, 0.75, 1.0, -2.0),
    "gamma": (0.5, 3.0),
    "epsilon": (1e-3, 0.1),
    "approximate": ("none", "tanh"),
}
"""Any operator that has one of these gets one of its values or the default, unless it is given."""


def recipe(names, prefix=""):
    def register(function):
        RECIPES.update({prefix + name: function for name in names.split()})
        return function

    return register


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@functools.cache
def _schemas():
    """Each operator's forms, by the first opset that we read them in."""
    found = defaultdict(dict)
    for schemas in (defs.get_all_schemas_with_history(), native.get_all_operator_schema()):
        known = set(found)
        for schema in sorted(schemas, key=lambda schema: schema.since_version):
            name = f"{schema.domain}.{schema.name}".lstrip(".")
            opset = max(schema.since_version, 1 if schema.domain else OLDEST_OPSET)
            if name not in known and opset <= NEWEST_OPSET and not schema.deprecated:
                found[name][opset] = schema
    return found


class OnnxDraw(Draw):
    def __init__(self, operator, seed, variant=0):
        super().__init__(seed, variant)
        self.operator, self.name = operator, operator.rpartition(".")[2]
        self.opset, self.schema = self.pick(*sorted(_schemas()[operator].items()))
        self.steps, self.unit = 0, 1.0
        self.constant_shares = (0, 0.5, 1, 1)
        self.standard_opset = 21
        """For an operator of another domain."""
        self.oracle = "runtime"
        """Or "float32", for ONNX Runtime on widened floats, or "standard"."""
        self._types = {}

    def type(self, index=0, output=False, among=None):
        """The type of an input or an output: any that the schema allows, and the same each time."""
        places = self.schema.outputs if output else self.schema.inputs
        place = places[min(index, len(places) - 1)]
        key = getattr(place, "type_str", None) or place.typeStr
        if key not in self._types:
            allowed = {t.type_param_str: t.allowed_type_strs for t in self.schema.type_constraints}
            types = [TYPES[name] for name in sorted(allowed.get(key, [key])) if name in TYPES]
            types = [dtype for dtype in types if not among or among(dtype)]
            self._types[key] = self.pick(*types, *[t for t in types if t == np.float32] * 2)
        return self._types[key]

    def tensor(self, index, shape, low=-3, high=3):
        return self.values(self.type(index), shape, low, high)

    def large(self, index, shape):
        """Multiples of 1024, of which float32 holds any sum, and float16 may not."""
        return (self.values("i4", shape, -60, 60) * 1024).astype(self.type(index))

    def departs(self, condition):
        """Where ONNX Runtime departs from the standard, as docs/onnx.md lists, that decides."""
        self.oracle = "standard" if condition else self.oracle

    def has(self, name):
        return name in self.schema.attributes or name in [x.name for x in self.schema.inputs]

    def node(self, *inputs, outputs=1, **named):
        """`named` holds attributes, and inputs by their names, as this opset has them."""
        schema, inputs = self.schema, list(inputs[: self.schema.max_input])
        for index, place in enumerate(schema.inputs):
            if index >= len(inputs) and (value := named.get(place.name)) is not None:
                dtype = getattr(value, "dtype", None) or self.type(index)
                inputs += [None] * (index - len(inputs)) + [np.asarray(value, dtype)]
        while inputs and inputs[-1] is None:
            inputs.pop()
        drawn = {k: self.pick(None, *v) for k, v in _ATTRIBUTES.items() if k in schema.attributes}
        attributes = {
            name: value.item() if isinstance(value, np.ndarray | np.generic) else value
            for name, value in (drawn | named).items()
            if name in schema.attributes and value is not None and not _is_empty(value)
        }
        names = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
        results = [f"y{index}" for index in range(min(outputs, schema.max_output))]
        node = helper.make_node(self.name, names, results, domain=schema.domain)
        node.attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
        return self.graph([node], dict(zip(names, inputs, strict=True)), results)

    def graph(self, nodes, arrays, results, constants=None):
        """Unless `constants` names them, each array but the first may be an initializer."""
        arrays = {name: np.asarray(x) for name, x in arrays.items() if x is not None}
        if constants is None:
            share = self.pick(*self.constant_shares)
            constants = [name for name in list(arrays)[1:] if self.choices.random() < share]
        opsets = {"": self.standard_opset} | {self.schema.domain: self.opset}
        build = functools.partial(_model, nodes, results, constants, opsets)
        model, feeds = build(arrays)
        operands = [
            f"{name}{'!' * (name in constants)}: {x.dtype}{list(x.shape)}"
            + (f" = {x.tolist()}" if x.size <= 8 and x.ndim < 2 else "")
            for name, x in arrays.items()
        ]
        text = re.sub(r"\s+", " ", "; ".join(map(onnx.printer.to_text, nodes)))
        description = f"opset {self.opset}: {text} with {', '.join(operands)}"
        expected = functools.partial(_expected, build, arrays, self.oracle)
        return Case(description, model.SerializeToString(), feeds, expected, self.steps, self.unit)


def _is_empty(value):
    return isinstance(value, list) and not value


def _model(nodes, results, constants, opsets, arrays):
    feeds = {name: x for name, x in arrays.items() if name not in constants}
    graph = helper.make_graph(
        nodes,
        "generated",
        [helper.make_tensor_value_info(name, code(x.dtype), x.shape) for name, x in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(x, name) for name, x in arrays.items() if name not in feeds],
    )
    imports = [helper.make_opsetid(*pair) for pair in opsets.items()]
    model = helper.make_model(graph, opset_imports=imports, ir_version=IR_VERSION)
    inferred = onnx.shape_inference.infer_shapes(model).graph.output
    for output, known in zip(model.graph.output, inferred, strict=True):
        if known.type.tensor_type.elem_type:
            output.type.tensor_type.elem_type = known.type.tensor_type.elem_type
    return model, feeds


def _expected(build, arrays, oracle):
    """ONNX Runtime's outputs, computed in float32 where it lacks a kernel for the float type.

    Where it has no kernel at all, ONNX's reference evaluator stands in.
    """
    model, feeds = build(arrays)
    others = [x.dtype for x in arrays.values() if is_float(x.dtype) and x.dtype != np.float32]
    widened = {name: x.astype("f4") if is_float(x.dtype) else x for name, x in arrays.items()}

    def narrowed(results):
        declared = (output.type.tensor_type.elem_type for output in model.graph.output)
        return [
            np.asarray(y).astype(helper.tensor_dtype_to_np_dtype(kind or code(others[0])))
            if kind or (others and y.dtype == np.float32)
            else y
            for y, kind in zip(results, declared, strict=True)
        ]

    lacking = (
        "NOT_IMPLEMENTED",
        "support",
        "Numpy",
        "numpy",
        "data type",
        "Type Error",
        "registered",
    )
    attempts = [(model, feeds), *[build(widened)] * bool(others)]
    for attempt in {"runtime": attempts, "float32": attempts[-1:], "standard": []}[oracle]:
        try:
            results = list(by_onnxruntime(*attempt).values())
            if attempt[0] is model:
                return results
            if others[0].itemsize == 2 or not any(np.isinf(y).any() for y in results):
                return narrowed(results)
        except Exception as error:
            if not any(word in str(error) for word in lacking):
                raise NoOracle(error) from error
    try:
        halves = others and others[0].itemsize == 2
        source, inputs = build(widened) if halves else (model, feeds)
        return narrowed(ReferenceEvaluator(source).run(None, inputs))
    except Exception as error:
        raise NoOracle(error) from error
