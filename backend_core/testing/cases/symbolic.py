"""Cases that are ONNX models with symbolic dimensions, which `conform` runs at several sizes."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from ... import layers
from ...graph.constant import Array
from ...graph.tensor import Tensor
from ...runtime.load import read
from .builder import CaseBuilder
from .case import Case

SIZES: tuple[Mapping[str, int], ...] = tuple(
    dict(zip("nhw", sizes, strict=True))
    for sizes in [(2, 6, 7), (3, 9, 12), (2, 7, 6), (1, 4, 4), (5, 35, 19), (2, 6, 7), (2, 6, 8)]
)
"""The values of the symbols n, h and w for successive runs of one model.

They grow and shrink, keep the number of elements in another shape, and return to an earlier shape.
"""

_IMAGE = "float[n, 3, h, w] x"
_ROWS = "float[n, h, 5] x"
_SCALES = "<float s = {0.02}, int8 z = {-3}, int8 o = {0}, float k = {0.005}, float r = {0.04}>"
_CONVOLUTION = "Conv<pads = [1, 1, 1, 1]>(x, filters)"
_QUANTIZED = "(x, s, z, {}, k, o, r, z)"

# For each: the layer, its type, the inputs, and the nodes. The output is `y`.
_MODELS: dict[str, tuple[type[layers.Descriptor] | str, str, str, str]] = {
    "plain": (layers.Convolution, "float32*", _IMAGE, f"y = {_CONVOLUTION}"),
    "depthwise": (layers.Convolution, "float32", _IMAGE, "y = Conv<group = 3>(x, taps)"),
    "quantized": (
        layers.Convolution,
        "qint8",
        "int8[n, 3, h, w] x",
        "y = QLinearConv" + _QUANTIZED.format("filters8"),
    ),
    "spread": (layers.TransposeConvolution, "float32", _IMAGE, "y = ConvTranspose(x, taps)"),
    "dense": (layers.MatMul, "float32*", "float[h, 5] x", "y = Gemm<transB = 1>(x, rows)"),
    "constant": (layers.MatMul, "float32", _ROWS, "y = MatMul(x, columns)"),
    "batched": (layers.MatMul, "float32", "float[n, h, w] x, float[n, w, h] b", "y = MatMul(x, b)"),
    "bytes": (
        layers.MatMul,
        "qint8",
        "int8[h, 5] x",
        "y = QLinearMatMul" + _QUANTIZED.format("columns8"),
    ),
    "relu": (layers.Activation, "float32*", _IMAGE, "y = Relu(x)"),
    "sigmoid": (layers.Activation, "float32", _IMAGE, "y = Sigmoid(x)"),
    "exp": (layers.Unary, "float32", _IMAGE, "y = Exp(x)"),
    "add": (layers.Binary, "float32*", f"{_IMAGE}, float[n, 3, h, w] b", "y = Add(x, b)"),
    "broadcast": (layers.Binary, "float32", f"{_IMAGE}, float[h, 1] b", "y = Mul(x, b)"),
    "max": (layers.Pooling, "float32", _IMAGE, "y = MaxPool<kernel_shape = [2, 2]>(x)"),
    "average": (layers.Pooling, "float32", _IMAGE, "y = AveragePool<kernel_shape = [3, 2]>(x)"),
    "mean": (layers.Reduce, "float32", _IMAGE, "y = ReduceMean<axes = [2, 3]>(x)"),
    "rows": (layers.Softmax, "float32", _IMAGE, "y = Softmax(x)"),
    "scaled": (layers.LayerNormalization, "float32", _ROWS, "y = LayerNormalization(x, vector)"),
    "to_last": (layers.Transpose, "float32", _IMAGE, "y = Transpose<perm = [0, 2, 3, 1]>(x)"),
    "twice": (layers.Concat, "float32", _IMAGE, "y = Concat<axis = 2>(x, x)"),
    "flatten": (layers.Reshape, "float32", _IMAGE, "y = Flatten(x)"),
    "same_strided": (
        layers.Convolution,
        "float32",
        _IMAGE,
        'y = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, filters)',
    ),
    "global": (layers.Pooling, "float32", _IMAGE, "y = GlobalMaxPool(x)"),
    "doubled": (layers.Resize, "float32", _IMAGE, 'y = Resize<mode = "linear">(x, , zoom)'),
    "border": (layers.Pad, "float32", _IMAGE, 'y = Pad<mode = "reflect">(x, margins)'),
    "slopes": (layers.Prelu, "float32", _ROWS, "y = PRelu(x, vector)"),
    "fused": ("chain", "float32", _IMAGE, f"c = {_CONVOLUTION} y = Relu(c)"),
}
_WEIGHTS = {
    "filters": (4, 3, 3, 3),
    "taps": (3, 1, 3, 3),
    "rows": (7, 5),
    "columns": (5, 7),
    "vector": (5,),
}
_ATTRIBUTES: dict[str, Array] = {
    "zoom": np.array([1, 1, 2, 2], np.float32),
    "margins": np.array([0, 0, 1, 2, 0, 0, 2, 1], np.int64),
}


@dataclass(frozen=True)
class SymbolicCase(Case):
    """A conformance case from an ONNX model with symbolic dimensions, to run at several sizes.

    Its `network` is the model fixed at the first of `SIZES`.
    """

    key: str = field(repr=False, compare=False)

    def model(self) -> bytes:
        return _model(self.key)

    def inputs_at(self, sizes: Mapping[str, int], seed: int) -> dict[str, Array]:
        net = CaseBuilder(self.type, np.random.default_rng(seed))
        shapes = _shapes(self.key, sizes)
        for shape in shapes.values():
            net.data(shape, type="int8" if net.quantized else None)
        return dict(zip(shapes, net.sample(net.random).values(), strict=True))


def cases() -> Iterator[Case]:
    for key, (layer, kind, *_) in _MODELS.items():
        name = layer if isinstance(layer, str) else layer.__name__
        recipe = functools.partial(_at_first_size, key=key)
        yield SymbolicCase(name, f"sizes_{key}", kind.rstrip("*"), "*" in kind, recipe, key)


@functools.cache
def _model(key: str) -> bytes:
    from onnx import numpy_helper, parser

    _, kind, inputs, nodes = _MODELS[key]
    result, constants = ("int8", _SCALES) if kind == "qint8" else ("float", "")
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    model = parser.parse_model(f"{header} g ({inputs}) => ({result}[] y) {constants} {{{nodes}}}")
    used = {name for node in model.graph.node for name in node.input}
    for name, shape in _WEIGHTS.items():
        values = np.random.default_rng(0).uniform(-0.5, 0.5, shape).astype(np.float32)
        for each, array in ((name, values), (f"{name}8", (values * 250).astype(np.int8))):
            if each in used:
                model.graph.initializer.append(numpy_helper.from_array(array, each))
    model.graph.initializer.extend(
        numpy_helper.from_array(array, name) for name, array in _ATTRIBUTES.items() if name in used
    )
    return bytes(model.SerializeToString())


def _shapes(key: str, sizes: Mapping[str, int]) -> dict[str, list[int]]:
    from onnx import load_from_string

    return {
        x.name: [sizes.get(size.dim_param, size.dim_value) for size in x.type.tensor_type.shape.dim]
        for x in load_from_string(_model(key)).graph.input
    }


def _at_first_size(net: CaseBuilder, key: str) -> Tensor:
    """Add the layers of the model `key` to `net`, at `SIZES[0]`, and return the output.

    The casts that give ONNX's plain integers their quantization parameters are left out.
    """
    network = read(_model(key), shapes=_shapes(key, SIZES[0]))
    tensors: dict[Tensor, Tensor] = {}

    def operand(x: Tensor) -> Tensor:
        if not x.constant and x not in tensors:
            draw = functools.partial(_uniform, x)
            tensors[x] = net.drawn(x.info, draw)
        return tensors.get(x, x)

    for layer in network:
        if not isinstance(layer.descriptor, layers.Cast):
            y = net.apply(
                layer.descriptor,
                *map(operand, layer.inputs),
                quantization=layer.output.quantization,
            )
            tensors[layer.output] = y
    return y


def _uniform(x: Tensor, random: np.random.Generator) -> Array:
    return random.uniform(*((-2, 3) if x.info.is_float else (-128, 128)), x.shape)
