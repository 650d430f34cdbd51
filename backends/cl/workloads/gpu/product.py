"""Describes a convolution or matmul as a batched GEMM, for all of the GPU's GEMM kernels."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Constant, Layer, layers
from backend_core.sizes import known_factor, minimum, same

from ...codegen.epilogue import sum_type
from ...codegen.fused_op import FusedOp
from ...codegen.kernel import KernelBuilder
from ...codegen.launch import DoesNotFit, KernelOperand, Launch, SizeFunction
from ...codegen.layout import IndexMap, StridedLayout
from ...codegen.target import CLTarget
from ...selection.implementations import LayoutRequirements
from ..products import MatMulOperands, SlidingWindow, channel_axis, zero_point
from .depthwise import pass_taps
from .tiles import AnyTile, GemmShape, PersistentTile

_NORMALIZATION_BYTES = 1024
"""The extra bytes of local memory for a layer normalization fused after the GEMM."""


def refuse_product(layer: Layer[Any], target: CLTarget) -> str | None:
    if target.schedule == "cpu":
        return "it is for the GPU schedules"
    if not all(tensor.info.size for tensor in (*layer.inputs, layer.output)):
        return "an operand is empty"
    is_grouped = getattr(layer.descriptor, "groups", 1) > 1
    return "it is depthwise" if is_grouped and layer.inputs[1].shape[1] == 1 else None


def product_needs(layer: Layer[Any], vector: int) -> LayoutRequirements:
    """The layouts that a GPU GEMM kernel wants for a convolution or matmul.

    The output is channels-last. If `vector` divides the input's channel count, the channels must be
    contiguous too, for vector loads. Otherwise any layout does, and is loaded element by element.
    """
    data = layer.inputs[0]
    if isinstance(layer.descriptor, layers.MatMul):
        axis = data.rank - 1 - layer.descriptor.transpose_a
        channels, output_axis = data.shape[axis], layer.output.rank - 1
    else:
        axis = output_axis = channel_axis(layer)
        channels = layer.inputs[1].shape[1]
    if known_factor(channels) % vector:
        return LayoutRequirements(output_axis=output_axis)
    return LayoutRequirements(contiguous={0: axis}, narrow=[0], output_axis=output_axis)


@dataclass(frozen=True)
class GemmProblem:
    """Views a convolution or matmul as a batched GEMM, and builds a GPU kernel's launch for it.

    `start` passes the arguments that all GEMM kernels share, and `launch` sizes the grid. The
    products of the batch, called parts, are a convolution's groups, or a matmul's batch if its
    weights have one.
    """

    op: FusedOp
    sizes: GemmShape
    channels: int
    """The channels of each input pixel that the GEMM's K covers: those of one convolution group.

    For a matmul it is all of K.
    """
    groups: int
    window: SlidingWindow | None
    """The convolution's window; None for a matmul or a pointwise convolution."""
    data: StridedLayout
    data_index_map: IndexMap
    weights: StridedLayout
    weights_index_map: IndexMap
    """The weights' axes behind each kernel coordinate: index in the GEMM's batch, K and N."""
    output_index_map: IndexMap
    depthwise: FusedOp | None = None
    """A depthwise convolution fused in front of the GEMM, and computed as the input is loaded.

    If there is one, `window` and `data` are its window and its input's layout.
    """
    prologue: FusedOp | None = None
    """Elementwise layers fused in front of the GEMM, and computed as the input is loaded."""
    reader: FusedOp | None = None
    """A layer normalization fused after the GEMM. The kernel then stores that op's output."""

    @classmethod
    def of(cls, op: FusedOp) -> GemmProblem:
        is_matmul = isinstance(op.layer.descriptor, layers.MatMul)
        return cls._of_matmul(op) if is_matmul else cls._of_convolution(op)

    @classmethod
    def _of_matmul(cls, op: FusedOp) -> GemmProblem:
        matrices, rank = MatMulOperands.of(op), op.layer.output.rank
        parts = matrices.batch if math.prod(op.layer.inputs[1].shape[:-2]) > 1 else 1
        rows = matrices.batch * matrices.rows // parts
        index_map = [range(rank - 1), [rank - 1]]
        return cls(
            op=op,
            sizes=GemmShape(parts, rows, matrices.depth, matrices.columns),
            channels=matrices.depth,
            groups=1,
            window=None,
            data=matrices.data,
            data_index_map=index_map,
            weights=matrices.weights,
            weights_index_map=matrices.index_map,
            output_index_map=index_map,
        )

    @classmethod
    def _of_convolution(cls, op: FusedOp) -> GemmProblem:
        layer, window = op.layer, SlidingWindow.of(op.layer)
        groups, data, rank = layer.descriptor.groups, op.layout(layer.inputs[0]), layer.output.rank
        outputs, channels, *taps = layer.inputs[1].shape
        weights = op.layout(layer.inputs[1]).reshaped([groups, outputs // groups, channels, *taps])
        assert weights
        pointwise = window.taps == 1 and all(same(x, (0, 0)) for x in layer.descriptor.padding)
        if pointwise:
            shape, steps = list(data.shape), [1] * rank
            for axis, stride in zip(window.spatial_axes, layer.descriptor.strides, strict=True):
                shape[axis], steps[axis] = layer.output.shape[axis], stride
            data = data.sliced([0] * rank, steps, shape)
        return cls(
            op=op,
            sizes=GemmShape(groups, window.pixels, window.taps * channels, outputs // groups),
            channels=channels,
            groups=groups,
            window=None if pointwise else window,
            data=data,
            data_index_map=window.output_index_map if pointwise else window.input_index_map,
            weights=weights,
            weights_index_map=[[0], [*range(3, rank + 1), 2], [1]],
            output_index_map=window.output_index_map,
        )

    def gathers(self, vector: int, aligned: bool = False) -> bool:
        """Whether the input must be loaded element by element, not `vector` channels at a time.

        With `aligned`, vector loads also need each vector's address to be aligned.
        It is False whenever elementwise layers are fused before the product.
        """
        if self.prologue:
            return False
        (axis,) = self.data_index_map[-1]
        misplaced = aligned and self.data.alignment([axis]) < vector
        return (
            bool(known_factor(self.channels) % vector)
            or misplaced
            or not self.data.is_contiguous(axis)
        )

    def matrices(self) -> Constant:
        """The constant weights as the GEMM's right-hand matrices: [*batch or groups, K, N]."""
        weights, descriptor = self.op.layer.inputs[1].constant, self.op.layer.descriptor
        if isinstance(descriptor, layers.MatMul):
            return Constant.derive(_transposed, weights, descriptor.transpose_b)
        return Constant.derive(_filter_matrices, weights, self.groups)

    def read_packed(
        self, kernel: KernelBuilder, name: str, packed: KernelOperand, dtype: Any, *shape: int
    ) -> None:
        """Pass something derived from the weights, such as their packed form, as `name`.

        It holds one block of `shape` for each weight matrix. The kernel's coordinates for it are
        the index in the GEMM's batch, and then the block's axes.
        """
        parts = self.weights.shape[: len(self.weights_index_map[0])]
        own = self.op.layer.inputs[1].shape[:-2]
        if not isinstance(self.op.layer.descriptor, layers.MatMul):
            own = parts
        layout = StridedLayout.dense([*own, *shape], dtype).broadcast([*parts, *shape])
        inner = [[axis] for axis in range(len(parts), len(layout.shape))]
        kernel.read(name, packed, [range(len(parts)), *inner], layout)

    def start(self, template: str, tile: AnyTile, width: int) -> KernelBuilder:
        """Return a KernelBuilder for `template`, with the arguments that all GEMM kernels share.

        Those are the tile, sizes, input and output; the caller adds the weights. `width` is the
        number of output columns that the kernel stores at once.
        """
        layer, sizes, window = self.op.layer, self.sizes, self.window
        kernel = KernelBuilder(self.reader or self.op, template)
        axes = "" if window is None else "zyx" if len(window.spatial_axes) == 3 else "yx"
        kernel.define(**asdict(tile), axes=axes, sum=sum_type(layer))
        kernel.define(
            ragged=bool(known_factor(sizes.columns) % width),
            unrolled=not kernel.target.device.is_cpu,
        )
        grouped = self.groups > 1
        kernel.integers(
            rows=sizes.rows,
            depth=sizes.depth,
            columns=sizes.columns,
            part_rows=0 if grouped else sizes.rows,
            part_channels=self.channels if grouped else 0,
            part_columns=sizes.columns if grouped else 0,
            zero=zero_point(layer.inputs[0]),
        )
        if window:
            window.declare(kernel)
            _pass_divisors(kernel, channels=self.channels)
            for field in ("output", "window"):
                lengths = dict(zip("zyx", getattr(window, field), strict=True))
                _pass_divisors(kernel, **{f"{field}_{axis}": lengths[axis] for axis in axes})
        if window and self.depthwise:
            inner = self.depthwise.layer
            kernel.define(taps_y=window.window[1], taps_x=window.window[2])
            kernel.define(rounds=inner.output.dtype == np.float16)
            pass_taps(kernel, "taps", inner.inputs[1], window)
            kernel.inner_result(
                "filtered", self.depthwise, window.output_index_map, "sums", window.channel_axis
            )
        if self.prologue:
            kernel.define(rounds=self.prologue.output.dtype == np.float16)
            kernel.inner_result("prologue", self.prologue, self.data_index_map, "nothing")
        else:
            source = (self.depthwise or self.op).layer.inputs[0]
            kernel.read("data", source, self.data_index_map, self.data)
        if not self.reader:
            kernel.result(self.output_index_map, "sums", self.output_index_map[-1][0])
        return kernel

    def launch(
        self, kernel: KernelBuilder, tile: AnyTile, local_limit: int | None = None
    ) -> Launch:
        local_bytes = tile.local_bytes(8 if sum_type(self.op.layer) == "long" else 4)
        if local_bytes >= (local_limit or kernel.target.device.local_bytes):
            raise DoesNotFit(f"it needs {local_bytes:,} bytes of local memory")
        kernel.define(local_vectors=max(tile.local_bytes(4) // 16, 1))
        tiles_m, tiles_n = -(-self.sizes.rows // tile.rows), tile.tiles_in_n(self.sizes.columns)
        _pass_divisors(kernel, tiles_m=tiles_m, tiles_n=tiles_n)
        local_bytes += _NORMALIZATION_BYTES if self.reader else 0
        groups = self.sizes.parts * tiles_m * tiles_n
        kernel.integers(origin=groups - 1 if self.op.backwards else 0)
        if isinstance(tile, PersistentTile):
            units = kernel.target.device.compute_units
            kernel.integers(tiles=groups, tile_step=units)
            groups = minimum(groups, units)
        return kernel.launch([groups], [tile.items], local_bytes=local_bytes)


def padded(values: NDArray[Any], *sizes: int) -> NDArray[Any]:
    """Zero-pad the last axes of `values` at their ends, up to `sizes`."""
    extra = np.subtract(sizes, values.shape[-len(sizes) :])
    return np.pad(values, [(0, 0)] * (values.ndim - len(sizes)) + [(0, n) for n in extra])


def _pass_divisors(kernel: KernelBuilder, **divisors: int) -> None:
    """Pass divisors, each with the multiplier and shift by which `DIVIDE` avoids a division."""
    for name, divisor in divisors.items():
        multiplier, shift = (SizeFunction(function, divisor) for function in (_multiplier, _shift))
        kernel.integers(**{name: divisor})
        kernel.integers(**{f"{name}_multiplier": multiplier, f"{name}_shift": shift})


def _shift(divisor: int) -> int:
    return (divisor - 1).bit_length()


def _multiplier(divisor: int) -> int:
    """The magic multiplier that replaces division by `divisor`, as a signed 32-bit integer."""
    multiplier = (((1 << _shift(divisor)) - divisor) << 32) // divisor + 1
    return multiplier - (multiplier >> 31 << 32)


def _transposed(matrices: NDArray[Any], transpose: bool) -> NDArray[Any]:
    return matrices.swapaxes(-1, -2) if transpose else matrices


def _filter_matrices(filters: NDArray[Any], groups: int) -> NDArray[Any]:
    rows = np.moveaxis(filters, 1, -1).reshape(groups, len(filters) // groups, -1)
    return rows.swapaxes(-1, -2)
