"""Layers that read each axis through a table of places: Resize and Pad."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Constant, TensorInfo, layers

from ..codegen.group import Job
from ..codegen.kernel import Kernel, Launch
from ..codegen.types import held_type
from ..selection.implementations import implements
from .sweep import frame_around, launch_sweep, sizes, vector_width

_MOST_VECTOR_AXES = 3
"""The source doubles with each axis that is interpolated. Beyond these it stays scalar."""


@implements(layers.Resize)
def resize(job: Job) -> list[Launch]:
    descriptor, x, y = job.layer.descriptor, job.layer.inputs[0], job.layer.output
    axes = [
        axis
        for axis, size in enumerate(x.shape)
        if not np.array_equal(descriptor.source_positions(axis, size), np.arange(size))
    ]
    linear = descriptor.mode == "linear"
    real = linear or (x.dtype, x.quantization) != (y.dtype, y.quantization)
    kernel = Kernel(job, "sampling")
    kernel.define(pads=False, fill="")
    return [_launch(kernel, axes, linear, real)]


@implements(layers.Pad)
def pad(job: Job) -> list[Launch]:
    descriptor, info = job.layer.descriptor, job.layer.output.info
    kernel = Kernel(job, "sampling")
    kernel.define(pads=True, fill=kernel.scalar(_stored(descriptor.value, info), held_type(info)))
    axes = [axis for axis, amounts in enumerate(descriptor.padding) if any(amounts)]
    return [_launch(kernel, axes, linear=False, real=False)]


def _launch(kernel: Kernel, axes: Sequence[int], linear: bool, real: bool) -> Launch:
    job, x = kernel.job, kernel.job.layer.inputs[0]
    output = job.form(job.output)
    maps_columns = bool(axes) and output.order[-1] in axes
    frame = frame_around([output, job.form(x)], axes, columns=not maps_columns)
    frame = frame[:-1] if maps_columns else frame
    mapped = tuple(axis for axis in output.order if axis in axes)
    table = Constant.derive(_table, job.layer.descriptor, x.shape, mapped)
    kernel.pointer("table", table, np.int32)
    lengths = (output.shape[axis] * (3 if linear else 1) for axis in mapped)
    kernel.integers(**{f"start{n}": at for n, at in enumerate(accumulate(lengths, initial=0))})
    kernel.define(axes=len(frame) - 2, maps_columns=maps_columns, linear=linear, real=real)
    kernel.read("data", x, frame)
    result = kernel.result(frame, "real" if real else "stored")
    assert result.output
    counts = sizes(output.shape, frame)
    vectors = not linear or len(axes) <= _MOST_VECTOR_AXES
    width = vector_width(job.target, result.output, counts[-1]) if vectors else 1
    return launch_sweep(kernel, counts, width, 2 ** len(axes) if linear else 1)


def _table(
    descriptor: layers.Resize | layers.Pad, shape: Sequence[int], axes: Sequence[int]
) -> NDArray[np.int32]:
    parts: list[NDArray[Any]] = []
    for axis in axes:
        if isinstance(descriptor, layers.Resize):
            places = descriptor.source_positions(axis, shape[axis])
            parts.append(np.floor(places))
            if descriptor.mode == "linear":
                parts += [np.ceil(places), (places % 1).astype(np.float32).view(np.int32)]
        else:
            fill: dict[str, Any] = {"constant_values": -1} if descriptor.mode == "constant" else {}
            places = np.arange(shape[axis])
            parts.append(np.pad(places, descriptor.padding[axis], descriptor.mode, **fill))
    # The last entry keeps the table from being empty, which a buffer cannot be.
    return np.concatenate([*parts, [0]]).astype(np.int32)


def _stored(value: float, info: TensorInfo) -> Any:
    """A real number as a tensor of that kind holds it."""
    with np.errstate(all="ignore"):
        if info.dtype.kind not in "iu":
            return np.asarray(float(value)).astype(info.dtype).item()
        zero = 0
        if quantization := info.quantization:
            value = float(np.rint(np.float32(value) / np.float32(quantization.scale)))
            zero = quantization.zero_point
    limits = np.iinfo(info.dtype)
    return zero if math.isnan(value) else int(min(max(value + zero, limits.min), limits.max))
