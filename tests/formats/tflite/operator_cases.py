"""Models of one operator each, by name. LiteRT says what they compute."""

import itertools

import numpy as np
from flatbuffers import flexbuffers

from .building import OPTIMIZED, REFERENCE, Draw, const, given, out, single

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6 = 1, 2, 3
ZERO_POINTS = {"int8": -7, "uint8": 117, "int16": 0}

draw = Draw()
floats, weights, integers, flags = draw.floats, draw.weights, draw.integers, draw.flags
CASES = {}


def case(name, variant, *args, steps=0, kernels=REFERENCE, **keywords):
    """`steps` is how far a quantized result may be from LiteRT's."""
    key = f"{name}-{variant}"
    assert key not in CASES
    CASES[key] = single(name, *args, **keywords), {"steps": steps, "kernels": kernels}


def scale_of(type, limit):
    return limit / (32767 if type == "int16" else 127)


def quantized(type, *shape, limit=2):
    return draw.quantized(type, shape, scale_of(type, limit), ZERO_POINTS[type])


def result(type, limit=2):
    return out(type, scale_of(type, limit), ZERO_POINTS[type])


def weighted(type, shape, axis, per_channel=True):
    """Quantized weights, and a bias that goes with them and with `quantized` data."""
    if type == "uint8":
        kernel = draw.quantized("uint8", shape, 0.003, 140, constant=True)
    else:
        scales = draw.random.uniform(0.001, 0.005, shape[axis] if per_channel else 1)
        kernel = draw.quantized("int8", shape, scales, 0, axis, constant=True)
    stored = draw.random.integers(-3000, 3000, shape[axis])
    scale = np.float32(kernel.scale) * np.float32(scale_of(type, 2))
    return kernel, const(stored, "int64" if type == "int16" else "int32", scale)


def linear():
    for padding, stride, dilation in [(SAME, 1, 1), (SAME, 2, 1), (VALID, 2, 1), (SAME, 1, 2)]:
        variant = f"{padding}-{stride}-{dilation}"
        window = {"padding": padding, "strideH": stride, "strideW": 1 + stride // 2 * 2}
        window |= {"dilationHFactor": dilation, "fusedActivationFunction": stride + dilation - 1}
        operands = [floats(2, 8, 9, 4), weights(6, 3, 2, 4), weights(6)]
        case("CONV_2D", variant, operands, out(), "Conv2D", **window)
        operands = [floats(2, 8, 9, 4), weights(1, 3, 2, 12), weights(12)]
        case("DEPTHWISE_CONV_2D", variant, operands, out(), "DepthwiseConv2D", **window)
        operands = [floats(1, 5, 8, 9, 2), weights(2, 3, 2, 2, 3), weights(3)]
        case("CONV_3D", variant, operands, out(), "Conv3D", strideD=2, **window)
    unit = {"strideH": 1, "strideW": 1}
    operands = [floats(1, 5, 5, 6), weights(4, 3, 3, 3), weights(4)]
    case("CONV_2D", "groups", operands, out(), "Conv2D", **unit)

    for padding, size, window, stride in itertools.product(
        (SAME, VALID), (7, 8), (1, 3, 4), (1, 2)
    ):
        count = -(-size // stride) if padding == SAME else (size - window) // stride + 1
        operands = [const([1, size, size, 3]), weights(3, window, window, 2)]
        operands += [floats(1, count, count, 2), weights(3)]
        options = {
            "padding": padding,
            "strideH": stride,
            "strideW": stride,
            "fusedActivationFunction": RELU,
        }
        variant = f"{padding}-{size}-{window}-{stride}"
        case("TRANSPOSE_CONV", variant, operands, out(), "TransposeConv", **options)
    operands = [const([1, 4, 6, 8, 3]), weights(2, 3, 3, 3, 2), floats(1, 2, 3, 4, 2), weights(3)]
    case("CONV_3D_TRANSPOSE", "same", operands, out(), "Conv3D", strideD=2, strideH=2, strideW=2)

    operands = [floats(2, 3, 10), weights(4, 5), weights(4)]
    case("FULLY_CONNECTED", "flattens", operands, out(), "FullyConnected")
    operands = [floats(2, 3, 5), floats(4, 5), None]
    case("FULLY_CONNECTED", "keeps", operands, out(), "FullyConnected", keepNumDims=True)
    for flip_a, flip_b in itertools.product((False, True), repeat=2):
        operands = [floats(2, 1, 4, 4), floats(3, 4, 4)]
        options = {"adjX": flip_a, "adjY": flip_b}
        case("BATCH_MATMUL", f"{flip_a}-{flip_b}", operands, out(), "BatchMatMul", **options)

    for type in ZERO_POINTS:
        x, y = quantized(type, 2, 12, 11, 4), result(type, 7)
        fuses = dict(fusedActivationFunction=RELU6, **unit)
        case("CONV_2D", type, [x, *weighted(type, (16, 3, 3, 4), 0)], y, "Conv2D", **fuses)
        operands = [x, *weighted(type, (1, 3, 3, 8), 3)]
        case("DEPTHWISE_CONV_2D", type, operands, y, "DepthwiseConv2D", **unit)
        kernel, bias = weighted(type, (5, 3, 3, 4), 0)
        operands = [const([2, 24, 22, 5]), kernel, x, bias]
        case("TRANSPOSE_CONV", type, operands, y, "TransposeConv", strideH=2, strideW=2)
        for per_channel in (False, True):
            operands = [x, *weighted(type, (60, 11), 0, per_channel)]
            case(
                "FULLY_CONNECTED",
                f"{type}-{per_channel}",
                operands,
                y,
                "FullyConnected",
                steps=int(type == "int16"),
            )
    for type in ("int8", "int16"):
        operands = [quantized(type, 3, 20, 9), quantized(type, 3, 9, 30)]
        case("BATCH_MATMUL", type, operands, result(type, 14), "BatchMatMul")


def spatial():
    window = {"filterHeight": 2, "filterWidth": 3, "strideH": 2, "strideW": 2}
    for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"):
        for padding in (SAME, VALID):
            options = dict(padding=padding, fusedActivationFunction=RELU_N1_TO_1, **window)
            case(name, padding, [floats(2, 7, 8, 3)], out(), "Pool2D", **options)
        for type in ZERO_POINTS if name != "L2_POOL_2D" else ():
            operands = [quantized(type, 2, 17, 18, 3)]
            case(name, type, operands, result(type), "Pool2D", **window)
    for corners, centres, sizes in itertools.product((0, 1), (0, 1), ([3, 1], [13, 41], [82, 14])):
        options = {"alignCorners": corners, "halfPixelCenters": centres}
        variant, operands = f"{corners}-{centres}-{sizes[0]}", [floats(2, 2, 7, 3), const(sizes)]
        case(
            "RESIZE_NEAREST_NEIGHBOR", variant, operands, out(), "ResizeNearestNeighbor", **options
        )
        if not (corners and centres):
            case("RESIZE_BILINEAR", variant, operands, out(), "ResizeBilinear", **options)
    for type in ("int8", "uint8"):
        operands = [quantized(type, 1, 5, 6, 3), const([10, 12])]
        options = {"halfPixelCenters": True}
        case("RESIZE_BILINEAR", type, operands, result(type), "ResizeBilinear", **options)
        case("RESIZE_NEAREST_NEIGHBOR", type, operands, result(type), "ResizeNearestNeighbor")
    for type, (corners, centres) in itertools.product(ZERO_POINTS, [(0, 0), (0, 1), (1, 0)]):
        operands = [quantized(type, 1, 7, 33, 2), const([100, 19])]
        options = {
            "alignCorners": corners,
            "halfPixelCenters": centres,
            "steps": int(type == "uint8"),
        }
        variant = f"{type}-{corners}-{centres}"
        case("RESIZE_BILINEAR", variant, operands, result(type), "ResizeBilinear", **options)
    case("DEPTH_TO_SPACE", "", [floats(2, 3, 4, 8)], out(), "DepthToSpace", blockSize=2)
    case("SPACE_TO_DEPTH", "", [floats(2, 4, 6, 3)], out(), "SpaceToDepth", blockSize=2)
    margins = const([[1, 0], [2, 1]])
    case("SPACE_TO_BATCH_ND", "", [floats(2, 5, 6, 3), const([2, 3]), margins])
    case("BATCH_TO_SPACE_ND", "", [floats(12, 3, 3, 2), const([2, 3]), margins])
    operands = [quantized("int8", 2, 5, 3), const([2]), const([[1, 2]])]
    case("SPACE_TO_BATCH_ND", "1d-int8", operands, result("int8"))


def elementwise():
    anywhere = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC NEG RELU RELU6 RELU_0_TO_1"
    for name in f"{anywhere} RELU_N1_TO_1 SIGN SIN SQUARE TANH ZEROS_LIKE".split():
        case(name, "", [floats(3, 17, low=-8, high=8)])
    for name in ("LOG", "RSQRT", "SQRT"):
        case(name, "", [floats(3, 17, low=0.1)])
    case("ROUND", "", [given([-2.5, -1.5, -0.4, 0.5, 1.5, 2.6])])
    case("LOGICAL_NOT", "", [flags(9)], out("bool"))
    case("LEAKY_RELU", "", [floats(9)], out(), "LeakyRelu", alpha=0.3)
    case("PRELU", "", [floats(1, 3, 4, 5), weights(1, 1, 5)])
    for approximate in (False, True):
        case("GELU", approximate, [floats(40)], out(), "Gelu", approximate=approximate)
    for type in ("int8", "uint8"):
        x, lowest = quantized(type, 500, limit=7), np.iinfo(type).min
        for name in ("RELU", "RELU6", "RELU_N1_TO_1", "HARD_SWISH"):
            case(name, type, [x], result(type, 6))
        case("LOGISTIC", type, [x], out(type, 1 / 256, lowest), steps=1)
        case("TANH", type, [x], out(type, 1 / 128, lowest + 128), steps=1)
        case("LEAKY_RELU", type, [x], result(type, 6), "LeakyRelu", alpha=0.2)
        slope = draw.quantized(type, (5,), 0.004, ZERO_POINTS[type], constant=True)
        case("PRELU", type, [quantized(type, 1, 9, 9, 5), slope], result(type))
    for name in ("EXP", "GELU", "LOG"):
        x = given(np.arange(1, 2**15, 7) * (1 if name == "LOG" else [[1], [-1]]), "int16", 1e-4)
        case(name, "int16", [x], result("int16", 28 if name == "EXP" else 4), steps=1)
    for limit in (0.2, 3, 50):
        x = given(np.arange(-128, 128), "int8", limit / 127, 11)
        case("HARD_SWISH", limit, [x], out("int8", limit / 150, -90))
    for name in ("ABS", "EXP", "GELU", "ELU"):
        case(name, "int8", [quantized("int8", 500)], result("int8", 3), steps=1)

    for name, table in {"ADD": "Add", "SUB": "Sub", "MUL": "Mul", "DIV": "Div"}.items():
        operands = [floats(3, 1, 5), floats(2, 1, 4, 1)]
        case(name, "", operands, out(), table, fusedActivationFunction=RELU6)
        operands = [integers(4, 5), integers(5, low=1)]
        case(name, "int32", operands, out("int32"), table, fusedActivationFunction=RELU6)
        for type in ZERO_POINTS if name != "DIV" else ():
            operands = [quantized(type, 30, 40), quantized(type, 40, limit=3.1)]
            case(name, type, operands, result(type, 4.3), table)
    for name in ("ATAN2", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"):
        case(name, "", [floats(4, 5), floats(4, 5)])
    for name in ("FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "BITWISE_XOR"):
        case(name, "int32", [integers(9, 4), given([-3, 2, 5, -1])], out("int32"))
    for name in ("ADD", "MAXIMUM", "MINIMUM", "MULTIPLY"):
        case(f"STABLEHLO_{name}", "", [floats(4, 5), floats(4, 5)])
    for name in ("RIGHT_SHIFT", "STABLEHLO_SHIFT_LEFT", "STABLEHLO_AND", "POW"):
        case(name, "int32", [integers(20), integers(20, low=0, high=4)], out("int32"))
    case("POW", "", [floats(4, 5, low=0.1), floats(5)])
    operands = [quantized("int8", 200), quantized("int8", 200, limit=3)]
    case("SQUARED_DIFFERENCE", "int8", operands, result("int8", 20), steps=1)
    case("MAXIMUM", "int8", [quantized("int8", 50), quantized("int8", 50)], result("int8"))
    case("ADD_N", "", [floats(3, 4) for _ in range(3)])
    for name in ("LOGICAL_AND", "LOGICAL_OR"):
        case(name, "", [flags(4, 5), flags(5)], out("bool"))
    for name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
        case(name, "", [integers(9, 5, low=0, high=2), integers(5, low=0, high=2)], out("bool"))
    case("LESS", "int8", [quantized("int8", 50), quantized("int8", 50, limit=3)], out("bool"))
    case("SELECT", "rows", [flags(4), floats(4, 4), floats(4, 4)])
    case("SELECT_V2", "", [flags(4), floats(4, 4), floats(1)])

    for source, target in [("float32", "int32"), ("int64", "bool"), ("uint8", "float32")]:
        case("CAST", f"{source}-{target}", [given([0, 1.7, 200.2], source)], out(target))
    case("BITCAST", "", [integers(9)], out("uint32"))
    halves = given(np.arange(-300, 300) / 2, "float32")
    for type in ZERO_POINTS:
        case("QUANTIZE", type, [halves], out(type, 1.0, ZERO_POINTS[type]))
        case("DEQUANTIZE", type, [quantized(type, 50)])
        case("QUANTIZE", f"int8-{type}", [quantized("int8", 300)], result(type, 2.7))
    for scale in (2.0**-15, 3.3e-5, 0.37):
        wide = out("int32", scale, 0)
        case("QUANTIZE", f"int16-int32-{scale}", [quantized("int16", 300)], wide)
    sums = given(np.arange(-9000, 9000, 37), "int32", 0.013, 0)
    case("QUANTIZE", "int32-int8", [sums], out("int8", 0.9, -3))
    case("DEQUANTIZE", "float16", [const([1.5, -3e-5, 6e4], "float16")])
    case("DEQUANTIZE", "axis", [draw.quantized("int8", (2, 3, 4), [0.1, 0.2, 0.3], [1, 2, 3], 1)])
    case("FAKE_QUANT", "", [floats(90)], out(), "FakeQuant", min=-0.83, max=1.4, numBits=5)
    operands = [given([-1, 0, 0.5, 10, 11, 200.0])]
    case("BUCKETIZE", "", operands, out("int32"), "Bucketize", boundaries=[0.0, 10.0, 100.0])


def reductions():
    for name in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"):
        case(name, "", [floats(2, 3, 4, 5), const([1, -1, 1])], out(), "Reducer", keepDims=True)
        case(name, "int32", [integers(3, 4), const(0)], out("int32"), "Reducer")
        case(name, "no_axes", [floats(3, 4), const([], "int32")], out(), "Reducer")
    for type in ZERO_POINTS:
        operands = [quantized(type, 2, 7, 7, 90), const([1, 2])]
        case("MEAN", type, operands, result(type, 0.6), "Reducer")
        case("SUM", type, operands, result(type, 30), "Reducer")
        case("REDUCE_MAX", type, operands, result(type), "Reducer")
    for name in ("REDUCE_ALL", "REDUCE_ANY"):
        case(name, "", [flags(9, 2), const([1])], out("bool"), "Reducer")
    case("ARG_MAX", "", [integers(4, 9, 3), const(1)], out("int64"), "ArgMax", outputType=4)
    case("ARG_MIN", "", [floats(4, 9), const([-1])], out("int32"), "ArgMin", outputType=2)
    case("CUMSUM", "", [floats(3, 5), const(-1)], out(), "Cumsum", exclusive=True, reverse=True)
    case("SOFTMAX", "", [floats(2, 3, 7)], out(), "Softmax", beta=0.7)
    case("LOG_SOFTMAX", "", [floats(2, 3, 7)])
    case("L2_NORMALIZATION", "", [given([[3.0, 4, 1], [0, 0, 0], [1e-7, 0, 0]])], out(), "L2Norm")
    # LiteRT's reference kernel leaves out the last channel of each window; its other does not.
    options = {"radius": 2, "bias": 1.5, "alpha": 0.3, "beta": 0.6, "kernels": OPTIMIZED}
    table = "LocalResponseNormalization"
    case("LOCAL_RESPONSE_NORMALIZATION", "", [floats(1, 2, 3, 9)], out(), table, **options)
    for type in ("int8", "uint8"):
        x, bounds = quantized(type, 30, 12, limit=5), np.iinfo(type)
        case("SOFTMAX", type, [x], out(type, 1 / 256, bounds.min), "Softmax", beta=1.0, steps=1)
        case("LOG_SOFTMAX", type, [x], out(type, 1 / 16, bounds.max), steps=1)
        case("L2_NORMALIZATION", type, [x], out(type, 1 / 128, bounds.min + 128), steps=1)
    for limit, beta in [(3, 1.0), (40, 1.0), (9, 0.3)]:
        x, y = quantized("int16", 3, 20, 12, limit=limit), out("int16", 2**-15)
        case("SOFTMAX", f"int16-{limit}", [x], y, "Softmax", beta=beta)
    for limit in (8, 5, 30):
        for name in ("LOGISTIC", "TANH"):
            x = given(np.arange(-(2**15), 2**15), "int16", limit / 32768)
            case(name, f"int16-{limit}", [x], out("int16", 2**-15), steps=1)


def movement():
    x = floats(2, 3, 4, 5)
    case("RESHAPE", "input", [x, const([-1, 6])])
    case("RESHAPE", "run_time", [x, given([5, -1, 2])])
    case("RESHAPE", "option", [x], out(), "Reshape", newShape=[4, 30])
    case("RESHAPE", "old_scalar", [floats(1, 1)], out(), "Reshape", newShape=[0])
    case("RESHAPE", "other_scale", [quantized("int8", 6), const([2, 3])], result("int8", 9))
    case("SQUEEZE", "all", [floats(1, 3, 1)], out(), "Squeeze")
    case("SQUEEZE", "some", [floats(1, 3, 1)], out(), "Squeeze", squeezeDims=[-1])
    case("EXPAND_DIMS", "", [x, const(-2)])
    case("TRANSPOSE", "", [x, const([2, 0, 3, 1])])
    case("REVERSE_V2", "", [x, const([1, 2])])
    case("SLICE", "", [x, const([1, 0, 1, 2]), const([1, -1, 2, -1])])
    case("SLICE", "run_time_start", [x, given([1, 0, 1, 2]), const([1, 3, 2, 2])])
    for variant, (begin, end, strides, masks) in {
        "plain": ([0, 1, -3, 0], [2, 9, -1, 5], [1, 1, 1, 2], {}),
        "backwards": ([1, -1, 3, 9], [0, -9, 0, 0], [-1, -1, -2, -1], {"endMask": 1}),
        "masks": ([1, 1, 1, 1], [2, 2, 2, 2], [1, 1, -1, 1], {"beginMask": 5, "endMask": 10}),
        "shrink": ([-1, 0, 2, 0], [0, 3, 3, 5], [1, 1, 1, 1], {"shrinkAxisMask": 5}),
        "short": ([1], [2], [1], {}),
        "ellipsis": ([0, 0, 1], [0, 0, 3], [1, 1, 1], {"ellipsisMask": 2, "newAxisMask": 1}),
        "offset": ([0, 1, 1, 2], [1, 2, 2, 3], [1, 1, 1, 1], {"offset": True}),
        "empty": ([0, 2, 0, 0], [2, 1, 4, 5], [1, 1, 1, 1], {}),
    }.items():
        operands = [x, const(begin), const(end), const(strides)]
        case("STRIDED_SLICE", variant, operands, out(), "StridedSlice", **masks)
    case("CONCATENATION", "", [x, floats(2, 3, 1, 5)], out(), "Concatenation", axis=-2)
    operands = [quantized("uint8", 9, 8), quantized("uint8", 9, 7, limit=1.3)]
    case("CONCATENATION", "rescales", operands, result("uint8"), "Concatenation", axis=1, steps=1)
    case("PACK", "", [floats(2, 3), floats(2, 3)], out(), "Pack", valuesCount=2, axis=-1)
    case("UNPACK", "", [x], [out() for _ in range(3)], "Unpack", num=3, axis=1)
    case("SPLIT", "", [const(2), x], [out(), out()], "Split", numSplits=2)
    outputs = [out() for _ in range(3)]
    case("SPLIT_V", "", [x, const([1, -1, 2]), const(-1)], outputs, "SplitV", numSplits=3)
    margins = const([[0, 0], [1, 2], [0, 1], [2, 0]])
    case("PAD", "", [x, margins])
    case("PADV2", "", [x, margins, const([1.5])])
    small = quantized("int8", 2, 3, 4, 5)
    case("PAD", "int8", [small, margins], result("int8"))
    value = const([93], "int8", small.scale, small.zero_point)
    case("PADV2", "int8", [small, margins, value], result("int8"))
    for mode in (0, 1):
        case("MIRROR_PAD", mode, [x, margins], out(), "MirrorPad", mode=mode)
    case("TILE", "", [floats(2, 3), const([2, 3])])
    case("BROADCAST_TO", "", [floats(3, 1), const([2, 3, 4])])
    case("BROADCAST_ARGS", "", [given([3, 1]), given([2, 1, 4])], out("int32"))
    case("FILL", "", [given([2, 3]), given(1.5)])
    case("SHAPE", "", [x], out("int64"), "Shape", outType=4)
    case("RANK", "", [x], out("int32"))
    case("RANGE", "int32", [given(10), given(-1), given(-3)], out("int32"))
    case("RANGE", "", [given(0.0), given(1.0), given(0.1)])


def indexing():
    x = floats(3, 4, 5)
    case("GATHER", "", [x, integers(2, 6, low=0, high=3)], out(), "Gather", axis=-2)
    indices = integers(3, 2, low=0, high=4, type="int64")
    case("GATHER", "batch", [x, indices], out(), "Gather", axis=2, batchDims=-1)
    case("GATHER", "int16", [x, given([2, 0], "int16")], out(), "Gather")
    case("GATHER_ND", "", [x, integers(6, 2, low=0, high=2)])
    rows = given([2, 0, 2])
    case("EMBEDDING_LOOKUP", "", [rows, weights(3, 4)])
    for variant, scales in {"int8": 0.1, "int8_rows": [0.1, 0.2, 0.3]}.items():
        table = draw.quantized("int8", (3, 4), scales, constant=True)
        case("EMBEDDING_LOOKUP", variant, [rows, table])
    case("SCATTER_ND", "", [given([[1], [3], [1]]), floats(3, 2), const([5, 2])])
    operands = [given([[0, 1], [2, 0]]), const([3, 2]), floats(2), given(7.0)]
    case("SPARSE_TO_DENSE", "", operands, out(), "SparseToDense")
    operands = [given([1, 3]), const([5]), given(2.0), given(7.0)]
    case("SPARSE_TO_DENSE", "scalar", operands, out(), "SparseToDense")
    case("SEGMENT_SUM", "", [floats(4, 3), given([0, 0, 1, 2])])
    for name in ("MAX", "MIN", "PROD", "SUM"):
        case(f"UNSORTED_SEGMENT_{name}", "", [floats(5, 3), given([1, 0, -1, 1, 2]), const(3)])
    for axis in (-1, 0, 1):
        operands = [given([[0, 3], [-1, 7]]), const(4), given(5.0), given(-1.0)]
        case("ONE_HOT", axis, operands, out(), "OneHot", axis=axis)
    operands = [x, given([5, 1, 3])]
    case("REVERSE_SEQUENCE", "", operands, out(), "ReverseSequence", seqDim=2, batchDim=0)
    for variant, start in {"inside": [1, 1, 0], "clamped": [-4, 9, 2]}.items():
        case("DYNAMIC_UPDATE_SLICE", variant, [x, floats(1, 2, 5), given(start)])
    case("MATRIX_DIAG", "", [floats(2, 3)])
    case("MATRIX_SET_DIAG", "wide", [x, floats(3, 4)])
    case("MATRIX_SET_DIAG", "tall", [floats(4, 2), floats(2)])


def selection():
    case("TOPK_V2", "", [integers(4, 30), const(7)], [out("int32"), out("int32")])
    case("TOPK_V2", "int8", [quantized("int8", 300), given(9)], [result("int8"), out("int32")])
    case("WHERE", "", [flags(3, 4, 2)], out("int64"))
    case("UNIQUE", "", [integers(30)], [out("int32"), out("int32")], "Unique")

    corners = draw.random.uniform(0, 1, (60, 2))
    boxes = given(np.hstack([corners + draw.random.uniform(0.2, 0.6, (60, 2)), corners]), "float32")
    for room in (5, 70):
        operands = [boxes, floats(60, low=0, high=1), const(room), const(0.3), const(0.2)]
        case("NON_MAX_SUPPRESSION_V4", room, operands, [out("int32"), out("int32")])
        outputs = [out("int32"), out(), out("int32")]
        case("NON_MAX_SUPPRESSION_V5", room, [*operands, const(0.4)], outputs)
    halves = given([[0.0, 0, 1, 2], [0, 0, 1, 1]])
    operands = [halves, given([0.9, 0.8]), const(2), const(0.5), const(0.0)]
    case("NON_MAX_SUPPRESSION_V4", "at_threshold", operands, [out("int32"), out("int32")])

    for regular, each, background in [(False, 1, 1), (False, 2, 0), (True, 1, 1)]:
        options = {
            "max_detections": 8,
            "max_classes_per_detection": each,
            "detections_per_class": 3,
        }
        options |= {
            "use_regular_nms": regular,
            "nms_score_threshold": 0.3,
            "nms_iou_threshold": 0.4,
        }
        options |= {
            "num_classes": 4,
            "y_scale": 10.0,
            "x_scale": 9.0,
            "h_scale": 5.0,
            "w_scale": 4.0,
        }
        operands = [floats(1, 90, 6), floats(1, 90, 4 + background, low=0, high=1)]
        operands.append(floats(90, 4, low=0.1, high=0.9, constant=True))
        outputs, raw = [out() for _ in range(4)], bytes(flexbuffers.Dumps(options))
        case("TFLite_Detection_PostProcess", f"{regular}-{each}", operands, outputs, raw)


for family in (linear, spatial, elementwise, reductions, movement, indexing, selection):
    family()
