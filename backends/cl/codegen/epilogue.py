"""Translates the elementwise layers that are fused into a kernel to OpenCL C statements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Constant, Layer, Quantization, Tensor, TensorInfo, layers
from backend_core.plugin import FixedPoint

from . import fixed_point
from .access import TensorAccess
from .arguments import KernelArguments
from .expressions import ACTIVATIONS, FLOAT_FUNCTIONS, POWERS, RELATIONS, integer_function
from .layout import IndexMap, StridedLayout
from .result import Epilogue, Statement
from .types import held_type, real_type, stored_type


def sum_type(layer: Layer[Any]) -> str:
    """The C type in which a convolution or matmul adds up its products."""
    data, weights = layer.inputs[:2]
    if data.info.is_float:
        return "float"
    if data.quantization:
        return "int" if data.dtype.itemsize == weights.dtype.itemsize == 1 else "long"
    return "long" if layer.output.dtype.itemsize == 8 else "int"


class EpilogueBuilder:
    """Generates the C statements that apply fused elementwise layers to a kernel's own result.

    Call one `give` method to declare what the kernel computes, `apply` for each layer, and then
    `finish` for the Epilogue. Every number becomes a kernel argument, so that layers which differ
    only in their numbers share a program.
    """

    def __init__(self, kernel: KernelArguments, shape: Sequence[int], index_map: IndexMap):
        self._kernel, self._shape, self._index_map = kernel, tuple(shape), index_map
        self._statements: list[Statement] = []
        self._values: dict[Tensor, str] = {}
        self._source = ""
        self._vectorizes = True

    def give(self, tensor: Tensor, real: bool, rounding: str = "half_even") -> None:
        """Declare that the kernel's own result is `tensor`.

        With `real`, the kernel computes dequantized numbers, which are quantized here if the tensor
        is quantized. Otherwise it computes the values as they are stored.
        """
        quantizes = real and tensor.quantization is not None
        self._source = "float" if quantizes else held_type(tensor.info)
        self._values[tensor] = self._quantize("source_", tensor, rounding) if real else "source_"

    def give_sums(self, layer: Layer[Any], channel_axis: int) -> None:
        """Declare that the kernel's own result is a convolution's or matmul's accumulators.

        This emits the statements that add the bias and rescale them to the layer's output. An
        accumulator is a sum of products of the operands less their zero points.
        """
        (data, weights, *biases), output = layer.inputs, layer.output
        kind = self._source = sum_type(layer)
        count = output.shape[channel_axis]

        def by_channel(operand: Tensor | Constant, dtype: Any, row: int = 0) -> str:
            return self._load(operand, _along(count, dtype, channel_axis, output.rank, row))

        value = "source_"
        if kind == "float" and weights.quantization:
            scales = Constant.derive(
                fixed_point.float_factors, 1.0, weights.quantization, 1.0, count
            )
            value = self._let(kind, f"{value} * {by_channel(scales, np.float32)}")
        if biases:
            layout = self._kernel.op.layout(biases[0])
            strides = [
                layout.strides[0] if axis == channel_axis else 0 for axis in range(output.rank)
            ]
            bias = self._load(
                biases[0], StridedLayout(output.shape, tuple(strides), layout.dtype, layout.offset)
            )
            same = held_type(biases[0].info) == kind
            value = self._let(kind, f"{value} + {bias if same else f'convert_{kind}$({bias})'}")
        if data.quantization and weights.quantization and output.quantization:
            ratio = (
                data.quantization.scale,
                weights.quantization,
                output.quantization.scale,
                count,
            )
            if layer.descriptor.rounding == "half_even":
                factor = by_channel(Constant.derive(fixed_point.float_factors, *ratio), np.float32)
                steps = f"{_nearest(output)}(convert_float$({value}) * {factor})"
            else:
                table = Constant.derive(fixed_point.multipliers, *ratio)
                scale = ", ".join(by_channel(table, np.int32, row) for row in (0, 1))
                rule = fixed_point.rule_for_sums(layer, self._kernel.target.schedule == "cpu")
                narrowed = (
                    value if rule == "wide" or kind == "int" else f"convert_int$_sat({value})"
                )
                steps = f"convert_float$(scale_{rule}$({narrowed}, {scale}))"
            value = self._saturate(steps, output, self._number(output.quantization.zero_point))
        elif kind != "float" and held_type(output.info) != kind:
            value = self._let(held_type(output.info), f"convert_{held_type(output.info)}$({value})")
        self._values[output] = value

    def give_total(self, layer: Layer[layers.Reduce]) -> None:
        """Declare that the kernel's own result is the sum of a quantized Reduce's stored inputs.

        This emits the statements that subtract the zero points and requantize in fixed point.
        """
        (data,), rule = layer.inputs, FixedPoint.of(layer)
        assert rule
        assert data.quantization
        count = math.prod(data.shape[axis] for axis in layer.descriptor.axes)
        zeros = self._kernel.scalar(count * data.quantization.zero_point, "int")
        self._source = "int"
        steps = self._times(f"source_ - {zeros}", *rule.multipliers[0])
        self._values[layer.output] = self._from_steps(steps, layer.output)

    def bind(self, tensor: Tensor, layout: StridedLayout, held: str | None = None) -> None:
        """Emit a load of `tensor` through `layout`, and use it as that tensor's value from now on.

        `held` is a C type to convert it to. A copy may need that: kernels keep a quantized tensor's
        integers in floats, and an unquantized tensor's in integers.
        """
        value = self._load(tensor, layout)
        if held and held != held_type(tensor.info):
            value = self._let(held, f"convert_{held}$({value})")
        self._values[tensor] = value

    def apply(self, layer: Layer[Any]) -> None:
        """Emit the statements that compute one elementwise layer."""
        descriptor, output = layer.descriptor, layer.output
        held = held_type(output.info)
        if isinstance(descriptor, layers.Cast):
            value = self._cast(layer.inputs[0], output)
        elif isinstance(descriptor, layers.Select):
            condition, a, b = map(self._stored, layer.inputs)
            if held == "float":
                value = self._let(held, f"convert_int$({condition}) != 0 ? {a} : {b}")
            else:
                value = self._scalar(held, f"{condition} ? {a} : {b}")
        elif isinstance(descriptor, layers.Comparison):
            a, b = map(self._real, layer.inputs)
            text = f"{a} {RELATIONS[descriptor.relation]} {b}"
            if all(real_type(x.info) == "float" for x in layer.inputs):
                value = self._let(held, f"convert_uchar$(({text}) & 1)")  # A vector's true is -1.
            else:
                value = self._scalar(held, text)
        elif bounds := _stored_bounds(layer):
            value = self._clip(self._stored(layer.inputs[0]), *bounds)
        elif rule := FixedPoint.of(layer):
            value = self._from_steps(self._fixed_point(layer, rule), output)
        elif output.info.is_float or output.quantization:
            rounding = getattr(descriptor, "rounding", "half_even")
            value = self._quantize(self._let("float", self._float(layer)), output, rounding)
        else:
            value = self._scalar(held, self._integer(layer))
        self._values[output] = value

    def clip(self, tensor: Tensor) -> None:
        """Emit a clip of a float tensor to [-inf, inf], which changes no value.

        Ops with and without a fused ReLU then have the same source, and share a program.
        """
        if tensor.info.is_float:
            self._values[tensor] = self._clip(self._values[tensor], -math.inf, math.inf)

    def finish(self, tensor: Tensor, output: TensorAccess | None) -> Epilogue:
        value = self._values.get(tensor) or self._stored(tensor)
        return Epilogue(self._source, tuple(self._statements), value, output, self._vectorizes)

    def _float(self, layer: Layer[Any]) -> str:
        descriptor = layer.descriptor
        if isinstance(descriptor, layers.BatchNormalization):
            return self._normalized(layer)
        if isinstance(descriptor, layers.Quantize | layers.Dequantize):
            return self._real(layer.inputs[0])
        if isinstance(descriptor, layers.Activation):
            function, alpha, beta = descriptor.function, descriptor.alpha, descriptor.beta
            if function == "relu":
                function, alpha, beta = "clip", 0, math.inf
            text, x = self._for_half(ACTIVATIONS[function], layer), self._real(layer.inputs[0])
            if "{alpha}" not in text:
                return text.format(x=x)
            return text.format(x=x, alpha=self._number(alpha), beta=self._number(beta))
        name, last = getattr(descriptor, "function", "prelu"), layer.inputs[-1]
        fixed = name == "power" and last.constant and last.info.size == 1 and last.info.is_float
        if fixed and (text := POWERS.get(float(last.value.item()), "")):
            return text.format(a=self._real(layer.inputs[0]))
        operands = dict(zip("ab", map(self._real, layer.inputs), strict=False))
        return FLOAT_FUNCTIONS[name].format(**operands)

    def _fixed_point(self, layer: Layer[Any], rule: FixedPoint) -> str:
        steps = [self._steps(tensor) for tensor in layer.inputs]
        product, by = " * ".join(steps), rule.multipliers
        if rule.kind == "leaky":
            above, below = self._times(steps[0], *by[0]), self._times(product, *by[1])
            return self._let("int", f"{steps[0]} < 0 ? {below} : {above}")
        if rule.kind not in ("add", "subtract"):
            return self._times(product, *by[0])
        a, b = (self._times(f"{steps[i]} << {rule.headroom}", *by[i]) for i in (0, 1))
        return self._times(f"{a} {'+' if rule.kind == 'add' else '-'} {b}", *by[2])

    def _steps(self, tensor: Tensor) -> str:
        assert tensor.quantization
        zero = self._kernel.scalar(tensor.quantization.zero_point, "int")
        return self._let("int", f"convert_int$({self._stored(tensor)}) - {zero}")

    def _times(self, value: str, fraction: int, exponent: int) -> str:
        numbers = ", ".join(f"(int$){self._kernel.scalar(n, 'int')}" for n in (fraction, exponent))
        return self._let(
            "int", f"scale_{'double' if exponent > 0 else 'down'}$({value}, {numbers})"
        )

    def _from_steps(self, steps: str, tensor: Tensor) -> str:
        assert tensor.quantization
        zero = self._number(tensor.quantization.zero_point)
        return self._saturate(f"convert_float$({steps})", tensor, zero)

    def _for_half(self, text: str, layer: Layer[Any]) -> str:
        """Make an activation's C `text` call a GPU's quicker functions, where a half is stored.

        The quick GELU is only as exact as a half, so its own result must be one. The quick sigmoid
        is almost as exact as a float, so it is enough that the kernel's result is.
        """
        op = self._kernel.op
        for name, result in (("gelu", layer.output), ("sigmoid", op.output)):
            if op.target.schedule != "cpu" and op.layout(result).dtype == np.float16:
                text = text.replace(f"{name}$(", f"{name}_for_half$(")
        return text

    def _normalized(self, layer: Layer[layers.BatchNormalization]) -> str:
        x, *vectors = layer.inputs
        axis = layer.descriptor.axis
        shape = (x.shape[axis], *[1] * (x.rank - axis - 1))
        if all(vector.constant for vector in vectors):
            values = (vector.constant for vector in vectors)
            table = Constant.derive(_normalization_table, layer.descriptor.epsilon, *values)
            rows = (_along(x.shape[axis], np.float32, axis, x.rank, row) for row in range(3))
            mean, factor, offset = (self._load(table, row) for row in rows)
            return f"({self._real(x)} - {mean}) * {factor} + {offset}"
        layouts = [self._kernel.op.layout(vector).reshaped(shape) for vector in vectors]
        scale, offset, mean, variance = (
            self._load(vector, layout)
            for vector, layout in zip(vectors, layouts, strict=True)
            if layout
        )
        spread = f"sqrt({variance} + {self._number(layer.descriptor.epsilon)})"
        return f"({self._real(x)} - {mean}) / {spread} * {scale} + {offset}"

    def _integer(self, layer: Layer[Any]) -> str:
        dtype, function = layer.output.dtype, getattr(layer.descriptor, "function", "prelu")
        operands = dict(zip("ab", map(self._stored, layer.inputs), strict=False))
        return integer_function(function, dtype, **operands)

    def _cast(self, source: Tensor, output: Tensor) -> str:
        x, to = self._stored(source), stored_type(output.dtype)
        if output.info.is_float:
            return self._let("float", x if source.info.is_float else f"convert_float$({x})")
        if output.dtype.kind == "b":
            text = f"{x} != 0"
        elif source.info.is_float:
            # PoCL does not take NaN to 0, and rusticl crashes on a test around the conversion.
            text = f"convert_{to}_sat({x} == {x} ? {x} : 0.0f)"
        else:
            text = f"({stored_type(source.dtype)}){x}"
        return self._scalar(held_type(output.info), f"({to})({text})")

    def _stored(self, tensor: Tensor) -> str:
        if tensor not in self._values:
            kind = held_type(tensor.info)
            if tensor.constant and tensor.info.size == 1:
                number = self._kernel.scalar(tensor.value.item(), kind)
                self._values[tensor] = self._let(kind, f"({kind}$){number}")
            else:
                self.bind(tensor, self._kernel.op.layout(tensor))
        elif tensor.dtype.name in ("float16", "bfloat16") and self._computed(self._values[tensor]):
            # A fused result must be as coarse as it would have been in memory.
            rounder = "round_half" if tensor.dtype == np.float16 else "round_bfloat"
            return self._let("float", f"{rounder}$({self._values[tensor]})")
        return self._values[tensor]

    def _computed(self, name: str) -> bool:
        return not name.startswith("operand")

    def _real(self, tensor: Tensor) -> str:
        stored = self._stored(tensor)
        if not tensor.quantization:
            return stored
        scale, zero = self._parameters(tensor.info)
        if held_type(tensor.info) != "float":
            stored = f"convert_float$({stored})"
        return self._let("float", f"({stored} - {zero}) * {scale}")

    def _quantize(self, real: str, tensor: Tensor, rounding: str) -> str:
        if not tensor.quantization:
            return real
        scale, zero = self._parameters(tensor.info)
        rounder = _nearest(tensor) if rounding == "half_even" else "round"
        whole = self._let("float", f"{rounder}(in_steps$({real}, (float$){scale}))")
        return self._saturate(f"({whole} == {whole} ? {whole} : (float$)0.0f)", tensor, zero)

    def _saturate(self, steps: str, tensor: Tensor, zero: str) -> str:
        if (kind := held_type(tensor.info)) != "float":
            return self._let(kind, f"convert_{kind}$_sat({steps} + {zero})")
        bounds = np.iinfo(tensor.dtype)
        return self._let(kind, f"clip$({steps} + {zero}, {bounds.min}.0f, {bounds.max}.0f)")

    def _clip(self, value: str, low: float, high: float) -> str:
        return self._let("float", f"clip$({value}, {self._number(low)}, {self._number(high)})")

    def _parameters(self, info: TensorInfo) -> tuple[str, str]:
        quantization = info.quantization
        assert quantization
        if (axis := quantization.axis) is None:
            return self._number(quantization.scale), self._number(quantization.zero_point)
        table = Constant.derive(_parameter_table, quantization)
        layouts = (_along(info.shape[axis], np.float32, axis, info.rank, row) for row in (0, 1))
        scale, zero = (self._load(table, layout) for layout in layouts)
        return scale, zero

    def _number(self, value: float) -> str:
        return self._kernel.scalar(value, "float")

    def _load(self, operand: Tensor | Constant, layout: StridedLayout) -> str:
        name = self._kernel.fresh_name("operand")
        access = self._kernel.read(name, operand, self._index_map, layout.broadcast(self._shape))
        self._statements.append(Statement(access.held, f"{name}_", access))
        return f"{name}_"

    def _let(self, kind: str, text: str) -> str:
        self._statements.append(Statement(kind, f"value{len(self._statements)}_", text))
        return self._statements[-1].name

    def _scalar(self, kind: str, text: str) -> str:
        self._vectorizes = False
        return self._let(kind, f"({kind})({text})")


def _normalization_table(epsilon: float, *vectors: NDArray[Any]) -> NDArray[np.float32]:
    """Three rows for a batch normalization: mean, scale / sqrt(variance + epsilon), and offset."""
    scale, offset, mean, variance = (vector.astype(np.float64) for vector in vectors)
    with np.errstate(all="ignore"):
        return np.stack([mean, scale / np.sqrt(variance + epsilon), offset]).astype(np.float32)


def _nearest(tensor: Tensor) -> str:
    """The name of the C function that rounds half to even when quantizing to `tensor`."""
    return "nearest_step$" if held_type(tensor.info) == "float" else "rint"


def _along(count: int, dtype: Any, axis: int, rank: int, row: int) -> StridedLayout:
    """A layout that reads one `row` of a [rows, count] table as a vector along `axis`."""
    shape = tuple(count if other == axis else 1 for other in range(rank))
    return StridedLayout(shape, (1,) * rank, np.dtype(dtype), row * count)


def _parameter_table(quantization: Quantization) -> Any:
    return np.array([quantization.scales, quantization.zero_points], np.float32)


def _stored_bounds(layer: Layer[Any]) -> tuple[float, float] | None:
    """The (low, high) of a quantized ReLU or clip, in the output's stored integers.

    Returns None for other layers, if the layer changes its input's quantization, and for types
    wider than 16 bits.
    """
    descriptor, info = layer.descriptor, layer.output.info
    if getattr(descriptor, "function", "") not in ("relu", "clip") or not info.quantization:
        return None
    if info != layer.inputs[0].info or held_type(info) != "float":
        return None
    bounds = (0, math.inf) if descriptor.function == "relu" else (descriptor.alpha, descriptor.beta)
    with np.errstate(all="ignore"):
        steps = (np.array(bounds, np.float32) / np.float32(info.quantization.scale)).astype(float)
    even = descriptor.rounding == "half_even"
    whole = np.rint(steps) if even else np.trunc(steps + np.copysign(0.5, steps))
    limits = np.iinfo(info.dtype)
    low, high = np.clip(whole + info.quantization.zero_point, limits.min, limits.max)
    return low, high
