"""Recipes for ONNX's and ONNX Runtime's quantized operators."""

import numpy as np

from .onnx_draw import MS, code, recipe
from .onnx_products import matmul_shapes, padding_mask
from .onnx_windows import convolution_shapes, window


def _scaling(d, dtype, scale=0.05, shape=(), real="f4"):
    """A scale, and a zero point anywhere in the type's range."""
    return d.values(real, shape, scale / 2, scale * 2), d.anywhere(dtype, shape)


def _quantized(d, index, shape, scale=0.05, channels=(), real="f4"):
    return d.anywhere(d.type(index), shape), *_scaling(d, d.type(index), scale, channels, real)


@recipe("QuantizeLinear DequantizeLinear")
@recipe("QuantizeLinear DequantizeLinear", MS)
def conversion(d):
    axis, options = d.axis(len(shape := d.shape(1))), {}
    kinds = ["tensor", *["axis"] * d.has("axis"), *["block"] * d.has("block_size")]
    scales = {"tensor": [], "axis": [shape[axis]], "block": list(shape)}[kind := d.pick(*kinds)]
    if kind == "block":
        options["block_size"] = d.pick(2, 3)
        scales[axis] = -(-shape[axis] // options["block_size"])
    options["axis"] = None if kind == "tensor" else axis
    if d.name == "DequantizeLinear":
        x, scale, zero = _quantized(d, 0, shape, 0.05, scales, d.type(1))
        if d.has("output_dtype") and d.rarely():
            options["output_dtype"], d.oracle = code(d.type(0, True)), "standard"
        return d.node(x, scale, None if x.dtype == np.int32 else d.maybe(zero), **options)
    real = d.type(0, among=lambda dtype: dtype.kind != "i")
    scale, zero = _scaling(d, d.type(2, among=lambda dtype: dtype.itemsize < 4), 0.1, scales, real)
    x, d.steps = d.extreme(real, shape, nan=False), 1
    x = np.clip(x, -6e4, 6e4).astype(real)  # The reference evaluator wraps beyond int32.
    if d.flag():  # Exact quotients, so that halves must round to even.
        scale, d.steps = np.ones_like(scale), 0
    if d.has("output_dtype") and d.rarely():
        return d.node(x, scale, output_dtype=code(zero.dtype), **options)
    return d.node(x, scale, d.maybe(zero), **options)


@recipe("DynamicQuantizeLinear")
def dynamic_quantization(d):
    d.steps = 1
    return d.node(d.tensor(0, d.shape(), *d.pick((-3, 3), (1, 9), (-9, -1), (0, 0))), outputs=3)


@recipe("QLinearConv")
@recipe("QLinearConv", MS)
def convolution(d):
    x, weights, options = convolution_shapes(d)
    if d.has("channels_last") and d.flag():
        x, options["channels_last"] = [x[0], *x[2:], x[1]], 1
    if (d.type(0), d.type(3)) == (np.int8, np.uint8) and len(x) != 4:
        return None  # ONNX Runtime has no kernel, and the reference evaluator is for 2-D.
    kernel, scale, zero = _quantized(d, 3, weights, 0.01, d.pick((), weights[:1]))
    bias, d.steps = d.maybe(d.tensor(8, weights[:1], -9000, 9000)), 1
    operands = *_quantized(d, 0, x), kernel, scale, np.full_like(zero, zero.flat[0])
    return d.node(*operands, *_scaling(d, d.type(0), 0.5), bias, **options)


@recipe("ConvInteger")
def integer_convolution(d):
    *shapes, options = convolution_shapes(d)
    operands = [d.anywhere(d.type(index), shape) for index, shape in enumerate(shapes)]
    d.departs((operands[0].dtype, operands[1].dtype) == (np.int8, np.uint8))
    return d.node(*operands, *(d.maybe(d.anywhere(x.dtype, ())) for x in operands), **options)


def _matrices(d, first, second, real="f4"):
    """Two quantized operands. A plain matrix on the right may have a scale for each column."""
    a, b = matmul_shapes(d, vectors=False)
    a, b = (a[-2:], b[-2:]) if d.name == "QGemm" else (a, b)
    columns = d.pick((), b[-1:]) if len(b) == 2 else ()
    return _quantized(d, first, a, real=real), _quantized(d, second, b, 0.01, columns, real)


@recipe("QLinearMatMul")
def matmul(d):
    (a, b), d.steps = _matrices(d, 0, 3), 1
    return d.node(*a, *b, *_scaling(d, d.type(0), 0.5))


@recipe("MatMulInteger")
def integer_matmul(d):
    a, b = _matrices(d, 0, 1)
    if a[0].ndim == 2 and d.rarely():  # A zero point for each row, which ONNX Runtime lacks.
        a, d.oracle = (a[0], None, d.anywhere(a[0].dtype, (len(a[0]), 1))), "standard"
    return d.node(a[0], b[0], d.maybe(a[2]), d.maybe(b[2]))


@recipe("MatMulIntegerToFloat", MS)
def float_matmul(d):
    (a, b), d.unit = _matrices(d, 0, 1), 10
    bias = d.maybe(d.values("f4", b[0].shape[-1:]))
    return d.node(a[0], b[0], a[1], b[1], d.maybe(a[2]), d.maybe(b[2]), bias)


@recipe("DynamicQuantizeMatMul", MS)
def dynamic_matmul(d):
    (_, (weights, scale, zero)), d.unit = _matrices(d, 1, 1), 10
    x, bias = d.tensor(0, (d.size(), weights.shape[-2])), d.tensor(0, weights.shape[-1:])
    return d.node(x, weights, scale, d.maybe(zero), d.maybe(bias))


@recipe("QGemm", MS)
def gemm(d):
    (a, b), flips = _matrices(d, 0, 3), {"transA": d.pick(0, 1), "transB": d.pick(0, 1)}
    bias = d.maybe(d.tensor(6, d.narrower([len(a[0]), b[0].shape[1]]), -9000, 9000))
    a, b = (
        (x[0].T.copy(), *x[1:]) if flip else x
        for x, flip in zip((a, b), flips.values(), strict=True)
    )
    result, d.steps, d.unit = d.pick((), _scaling(d, d.type(0), 0.5)), 1, 10
    return d.node(*a, *b, bias, *result, **flips)


@recipe("MatMulNBits", MS)
def narrow_matmul(d):
    bits, block, depth, columns = d.pick(2, 4, 4, 8), d.pick(16, 32), d.between(8, 70), d.size(9)
    blocks, d.unit = -(-depth // block), 10
    packed = d.anywhere("u1", (columns, blocks, block * bits // 8))
    scales = d.tensor(0, (columns, blocks), -1 / 2**bits, 1 / 2**bits)
    zeros = d.anywhere("u1", (columns, -(-blocks * bits // 8)))
    zeros = d.pick(None, zeros, d.tensor(0, scales.shape, 0, 2**bits))
    inputs = d.tensor(0, [*d.shape(1, 2), depth]), packed, scales, zeros, None
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    return d.node(*inputs, d.maybe(d.tensor(0, [columns])), **sizes)


def _optional_zero(d, operand):
    return *operand[:-1], None if d.rarely() else operand[-1]


@recipe("QLinearAdd QLinearMul", MS)
def arithmetic(d):
    shape, d.steps = d.shape(1), 1
    shapes = (shape, d.narrower(shape))[:: d.pick(1, -1)]
    a, b = (_optional_zero(d, _quantized(d, 0, each)) for each in shapes)
    return d.node(*a, *b, *_scaling(d, d.type(), 0.2))


@recipe("QLinearLeakyRelu QLinearSigmoid", MS)
def activation(d):
    x, d.steps = _optional_zero(d, _quantized(d, 0, d.shape())), 1
    return d.node(*x, *_scaling(d, d.type(), 0.01))


@recipe("QLinearSoftmax", MS)
def softmax(d):
    shape, d.steps = d.shape(2), 1
    result = np.float32(1 / 256), np.array(np.iinfo(d.type()).min, d.type())
    options = {"axis": d.axis(len(shape)), "opset": d.pick(11, 13)}
    return d.node(*_quantized(d, 0, shape), *result, **options)


@recipe("QLinearAveragePool QLinearGlobalAveragePool", MS)
def pooling(d):
    (sizes, options), last, d.steps = window(d), d.pick(0, 1), 1
    shape = [d.size(2), *sizes, d.size()] if last else [d.size(2), d.size(), *sizes]
    return d.node(*_quantized(d, 0, shape), *_scaling(d, d.type()), channels_last=last, **options)


@recipe("QLinearConcat", MS)
def concat(d):
    shape, dtype, d.steps = d.shape(1), d.type(1), 1
    parts = [(d.anywhere(dtype, shape), *_scaling(d, dtype)) for _ in range(d.pick(1, 2, 3))]
    return d.node(*_scaling(d, dtype), *sum(parts, ()), axis=d.axis(len(shape)))


@recipe("QLinearWhere", MS)
def where(d):
    shape, d.steps = d.shape(1), 1
    d.constant_shares = (0, 1)  # ONNX Runtime crashes on a mixture.
    a, b = (_quantized(d, 1, d.narrower(shape)) for _ in range(2))
    return d.node(d.tensor(0, shape), *a, *b, *_scaling(d, d.type(1)))


@recipe("QAttention", MS)
def attention(d):
    (batch, steps, heads, depth), d.unit = (d.size(4) for _ in range(4)), 3
    d.type(0, among=lambda dtype: dtype == np.uint8)  # ONNX Runtime has no other kernel.
    x, width = _quantized(d, 0, (batch, steps, 6), 0.004), 3 * heads * depth
    weights = _quantized(d, 1, (6, width), 0.004, d.pick((), [width]))
    inputs = x[0], weights[0], d.values("f4", [width], -1, 1), x[1], weights[1]
    mask = padding_mask(d, batch, steps, steps)
    options = {"num_heads": heads, "scale": d.maybe(0.5), "mask_filter_value": -3.4e38}
    return d.node(*inputs, mask, d.maybe(x[2]), d.maybe(weights[2]), **options)


@recipe("DynamicQuantizeLSTM", MS)
def lstm(d):
    """One step from zeros: ONNX Runtime rounds the state to 8 bits too, and we do not."""
    batch, features, units = (d.size() for _ in range(3))
    shapes = (1, features, 4 * units), (1, units, 4 * units)
    (w, *w_scaling), (r, *r_scaling) = (_quantized(d, 1, shape, 0.004, [1]) for shape in shapes)
    inputs = d.tensor(0, (1, batch, features)), w, r, d.maybe(d.tensor(0, (1, 8 * units)))
    options = {"hidden_size": units, "direction": d.pick("forward", "reverse"), "outputs": 3}
    return d.node(*inputs, *[None] * 4, *w_scaling, *r_scaling, **options)


@recipe("GatherBlockQuantized", MS)
def narrow_gather(d):
    bits, block, rows, blocks = d.pick(4, 8), d.pick(16, 32), d.size(9), d.size(4)
    packed = d.anywhere("u1", (rows, blocks * block * bits // 8))
    scales = d.tensor(2, (rows, blocks), -1 / 2**bits, 1 / 2**bits)
    zeros = d.maybe(d.anywhere("u1", (rows, -(-blocks * bits // 8))))
    indices = d.tensor(1, d.shape(1, 2), -rows, rows - 1)
    options = {"bits": bits, "block_size": block, "gather_axis": 0, "quantize_axis": d.pick(1, -1)}
    return d.node(packed, indices, scales, zeros, **options)
