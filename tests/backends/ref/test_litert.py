"""`ref`'s integer arithmetic against LiteRT's reference kernels, one operator at a time."""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import backend_core as bc
from backend_core.testing import Tolerance, check_agreement
from backend_core.testing.cases.builder import CaseBuilder
from backend_core.testing.cases.linear import LAST, convolve, multiply

pytestmark = pytest.mark.filterwarnings("error")

TYPES = ["quint8", "qint8", "qint16"]
SEEDS = range(4)


def litert(operator, inputs, output, x, options=None, **fields):
    """Run one operator on `x`. `inputs` are tensors, all constant but the first."""
    model, graph = schema.ModelT(), schema.SubGraphT()
    model.version, model.subgraphs, model.buffers = 3, [graph], [schema.BufferT()]
    graph.tensors = [_tensor(model, tensor) for tensor in (*inputs, output)]
    graph.inputs, graph.outputs = [0], [len(inputs)]
    code, node = schema.OperatorCodeT(), schema.OperatorT()
    code.builtinCode = getattr(schema.BuiltinOperator, operator)
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    node.inputs, node.outputs = list(range(len(inputs))), graph.outputs
    if options:
        node.builtinOptionsType = getattr(schema.BuiltinOptions, options)
        node.builtinOptions = getattr(schema, f"{options}T")()
        vars(node.builtinOptions).update(fields)
    model.operatorCodes, graph.operators = [code], [node]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    interpreter = Interpreter(
        model_content=bytes(builder.Output()),
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
    )
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, x)
    interpreter.invoke()
    return interpreter.get_tensor(len(inputs))


def _tensor(model, tensor):
    entry = schema.TensorT()
    entry.shape, entry.type = tensor.shape, getattr(schema.TensorType, tensor.dtype.name.upper())
    if quantization := tensor.quantization:
        entry.quantization = schema.QuantizationParametersT()
        entry.quantization.scale = quantization.scales
        entry.quantization.zeroPoint = quantization.zero_points
        entry.quantization.quantizedDimension = quantization.axis or 0
    if tensor.constant:
        entry.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT())
        model.buffers[-1].data = np.frombuffer(tensor.value.tobytes(), np.uint8)
    return entry


def _weighted(layer, order):
    """The layer's operands as TFLite has them: the weights' axes in `order`, the bias scaled."""
    net, (x, w, bias) = bc.Network(), layer.inputs
    axis = order.index(0)
    scales = x.quantization.scale * np.array(w.quantization.scales)
    return [
        x,
        net.constant(w.value.transpose(order), None, w.quantization.along(axis)),
        net.constant(bias.value, None, bc.Quantization(scales, 0, 0)),
    ]


@pytest.fixture
def builder():
    return lambda type, seed=0: CaseBuilder(type, np.random.default_rng(seed))


@pytest.fixture
def result(evaluate):
    """The last layer of a network with one input, that input's value, and the layer's."""

    def run(net):
        inputs = net.sample(net.random)
        return net.layers[-1], inputs["x0"], evaluate(net, inputs)[net.layers[-1].output]

    return run


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("type", TYPES)
@pytest.mark.parametrize("depthwise", [False, True])
def test_convolution_is_identical(builder, result, type, seed, depthwise):
    net = builder(type, seed)
    attributes = {"strides": (2, 1), "dilations": (1, 2), "padding": "same", "rounding": "double"}
    x, groups = net.data((2, 14, 15, 6)), 6 if depthwise else 1
    convolve(net, x, 18, (3, 3), LAST, groups, per_channel=type != "quint8", **attributes)
    layer, x, y = result(net)
    fields = {"strideH": 2, "strideW": 1, "dilationWFactor": 2, "padding": schema.Padding.SAME}
    if depthwise:
        operands, fields["depthMultiplier"] = _weighted(layer, (1, 2, 3, 0)), 3
        names = "DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions"
    else:
        operands, names = _weighted(layer, (0, 2, 3, 1)), ("CONV_2D", "Conv2DOptions")
    np.testing.assert_array_equal(
        y, litert(names[0], operands, layer.output, x, names[1], **fields)
    )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("type", TYPES)
def test_fully_connected(builder, result, type, seed):
    net = builder(type, seed)
    attributes = {"transpose_b": True, "rounding": "single", "per_channel": type != "quint8"}
    multiply(net, net.data((90, 70)), (50, 70), **attributes)
    layer, x, y = result(net)
    operands = _weighted(layer, (0, 1))
    expected = litert("FULLY_CONNECTED", operands, layer.output, x, "FullyConnectedOptions")
    # For 16-bit data, this kernel keeps more of the multiplier's bits than the convolution does.
    verdict = check_agreement(y, expected, Tolerance(absolute=int(type == "qint16")))
    assert verdict, str(verdict)


POOL = {"options": "Pool2DOptions", "strideH": 2, "strideW": 2, "filterHeight": 3, "filterWidth": 3}
POOLING = {"window": 3, "strides": 2, "padding": "same", "layout": LAST}
PROBABILITY = {"quantization": bc.Quantization(1 / 256, -128)}
SIGNED_UNIT = {"quantization": bc.Quantization(1 / 128)}
WIDE = {"quantization": bc.Quantization(0.07, -11)}


def _other(net):
    return net.data((5,), (-1, 2), constant=True)


@pytest.mark.parametrize(
    ("operator", "build", "fields"),
    [
        ("AVERAGE_POOL_2D", lambda net, x: net.pooling(x, "average", **POOLING), POOL),
        ("MAX_POOL_2D", lambda net, x: net.pooling(x, "max", **POOLING), POOL),
        ("ADD", lambda net, x: net.add(x, _other(net), **WIDE), {"options": "AddOptions"}),
        ("SUB", lambda net, x: net.subtract(x, _other(net), **WIDE), {"options": "SubOptions"}),
        ("MUL", lambda net, x: net.multiply(x, _other(net), **WIDE), {"options": "MulOptions"}),
        ("PRELU", lambda net, x: net.prelu(x, _other(net), **WIDE), {}),
        ("LOGISTIC", lambda net, x: net.activation(x, "sigmoid", **PROBABILITY), {}),
        ("TANH", lambda net, x: net.activation(x, "tanh", **SIGNED_UNIT), {}),
        ("HARD_SWISH", lambda net, x: net.activation(x, "hard_swish", **WIDE), {}),
        ("QUANTIZE", lambda net, x: net.quantize(x, np.uint8, bc.Quantization(0.03, 99)), {}),
        (
            "SOFTMAX",
            lambda net, x: net.softmax(x, beta=0.7, **PROBABILITY),
            {"options": "SoftmaxOptions", "beta": 0.7},
        ),
        (
            "L2_NORMALIZATION",
            lambda net, x: net.l2_normalization(x, **SIGNED_UNIT),
            {"options": "L2NormOptions"},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_within_one_step(builder, result, operator, build, fields):
    net = builder("qint8")
    build(net, net.data((2, 9, 8, 5)))
    layer, x, y = result(net)
    expected = litert(operator, layer.inputs, layer.output, x, **fields)
    verdict = check_agreement(y, expected, Tolerance(absolute=1))
    assert verdict, str(verdict)


@pytest.mark.parametrize("type", ["float32", "qint8", "int64"])
@pytest.mark.parametrize("method", ["space_to_batch", "batch_to_space"])
def test_batches_of_blocks(builder, result, method, type):
    net, blocks, margins = builder(type), (2, 3), ((1, 0), (2, 2))
    getattr(net, method)(net.data((12, 5, 8, 3)), blocks, margins, LAST)
    layer, x, y = result(net)
    operands = [*layer.inputs, net.constant(blocks, np.int32), net.constant(margins, np.int32)]
    np.testing.assert_array_equal(y, litert(f"{method.upper()}_ND", operands, layer.output, x))
