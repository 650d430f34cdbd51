"""LSTM and GRU in two launches: the input projection of all steps, then the loop over steps."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from backend_core import Constant, Layer, Quantization, Tensor, layers

from ..codegen import fixed_point
from ..codegen.access import TensorAccess
from ..codegen.expressions import ACTIVATIONS
from ..codegen.fused_op import FusedOp
from ..codegen.kernel import KernelBuilder
from ..codegen.launch import Launch, Scratch
from ..codegen.layout import StridedLayout
from ..codegen.target import CLTarget
from ..codegen.types import widen
from ..selection.implementations import LayoutRequirements, Variant, implements
from .products import zero_point
from .weights import packed_type

_PANEL = 16
"""How many rows of a constant weight matrix are packed together, as one SIMD vector on a CPU."""
_LONGEST_INTEGER_SUM = 2**15


def _check(layer: Layer[Any], target: CLTarget) -> str | None:
    x, weights, recurrent_weights, *_ = layer.inputs
    depth = max(x.shape[2], recurrent_weights.shape[1], layer.outputs[-1].shape[1])
    if x.quantization and depth > _LONGEST_INTEGER_SUM:
        return f"a sum of {depth} products may not fit 32 bits"
    projected = 4 * x.shape[0] * x.shape[1] * _whole_panels(weights.shape[0])
    if projected > (target.device.max_allocation or math.inf):
        return f"its gates need {projected:,} bytes for all steps, more than a kernel can address"
    return None


def _variants(op: FusedOp) -> list[Variant]:
    """The work-group sizes to try for the time loop, as `{"items": size}`, largest first.

    They are powers of two, from about one work-item for each weight row down to 1. A CPU has 1.
    """
    most = min(op.target.max_work_group, 1024, 2 * op.layer.inputs[1].shape[0] + 1)
    sizes = [2**power for power in reversed(range(most.bit_length()))]
    return [{"items": items} for items in ([1] if op.target.schedule == "cpu" else sizes)]


def _recurrent(kind: type[layers.Descriptor]) -> Callable[[Callable[..., list[Launch]]], Any]:
    return implements(
        kind,
        check=_check,
        needs=lambda layer, target: LayoutRequirements(output_axis=2),
        variants=_variants,
        fuses=False,
    )


@_recurrent(layers.Gru)
def gru(op: FusedOp, items: int) -> list[Launch]:
    scan = _Recurrence(op, "recurrent_gru")
    weights, units = scan.given["recurrent_weights"], scan.outputs
    _matrix(scan.kernel, "gate_weights", weights, range(2 * units))
    _matrix(scan.kernel, "candidate_weights", weights, range(2 * units, 3 * units))
    scan.activations("gate_activation", "candidate_activation")
    scan.kernel.define(linear_before_reset=op.layer.descriptor.linear_before_reset)
    scan.kernel.integers(units=units, pitch=_whole_panels(units))
    return scan.launches(items, 2 * units + _whole_panels(units) + _whole_panels(2 * units))


@_recurrent(layers.Lstm)
def lstm(op: FusedOp, items: int) -> list[Launch]:
    scan, options = _Recurrence(op, "recurrent_lstm"), op.layer.descriptor
    scan.activations("gate_activation", "cell_activation", "output_activation")
    scan.kernel.floats(
        epsilon=options.epsilon,
        cell_bound=options.cell_clip or math.inf,
        projection_bound=options.projection_clip or math.inf,
    )
    return _lstm(scan, "float", items)


@_recurrent(layers.QLstm)
def qlstm(op: FusedOp, items: int) -> list[Launch]:
    scan, options = _Recurrence(op, "recurrent_lstm"), op.layer.descriptor
    factors = options.factors([tensor.info for tensor in op.layer.inputs])
    for name in ("weights", "recurrent_weights", "peepholes", "norm_scales", "projection"):
        if name in scan.given:
            _factors(scan.kernel, name, getattr(factors, name))
    _factors(scan.kernel, "gated", factors.gated)
    variances = zip(options.gates, factors.least_variances, strict=False)
    scan.kernel.integers(
        gated_offset=factors.gated_zero_point,
        cell_bits=factors.cell_bits,
        cell_bound=factors.cell_bound or 2**15,
        projection_bound=factors.projection_bound or 2**7,
        **{f"{gate}_least_variance": variance for gate, variance in variances},
    )
    return _lstm(scan, "int8", items)


@_recurrent(layers.QuantizedLstm)
def quantized_lstm(op: FusedOp, items: int) -> list[Launch]:
    scan, layer = _Recurrence(op, "recurrent_lstm"), op.layer
    _factors(scan.kernel, "sum", layer.descriptor.factor([tensor.info for tensor in layer.inputs]))
    return _lstm(scan, "uint8", items)


def _lstm(scan: _Recurrence, arithmetic: str, items: int) -> list[Launch]:
    kernel, given, options = scan.kernel, scan.given, scan.op.layer.descriptor
    units = given["cell"].shape[1]
    for name in ("recurrent_weights", "projection"):
        if name in given:
            _matrix(kernel, name, given[name])
    kernel.read("first_cell", given["cell"], [[0], [1]])
    kernel.write("last_cell", scan.op.outputs[2], [[0], [1]])
    kernel.integers(units=units, outputs=scan.outputs, hidden_offset=zero_point(given["hidden"]))
    kernel.define(
        arithmetic=f"recurrent_{arithmetic}.cl",
        gates=options.gates,
        peeping=options.peepholes,
        normalizing=options.layer_normalization,
        projecting=options.projection,
    )
    sums = _whole_panels(max(len(options.gates) * units, scan.outputs))
    return scan.launches(items, scan.outputs + 2 * units + sums)


class _Recurrence:
    """Builds the two launches of an LSTM or GRU, with the arguments that all kinds share."""

    def __init__(self, op: FusedOp, template: str):
        options = op.layer.descriptor
        self.op, self.kernel = op, KernelBuilder(op, template)
        self.given: dict[str, Tensor] = options.named(op.layer.inputs)
        self.steps, self.batch, _ = options.sizes(self.given["x"].info)
        self.outputs = self.given["hidden"].shape[1]
        self._sum = "int" if self.given["x"].quantization else "float"
        self._index_map = [[1], [0], [2]] if options.time_major else [[0], [1], [2]]
        self._pitch = _whole_panels(self.given["weights"].shape[0])
        self._projected = Scratch(4 * max(self.steps * self.batch * self._pitch, 1))

        kernel = self.kernel
        kernel.define(sum=self._sum, masked="lengths" in self.given, activations=())
        kernel.integers(steps=self.steps, backwards=options.reverse, projected_pitch=self._pitch)
        kernel.pointer("projected", self._projected, f"{self._sum}32")
        kernel.read("first_hidden", self.given["hidden"], [[0], [1]])
        kernel.write("sequence", op.outputs[0], self._index_map)
        kernel.write("last_hidden", op.outputs[1], [[0], [1]])
        for name, tensor in self.given.items():
            if tensor.rank == 1:
                kernel.read(name, tensor, [[0]])

    def activations(self, *names: str) -> None:
        """Pass the template the C expression and parameters of each activation, and the gate clip.

        `names` are attributes of the layer's descriptor, such as "gate_activation".
        """
        options, texts = self.op.layer.descriptor, []
        for name in names:
            activation = getattr(options, name)
            if activation.function == "relu":
                activation = layers.Activation("clip", 0, math.inf)
            self.kernel.floats(
                **{f"{name}_alpha": activation.alpha, f"{name}_beta": activation.beta}
            )
            text = ACTIVATIONS[activation.function]
            texts.append(widen(text.format(x="x", alpha=f"{name}_alpha", beta=f"{name}_beta"), 1))
        self.kernel.define(activations=tuple(zip(names, texts, strict=True)))
        self.kernel.floats(gate_bound=options.gate_clip or math.inf)

    def launches(self, items: int, memory: int) -> list[Launch]:
        """Return the launches of the input projection and of the loop over time steps.

        The loop has one work-group of `items` work-items for each sample, with `memory` 32-bit
        words of working memory.
        """
        if not any(tensor.info.size for tensor in self.op.outputs):
            return []
        kernel, target = self.kernel, self.op.target
        kernel.define(
            weights=_Matrix("weights", scaled=_scales(kernel, "weights", self.given["weights"]))
        )
        # A power of two lets layers of similar sizes share a program.
        rounded = max(2 ** (memory - 1).bit_length(), 1024)
        if target.schedule == "gpu" and 4 * rounded < target.device.local_bytes:
            kernel.define(local_size=rounded)
        else:
            kernel.define(local_size=0)
            kernel.integers(scratch_size=memory)
            scratch = Scratch(4 * self.batch * memory)
            kernel.pointer("scratch", scratch, f"{self._sum}32", writes=True)
        loop = kernel.launch([self.batch], [items])
        return [self._project(), loop] if self.steps and self._pitch else [loop]

    def _project(self) -> Launch:
        kernel, x = KernelBuilder(self.op, "recurrent_input"), self.given["x"]
        places, weights = self.batch * self.steps, self.given["weights"]
        block = 4 if places >= 4 else 1
        width = _matrix(kernel, "weights", weights).width
        kernel.read("x", x, self._index_map)
        kernel.pointer("projected", self._projected, f"{self._sum}32", writes=True)
        kernel.define(sum=self._sum, block=block)
        kernel.integers(places=places, steps=self.steps, pitch=self._pitch, x_offset=zero_point(x))
        count = -(-places // block) * -(-weights.shape[0] // width)
        return kernel.launch_over(count, block * x.shape[2])


@dataclass(frozen=True)
class _Matrix:
    """How a recurrent kernel reads one weight matrix; `recurrent_matrix.cl` generates code from it.

    `width` is the number of rows loaded at once. `scaled` and `shifted` say that per-row scales and
    zero points are passed too.
    """

    name: str
    access: TensorAccess | None = None
    width: int = 1
    scaled: bool = False
    shifted: bool = False


def _matrix(kernel: KernelBuilder, name: str, tensor: Tensor, rows: range | None = None) -> _Matrix:
    """Pass `rows` (by default all) of a weight matrix to the kernel as `name`, and describe it.

    A constant is repacked into panels of rows. Any other tensor is read in place.
    """
    rows, depth = range(tensor.shape[0]) if rows is None else rows, tensor.shape[1]
    target, operand = kernel.target, tensor.constant or tensor
    if isinstance(operand, Tensor):
        own = kernel.op.layout(tensor).part(0, rows.start, len(rows))
        layout = replace(own, shape=(*own.shape, 1), strides=(*own.strides, 1))
    else:
        dtype = packed_type(tensor, target)
        if target.schedule == "cpu":
            operand = Constant.derive(_panels, operand, rows, _PANEL, dtype)
            layout = StridedLayout.dense((_whole_panels(len(rows)) // _PANEL, depth, _PANEL), dtype)
        else:  # Neighbouring items take neighbouring rows, so the matrix is one panel of them all.
            operand = Constant.derive(_panels, operand, rows, max(len(rows), 1), dtype)
            layout = StridedLayout.dense((len(rows), depth, 1), dtype, (1, 0, 2))
    kernel.integers(**{f"{name}_panels": layout.shape[0], f"{name}_depth": depth})
    quantization = tensor.quantization
    if quantization and (shifted := any(quantization.zero_points)):
        zeros = Constant.derive(_by_row, quantization.zero_points, rows, np.int32)
        kernel.pointer(f"{name}_zeros", zeros, np.int32)
    access = kernel.read(name, operand, [[0], [1], [2]], layout)
    matrix = _Matrix(
        name,
        access,
        layout.shape[2],
        _scales(kernel, name, tensor, rows),
        bool(quantization and shifted),
    )
    kernel.define(**{name: matrix})
    return matrix


def _scales(kernel: KernelBuilder, name: str, tensor: Tensor, rows: range | None = None) -> bool:
    """Pass a quantized weight matrix's per-row scales to the kernel, as `<name>_scales`.

    That is done only if the layer's input is float. Returns whether they were passed.
    """
    if not tensor.quantization or kernel.op.layer.inputs[0].quantization:
        return False
    rows = range(tensor.shape[0]) if rows is None else rows
    scales = Constant.derive(_by_row, tensor.quantization.scales, rows, np.float32)
    kernel.pointer(f"{name}_scales", scales, np.float32)
    return True


def _factors(kernel: KernelBuilder, name: str, factors: ArrayLike) -> None:
    table = Constant.derive(_multipliers, tuple(np.ravel(factors).tolist()))
    kernel.pointer(f"{name}_factors", table, np.int32)


def _whole_panels(rows: int) -> int:
    return -(-rows // _PANEL) * _PANEL


def _panels(matrix: NDArray[Any], rows: range, width: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Pack `rows` of a matrix in panels of `width` rows, as [panel, column, row in the panel].

    The last panel is padded with zeros.
    """
    taken = matrix[rows.start : rows.stop]
    count = -(-len(rows) // width)
    padded = np.zeros((count * width, matrix.shape[1]), dtype)
    padded[: len(rows)] = taken
    return np.ascontiguousarray(padded.reshape(count, width, matrix.shape[1]).mT)


def _by_row(values: tuple[float, ...], rows: range, dtype: type[np.generic]) -> NDArray[Any]:
    """Expand per-tensor or per-row values to one for each of `rows`, padded to whole panels."""
    return np.resize(np.array(values, dtype), rows.start + _whole_panels(len(rows)))[rows.start :]


def _multipliers(factors: tuple[float, ...]) -> NDArray[Any]:
    """Convert scale factors to fixed point: int32 [count, 2], of Q0.31 multiplier and exponent."""
    bounded = np.clip(factors or [1], 2.0**-40, 2.0**40)
    rows = fixed_point.multipliers(1.0, Quantization(bounded, 0, 0), 1.0, len(bounded))
    return np.ascontiguousarray(rows.T)
