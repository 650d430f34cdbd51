"""What ONNX Runtime makes of a layer, from one or a few of its operators."""

import functools
import math

import numpy as np
import onnxruntime
from onnx import helper

from backend_core import layers
from tests.formats.onnx.saturation import with_unsigned_weights

_OPTIONS = onnxruntime.SessionOptions()
_OPTIONS.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
_OPTIONS.intra_op_num_threads = 1
_OPTIONS.log_severity_level = 4


def op(kind, *arrays, outputs=1, **attributes):
    """Run one operator. None is an input that is left out."""
    feed = {f"x{i}": np.array(x, order="C") for i, x in enumerate(arrays) if x is not None}
    names = [f"x{i}" if x is not None else "" for i, x in enumerate(arrays)]
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(kind, names, results, **attributes)],
        kind,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
    )
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=11)
    source = with_unsigned_weights(model).SerializeToString()
    found = onnxruntime.InferenceSession(source, _OPTIONS).run(None, feed)
    return found[0] if outputs == 1 else tuple(found)


def expected(layer, arrays):
    """The layer's outputs. Narrow floats and quantized values go through float32."""
    descriptor = layer.descriptor
    if isinstance(descriptor, layers.Cast):
        return [
            op("Cast", _widened(arrays[0]), to=_code(descriptor.dtype)).astype(descriptor.dtype)
        ]
    reals = [_real(x, tensor.quantization) for x, tensor in zip(arrays, layer.inputs, strict=True)]
    if isinstance(descriptor, WEIGHTED) and layer.output.quantization and len(reals) == 3:
        data, weights = (tensor.quantization for tensor in layer.inputs[:2])
        reals[2] = np.float32(reals[2] * data.scale * np.resize(weights.scales, len(reals[2])))
    found = compute(descriptor, *reals)
    results = found if isinstance(found, tuple) else [found]
    return [_stored(y, tensor) for y, tensor in zip(results, layer.outputs, strict=True)]


WEIGHTED = (layers.Convolution, layers.TransposeConvolution, layers.MatMul)


def _code(dtype):
    return helper.np_dtype_to_tensor_dtype(dtype if dtype.kind != "V" else np.dtype("float32"))


def _widened(x):
    return x.astype(np.float32) if x.dtype.name in ("float16", "bfloat16") else x


def _parameters(quantization, dtype):
    shape = () if quantization.axis is None else -1
    return (
        np.float32(quantization.scales).reshape(shape),
        np.array(quantization.zero_points, dtype).reshape(shape),
    )


def _real(x, quantization):
    if not quantization:
        return _widened(x)
    parameters = _parameters(quantization, x.dtype)
    return op("DequantizeLinear", x, *parameters, axis=quantization.axis or 0)


def _stored(y, tensor):
    if not (quantization := tensor.quantization):
        return y.astype(tensor.dtype)
    parameters = _parameters(quantization, tensor.dtype)
    return op("QuantizeLinear", np.nan_to_num(y), *parameters, axis=quantization.axis or 0)


def _ints(values):
    return np.array(values, np.int64)


def _pads(padding):
    return [before for before, _ in padding] + [after for _, after in padding]


def _window(d):
    return {"strides": d.strides, "dilations": d.dilations, "pads": _pads(d.padding)}


@functools.singledispatch
def compute(descriptor, *arrays):
    raise NotImplementedError(descriptor)


def _spatial(*kinds):
    """Register a function that takes and returns channels first."""

    def register(function):
        def run(d, x, *rest):
            if d.layout == "channels_first":
                return function(d, x, *rest)
            return np.moveaxis(function(d, np.moveaxis(x, -1, 1), *rest), 1, -1)

        for kind in kinds:
            compute.register(kind, run)
        return function

    return register


@_spatial(layers.Convolution)
def _(d, x, w, bias=None):
    if x.dtype.kind == "f":
        return op("Conv", x, w, bias, group=d.groups, **_window(d))
    return op("ConvInteger", x, w, group=d.groups, **_window(d)) + bias[:, None, None]


@_spatial(layers.TransposeConvolution)
def _(d, *arrays):
    return op(
        "ConvTranspose", *arrays, group=d.groups, output_padding=d.output_padding, **_window(d)
    )


@compute.register
def _(d: layers.MatMul, a, b, bias=0):
    kind = "MatMulInteger" if a.itemsize == 1 else "MatMul"
    return op(kind, a.mT if d.transpose_a else a, b.mT if d.transpose_b else b) + bias


@_spatial(layers.Pooling)
def _(d, x):
    window = {"kernel_shape": d.window, "ceil_mode": d.ceil_mode, **_window(d)}
    if d.function == "max":
        return op("MaxPool", x, **window)
    mean = functools.partial(op, "AveragePool", count_include_pad=d.count_padding, **window)
    return mean(x) if d.function == "average" else op("Sqrt", mean(x * x))


@compute.register
def _(d: layers.Resize, x):
    rules = {"half_down": "round_prefer_floor", "half_up": "round_prefer_ceil"}
    return op(
        "Resize",
        x,
        None,
        *([np.float32(d.scales)] if d.scales else [None, _ints(d.shape)]),
        mode=d.mode,
        coordinate_transformation_mode=d.coordinates,
        nearest_mode=rules.get(d.nearest, d.nearest),
    )


@compute.register
def _(d: layers.Activation, x):
    alpha, beta = np.float32(d.alpha), np.float32(d.beta)
    match d.function:
        case "clip":
            return op("Clip", x, alpha, beta)
        case "leaky_relu" | "elu":
            return op(_camel(d.function), x, alpha=d.alpha)
        case "hard_sigmoid":
            return op("HardSigmoid", x, alpha=d.alpha, beta=d.beta)
        case "silu":
            return op("Mul", x, op("Sigmoid", x))
        case "gelu_tanh":
            return op("Gelu", x, approximate="tanh")
        case "linear":
            return op("Add", op("Mul", x, alpha), beta)
        case "square":
            return op("Mul", x, x)
    return op(_camel(d.function), x)


def _camel(name):
    return name.title().replace("_", "")


@compute.register
def _(d: layers.Unary, x):
    if d.function == "rsqrt":
        return op("Reciprocal", op("Sqrt", x))
    bitwise = d.function == "not" and x.dtype != bool
    return op("Bitwise" * bitwise + _camel(d.function), x)


@compute.register
def _(d: layers.Binary, a, b):
    match d.function:
        case "and" | "or" | "xor":
            return op("Bitwise" * (a.dtype != bool) + _camel(d.function), a, b)
        case "squared_difference":
            return op("Mul", op("Sub", a, b), op("Sub", a, b))
        case "floor_divide":
            return op("Floor", op("Div", np.float32(a), np.float32(b)))
        case "remainder":
            return op("Mod", a, b, fmod=1)
        case "modulo" if a.dtype.kind == "f":
            return op("Mod", op("Mod", a, b, fmod=1) + b, b, fmod=1)
        case "atan2":
            return op("Atan", op("Div", a, b)) + np.float32(np.pi) * np.sign(a) * (b < 0)
    return op(_camel(d.function)[:3], a, b)


@compute.register
def _(d: layers.Prelu, x, slope):
    return op("PRelu", x, slope)


@compute.register
def _(d: layers.Comparison, a, b):
    a, b = (np.int32(x) if x.dtype == bool else x for x in (a, b))
    if d.relation == "not_equal":
        return op("Not", op("Equal", a, b))
    return op(_camel(d.relation.replace("_", "_or_")), a, b)


@compute.register
def _(d: layers.Select, condition, a, b):
    return op("Where", condition, *(np.int32(x) if x.dtype == bool else x for x in (a, b)))


@compute.register
def _(d: layers.Quantize | layers.Dequantize, x):
    return x


@compute.register
def _(d: layers.BatchNormalization, x, *vectors):
    y = op("BatchNormalization", np.moveaxis(x, d.axis, 1), *vectors, epsilon=d.epsilon)
    return np.moveaxis(y, 1, d.axis)


@compute.register
def _(d: layers.LayerNormalization, x, scale=None, *offset):
    # In float32 its one-pass variance is too rough for data with a large mean.
    scale = np.ones(x.shape[d.axis :]) if scale is None else scale
    kind = "RMSNormalization" if d.rms else "LayerNormalization"
    return op(kind, *map(np.float64, (x, scale, *offset)), axis=d.axis, epsilon=d.epsilon)


@_spatial(layers.GroupNormalization)
def _(d, *arrays):
    return op("GroupNormalization", *arrays, num_groups=d.groups, epsilon=d.epsilon)


@compute.register
def _(d: layers.L2Normalization, x):
    # ONNX's operator has no epsilon, so a vector shorter than its root is scaled by hand.
    short = op("ReduceSumSquare", x, np.int64([d.axis])) < d.epsilon
    return np.where(short, x / x.dtype.type(d.epsilon**0.5), op("LpNormalization", x, axis=d.axis))


@_spatial(layers.LocalResponseNormalization)
def _(d, x):
    if d.region == "across" and d.size % 2:
        return op("LRN", x, size=d.size, alpha=d.alpha * d.size, beta=d.beta, bias=d.k)
    squares = x * x if d.region == "within" else (x * x)[:, None]
    window = [d.size] * 2 if d.region == "within" else [d.size, 1, 1]
    padding = _pads([((size - 1) // 2, size // 2) for size in window])
    means = op("AveragePool", squares, kernel_shape=window, pads=padding, count_include_pad=1)
    return x / (d.k + d.alpha * math.prod(window) * means.reshape(x.shape)) ** d.beta


@compute.register
def _(d: layers.Softmax, x):
    return op("LogSoftmax" if d.log else "Softmax", x * d.beta, axis=d.axis)


@compute.register
def _(d: layers.Attention, query, key, value, mask=0):
    return op("MatMul", op("Softmax", op("MatMul", query, key.mT) * d.scale + mask), value)


@compute.register
def _(d: layers.Reduce, x):
    kind = "Reduce" + {"product": "Prod"}.get(d.function, _camel(d.function))
    return op(kind, x, _ints(d.axes), keepdims=d.keep_dims, noop_with_empty_axes=1)


@compute.register
def _(d: layers.ArgMinMax, x):
    return op(f"Arg{_camel(d.function)}", np.float32(x), axis=d.axis, keepdims=d.keep_dims)


@compute.register
def _(d: layers.CumulativeSum, x):
    return op("CumSum", x, _ints(d.axis), exclusive=d.exclusive, reverse=d.reverse)


@compute.register
def _(d: layers.Reshape, x):
    return op("Reshape", x, _ints(d.shape), allowzero=1)


@compute.register
def _(d: layers.Transpose, x):
    return op("Transpose", x, perm=d.permutation or None)


@compute.register
def _(d: layers.Slice, x):
    ends = _ints(d.starts) + _ints(d.steps) * d.shape
    ends[ends < 0] = -(2**31)
    return op("Slice", x, _ints(d.starts), ends, np.arange(x.ndim), _ints(d.steps))


@compute.register
def _(d: layers.BroadcastTo, x):
    return op("Expand", x, _ints(d.shape))


@compute.register
def _(d: layers.Pad, x):
    if d.mode != "symmetric":
        return op("Pad", x, _ints(_pads(d.padding)), np.array(d.value, x.dtype), mode=d.mode)
    # A mirror image that repeats the edge is the data and its reverse, over and over.
    for axis, (before, after) in enumerate(d.padding):
        period, size = np.concatenate([x, np.flip(x, axis)], axis), x.shape[axis]
        x = op("Gather", period, np.arange(-before, size + after) % (2 * size), axis=axis)
    return x


@compute.register
def _(d: layers.Concat, *parts):
    return op("Concat", *parts, axis=d.axis)


@compute.register
def _(d: layers.Split, x):
    return op("Split", x, _ints(d.sizes), axis=d.axis, outputs=len(d.sizes))


def _moved(kind, x, **attributes):
    """For an operator that takes only floats: move the elements' addresses."""
    addresses = np.arange(x.size, dtype=np.float32).reshape(x.shape)
    return x.ravel()[_ints(op(kind, addresses, **attributes))]


@_spatial(layers.DepthToSpace)
def _(d, x):
    mode = "DCR" if d.order == "blocks_first" else "CRD"
    return _moved("DepthToSpace", x, blocksize=d.block, mode=mode)


@_spatial(layers.SpaceToDepth)
def _(d, x):
    if d.order == "blocks_first":
        return _moved("SpaceToDepth", x, blocksize=d.block)
    planes = (_moved("SpaceToDepth", x[:, [c]], blocksize=d.block) for c in range(x.shape[1]))
    return op("Concat", *planes, axis=1)


@compute.register
def _(d: layers.Gather, data, indices):
    def gather(data, indices, shared):
        if shared:
            return np.stack([gather(*pair, shared - 1) for pair in zip(data, indices, strict=True)])
        return op("Gather", data, indices, axis=d.axis - d.batch_dims)

    return gather(data, indices, d.batch_dims)


@compute.register
def _(d: layers.GatherNd, data, indices):
    return op("GatherND", data, _ints(indices), batch_dims=d.batch_dims)


@compute.register
def _(d: layers.GatherElements, data, indices):
    return op("GatherElements", data, indices, axis=d.axis)


@compute.register
def _(d: layers.ScatterNd, data, indices, updates):
    return op("ScatterND", data, indices, updates, reduction=_reduction(d))


@compute.register
def _(d: layers.ScatterElements, data, indices, updates):
    return op("ScatterElements", data, indices, updates, axis=d.axis, reduction=_reduction(d))


def _reduction(d):
    return d.reduction if d.reduction == "none" else d.reduction[:3]


@compute.register
def _(d: layers.Fft, x):
    return op("DFT", x, _ints(d.length), _ints(d.axis), inverse=d.inverse, onesided=d.onesided)


def _block_weights(d, columns, codes, scales, zero_points=None):
    """MatMulNBits of the identity. It takes zero points as floats only at 4 bits."""
    rows = len(codes)
    sizes = {"K": columns, "N": rows, "bits": d.bits, "block_size": d.block_size}
    inputs = np.eye(columns, dtype=np.float32), codes.reshape(*scales.shape, -1), np.float32(scales)
    weights = op("MatMulNBits", *inputs, domain="com.microsoft", **sizes).T
    if zero_points is None:
        return weights
    shifts = (2 ** (d.bits - 1) - np.float32(zero_points)) * np.float32(scales)
    return weights + shifts.repeat(d.block_size, 1)[:, :columns]


@compute.register
def _(d: layers.BlockDequantize, *matrix):
    return _block_weights(d, d.columns, *matrix)


@compute.register
def _(d: layers.BlockQuantizedGather, indices, *matrix):
    return op("Gather", _block_weights(d, d.columns, *matrix), indices)


@compute.register
def _(d: layers.BlockQuantizedMatMul, x, *matrix):
    return op("MatMul", x, _block_weights(d, x.shape[-1], *matrix).T)
