"""The network builder."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...sizes import is_symbolic
from ..layers.base import Layout, Padding, require, split_shape
from ..layers.elementwise import (
    Activation,
    ActivationFunction,
    Binary,
    BinaryFunction,
    Cast,
    Comparison,
    Dequantize,
    Prelu,
    Quantize,
    Relation,
    Select,
    Unary,
    UnaryFunction,
)
from ..layers.linear import Convolution, MatMul, TransposeConvolution
from ..layers.normalization import (
    Attention,
    BatchNormalization,
    GroupNormalization,
    L2Normalization,
    LayerNormalization,
    Softmax,
)
from ..layers.reduction import ArgMinMax, CumulativeSum, Reduce, ReduceFunction
from ..layers.spatial import Coordinates, NearestRule, Pooling, PoolingFunction, Resize, ResizeMode
from ..layers.window import same_padding
from ..tensor import INTEGERS, Quantization, Tensor, as_dtype
from .assembly import LayerOptions
from .movement import Shaping

Operand = Tensor | ArrayLike
"""A tensor, or data that becomes a constant."""
Sizes = int | Sequence[int]
PaddingLike = Literal["same"] | int | Sequence[int | tuple[int, int]]


class Network(Shaping):
    """A model with static shapes, built one layer at a time.

    >>> net = Network()
    >>> x = net.input("x", (1, 3, 8, 8))
    >>> y = net.convolution(x, np.ones((4, 3, 3, 3)), padding="same", name="stem")
    >>> net.output("y", net.relu(y))

    Arrays and numbers become constants of the type of the tensor beside them. Each method stands
    for a class in `backend_core.layers`, which says what it computes; `layer` and `apply` take
    any of those directly.
    """

    def convolution(
        self,
        x: Tensor,
        weights: Operand,
        bias: Operand | None = None,
        *,
        strides: Sizes = 1,
        dilations: Sizes = 1,
        padding: PaddingLike = 0,
        groups: int = 1,
        layout: Layout = "channels_first",
        **options: Unpack[LayerOptions],
    ) -> Tensor:
        operands = self._weighted(x, weights, bias)
        with self._adding(Convolution, options):
            steps, gaps, pads = _window(
                x, operands[1].shape[2:], strides, dilations, padding, layout
            )
        descriptor = Convolution(
            strides=steps, dilations=gaps, padding=pads, groups=groups, layout=layout
        )
        return self.apply(descriptor, *operands, **options)

    def transpose_convolution(
        self,
        x: Tensor,
        weights: Operand,
        bias: Operand | None = None,
        *,
        strides: Sizes = 1,
        dilations: Sizes = 1,
        padding: int | Sequence[int | tuple[int, int]] = 0,
        output_padding: Sizes = 0,
        output_sizes: Sequence[int] | None = None,
        groups: int = 1,
        layout: Layout = "channels_first",
        **options: Unpack[LayerOptions],
    ) -> Tensor:
        """Add a transposed convolution.

        `output_sizes`, one for each spatial axis, overrides `padding` and `output_padding`.
        """
        operands = self._weighted(x, weights, bias)
        with self._adding(TransposeConvolution, options):
            steps, gaps, pads = _window(x, (), strides, dilations, padding, layout)
            descriptor = TransposeConvolution(
                strides=steps,
                dilations=gaps,
                padding=pads,
                output_padding=_each(output_padding, len(steps)),
                groups=groups,
                layout=layout,
            )
            if output_sizes is not None:
                descriptor = descriptor.reaching(output_sizes, [t.info for t in operands])
        return self.apply(descriptor, *operands, **options)

    def matmul(
        self,
        a: Operand,
        b: Operand,
        bias: Operand | None = None,
        *,
        transpose_a: bool = False,
        transpose_b: bool = False,
        **options: Unpack[LayerOptions],
    ) -> Tensor:
        """Add `a @ b + bias`, with either matrix first transposed if its flag is set.

        As in `numpy.matmul`, a vector operand counts as a matrix, and its axis is then dropped.
        """
        left, right, *rest = self._weighted(self._pair(a, b)[0], b, bias)
        dropped = []
        if left.rank == 1:
            left, transpose_a = self.reshape(left, (1, *left.shape)), False
            dropped.append(-2)
        if right.rank == 1:
            right, transpose_b = self.reshape(right, (1, *right.shape)), True
            dropped.append(-1)
        y = self.apply(MatMul(transpose_a, transpose_b), left, right, *rest, **options)
        kept = [size for axis, size in enumerate(y.shape, -y.rank) if axis not in dropped]
        return self.reshape(y, kept) if dropped else y

    def fully_connected(
        self,
        x: Tensor,
        weights: Operand,
        bias: Operand | None = None,
        **options: Unpack[LayerOptions],
    ) -> Tensor:
        """Add `x @ weights.T + bias`. The weights are [outputs, inputs]."""
        return self.matmul(x, weights, bias, transpose_b=True, **options)

    def pooling(
        self,
        x: Tensor,
        function: PoolingFunction,
        window: Sizes | None = None,
        *,
        strides: Sizes | None = None,
        dilations: Sizes = 1,
        padding: PaddingLike = 0,
        ceil_mode: bool = False,
        count_padding: bool = False,
        layout: Layout = "channels_first",
        **options: Unpack[LayerOptions],
    ) -> Tensor:
        """Add a pooling layer. With no `window` it is global; `strides` default to the window."""
        with self._adding(Pooling, options):
            spatial = split_shape(x.shape, layout)[2]
            sizes = spatial if window is None else _each(window, len(spatial))
            strides = sizes if strides is None else strides
            steps, gaps, pads = _window(x, sizes, strides, dilations, padding, layout)
        descriptor = Pooling(function, sizes, ceil_mode, count_padding, layout=layout).changed(
            strides=steps, dilations=gaps, padding=pads
        )
        return self.apply(descriptor, x, **options)

    def resize(
        self,
        x: Tensor,
        shape: Sequence[int],
        mode: ResizeMode = "nearest",
        coordinates: Coordinates = "half_pixel",
        nearest: NearestRule = "half_up",
        **options: Unpack[LayerOptions],
    ) -> Tensor:
        """Resample `x` to `shape`, which is the whole shape of the output."""
        return self.apply(Resize(tuple(shape), mode, coordinates, nearest), x, **options)

    def activation(
        self,
        x: Tensor,
        function: ActivationFunction,
        alpha: float | None = None,
        beta: float | None = None,
        **options: Unpack[LayerOptions],
    ) -> Tensor:
        """Apply an activation function.

        `alpha` and `beta` default to the function's usual values; clip is then ReLU6.
        """
        usual = _USUAL_PARAMETERS.get(function, (0.0, 0.0))
        alpha, beta = usual[0] if alpha is None else alpha, usual[1] if beta is None else beta
        return self.apply(Activation(function, float(alpha), float(beta)), x, **options)

    def relu(self, x: Tensor, **options: Unpack[LayerOptions]) -> Tensor:
        return self.activation(x, "relu", **options)

    def prelu(self, x: Tensor, slope: Operand, **options: Unpack[LayerOptions]) -> Tensor:
        return self.apply(Prelu(), *self._pair(x, slope), **options)

    def unary(self, x: Tensor, function: UnaryFunction, **options: Unpack[LayerOptions]) -> Tensor:
        return self.apply(Unary(function), x, **options)

    def binary(
        self, a: Operand, b: Operand, function: BinaryFunction, **options: Unpack[LayerOptions]
    ) -> Tensor:
        return self.apply(Binary(function), *self._pair(a, b), **options)

    def add(self, a: Operand, b: Operand, **options: Unpack[LayerOptions]) -> Tensor:
        return self.binary(a, b, "add", **options)

    def subtract(self, a: Operand, b: Operand, **options: Unpack[LayerOptions]) -> Tensor:
        return self.binary(a, b, "subtract", **options)

    def multiply(self, a: Operand, b: Operand, **options: Unpack[LayerOptions]) -> Tensor:
        return self.binary(a, b, "multiply", **options)

    def divide(self, a: Operand, b: Operand, **options: Unpack[LayerOptions]) -> Tensor:
        return self.binary(a, b, "divide", **options)

    def maximum(self, a: Operand, b: Operand, **options: Unpack[LayerOptions]) -> Tensor:
        return self.binary(a, b, "maximum", **options)

    def minimum(self, a: Operand, b: Operand, **options: Unpack[LayerOptions]) -> Tensor:
        return self.binary(a, b, "minimum", **options)

    def compare(
        self, a: Operand, b: Operand, relation: Relation, **options: Unpack[LayerOptions]
    ) -> Tensor:
        return self.apply(Comparison(relation), *self._pair(a, b), **options)

    def select(
        self, condition: Tensor, a: Operand, b: Operand, **options: Unpack[LayerOptions]
    ) -> Tensor:
        return self.apply(Select(), condition, *self._pair(a, b), **options)

    def cast(self, x: Tensor, dtype: DTypeLike, **options: Unpack[LayerOptions]) -> Tensor:
        """Convert the stored values of `x` to `dtype`, dropping any quantization parameters.

        An unquantized `x` that already has that type is returned as it is.
        """
        unchanged = x.dtype == as_dtype(dtype) and not x.quantization
        return x if unchanged else self.apply(Cast(as_dtype(dtype)), x, **options)

    def quantize(
        self, x: Tensor, dtype: DTypeLike, to: Quantization, **options: Unpack[LayerOptions]
    ) -> Tensor:
        return self.apply(Quantize(as_dtype(dtype), to), x, **options)

    def dequantize(
        self, x: Tensor, dtype: DTypeLike = np.float32, **options: Unpack[LayerOptions]
    ) -> Tensor:
        return self.apply(Dequantize(as_dtype(dtype)), x, **options)

    def reduce(
        self,
        x: Tensor,
        function: ReduceFunction,
        axes: Sizes | None = None,
        keep_dims: bool = False,
        **options: Unpack[LayerOptions],
    ) -> Tensor:
        """Reduce `x` with `function` over `axes`, or over all axes by default."""
        chosen = tuple(range(x.rank)) if axes is None else _each(axes, 1)
        return self.apply(Reduce(function, chosen, keep_dims), x, **options)

    def arg_min_max(
        self,
        x: Tensor,
        function: Literal["min", "max"],
        axis: int,
        keep_dims: bool = False,
        dtype: DTypeLike = np.int64,
        **options: Unpack[LayerOptions],
    ) -> Tensor:
        return self.apply(ArgMinMax(function, axis, keep_dims, as_dtype(dtype)), x, **options)

    def cumulative_sum(
        self,
        x: Tensor,
        axis: int,
        exclusive: bool = False,
        reverse: bool = False,
        **options: Unpack[LayerOptions],
    ) -> Tensor:
        return self.apply(CumulativeSum(axis, exclusive, reverse), x, **options)

    def softmax(
        self,
        x: Tensor,
        axis: int = -1,
        beta: float = 1.0,
        log: bool = False,
        **options: Unpack[LayerOptions],
    ) -> Tensor:
        return self.apply(Softmax(axis, beta, log), x, **options)

    def batch_normalization(
        self,
        x: Tensor,
        scale: Operand,
        offset: Operand,
        mean: Operand,
        variance: Operand,
        axis: int = 1,
        epsilon: float = 1e-5,
        **options: Unpack[LayerOptions],
    ) -> Tensor:
        operands = self._beside(x, scale, offset, mean, variance)
        return self.apply(BatchNormalization(axis, epsilon), x, *operands, **options)

    def layer_normalization(
        self,
        x: Tensor,
        scale: Operand | None = None,
        offset: Operand | None = None,
        axis: int = -1,
        epsilon: float = 1e-5,
        rms: bool = False,
        **options: Unpack[LayerOptions],
    ) -> Tensor:
        operands = self._beside(x, 1 if scale is None and offset is not None else scale, offset)
        return self.apply(LayerNormalization(axis, epsilon, rms), x, *operands, **options)

    def group_normalization(
        self,
        x: Tensor,
        scale: Operand,
        offset: Operand,
        groups: int | None = None,
        epsilon: float = 1e-5,
        layout: Layout = "channels_first",
        **options: Unpack[LayerOptions],
    ) -> Tensor:
        """Normalize over groups of channels. With no `groups`, this is instance normalization."""
        with self._adding(GroupNormalization, options):
            groups = max(split_shape(x.shape, layout)[1], 1) if groups is None else groups
        operands = self._beside(x, scale, offset)
        return self.apply(GroupNormalization(groups, epsilon, layout), x, *operands, **options)

    def l2_normalization(
        self, x: Tensor, axis: int = -1, epsilon: float = 1e-12, **options: Unpack[LayerOptions]
    ) -> Tensor:
        return self.apply(L2Normalization(axis, epsilon), x, **options)

    def attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Operand | None = None,
        scale: float | None = None,
        **options: Unpack[LayerOptions],
    ) -> Tensor:
        """Add scaled dot-product attention. `scale` defaults to 1 / sqrt(the query's last size)."""
        if scale is None:
            scale = max((1, *query.shape[-1:])) ** -0.5
        return self.apply(
            Attention(scale), query, key, value, *self._beside(query, mask), **options
        )

    def _beside(self, x: Tensor, *operands: Operand | None) -> list[Tensor]:
        """Return the operands that are not None as tensors. Plain data takes the type of `x`."""
        return [
            operand if isinstance(operand, Tensor) else self._exactly(operand, x.dtype)
            for operand in operands
            if operand is not None
        ]

    def _exactly(self, value: ArrayLike, dtype: DTypeLike) -> Tensor:
        """Make a constant of `dtype`. Floats may round; integers must be exact, or it raises."""
        if as_dtype(dtype) in INTEGERS and not is_symbolic(value):
            given = np.asarray(value)
            with np.errstate(invalid="ignore"):
                kept = given.dtype == object or np.array_equal(given.astype(dtype), given)
            require(kept, f"{np.dtype(dtype)} cannot hold the operand {given}; cast the tensor")
        return self.constant(value, dtype)

    def _pair(self, a: Operand, b: Operand) -> list[Tensor]:
        model = a if isinstance(a, Tensor) else b if isinstance(b, Tensor) else self.constant(a)
        return self._beside(model, a, b)

    def _weighted(self, x: Tensor, weights: Operand, bias: Operand | None) -> list[Tensor]:
        if bias is not None and not isinstance(bias, Tensor) and x.quantization:
            bias = self._exactly(bias, np.int32 if x.dtype.itemsize == 1 else np.int64)
        return self._beside(x, x, weights, bias)


_USUAL_PARAMETERS = {
    "clip": (0.0, 6.0),
    "leaky_relu": (0.01, 0.0),
    "elu": (1.0, 0.0),
    "hard_sigmoid": (0.2, 0.5),
    "linear": (1.0, 0.0),
}


def _each(sizes: Sizes, count: int) -> tuple[int, ...]:
    return tuple(sizes) if isinstance(sizes, Sequence | np.ndarray) else (sizes,) * count


def _window(
    x: Tensor,
    window: Sequence[int],
    strides: Sizes,
    dilations: Sizes,
    padding: PaddingLike,
    layout: Layout,
) -> tuple[tuple[int, ...], tuple[int, ...], Padding]:
    """Return the strides, dilations and (before, after) padding for each spatial axis of `x`.

    A single number is repeated for every axis, and "same" padding is worked out from `window`.
    """
    spatial = split_shape(x.shape, layout)[2]
    steps, gaps = _each(strides, len(spatial)), _each(dilations, len(spatial))
    if isinstance(padding, str):
        require(padding == "same", f"padding must be 'same' or sizes, not {padding!r}")
        return steps, gaps, same_padding(spatial, window, steps, gaps)
    amounts = _each(cast(Sizes, padding), len(spatial))
    return steps, gaps, cast(Padding, tuple(_each(amount, 2) for amount in amounts))
