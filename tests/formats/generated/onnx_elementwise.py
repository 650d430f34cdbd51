"""Recipes for ONNX's elementwise operators, reductions and normalizations."""

import numpy as np

from .draw import is_float
from .onnx_draw import MS, code, recipe


@recipe(
    """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor
    Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Log1p Mish Neg Not Reciprocal Relu
    Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu
    OptionalGetElement OptionalHasElement Size"""
)
@recipe("Gelu QuickGelu", MS)
def unary(d):
    if d.name.startswith("Optional") and d.opset < 18:
        return None
    d.oracle = "float32" if d.name == "Sign" else d.oracle  # Only its float16 kernel loses NaN.
    return d.node(d.extreme(d.type(), d.shape(empty=True)))


@recipe("Shrink")
def shrink(d):
    x = d.extreme(d.type(), d.shape()) if is_float(d.type()) else d.tensor(0, d.shape(), -99, 99)
    lambd, bias = d.pick(None, 5.0, 1.5, 300.0), d.pick(None, 2.0, 0.5, -3.0)
    if x.dtype.kind == "u":  # A result below zero is not defined.
        x[x == 1] = 2
    return d.node(x, lambd=lambd, bias=bias)


@recipe("Dropout")
def dropout(d):
    ratio = d.maybe(np.float32(0.25))
    return d.node(d.tensor(0, d.shape()), ratio=ratio, outputs=d.pick(1, 2) if d.opset > 11 else 1)


def _shapes(d):
    shape = d.shape(empty=True)
    return (shape, d.narrower(shape))[:: d.pick(1, -1)]


@recipe(
    """Add And BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual Less LessOrEqual Mul Or
    Sub Xor"""
)
def binary(d):
    return d.node(*(d.extreme(d.type(), shape) for shape in _shapes(d)))


@recipe("Div Mod")
def division(d):
    a, b = (d.extreme(d.type(), shape) for shape in _shapes(d))
    if not is_float(a.dtype):  # Processors trap on these.
        b[(b == 0) | ((b == -1) & (a == np.iinfo(a.dtype).min).any())] = 7
    return d.node(a, b, fmod=1 if is_float(a.dtype) and d.opset < 28 else d.pick(None, 0, 1))


@recipe("Pow")
def power(d):
    first, second = _shapes(d)
    if is_float(d.type(0)):
        return d.node(d.tensor(0, first), np.round(2 * d.tensor(1, second)) // d.type(1).type(2))
    return d.node(d.tensor(0, first, -9, 9), d.values("i4", second, 0, 7).astype(d.type(1)))


@recipe("BitShift")
def bit_shift(d):
    first, second = _shapes(d)
    counts = d.tensor(1, second, 0, 8 * d.type().itemsize - 1)
    return d.node(d.extreme(d.type(), first), counts, direction=d.pick("LEFT", "RIGHT"))


@recipe("Max Min Sum Mean")
def variadic(d):
    shape = d.shape()
    rest = [d.narrower(shape) if d.opset > 7 else shape for _ in range(d.pick(0, 1, 2, 3))]
    if d.name in ("Max", "Min"):
        return d.node(*(d.extreme(d.type(), each) for each in (shape, *rest)))
    draw, d.oracle = d.pick(d.tensor, d.large), "float32"
    return d.node(*(draw(0, each) for each in (shape, *rest)))


@recipe("PRelu")
def prelu(d):
    return d.node(d.extreme(d.type(), shape := d.shape()), d.tensor(1, d.narrower(shape)))


@recipe("SwiGLU GeGLU")
def gated(d):
    return d.node(d.tensor(0, shape := d.shape(1), -30, 30), d.tensor(1, shape))


@recipe("BiasGelu FastGelu", MS)
def biased(d):
    bias = d.tensor(1, (shape := d.shape(1))[-1:])
    if d.rarely():
        d.oracle = "float32"
        return d.node(d.large(0, shape), d.large(1, shape[-1:]))
    return d.node(d.tensor(0, shape, -9, 9), bias if d.name == "BiasGelu" else d.maybe(bias))


@recipe("Clip")
def clip(d):
    low, high = (d.maybe(d.extreme(d.type(), (), nan=False)) for _ in range(2))
    x = d.extreme(d.type(), d.shape())
    if d.opset < 12 and is_float(x.dtype) and x.dtype != np.float32:
        x[np.isinf(x)] = 0  # ONNX Runtime has only float32's default bounds there.
    return d.node(x, min=low, max=high)


@recipe("Where")
def where(d):
    shape = d.shape(empty=True)
    choices = (d.extreme(d.type(1), d.narrower(shape)) for _ in range(2))
    return d.node(d.tensor(0, d.narrower(shape)), *choices)


@recipe("Cast CastLike")
def cast(d):
    """A float beyond an integer type's range has no defined result."""
    source, target = d.type(0), d.type(0, output=True)
    bounded = is_float(source) and target.kind in "iu"
    x = d.tensor(0, d.shape(), -99 * (target.kind == "i"), 99)
    x = x if bounded else d.extreme(source, x.shape)
    return d.node(x, np.zeros(1, target), to=code(target))


@recipe("BitCast")
def bit_cast(d):
    source = d.type(0, among=lambda dtype: dtype.kind != "b")
    target = d.type(0, True, lambda dtype: dtype.itemsize == source.itemsize and dtype.kind != "b")
    return d.node(d.extreme(source, d.shape()), to=code(target))


@recipe("ReduceMax ReduceMin")
def extremes(d):
    shape = d.shape(empty=d.opset >= 20)
    return d.node(d.extreme(d.type(), shape, nan=False), axes=d.maybe(d.axes(len(shape))))


@recipe(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean ReduceProd ReduceSum
    ReduceSumSquare"""
)
def reduction(d):
    shape = d.shape(empty=d.name in ("ReduceSum", "ReduceProd", "ReduceL1"))
    spans = {"ReduceLogSum": (1, 9), "ReduceProd": (-1.5, 1.5)}
    x = d.tensor(0, shape, *spans.get(d.name, d.pick((-3, 3), (0, 300))))
    d.unit = max(x.size, 1) ** 0.5
    d.departs(d.name == "ReduceLogSumExp" and not is_float(x.dtype))
    return d.node(x, axes=d.maybe(d.axes(len(shape))))


@recipe("ArgMax ArgMin Hardmax")
def position(d):
    shape = d.shape(2 if d.name == "Hardmax" else 1)
    return d.node(d.extreme(d.type(), shape, nan=False), axis=d.maybe(d.axis(len(shape))))


@recipe("CumSum CumProd")
def cumulative(d):
    shape = d.shape(1, empty=True)
    d.unit = 6
    return d.node(d.tensor(0, shape, -1.5, 2), axis=d.axis(len(shape)))


@recipe("Softmax LogSoftmax LogCumSumExp")
def softmax(d):
    x = d.tensor(0, shape := d.shape(2), *d.pick((-3, 3), (-90, 90), (-6e4, 6e4)))
    return d.node(x, axis=d.maybe(d.axis(len(shape))))


@recipe("LpNormalization")
def lp_normalization(d):
    x = d.tensor(0, shape := d.shape(1), *d.pick((-3, 3), (0, 0), (-6e4, 6e4)))
    return d.node(x, axis=d.maybe(d.axis(len(shape))), p=d.pick(None, 1, 2))


def _spread(d, shape):
    """At times so wide that squares overflow float16."""
    return d.tensor(0, shape, *d.pick((-3, 3), (-3, 3), (-900, 900)))


@recipe("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def layer_normalization(d):
    shape = [*d.shape(0, 3), d.between(4, 20)]
    axis = d.maybe(d.axis(len(shape)))
    tail = shape[-1 if axis is None else axis :]
    x, scale = _spread(d, shape), d.tensor(0, d.pick(tail, tail, d.narrower(shape)))
    outputs = d.pick(1, 3) if d.name == "LayerNormalization" else 1
    return d.node(x, scale, d.maybe(d.tensor(0, tail)), axis=axis, outputs=outputs)


@recipe("SkipLayerNormalization SkipSimplifiedLayerNormalization", MS)
def skip_normalization(d):
    shape = [d.size(), d.size(), d.between(4, 20)]
    skip = d.tensor(1, d.pick(shape, shape[1:], [1, *shape[1:]]))
    scale, *rest = (d.tensor(2, shape[-1:]) for _ in range(3))
    if d.rarely():
        return d.node(d.large(0, shape), d.large(1, skip.shape), scale)
    return d.node(_spread(d, shape), skip, scale, *map(d.maybe, rest))


@recipe("EmbedLayerNormalization", MS)
def embedding(d):
    shape, width, segmented = (d.size(3), d.size()), d.between(4, 20), d.flag()
    draw = d.pick(d.tensor, d.tensor, d.large)
    words, places, segments = (draw(2, (rows, width)) for rows in (9, 7, 2))
    mask = (np.arange(shape[1]) < d.values("i4", (shape[0], 1), 0, 6)).astype("i4")
    ids = d.tensor(0, shape, 0, 8), d.tensor(0, shape, 0, 1) if segmented else None
    tables = words, places, segments if segmented else None, *d.tensor(2, (2, width))
    positions = d.maybe(d.tensor(0, d.pick(shape, (1, shape[1])), 0, 6))
    return d.node(*ids, *tables, d.maybe(mask), positions, outputs=d.pick(2, 3))


@recipe("BatchNormalization")
def batch_normalization(d):
    training = d.opset >= 14 and d.rarely()
    shape = [d.between(4, 6), *d.shape(1, 3)]
    vectors = [d.tensor(i, shape[1:2], *((0.1, 3) if i == 4 else (-3, 3))) for i in range(1, 5)]
    d.unit = 10
    options = {"training_mode": 1, "outputs": 3, "momentum": d.maybe(0.75)} if training else {}
    return d.node(d.tensor(0, shape), *vectors, **options)


@recipe("InstanceNormalization GroupNormalization")
def group_normalization(d):
    groups = d.size(3)
    shape = [d.size(3), groups * d.size(3), d.between(4, 9), *d.shape(0, 2)]
    return d.node(_spread(d, shape), *d.tensor(1, (2, shape[1])), num_groups=groups)


@recipe("MeanVarianceNormalization")
def mean_variance_normalization(d):
    shape = [d.between(3, 5) for _ in range(4)]
    return d.node(_spread(d, shape), axes=d.pick(None, [1, 2], [2, 3], [0, 1, 2, 3]))


@recipe("LRN")
def local_response_normalization(d):
    options = {"alpha": d.maybe(0.5), "beta": d.maybe(0.6), "bias": d.maybe(2.0)}
    # ONNX Runtime keeps a running sum, in which large squares would swamp small ones.
    x = d.tensor(0, d.shape(4, 4), *d.pick((-3, 3), (300, 900)))
    return d.node(x, size=d.pick(1, 3, 5), **options)


@recipe("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(d):
    shape = d.shape(2)
    labels = d.tensor(1, [shape[0], *shape[2:]], 0, shape[1] - 1)
    options = {"reduction": d.pick(None, "none", "sum", "mean"), "ignore_index": d.maybe(1)}
    weights, d.unit = d.maybe(d.tensor(0, shape[1:2], 0.5, 2)), labels.size**0.5
    return d.node(d.tensor(0, shape), labels, weights, outputs=d.pick(1, 2), **options)
