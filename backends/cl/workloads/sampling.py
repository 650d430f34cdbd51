"""Resize and Pad, which look up each output position's source in a table for each axis."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend_core import Constant, TensorInfo, layers
from backend_core.sizes import is_symbolic, same

from ..codegen.fused_op import FusedOp
from ..codegen.kernel import KernelBuilder
from ..codegen.launch import Launch, SizedTable
from ..codegen.types import held_type
from ..selection.implementations import implements
from .sweep import index_map_around, launch_sweep, sizes, vector_width

_MOST_VECTOR_AXES = 3
"""The most interpolated axes for which vectors are used, as the kernel's code doubles with each."""


@implements(layers.Resize)
def resize(op: FusedOp) -> list[Launch]:
    descriptor, x, y = op.layer.descriptor, op.layer.inputs[0], op.layer.output
    axes = [axis for axis, size in enumerate(x.shape) if _moves(descriptor, axis, size)]
    linear = descriptor.mode == "linear"
    real = linear or (x.dtype, x.quantization) != (y.dtype, y.quantization)
    kernel = KernelBuilder(op, "sampling")
    kernel.define(pads=False, fill="")
    return [_launch(kernel, axes, linear, real)]


def _moves(descriptor: layers.Resize, axis: int, size: int) -> bool:
    """Whether a Resize may do anything but copy along `axis`, whose input length is `size`."""
    if is_symbolic(size, descriptor.shape[axis]):
        return not same(size, descriptor.shape[axis]) or descriptor.scales[axis:][:1] not in (
            (),
            (1,),
        )
    return not np.array_equal(descriptor.source_positions(axis, size), np.arange(size))


@implements(layers.Pad)
def pad(op: FusedOp) -> list[Launch]:
    descriptor, info = op.layer.descriptor, op.layer.output.info
    kernel = KernelBuilder(op, "sampling")
    kernel.define(pads=True, fill=kernel.scalar(_stored(descriptor.value, info), held_type(info)))
    axes = [axis for axis, amounts in enumerate(descriptor.padding) if not same(amounts, (0, 0))]
    return [_launch(kernel, axes, linear=False, real=False)]


def _launch(kernel: KernelBuilder, axes: Sequence[int], linear: bool, real: bool) -> Launch:
    op, x = kernel.op, kernel.op.layer.inputs[0]
    output = op.layout(op.output)
    maps_columns = bool(axes) and output.order[-1] in axes
    index_map = index_map_around([output, op.layout(x)], axes, columns=not maps_columns)
    index_map = index_map[:-1] if maps_columns else index_map
    mapped = tuple(axis for axis in output.order if axis in axes)
    descriptor = op.layer.descriptor
    padding = [amount for pair in getattr(descriptor, "padding", ()) for amount in pair]
    table: Constant | SizedTable
    if is_symbolic(*(used := (*x.shape, *output.shape, *padding))):
        table = SizedTable(_table, (descriptor, x.shape, mapped), used)
    else:
        table = Constant.derive(_table, descriptor, x.shape, mapped)
    kernel.pointer("table", table, np.int32)
    lengths = (output.shape[axis] * (3 if linear else 1) for axis in mapped)
    kernel.integers(**{f"start{n}": at for n, at in enumerate(accumulate(lengths, initial=0))})
    kernel.define(axes=len(index_map) - 2, maps_columns=maps_columns, linear=linear, real=real)
    kernel.read("data", x, index_map)
    result = kernel.result(index_map, "real" if real else "stored")
    assert result.output
    counts = sizes(output.shape, index_map)
    vectors = not linear or len(axes) <= _MOST_VECTOR_AXES
    width = vector_width(op.target, result.output, counts[-1]) if vectors else 1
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
    """Convert a real number to the stored value of a tensor like `info`, quantizing if need be."""
    with np.errstate(all="ignore"):
        if info.dtype.kind not in "iu":
            return np.asarray(float(value)).astype(info.dtype).item()
        zero = 0
        if quantization := info.quantization:
            value = float(np.rint(np.float32(value) / np.float32(quantization.scale)))
            zero = quantization.zero_point
    limits = np.iinfo(info.dtype)
    return zero if math.isnan(value) else int(min(max(value + zero, limits.min), limits.max))
