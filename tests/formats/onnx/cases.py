"""One-node models for what ONNX's node tests leave out: old opsets, constant operands, and
attributes in combination. ONNX Runtime gives the expected values."""

import itertools

import numpy as np

from tests.formats.onnx.building import fixed, noise, single

MS = "com.microsoft."
IMAGE = noise(2, 4, 7, 6)


def each(**choices):
    for values in itertools.product(*choices.values()):
        yield dict(zip(choices, values, strict=True))


def old_opsets():
    x = noise(2, 3, 4)
    for operator, opset in itertools.product(("Softmax", "LogSoftmax", "Hardmax"), (7, 11, 13)):
        yield single(operator, x, opset=opset)
        yield single(operator, x, opset=opset, axis=0)
    yield single("Clip", x, opset=7, min=-0.5)
    yield single("Clip", x, None, fixed(0.25), opset=11)
    yield single("Slice", x, opset=9, starts=[1, -3], ends=[1000, -1], axes=[0, 2])
    yield single("Pad", x, opset=7, pads=[0, 1, -1, 0, 2, 1], value=1.5)
    yield single("Split", x, opset=7, axis=2, split=[1, 3], outputs=("f4", "f4"))
    yield single("Squeeze", noise(1, 3, 1), opset=7)
    yield single("Squeeze", noise(1, 3, 1), opset=11, axes=[-1])
    yield single("Unsqueeze", x, opset=11, axes=[-1, 0])
    yield single("TopK", x, opset=9, k=2, axis=1, outputs=("f4", "i8"))
    yield single("Dropout", x, opset=7, ratio=0.9)
    yield single("Scatter", x, np.array([[[2, 0]]]), noise(1, 1, 2), opset=9, axis=1)
    for name in ("Sum", "Mean", "Max", "Prod", "L1", "L2", "LogSumExp", "SumSquare"):
        yield single(f"Reduce{name}", x, opset=11, axes=[-1, 0], keepdims=0)
    statistics = [fixed(noise(3, 4, seed=seed) ** 2) for seed in range(4)]
    yield single("BatchNormalization", x, *statistics, opset=7, spatial=0)
    yield single("MeanVarianceNormalization", IMAGE, opset=9)
    for mode in ("nearest", "linear"):
        yield single("Upsample", IMAGE, opset=7, mode=mode, scales=[1.0, 1.0, 2.0, 1.5])
        yield single("Upsample", IMAGE, fixed([1, 1, 3.0, 1.7]), opset=9, mode=mode)
        yield single("Resize", IMAGE, fixed([1, 1, 0.6, 2.5]), opset=10, mode=mode)


def movement():
    x = noise(3, 4, 5)
    far = np.iinfo(np.int64)
    for start, end, step in ((-1, far.min, -1), (-99, far.min, -1), (far.max, 0, -2), (3, 1, 1)):
        yield single("Slice", x, *(fixed([n]) for n in (start, end, 2, step)))
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield single("Pad", x, fixed([1, -1, 2, 0, 2, -1]), mode=mode)
    yield single("Pad", x, fixed([1, 2]), np.array(7, np.float32), fixed([-1]))
    yield single("Gather", x, fixed(-1), axis=1)
    yield single("Reshape", x, fixed([0, -1]))
    yield single("Expand", noise(3, 1), fixed([2, 1, 1]))
    yield single("Concat", noise(2, 0), noise(2, 3), axis=1)
    yield single("Trilu", x, fixed(-1), upper=0)
    yield single("OneHot", np.array([[0, -1, 9]]), fixed(3), fixed([2.0, 5.0]), axis=1)
    yield single("Range", fixed(7), fixed(-3), fixed(-4), outputs=("i8",))
    yield single("CumSum", x, fixed(-1), exclusive=1, reverse=1)
    yield single("Det", noise(3, 4, 4))
    yield single("Det", np.ones((3, 3), np.float32))


def windows():
    weights = fixed(noise(6, 2, 3, 2))
    for options in each(auto_pad=("SAME_UPPER", "SAME_LOWER", "VALID"), strides=([1, 1], [2, 3])):
        yield single("Conv", IMAGE, weights, fixed(noise(6)), group=2, **options)
        yield single("ConvTranspose", IMAGE, fixed(noise(4, 3, 4, 3)), group=2, **options)
        yield single("MaxPool", IMAGE, kernel_shape=[2, 3], **options)
        yield single("AveragePool", IMAGE, kernel_shape=[2, 3], count_include_pad=1, **options)
    for shape in ([14, 12], [15, 13], [16, 14]):
        yield single("ConvTranspose", IMAGE, noise(4, 3, 3, 3), strides=[2, 2], output_shape=shape)
    window = {"kernel_shape": [3, 2], "strides": [3, 2], "pads": [1, 0, 0, 1]}
    for options in each(ceil_mode=(0, 1), dilations=([1, 1], [1, 2])):
        yield single("LpPool", IMAGE, p=3, **window, **options)
        for flag in (0, 1):
            yield single("AveragePool", IMAGE, count_include_pad=flag, **window, **options)
            outputs = ("f4", "i8")
            yield single("MaxPool", IMAGE, storage_order=flag, outputs=outputs, **window, **options)
    overhanging = {"kernel_shape": [3] * 3, "strides": [3] * 3, "dilations": [2] * 3}
    cube = noise(1, 1, 10, 10, 10)
    yield single("AveragePool", cube, ceil_mode=1, count_include_pad=1, **overhanging)
    yield single("Col2Im", noise(2, 12, 9), fixed([5, 4]), fixed([3, 2]), strides=[1, 1])
    yield single("LRN", IMAGE, size=3, alpha=0.3)
    offsets, mask = 2 * noise(2, 24, 3, 5), noise(2, 12, 3, 5)
    groups = {"group": 2, "offset_group": 2, "strides": [2, 1]}
    yield single("DeformConv", IMAGE, weights, offsets, noise(6), mask, opset=22, **groups)


def resizing():
    transformations = (
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
    )  # fmt: skip
    targets = (
        (fixed([1, 1, 1.7, 0.6]),), (None, fixed([2, 4, 1, 15])), (None, fixed([2, 4, 14, 3])),
    )  # fmt: skip
    for target, transformation in itertools.product(targets, transformations):
        common = {"coordinate_transformation_mode": transformation}
        for mode in ("linear", "cubic"):
            yield single("Resize", IMAGE, None, *target, mode=mode, **common)
        for rule in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"):
            yield single("Resize", IMAGE, None, *target, nearest_mode=rule, **common)
    for mode in ("linear", "cubic"):
        scales = fixed([1, 1, 0.5, 0.4])
        yield single("Resize", IMAGE, None, scales, mode=mode, antialias=1, exclude_outside=1)
    legacy = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    yield single("Resize", IMAGE, fixed([], "f4"), fixed([1, 1, 2.0, 1.5]), opset=11, **legacy)
    pixels = noise(1, 2, 3, 4, dtype=np.uint8)
    yield single("Resize", pixels, None, fixed([1, 1, 2.0, 2.0]), outputs=("u1",))


def sampling():
    grid = 1.2 * noise(2, 5, 3, 2)
    for options in each(
        mode=("nearest", "linear", "cubic"),
        padding_mode=("zeros", "border", "reflection"),
        align_corners=(0, 1),
    ):
        yield single("GridSample", IMAGE, grid, **options)
    yield single("GridSample", IMAGE, grid, opset=16)
    boxes = np.array([[0, 0, 9, 12], [2.5, 1, 3, 30], [-4, -3, 2, 2], [3, 3, 3, 3]], np.float32)
    for options in each(mode=("avg", "max"), sampling_ratio=(0, 2), opset=(10, 16)):
        sizes = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5}
        yield single("RoiAlign", IMAGE, boxes, np.array([1, 0, 0, 1]), **sizes, **options)


def products():
    for equation, *shapes in (
        ("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
        ("...ij,...jk", (2, 1, 3, 4), (1, 5, 4, 2)),
        ("ab,bc,cd->da", (2, 3), (3, 4), (4, 5)),
        ("iij,Jj->Ji", (3, 3, 2), (4, 2)),
        ("ab,cd->", (2, 3), (4, 5)),
        ("ij,ij->i", (3, 1), (3, 4)),
    ):
        yield single("Einsum", *(noise(*shape) for shape in shapes), equation=equation)
    for shape in ((), (5,), (1, 5), (3, 1), (3, 5)):
        yield single("Gemm", noise(4, 3), fixed(noise(5, 4)), noise(*shape), transA=1, transB=1)
    yield single("Gemm", noise(3, 4), noise(4, 5), noise(5), alpha=0.5, beta=-2.0)
    yield single("MatMul", noise(4), noise(2, 4, 3))
    yield single(MS + "FusedMatMul", noise(2, 4, 3), noise(4, 5), alpha=0.5, transA=1)
    for bits, zeros in itertools.product((4, 8), (False, True)):
        packed = fixed(noise(5, 3, 2 * bits, dtype=np.uint8))
        offsets = fixed(noise(5, -(-3 * bits // 8), dtype=np.uint8)) if zeros else None
        sizes = {"K": 40, "N": 5, "block_size": 16, "bits": bits}
        yield single(MS + "MatMulNBits", noise(2, 40), packed, fixed(noise(5, 3)), offsets, **sizes)


def recurrences():
    steps, batch, features, units = 4, 3, 2, 5
    lengths = np.array([4, 1, 3], np.int32)
    for (operator, gates), direction in itertools.product(
        (("RNN", 1), ("GRU", 3), ("LSTM", 4)), ("forward", "reverse", "bidirectional")
    ):
        count, rows = 1 + (direction == "bidirectional"), gates * units
        weights = [fixed(noise(count, rows, size) / 2) for size in (features, units)]
        inputs = [noise(steps, batch, features), *weights, fixed(noise(count, 2 * rows))]
        states = [noise(count, batch, units, seed=n) for n in range(1 + (operator == "LSTM"))]
        common = {"direction": direction, "hidden_size": units}
        common["outputs"] = ("f4",) * (1 + len(states))
        yield single(operator, *inputs[:3], **common)
        yield single(operator, *inputs, lengths, *states, clip=0.7, **common)
        if operator == "GRU":
            yield single(operator, *inputs, linear_before_reset=1, **common)
        if operator == "LSTM":
            peepholes = fixed(noise(count, 3 * units))
            yield single(operator, *inputs, None, *states, peepholes, **common)
            yield single(operator, *inputs, None, *states, peepholes, input_forget=1, **common)
            names = ["HardSigmoid", "Tanh", "LeakyRelu"] * count
            given = {"activation_alpha": [0.3, 0.1] * count, "activation_beta": [0.4] * count}
            yield single(operator, *inputs, activations=names, **given, **common)


def selections():
    repeats = np.array([[1, 0, 1, 1], [2, 5, 2, 0], [1, 0, 1, 1]], np.float32)
    for options in (*each(sorted=(0, 1)), *each(sorted=(0, 1), axis=(0, -1))):
        yield single("Unique", repeats, outputs=("f4", "i8", "i8", "i8"), **options)
    yield single("NonZero", repeats, outputs=("i8",))
    yield single("NonZero", np.zeros((2, 3), np.float32), outputs=("i8",))
    yield single("Compress", repeats, np.array([False, True, True]), axis=1)
    boxes, scores = noise(2, 30, 4), noise(2, 3, 30)
    limits = fixed([4]), fixed([0.1]), fixed([0.3])
    yield single("NonMaxSuppression", boxes, scores, *limits, outputs=("i8",))
    yield single("NonMaxSuppression", boxes, scores, outputs=("i8",))


def signals():
    for parts, length in itertools.product((1, 2), (None, fixed(5), fixed(16))):
        for inverse in (0, 1):
            yield single("DFT", noise(2, 8, 3, parts), length, opset=17, inverse=inverse)
    yield single("DFT", noise(2, 3, 9, 1), onesided=1)
    yield single("STFT", noise(2, 40, 1), fixed(4), fixed(noise(16)), opset=17)
    yield single("STFT", noise(2, 40), fixed(3), None, fixed(8), opset=17, onesided=0)
    yield single("MelWeightMatrix", *map(fixed, (20, 256, 16000, 60.0, 7600.0)), opset=17)


def activations():
    x = 3 * noise(2, 3, 4)
    for operator in ("Gelu", "BiasGelu", "FastGelu", "QuickGelu"):
        biased = operator in ("BiasGelu", "FastGelu")
        yield single(MS + operator, x, *[fixed(noise(4))] * biased)
    for operator in ("Softsign", "Mish", "ThresholdedRelu", "Shrink", "Selu", "Celu"):
        yield single(operator, x)
    yield single("Pow", x, fixed(2))
    yield single("Clip", x, fixed(1.0), fixed(-1.0))
    yield single("LpNormalization", x * 1e-12, axis=1)
    yield single("ReduceLogSumExp", 1000 * x, fixed([1]))


def fused():
    x, scale, offset, bias = noise(2, 3, 8), *(fixed(noise(8, seed=seed)) for seed in range(3))
    skip, both = noise(2, 3, 8, seed=1), {"outputs": ("f4", None, None, "f4")}
    yield single(MS + "SkipLayerNormalization", x, skip, scale, offset, bias, **both)
    yield single(MS + "SkipLayerNormalization", x, skip[0], scale, epsilon=0.1)
    yield single(MS + "SkipSimplifiedLayerNormalization", x, skip, scale, bias, **both)
    yield single("SimplifiedLayerNormalization", x, scale, epsilon=0.1)
    yield single("SimplifiedLayerNormalization", x, scale, outputs=("f4", "f4"))
    yield single(MS + "SkipLayerNormalization", x, skip, scale, offset, bias, outputs=("f4",) * 4)
    yield single(MS + "SkipSimplifiedLayerNormalization", x, skip, scale, outputs=("f4",) * 4)
    yield single("LayerNormalization", x, scale, offset, opset=11, epsilon=0.1)
    yield single("LayerNormalization", x, scale, opset=14, outputs=("f4",) * 3)
    yield single("ThresholdedRelu", x, opset=9, alpha=0.3)
    ids, flags = np.array([[[4, 0, 2], [1, 3, 3]], [[1, 1, 0], [1, 0, 0]]], np.int32)
    tables = [fixed(noise(rows, 8)) for rows in (5, 4, 2)]
    inputs = ids, flags, *tables, scale, offset, flags
    yield single(MS + "EmbedLayerNormalization", *inputs, outputs=("f4", "i4", "f4"))
    clip = {"activation": "Clip", "activation_params": [-1.0, 2.0]}
    yield single(MS + "FusedConv", IMAGE, fixed(noise(4, 4, 1, 1)), None, IMAGE, **clip)
    leak = {"activation": "LeakyRelu", "activation_alpha": 0.3}
    yield single(MS + "FusedGemm", x[0], fixed(noise(8, 8)), bias, **leak)


def fused_attention():
    x, weights, bias = noise(2, 3, 8), fixed(noise(8, 24) / 3), fixed(noise(24))
    flags, ends = np.array([[1, 1, 0], [1, 0, 0]], np.int32), np.array([3, 2], np.int32)
    for mask in (None, flags, ends, np.array([3, 2, 1, 0], np.int32)):
        yield single(MS + "Attention", x, weights, bias, mask, None, noise(1, 2, 3, 3), num_heads=2)
    causal = {"num_heads": 2, "unidirectional": 1}
    past = noise(2, 2, 2, 5, 4)
    yield single(MS + "Attention", x, weights, bias, None, past, outputs=("f4",) * 2, **causal)
    integers = noise(2, 3, 8, dtype="u1"), fixed(noise(8, 24, dtype="i1")), bias
    scaling = fixed(0.01), fixed(0.004), flags, fixed(128, "u1"), fixed(1, "i1")
    yield single(MS + "QAttention", *integers, *scaling, num_heads=2)
    key, value, three = noise(2, 3, 8, seed=1), noise(2, 3, 8, seed=2), {"outputs": ("f4",) * 3}
    yield single(MS + "MultiHeadAttention", x, key, value, bias, flags, num_heads=2, scale=0.3)
    yield single(MS + "MultiHeadAttention", x, *past, bias, num_heads=2)
    cached = None, None, None, *past
    yield single(MS + "MultiHeadAttention", x, key, value, *cached, **three, **causal)
    places = np.array([[0, 1, 2], [5, 4, 7]])
    for interleaved, positions in itertools.product((0, 1), (places, np.array([2]))):
        inputs = x, positions, fixed(noise(9, 2)), fixed(noise(9, 2, seed=1))
        yield single(MS + "RotaryEmbedding", *inputs, interleaved=interleaved)
        partly = {"num_heads": 1, "rotary_embedding_dim": 4}
        yield single(MS + "RotaryEmbedding", *inputs, interleaved=interleaved, **partly)
    yield from _group_query_attention()


def _group_query_attention():
    name, common = MS + "GroupQueryAttention", {"num_heads": 4, "kv_num_heads": 2}
    common["outputs"] = ("f4",) * 3
    common |= {"causal": 1, "sliding_window_cache": 0, "qk_norm_epsilon": 1e-6}
    common |= {"k_quant_type": "NONE", "v_quant_type": "NONE"}
    angles = fixed(noise(9, 8)), fixed(noise(9, 8, seed=1))
    for steps, room, lengths in ((3, 0, [3, 2]), (1, 4, [5, 3]), (1, 8, [5, 3]), (2, 4, [6])):
        batch = len(lengths)
        parts = [noise(batch, steps, width, seed=n) for n, width in enumerate((64, 32, 32))]
        sizes = np.array(lengths, np.int32) - 1, np.array(max(lengths), np.int32)
        rest = *noise(2, batch, 2, room, 16), *sizes
        yield single(name, *parts, *rest, softcap=2.0, local_window_size=2, **common)
        yield single(
            name, np.concatenate(parts, 2), None, None, *rest, *angles, do_rotary=1, **common
        )


def quantization():
    """Each with its scales constant, and then as inputs."""
    for wrap, dtype in itertools.product((fixed, np.asarray), ("u1", "i1")):
        yield from _quantized(wrap, dtype)


def _quantized(wrap, dtype):
    def scaled(scale, zero=3, kind=dtype):
        return wrap(np.asarray(scale, "f4")), wrap(
            np.broadcast_to(zero, np.shape(scale)).astype(kind)
        )

    def quantized(operator, *inputs, **attributes):
        return single(operator, *inputs, outputs=(dtype,), **attributes)

    x, other = noise(2, 4, 5, 6, dtype=dtype), noise(4, 1, 1, dtype=dtype)
    data, out = scaled(0.05), scaled(0.1, 20)
    channels = [0.01, 0.02, 0.03, 0.04]
    yield quantized("QuantizeLinear", IMAGE, *scaled(channels, [0, 1, 2, 3]))
    yield quantized("QuantizeLinear", IMAGE, *scaled(noise(2, 4, 3, 6) ** 2), axis=2, block_size=3)
    yield single("DequantizeLinear", x, *scaled(channels, [0, 1, 2, 3]))
    yield single("DequantizeLinear", x, *scaled([0.5, 0.0, -1.0, 2.0]))
    kernel, bias = fixed(noise(4, 2, 3, 3, dtype="i1")), fixed(noise(4, dtype="i4"))
    window = {"group": 2, "pads": [1, 0, 1, 2], "strides": [2, 1]}
    weights = scaled(channels, 0, "i1")
    yield quantized("QLinearConv", x, *data, kernel, *weights, *scaled(1.0, 9), bias, **window)
    yield single("ConvInteger", x, kernel, data[1], outputs=("i4",), **window)
    matrix, rows = fixed(noise(6, 4, dtype="i1")), x[0, 0]
    zeros = wrap(np.array([0, 1, -2, 3], "i1"))
    yield quantized("QLinearMatMul", x, *data, matrix, *weights, *scaled(1.0, 9))
    yield single("MatMulInteger", x, matrix, data[1], zeros, outputs=("i4",))
    yield quantized(MS + "QGemm", rows, *data, matrix, *weights, bias, *scaled(1.0, 9))
    yield single(MS + "QGemm", rows.T.copy(), *data, matrix, *weights, bias, transA=1, alpha=0.5)
    scales = weights[0]
    yield single(MS + "MatMulIntegerToFloat", x, matrix, data[0], scales, data[1], zeros, noise(4))
    yield single(MS + "DynamicQuantizeMatMul", IMAGE, matrix, scales, zeros, noise(4))
    yield quantized(MS + "QLinearAdd", x, *data, other, *scaled(0.02), *out)
    yield quantized(MS + "QLinearMul", x, *data, other, *scaled(0.02), *out)
    yield quantized(MS + "QLinearSigmoid", x, *data, *scaled(1 / 256, 0))
    yield quantized(MS + "QLinearLeakyRelu", x, *data, *out, alpha=0.2)
    yield quantized(MS + "QLinearConcat", *out, x, *data, x, *scaled(0.07), axis=1)
    yield quantized(MS + "QLinearWhere", x > 9, x, *data, other, *scaled(0.02), *out)
    for last in (0, 1):
        yield quantized(MS + "QLinearGlobalAveragePool", x, *data, *out, channels_last=last)
        pooling = {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1], "channels_last": last}
        yield quantized(MS + "QLinearAveragePool", x, *data, *out, **pooling)
    for opset in (11, 13) if wrap is fixed else ():
        shares = scaled(1 / 256, np.iinfo(dtype).min)
        model, feeds = quantized(MS + "QLinearSoftmax", x, *data, *shares, axis=2)
        model.graph.node[0].attribute.add(name="opset", i=opset, type="INT")
        yield model, feeds


def _named(*families):
    return {
        f"{family.__name__}-{index}-{model.graph.node[0].op_type}": (model, feeds)
        for family in families
        for index, (model, feeds) in enumerate(family())
    }


CASES = _named(
    old_opsets, movement, windows, resizing, sampling, products, recurrences, selections, signals,
    activations, fused, fused_attention,
)  # fmt: skip
QUANTIZED_CASES = _named(quantization)
