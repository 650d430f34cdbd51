"""A convolution or matmul as the GPU's kernels see it: some products of two matrices."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Constant, Layer, layers

from ...codegen.epilogue import sum_type
from ...codegen.group import Job
from ...codegen.kernel import Frame, Kernel, Launch
from ...codegen.layout import Form
from ...runtime.device import Target
from ...selection.implementations import DoesNotFit, Needs
from ..products import Matrices, Window, channel_axis, zero_point
from .depthwise import pass_taps
from .tiles import AnyTile, Sizes


def refuse_product(layer: Layer[Any], target: Target) -> str | None:
    if target.schedule == "cpu":
        return "it is for the GPU schedules"
    if not all(tensor.info.size for tensor in (*layer.inputs, layer.output)):
        return "an operand is empty"
    is_grouped = getattr(layer.descriptor, "groups", 1) > 1
    return "it is depthwise" if is_grouped and layer.inputs[1].shape[1] == 1 else None


def product_needs(layer: Layer[Any], vector: int) -> Needs:
    """Data that can be read `vector` channels at a time should be. Other data is gathered."""
    data = layer.inputs[0]
    if isinstance(layer.descriptor, layers.MatMul):
        axis = data.rank - 1 - layer.descriptor.transpose_a
        channels, output_axis = data.shape[axis], layer.output.rank - 1
    else:
        axis = output_axis = channel_axis(layer)
        channels = layer.inputs[1].shape[1]
    if channels % vector:
        return Needs(output_axis=output_axis)
    return Needs(contiguous={0: axis}, narrow=[0], output_axis=output_axis)


@dataclass(frozen=True)
class Product:
    """The parts are a convolution's groups, or a matmul's batch if its weights have one."""

    job: Job
    sizes: Sizes
    channels: int
    """How many neighbouring values of k lie along one axis of the data."""
    groups: int
    window: Window | None
    """None if each row is just one pixel's channels."""
    data: Form
    data_frame: Frame
    weights: Form
    weights_frame: Frame
    """Part, k and column."""
    output_frame: Frame
    depthwise: Job | None = None
    """The job that makes the data on the way. `window` and `data` are then its own."""
    reader: Job | None = None
    """The job that takes the sums on in the same kernel, and declares its result."""

    @classmethod
    def of(cls, job: Job) -> Product:
        is_matmul = isinstance(job.layer.descriptor, layers.MatMul)
        return cls._of_matmul(job) if is_matmul else cls._of_convolution(job)

    @classmethod
    def _of_matmul(cls, job: Job) -> Product:
        matrices, rank = Matrices.of(job), job.layer.output.rank
        parts = matrices.batch if math.prod(job.layer.inputs[1].shape[:-2]) > 1 else 1
        rows = matrices.batch * matrices.rows // parts
        frame = [range(rank - 1), [rank - 1]]
        return cls(
            job=job,
            sizes=Sizes(parts, rows, matrices.depth, matrices.columns),
            channels=matrices.depth,
            groups=1,
            window=None,
            data=matrices.data,
            data_frame=frame,
            weights=matrices.weights,
            weights_frame=matrices.frame,
            output_frame=frame,
        )

    @classmethod
    def _of_convolution(cls, job: Job) -> Product:
        layer, window = job.layer, Window.of(job.layer)
        groups, data, rank = layer.descriptor.groups, job.form(layer.inputs[0]), layer.output.rank
        outputs, channels, *taps = layer.inputs[1].shape
        weights = job.form(layer.inputs[1]).reshaped([groups, outputs // groups, channels, *taps])
        assert weights
        pointwise = window.taps == 1 and not np.any(layer.descriptor.padding)
        if pointwise:
            shape, steps = list(data.shape), [1] * rank
            for axis, stride in zip(window.spatial_axes, layer.descriptor.strides, strict=True):
                shape[axis], steps[axis] = layer.output.shape[axis], stride
            data = data.sliced([0] * rank, steps, shape)
        return cls(
            job=job,
            sizes=Sizes(groups, window.pixels, window.taps * channels, outputs // groups),
            channels=channels,
            groups=groups,
            window=None if pointwise else window,
            data=data,
            data_frame=window.output_frame if pointwise else window.input_frame,
            weights=weights,
            weights_frame=[[0], [*range(3, rank + 1), 2], [1]],
            output_frame=window.output_frame,
        )

    def gathers(self, vector: int, aligned: bool = False) -> bool:
        """Whether the data cannot be read `vector` channels at a time."""
        (axis,) = self.data_frame[-1]
        misplaced = aligned and self.data.alignment([axis]) < vector
        return bool(self.channels % vector) or misplaced or not self.data.is_contiguous(axis)

    def matrices(self) -> Constant:
        """The constant weights as [*parts, depth, columns]."""
        weights, descriptor = self.job.layer.inputs[1].constant, self.job.layer.descriptor
        if isinstance(descriptor, layers.MatMul):
            return Constant.derive(_transposed, weights, descriptor.transpose_b)
        return Constant.derive(_filter_matrices, weights, self.groups)

    def read_packed(
        self, kernel: Kernel, name: str, packed: Constant, dtype: Any, *shape: int
    ) -> None:
        """Pass an array that has something of `shape` for each matrix of the weights."""
        parts = self.weights.shape[: len(self.weights_frame[0])]
        own = self.job.layer.inputs[1].shape[:-2]
        if not isinstance(self.job.layer.descriptor, layers.MatMul):
            own = parts
        form = Form.dense([*own, *shape], dtype).broadcast([*parts, *shape])
        inner = [[axis] for axis in range(len(parts), len(form.shape))]
        kernel.read(name, packed, [range(len(parts)), *inner], form)

    def start(self, template: str, tile: AnyTile, width: int) -> Kernel:
        """A kernel with all that `gpu/product.cl` uses, to store vectors of `width`."""
        layer, sizes, window = self.job.layer, self.sizes, self.window
        kernel = Kernel(self.reader or self.job, template)
        axes = "" if window is None else "zyx" if len(window.spatial_axes) == 3 else "yx"
        kernel.define(**asdict(tile), axes=axes, sum=sum_type(layer))
        kernel.define(ragged=bool(sizes.columns % width), unrolled=not kernel.target.device.is_cpu)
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
                "filtered", self.depthwise, window.output_frame, "sums", window.channel_axis
            )
        source = (self.depthwise or self.job).layer.inputs[0]
        kernel.read("data", source, self.data_frame, self.data)
        if not self.reader:
            kernel.result(self.output_frame, "sums", self.output_frame[-1][0])
        return kernel

    def launch(self, kernel: Kernel, tile: AnyTile, local_limit: int | None = None) -> Launch:
        local_bytes = tile.local_bytes(8 if sum_type(self.job.layer) == "long" else 4)
        if local_bytes >= (local_limit or kernel.target.device.local_bytes):
            raise DoesNotFit(f"it needs {local_bytes:,} bytes of local memory")
        kernel.define(local_vectors=max(tile.local_bytes(4) // 16, 1))
        down, across = -(-self.sizes.rows // tile.rows), tile.count_across(self.sizes.columns)
        _pass_divisors(kernel, tiles_down=down, tiles_across=across)
        return kernel.launch([self.sizes.parts * down * across], [tile.items])


def padded(values: NDArray[Any], *sizes: int) -> NDArray[Any]:
    """With zeros added to bring the last axes to `sizes`."""
    extra = np.subtract(sizes, values.shape[-len(sizes) :])
    return np.pad(values, [(0, 0)] * (values.ndim - len(sizes)) + [(0, n) for n in extra])


def _pass_divisors(kernel: Kernel, **divisors: int) -> None:
    """Pass numbers, each with the multiplier and shift that stand for it in `DIVIDE`."""
    for name, divisor in divisors.items():
        shift = (divisor - 1).bit_length()
        multiplier = ((2**shift - divisor) << 32) // divisor + 1
        signed = multiplier - (multiplier >> 31 << 32)
        kernel.integers(**{name: divisor, f"{name}_multiplier": signed, f"{name}_shift": shift})


def _transposed(matrices: NDArray[Any], transpose: bool) -> NDArray[Any]:
    return matrices.swapaxes(-1, -2) if transpose else matrices


def _filter_matrices(filters: NDArray[Any], groups: int) -> NDArray[Any]:
    rows = np.moveaxis(filters, 1, -1).reshape(groups, len(filters) // groups, -1)
    return rows.swapaxes(-1, -2)
