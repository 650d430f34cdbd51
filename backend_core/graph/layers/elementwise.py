"""Layers in which each output element depends on the same place in each input.

Operands broadcast as in numpy. They have one type, or are all quantized. float16 and bfloat16
are computed in float32, and plain integers wrap around.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, get_args

from ..adapting import widened
from ..tensor import INTEGERS, DType, Quantization, Tensor, TensorInfo, as_dtype
from .base import Arithmetic, Descriptor, broadcast, require, require_alike, require_real

if TYPE_CHECKING:
    from ..builder.network import Network

ActivationFunction = Literal[
    "relu", "clip", "leaky_relu", "elu", "sigmoid", "tanh", "softplus", "hard_sigmoid",
    "hard_swish", "silu", "gelu", "gelu_tanh", "linear", "square",
]  # fmt: skip
RealUnaryFunction = Literal[
    "exp", "log", "sqrt", "rsqrt", "reciprocal", "erf", "floor", "ceil", "round", "sin", "cos",
    "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh",
]  # fmt: skip
UnaryFunction = Literal[RealUnaryFunction, "abs", "neg", "sign", "not"]
BitFunction = Literal["and", "or", "xor", "shift_left", "shift_right"]
BinaryFunction = Literal[
    "add", "subtract", "multiply", "divide", "maximum", "minimum", "power", "squared_difference",
    "floor_divide", "modulo", "remainder", "atan2", BitFunction,
]  # fmt: skip
Relation = Literal["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]


@dataclass(frozen=True)
class Activation(Arithmetic):
    """An activation function. These use `alpha` and `beta`:

    - clip (bounded ReLU): `min(max(x, alpha), beta)`
    - leaky_relu: `alpha * x` below zero
    - elu: `alpha * (exp(x) - 1)` below zero
    - hard_sigmoid: `alpha * x + beta`, clipped to [0, 1]
    - linear: `alpha * x + beta`

    hard_swish is `x * clip(x / 6 + 1/2, 0, 1)`. gelu uses erf; gelu_tanh is its approximation.
    NaN passes through all of them.
    """

    function: ActivationFunction
    alpha: float = 0.0
    beta: float = 0.0

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        require_real(*inputs)
        return inputs

    def decompose(self, net: Network, inputs: Sequence[Tensor]) -> Sequence[Tensor] | None:
        (x,) = inputs
        match self.function:
            case "silu":
                return [net.multiply(x, net.activation(x, "sigmoid"))]
            case "hard_swish":
                return [net.multiply(x, net.activation(x, "hard_sigmoid", 1 / 6, 0.5))]
            case "gelu":
                # Below zero, one plus erf all but cancels, which half precision cannot bear.
                wide = widened(net, x)
                gate = net.unary(net.multiply(wide, 0.5**0.5), "erf")
                return [net.cast(net.multiply(net.multiply(wide, 0.5), net.add(gate, 1)), x.dtype)]
        return None


@dataclass(frozen=True)
class Unary(Arithmetic):
    """An elementwise function of one operand, such as exp. round takes a half to even.

    abs, neg and sign also take plain integers. not is logical on bool and bitwise on integers.
    """

    function: UnaryFunction

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        (x,) = inputs
        if self.function == "not":
            require(not x.is_float and not x.quantization, f"not needs bool or integers, not {x}")
        elif self.function in get_args(RealUnaryFunction) or x.dtype == bool or x.quantization:
            require_real(x)
        return inputs


@dataclass(frozen=True)
class Binary(Arithmetic):
    """An elementwise function of two operands, such as add, with numpy's broadcasting.

    maximum and minimum pass NaN on. floor_divide is `floor(a / b)`. modulo takes the divisor's
    sign, and remainder the dividend's. On plain integers divide rounds towards zero, any division
    by zero gives 0, and a negative power gives 0 unless the base is 1 or -1. and, or and xor are
    logical on bool and bitwise on integers; a shift by a negative amount or by the whole width
    shifts everything out.
    """

    operands = (2, 2)
    function: BinaryFunction

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        a, b = inputs
        require_alike(a, b)
        if self.function in get_args(BitFunction):
            require(not a.is_float and not a.quantization, f"{self.function} cannot take {a}")
        elif self.function == "atan2":
            require_real(a)
        logical = self.function in ("and", "or", "xor")
        require(logical or a.dtype != bool, f"{self.function} cannot take bool")
        return [a.with_shape(broadcast(a.shape, b.shape))]


@dataclass(frozen=True)
class Prelu(Arithmetic):
    """Parametric ReLU: `x` where it is not negative, else `slope * x`.

    The inputs are x and slope.
    """

    operands = (2, 2)

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        x, slope = inputs
        require_alike(x, slope)
        require(x.dtype != bool, "cannot take bool")
        return [x.with_shape(broadcast(x.shape, slope.shape))]

    def decompose(self, net: Network, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        x, slope = inputs
        return [net.select(net.compare(x, 0, "less"), net.multiply(x, slope), x)]


@dataclass(frozen=True)
class Comparison(Descriptor):
    """Compare two operands elementwise, giving bool. Quantized operands compare by real value."""

    operands = (2, 2)
    relation: Relation

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        a, b = inputs
        require_alike(a, b)
        return [TensorInfo(broadcast(a.shape, b.shape), bool)]


@dataclass(frozen=True)
class Select(Descriptor):
    """Pick elements by a condition, as `numpy.where`. The inputs are the condition, a and b."""

    operands = (3, 3)

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        condition, a, b = inputs
        require(condition.dtype == bool, f"the condition must be bool, not {condition.dtype}")
        require_alike(a, b)
        require(a.with_shape(()) == b.with_shape(()), f"{a} and {b} differ in quantization")
        return [a.with_shape(broadcast(condition.shape, a.shape, b.shape))]


@dataclass(frozen=True)
class Cast(Descriptor):
    """Convert the stored values, whatever quantization they had, to another type.

    Floats become integers by rounding towards zero, saturating, with 0 for NaN. Integers wrap.
    Anything but zero is true. `quantization` is attached to the result without changing its values.
    """

    dtype: DType
    quantization: Quantization | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", as_dtype(self.dtype))

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        return [TensorInfo(inputs[0].shape, self.dtype, self.quantization)]


@dataclass(frozen=True)
class Quantize(Arithmetic):
    """Quantize floats, or requantize quantized integers, to `dtype` with `quantization`.

    Results saturate, and NaN becomes the zero point.
    """

    dtype: DType
    quantization: Quantization

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", as_dtype(self.dtype))

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        (x,) = inputs
        require(x.is_float or x.quantization, f"cannot quantize the plain {x}")
        require(self.dtype in INTEGERS, f"cannot quantize to {self.dtype}")
        return [TensorInfo(x.shape, self.dtype, self.quantization)]


@dataclass(frozen=True)
class Dequantize(Descriptor):
    """Convert quantized integers to the floats that they stand for."""

    dtype: DType = as_dtype("float32")  # noqa: RUF009

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", as_dtype(self.dtype))

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        (x,) = inputs
        result = TensorInfo(x.shape, self.dtype)
        require(x.quantization and result.is_float, f"cannot dequantize {x} to {self.dtype}")
        return [result]
