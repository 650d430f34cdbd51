"""Small TFLite files, and LiteRT's results for them."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import backend_core as bc

REFERENCE = OpResolverType.BUILTIN_REF
OPTIMIZED = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
XNNPACK = OpResolverType.AUTO


@dataclass(eq=False)
class Value:
    """A tensor. With `data` it is an input, or a constant."""

    type: str = "float32"
    shape: tuple = ()
    data: np.ndarray | None = None
    scale: object = None
    zero_point: object = 0
    axis: int = 0
    constant: bool = False
    fields: dict = field(default_factory=dict)
    """Further fields of the schema's Tensor."""


def given(data, type=None, *quantization, constant=False, **fields):
    array = np.asarray(data, type)
    if type is None and not isinstance(data, np.ndarray | np.generic):
        array = array.astype({"f": np.float32, "i": np.int32, "b": bool}[array.dtype.kind])
    value = Value(array.dtype.name, array.shape, array, *quantization, fields=fields)
    value.constant = constant
    return value


def const(data, type=None, *quantization, **fields):
    return given(data, type, *quantization, constant=True, **fields)


def out(type="float32", *quantization, shape=(), **fields):
    return Value(type, shape, None, *quantization, fields=fields)


def state(*shape, type="float32", quantization=()):
    return out(type, *quantization, shape=shape, isVariable=True)


class Draw:
    """Seeded random tensors."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)

    def floats(self, *shape, low=-2, high=2, constant=False):
        return given(self.random.uniform(low, high, shape), "float32", constant=constant)

    def weights(self, *shape):
        return self.floats(*shape, low=-0.6, high=0.6, constant=True)

    def integers(self, *shape, low=-9, high=9, type="int32", constant=False):
        return given(self.random.integers(low, high + 1, shape), type, constant=constant)

    def flags(self, *shape):
        return given(self.random.random(shape) < 0.5)

    def quantized(self, type, shape, *quantization, constant=False):
        bounds = np.iinfo(type)
        stored = self.random.integers(bounds.min + (type != "uint8"), bounds.max + 1, shape)
        return given(stored, type, *quantization, constant=constant)


class Graph:
    """A subgraph. Its inputs are the values with data that are not constant, unless given."""

    def __init__(self, inputs=None):
        self.nodes, self.outputs, self._inputs = [], [], inputs

    def add(self, name, inputs, outputs=None, options=None, intermediates=(), **fields):
        """`options` names the table that `fields` are for; for a custom operator it is bytes."""
        outputs = out() if outputs is None else outputs
        listed = outputs if isinstance(outputs, list) else [outputs]
        self.nodes.append((name, inputs, listed, options, intermediates, fields))
        self.outputs = listed
        return outputs

    def returning(self, *outputs):
        self.outputs = list(outputs)
        return self

    @property
    def values(self):
        used = [v for _, a, b, _, c, _ in self.nodes for v in (*a, *b, *c)]
        return [v for v in dict.fromkeys([*(self._inputs or ()), *used, *self.outputs]) if v]

    @property
    def inputs(self):
        fed = [v for v in self.values if v.data is not None and not v.constant]
        return fed if self._inputs is None else self._inputs

    @property
    def feed(self):
        return {self.name(value): value.data for value in self.inputs}

    def name(self, value):
        return value.fields.get("name", f"t{self.values.index(value)}")


def single(*args, **keywords):
    """A graph of one node."""
    graph = Graph()
    graph.add(*args, **keywords)
    return graph


def assemble(*graphs):
    """The schema's object for a model, to change or to `pack`."""
    model = schema.ModelT(version=3, operatorCodes=[], buffers=[schema.BufferT()], subgraphs=[])
    for graph in graphs:
        values = graph.values

        def places(listed, values=values):
            return [values.index(value) if value else -1 for value in listed]

        tensors = [_tensor(model, value, graph.name(value)) for value in values]
        subgraph = schema.SubGraphT(tensors, places(graph.inputs), places(graph.outputs), [])
        for name, inputs, outputs, options, intermediates, fields in graph.nodes:
            node = schema.OperatorT(len(model.operatorCodes), places(inputs), places(outputs))
            node.intermediates = places(intermediates)
            code = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
            custom = name if code == schema.BuiltinOperator.CUSTOM else None
            version = 2 if name == "BROADCAST_TO" else 1  # LiteRT lacks its first.
            model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), custom, version, code))
            if isinstance(options, bytes):
                node.customOptions = list(options)
            elif options:
                table, kind = getattr(schema, f"{options}OptionsT")(**fields), f"{options}Options"
                if hasattr(schema.BuiltinOptions, kind):
                    node.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
                    node.builtinOptions = table
                else:
                    node.builtinOptions2Type = getattr(schema.BuiltinOptions2, kind)
                    node.builtinOptions2 = table
            subgraph.operators.append(node)
        model.subgraphs.append(subgraph)
    return model


def _tensor(model, value, name):
    kind = getattr(schema.TensorType, value.type.upper())
    tensor = schema.TensorT(list(value.shape), kind, 0, name)
    if value.constant:
        tensor.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT(np.frombuffer(value.data.tobytes(), np.uint8)))
    if value.scale is not None:
        scales = np.ravel(value.scale).astype(np.float32)
        zeros = np.resize(value.zero_point, scales.size).astype(np.int64)
        tensor.quantization = schema.QuantizationParametersT(
            scale=scales, zeroPoint=zeros, quantizedDimension=value.axis
        )
    vars(tensor).update(value.fields)
    return tensor


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def build(*graphs):
    return pack(assemble(*graphs))


class LiteRT:
    """An interpreter that keeps its state from run to run."""

    def __init__(self, data, kernels=REFERENCE, keep_all=False):
        self.interpreter = Interpreter(
            model_content=data,
            experimental_op_resolver_type=kernels,
            experimental_preserve_all_tensors=keep_all,
        )

    def run(self, feed):
        interpreter = self.interpreter
        for detail in interpreter.get_input_details():
            if tuple(detail["shape"]) != (shape := feed[detail["name"]].shape):
                interpreter.resize_tensor_input(detail["index"], shape)
        interpreter.allocate_tensors()
        for detail in interpreter.get_input_details():
            interpreter.set_tensor(detail["index"], feed[detail["name"]])
        interpreter.invoke()
        details = interpreter.get_output_details()
        return {detail["name"]: interpreter.get_tensor(detail["index"]) for detail in details}


def assert_same(actual, expected, steps=0, relative=2e-5):
    """The same names, types and shapes. Floats are close, and integers within `steps`."""
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        got = actual[name]
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), name
        floats = wanted.dtype.kind == "f"
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0) if floats else 0
        bound = relative * largest if floats else steps
        np.testing.assert_allclose(got.astype(float), wanted.astype(float), 0, bound, err_msg=name)


def check(runtime, graph, *others, runs=1, backends=("ref",), kernels=REFERENCE, **bounds):
    """Run a model in the engine and in LiteRT, several times over if it has state."""
    data = build(graph, *others)
    litert = LiteRT(data, kernels)
    with bc.load(data, backends=list(backends), runtime=runtime) as model:
        for _ in range(runs):
            assert_same(model.run(graph.feed), litert.run(graph.feed), **bounds)
